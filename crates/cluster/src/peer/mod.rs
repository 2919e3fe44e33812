//! How members talk. A connection opens with a [`Call`], which says what it is for.

mod answer;
mod appends;
mod frame;
mod network;
mod secret;
mod snapshot;
mod transport;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub(crate) use answer::answer;
pub(crate) use frame::{receive, send, within};
pub(crate) use network::Network;
use openraft::raft::{TransferLeaderRequest, VoteRequest};
pub use secret::Secret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
pub use transport::{Tcp, Transport};
use weirmq_wire::Stream;

use crate::raft::{Types, Vote};
use crate::{Id, Order, Report};

/// The first bytes of a connection. The last is the protocol's version.
const MAGIC: &[u8; 8] = b"weirpee1";

#[derive(Deserialize, Serialize)]
pub(crate) enum Call {
    Report,
    Order(Order),
    /// The rest of the connection is a client's.
    Relay {
        group: Id,
        door: String,
        client: Option<SocketAddr>,
    },
    /// For one member only, never for a successor at its address.
    Member {
        group: Id,
        to: Id,
        purpose: Purpose,
    },
}

#[derive(Deserialize, Serialize)]
pub(crate) enum Purpose {
    Appends,
    Snapshot(Vote),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// The leader has found that the member lacks an entry that it had synced.
    Rebuild,
}

/// Opens a connection, and returns it with the first reply.
pub(crate) async fn call<T: DeserializeOwned>(
    transport: &dyn Transport,
    address: &str,
    call: &Call,
) -> io::Result<(Box<dyn Stream>, T)> {
    let mut stream = transport.dial(address).await?;
    stream.write_all(MAGIC).await?;
    send(&mut stream, call, &[]).await?;
    let reply = frame::reply(&mut stream).await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => {
            io::Error::other(format!("{error}; is --peer-secret-file the same on both sides?"))
        }
        _ => error,
    })?;
    Ok((stream, reply))
}

pub(crate) async fn report(
    transport: &dyn Transport,
    address: &str,
    patience: Duration,
) -> io::Result<Report> {
    Ok(within(patience, call(transport, address, &Call::Report)).await?.1)
}
