//! Openraft's calls to other members.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
    RaftNetworkFactory,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use weirmq_engine::{Image, Replica};

use super::appends::Pipeline;
use super::{Call, Purpose, Transport, call, snapshot, within};
use crate::Id;
use crate::error::Faults;
use crate::raft::{Snapshot, Types, Vote};

#[derive(Clone)]
pub(crate) struct Network {
    pub transport: Arc<dyn Transport>,
    pub group: Id,
    pub lease: Duration,
    pub replica: Replica,
    pub faults: Faults,
    /// Damage that has been found in a segment. The log and the vote are still good.
    pub damage: watch::Sender<Option<String>>,
    /// The last index that every member is known to have. The leader tells the others.
    pub held_by_all: Arc<Mutex<Option<u64>>>,
    pub known: Arc<Mutex<HashMap<Id, Known>>>,
}

/// What has been seen of a member, over all connections to it.
#[derive(Default)]
pub(crate) struct Known {
    /// The last index that it said it had synced, and to which leader.
    pub(super) synced: Option<(Vote, u64)>,
    /// For how long it elects no other after hearing from a leader.
    pub(super) lease: Option<Duration>,
    is_failing: bool,
}

impl Network {
    /// A leader can count only on what every voter promises, and their flags may differ.
    pub fn shortest_lease(&self, voters: impl Iterator<Item = u64>) -> Duration {
        let known = self.known.lock();
        voters.filter_map(|id| known.get(&Id(id))?.lease).fold(self.lease, Duration::min)
    }
}

/// One member, as another calls it.
pub(super) struct Target {
    pub network: Network,
    pub id: Id,
    pub address: String,
}

pub(crate) struct Client {
    target: Target,
    /// How long a reply to an append may take.
    patience: Duration,
    /// Never locked: openraft wants a client that is `Sync`.
    pipeline: Mutex<Option<Pipeline>>,
}

impl Target {
    pub async fn open<T: DeserializeOwned>(
        &self,
        purpose: Purpose,
    ) -> io::Result<(Box<dyn weirmq_wire::Stream>, T)> {
        let Network { transport, group, lease, known, .. } = &self.network;
        let opening = Call::Member { group: *group, to: self.id, purpose };
        let outcome = within(2 * *lease, call(&**transport, &self.address, &opening)).await;
        let is_failing = outcome.is_err();
        let was_failing =
            std::mem::replace(&mut known.lock().entry(self.id).or_default().is_failing, is_failing);
        match &outcome {
            Err(why) if !was_failing => tracing::warn!("cannot reach {}: {why}", self.address),
            Ok(_) if was_failing => tracing::info!("reached {}", self.address),
            _ => {}
        }
        outcome
    }

    async fn ask<T: DeserializeOwned>(&self, purpose: Purpose) -> Result<T, RPCError<Types>> {
        Ok(self.open(purpose).await.map_err(unreachable)?.1)
    }
}

pub(super) fn unreachable(cause: io::Error) -> Unreachable<Types> {
    Unreachable::new(&cause)
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: u64, address: &String) -> Client {
        let target = Target { network: self.clone(), id: Id(id), address: address.clone() };
        Client { target, patience: 8 * self.lease, pipeline: Mutex::default() }
    }

    async fn new_heartbeat_client(&mut self, id: u64, address: &String) -> Client {
        Client { patience: 2 * self.lease, ..self.new_client(id, address).await }
    }
}

impl NetStreamAppend<Types> for Client {
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async {
            let pipeline = match self.pipeline.get_mut().take().filter(Pipeline::is_in_step) {
                Some(pipeline) => pipeline,
                None => Pipeline::open(&self.target).await.map_err(unreachable)?,
            };
            Ok(self.pipeline.get_mut().insert(pipeline).run(&self.target, input, self.patience))
        })
    }
}

impl NetVote<Types> for Client {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.target.ask(Purpose::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.target.ask(Purpose::PreVote(request)).await
    }
}

impl NetTransferLeader<Types> for Client {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.target.ask(Purpose::Transfer(request)).await
    }
}

impl NetSnapshot<Types> for Client {
    type SnapshotData = Image;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = snapshot::send(&self.target, vote, snapshot.snapshot) => {
                Ok(sent.map_err(unreachable)?)
            }
        }
    }
}

impl NetBackoff<Types> for Client {
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(self.target.network.lease / 6)))
    }
}
