//! Where a client's connection goes: to this node's own tenure, or byte for byte to the leader's.

use std::io;

use tokio::sync::mpsc;
use tokio::time::Instant;
use weirmq_access::{Connection, Peer};
use weirmq_wire::Stream;

use crate::fence::Fence;
use crate::peer::{self, Call};
use crate::{Id, Node};

/// For each direction of a relayed connection.
const RELAY_BUFFER: usize = 32 << 10;
/// How long a new connection is held for a leader, in leases. It covers an election.
const HOLD: u32 = 4;

#[derive(Clone)]
pub(crate) enum Route {
    Here(mpsc::Sender<(String, Connection)>, Fence),
    There(Leader),
    Nowhere { why: String, since: Instant },
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Leader {
    pub group: Id,
    pub address: String,
    pub term: u64,
}

/// A connection that no leader can take, to be told so in its own protocol.
pub struct Refused {
    pub connection: Connection,
    pub why: String,
}

impl Route {
    pub fn nowhere(why: impl Into<String>) -> Self {
        Self::Nowhere { why: why.into(), since: Instant::now() }
    }

    /// Returns whether that is news to a connection that waits or is relayed.
    pub fn change_to(&mut self, new: Self) -> bool {
        match (&mut *self, new) {
            (Self::There(old), Self::There(new)) if *old == new => return false,
            (Self::Nowhere { why, .. }, Self::Nowhere { why: new, .. }) => {
                *why = new;
                return false;
            }
            (_, new) => *self = new,
        }
        true
    }

    pub fn trouble(&self) -> Option<String> {
        match self {
            Self::Here(_, fence) if !fence.is_open() => {
                Some("the leader's lease has run out".into())
            }
            Self::Here(..) | Self::There(_) => None,
            Self::Nowhere { why, .. } => Some(why.clone()),
        }
    }
}

impl Node {
    /// Takes a client's connection to the listener named `door`. If it is relayed, this lasts as
    /// long as it does.
    pub async fn admit(&self, door: &str, mut connection: Connection) -> Result<(), Refused> {
        let (mut routes, lease) = (self.routes(), self.config().lease);
        let mut patience = Instant::now() + HOLD * lease;
        loop {
            let route = routes.borrow_and_update().clone();
            let why = match route {
                Route::Here(tenure, fence) => match tenure.reserve().await {
                    Ok(room) if fence.is_open() => {
                        connection.stream = fence.around(connection.stream);
                        room.send((door.into(), connection));
                        return Ok(());
                    }
                    _ => "the leader is changing".into(),
                },
                Route::There(leader) => {
                    let relaying = self.relay(&leader, door, &mut connection);
                    let outcome = tokio::select! {
                        biased;
                        outcome = relaying => outcome,
                        _ = routes.changed() => continue,
                    };
                    match outcome {
                        Ok((mut upstream, _descriptor)) => {
                            let (size, client) = (RELAY_BUFFER, &mut connection.stream);
                            tokio::select! {
                                biased;
                                _ = tokio::io::copy_bidirectional_with_sizes(client, &mut upstream, size, size) => {}
                                _ = routes.changed() => {}
                            }
                            return Ok(());
                        }
                        Err(why) => format!("the leader, {}, cannot serve: {why}", leader.address),
                    }
                }
                // An outage that has lasted is reported at once.
                Route::Nowhere { why, since } => {
                    patience = patience.min(since + HOLD * lease);
                    why
                }
            };
            if Instant::now() >= patience {
                return Err(Refused { connection, why });
            }
            _ = tokio::time::timeout(lease / 6, routes.changed()).await;
        }
    }

    async fn relay(
        &self,
        leader: &Leader,
        door: &str,
        client: &mut Connection,
    ) -> io::Result<(Box<dyn Stream>, weirmq_access::Descriptor)> {
        let descriptor = weirmq_access::Descriptor::take().map_err(io::Error::other)?;
        let call = Call::Relay { group: leader.group, door: door.into(), client: client.peer.0 };
        let calling = peer::call(self.transport(), &leader.address, &call);
        let (stream, ()) = peer::within(2 * self.config().lease, calling).await?;
        Ok((stream, descriptor))
    }

    /// The leader's end of a relay. A follower learns who leads a moment before that node serves.
    pub(crate) async fn take_relayed(&self, door: String, mut stream: Box<dyn Stream>, peer: Peer) {
        let mut routes = self.routes();
        let is_settled = |route: &Route| !matches!(route, Route::Nowhere { .. });
        _ = tokio::time::timeout(self.config().lease, routes.wait_for(is_settled)).await;
        let route = routes.borrow().clone();
        if let Route::Here(tenure, fence) = &route
            && let Ok(room) = tenure.reserve().await
        {
            stream = fence.around(stream);
            if peer::send(&mut stream, &Ok::<_, ()>(()), &[]).await.is_ok() {
                room.send((door, Connection { stream, peer, is_relayed: true }));
            }
            return;
        }
        let why = route.trouble().unwrap_or("it no longer leads".into());
        _ = peer::send(&mut stream, &Err::<(), _>(why), &[]).await;
    }
}
