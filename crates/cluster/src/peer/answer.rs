//! Answering a connection to the peer port.

use std::io;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use weirmq_access::{Connection, Peer};
use weirmq_wire::Stream;

use super::frame::accept;
use super::{Call, MAGIC, Purpose, appends, receive, send, snapshot, within};
use crate::member::Member;
use crate::orders::Denial;
use crate::{Error, Id, Node, steward};

const OPENING_LIMIT: Duration = Duration::from_secs(5);

pub(crate) async fn answer(node: &Node, connection: Connection) {
    let opening = async {
        let mut stream = node.transport().admit(connection.stream).await?;
        let mut magic = [0; MAGIC.len()];
        stream.read_exact(&mut magic).await?;
        if magic != *MAGIC {
            return Err(io::Error::other("it has a secret, or is not a peer of this version"));
        }
        let (call, _) = receive(&mut stream).await?;
        Ok((stream, call))
    };
    let (mut stream, call) = match within(OPENING_LIMIT, opening).await {
        Ok(opened) => opened,
        // The caller reports it, once. Here it would come with every retry and every port check.
        Err(why) => return tracing::debug!("closing peer {}: {why}", connection.peer),
    };
    let outcome = match call {
        Call::Report => accept(&mut stream, node.report()).await,
        Call::Order(order) => {
            let outcome = match node.member() {
                Some(member) => member.while_running(steward::obey(&member, order)).await,
                None => None,
            };
            accept(&mut stream, outcome.unwrap_or(Err(Denial::Elsewhere(None)))).await
        }
        Call::Relay { group, door, client } => match member(node, group, None) {
            Ok(_) => return node.take_relayed(door, stream, Peer(client)).await,
            Err(why) => Err(why),
        },
        Call::Member { group, to, purpose } => match member(node, group, Some(to)) {
            Ok(member) => {
                let serving = serve(&member, &mut stream, purpose);
                member.while_running(serving).await.unwrap_or(Ok(()))
            }
            Err(why) => Err(why),
        },
    };
    if let Err(why) = outcome {
        _ = within(OPENING_LIMIT, send(&mut stream, &Err::<(), _>(why.to_string()), &[])).await;
    }
}

fn member(node: &Node, group: Id, id: Option<Id>) -> io::Result<Member> {
    let why = match node.member() {
        None => "it has not taken its place in the group".into(),
        Some(member) if member.group != group => {
            format!("it is in another group, {}", member.group)
        }
        Some(member) if id.is_some_and(|id| id != member.id) => {
            format!("a new member, {}, has that address", member.id)
        }
        Some(member) => return Ok(member),
    };
    Err(io::Error::other(why))
}

async fn serve(member: &Member, stream: &mut Box<dyn Stream>, purpose: Purpose) -> io::Result<()> {
    let raft = &member.raft;
    match purpose {
        Purpose::Appends => appends::take(member, stream).await,
        Purpose::Snapshot(vote) => snapshot::take(member, stream, vote).await,
        Purpose::PreVote(request) => {
            member.outlast_earlier_lease().await;
            accept(stream, raft.pre_vote(request).await.map_err(io::Error::other)?).await
        }
        Purpose::Vote(request) => {
            if request.leadership_transfer_from.is_none() {
                member.outlast_earlier_lease().await;
            }
            accept(stream, raft.vote(request).await.map_err(io::Error::other)?).await
        }
        Purpose::Transfer(request) => {
            let reply = raft.handle_transfer_leader(request).await;
            accept(stream, reply.map_err(io::Error::other)?).await
        }
        Purpose::Rebuild => {
            let why = "this node lacks entries that it had synced; its disk has lost them";
            member.faults.raise(Error::Damaged(why.into()));
            accept(stream, ()).await
        }
    }
}
