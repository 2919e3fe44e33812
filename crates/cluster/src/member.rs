//! A node that has its place in a group: its Raft, and the tasks that run beside it.

use std::convert::Infallible;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use weirmq_engine::{Replica, Signal, blocking};
use weirmq_store::MemberFile;

use crate::error::Faults;
use crate::gate::Route;
use crate::handover::{Handover, ask_to_hand_over};
use crate::log::Log;
use crate::machine::Machine;
use crate::peer::Network;
use crate::raft::{self, Metrics, Raft, raft_index};
use crate::storage::Storage;
use crate::tenure::{self, Service};
use crate::{Error, Id, Node, Report, Status, formation, steward};

#[derive(Clone)]
pub(crate) struct Member(Arc<Shared>);

pub(crate) struct Shared {
    pub node: Node,
    pub id: Id,
    pub group: Id,
    pub raft: Raft,
    pub replica: Replica,
    pub log: Log,
    pub network: Network,
    pub faults: Faults,
    pub handovers: mpsc::Sender<Handover>,
    /// Held while a snapshot is arriving.
    pub receiving: Mutex<()>,
    /// When any lease that it granted before it started has run out.
    free_to_vote: Instant,
    ended: CancellationToken,
}

impl Deref for Member {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Member {
    pub async fn run(
        node: &Node,
        storage: Storage,
        group: Id,
        serve: &Service,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let (lease, id) = (node.config().lease, storage.identity.id);
        let has_voted = storage.identity.vote().is_some();
        let (replica, files) = (storage.replica.clone(), storage.member_file.clone());
        let (faults, mut first_fault) = Faults::channel();
        let (log, scribe) = Log::new(storage, faults.clone());
        let (stop_scribe, stop_keeper) = (Signal::default(), Signal::default());
        let writers = [
            tokio::spawn(watched(faults.clone(), scribe.run(stop_scribe.clone()))),
            tokio::spawn(watched(faults.clone(), replica.clone().keep(stop_keeper.clone()))),
        ];

        let network = Network {
            transport: node.shared_transport(),
            group,
            lease,
            replica: replica.clone(),
            faults: faults.clone(),
            damage: watch::Sender::new(None),
            held_by_all: Arc::default(),
            known: Arc::default(),
        };
        let machine = Machine::new(replica.clone(), group, faults.clone());
        let config = raft::config(lease).validate().map_err(Error::raft)?.into();
        let outcome = match Raft::new(id.0, config, network.clone(), log.clone(), machine).await {
            Err(error) => Err(first_fault.try_recv().unwrap_or(Error::raft(error))),
            Ok(raft) => {
                let (handovers, asked) = mpsc::channel(1);
                let member = Self(Arc::new(Shared {
                    node: node.clone(),
                    id,
                    group,
                    raft,
                    replica: replica.clone(),
                    log,
                    network,
                    faults,
                    handovers,
                    receiving: Mutex::default(),
                    free_to_vote: Instant::now() + lease * has_voted.into(),
                    ended: CancellationToken::new(),
                }));
                node.set_member(member.clone());
                let outcome = tokio::select! {
                    biased;
                    Some(fault) = first_fault.recv() => Err(fault),
                    outcome = tenure::lead_or_follow(&member, asked, serve, stop) => outcome,
                    error = member.heal() => Err(error),
                    Err(error) = member.check_place() => Err(error),
                    Err(error) = member.tend(files) => Err(error),
                    never = steward::run(&member) => match never {},
                };
                node.set_route(Route::nowhere("this node is stopping"));
                member.ended.cancel();
                _ = member.raft.shutdown().await;
                outcome
            }
        };
        // The directory may be opened again, so nothing of this member may go on writing to it.
        stop_scribe.raise();
        stop_keeper.raise();
        futures_util::future::join_all(writers).await;
        replica.close().await;
        match (outcome, first_fault.try_recv()) {
            (outcome, Ok(Error::Store(weirmq_store::Error::Closed))) => outcome,
            // Raft tells that it has stopped, and the fault tells why.
            (Ok(()) | Err(Error::Raft(_)), Ok(fault)) => Err(fault),
            (outcome, _) => outcome,
        }
    }

    pub fn lease(&self) -> Duration {
        self.node.config().lease
    }

    pub fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    pub fn status(&self) -> Status {
        Status::of(self.group, &self.metrics(), self.log.last(), self.lease())
    }

    pub async fn while_running<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.ended.run_until_cancelled(work).await
    }

    /// A follower promises its leader to elect no other for a while. A restart forgets that.
    pub async fn outlast_earlier_lease(&self) {
        tokio::time::sleep_until(self.free_to_vote).await;
    }

    /// Tells Raft of checkpoints, lets go of old entries, and of damaged files once it is whole.
    async fn tend(&self, files: MemberFile) -> Result<Infallible, Error> {
        self.outlast_earlier_lease().await;
        self.raft.runtime_config().elect(true);
        let (trigger, mut told, mut files) = (self.raft.trigger(), None, Some(files));
        loop {
            let metrics = self.metrics();
            metrics.running_state.clone().map_err(Error::raft)?;
            let checkpoint = raft_index(self.replica.checkpointed());
            if checkpoint > told && checkpoint > metrics.snapshot.map(|id| id.index) {
                trigger.snapshot().await.map_err(Error::raft)?;
                told = checkpoint;
            }
            if let Some(members) = &metrics.replication {
                let slowest = members.values().map(|matched| matched.map(|id| id.index)).min();
                *self.network.held_by_all.lock() = slowest.flatten();
            }
            let held_by_all = *self.network.held_by_all.lock();
            let surplus = self.log.surplus(self.replica.health().is_err()).max(held_by_all);
            let purgeable = surplus.min(metrics.snapshot.map(|id| id.index));
            if let Some(through) =
                purgeable.filter(|_| purgeable > metrics.purged.map(|id| id.index))
            {
                trigger.purge_log(through).await.map_err(Error::raft)?;
            }
            let votes = metrics.committed_membership_config.voter_ids().any(|id| id == self.id.0);
            if let Some(files) = files.take_if(|_| votes)
                && blocking(move || files.discard_set_aside()).await?
            {
                tracing::info!("this node has been rebuilt; its damaged files are removed");
            }
            sleep(self.lease() / 6).await;
        }
    }

    /// A node that hears from no leader may have been removed, or be among the wrong peers.
    async fn check_place(&self) -> Result<Infallible, Error> {
        loop {
            sleep(self.lease()).await;
            if self.node.routes().borrow().trouble().is_some() {
                let survey = self.node.survey().await;
                formation::check_group(&self.node, &survey, self.group)?;
                let reports = survey.iter().filter_map(|(_, report)| report.as_ref().ok());
                let mut sure = reports.filter_map(Report::of_leader);
                // A leader of an earlier term may not have heard that this node was added.
                let term = self.metrics().current_term;
                if sure.any(|led| led.group == self.group && led.term >= term && !led.has(self.id))
                {
                    return Err(Error::Removed);
                }
            }
        }
    }

    /// After damage to a segment, the node gives up its place as soon as the others are a majority
    /// without it. Until then its log, which is whole, is worth more to them than its absence.
    async fn heal(&self) -> Error {
        let mut found = self.network.damage.subscribe();
        let why = found.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        _ = ask_to_hand_over(self, None).await;
        loop {
            let survey = self.node.survey().await.into_iter().filter_map(|(_, report)| report.ok());
            let can_spare_it = |report: Report| {
                report.of_leader().is_some_and(|status| {
                    status.group == self.group
                        && 2 * status.heard_besides(self.id) > status.voters().count()
                })
            };
            if survey.chain([self.node.report()]).any(can_spare_it) {
                return Error::Damaged(why.unwrap_or_default());
            }
            sleep(self.lease()).await;
        }
    }
}

async fn watched(faults: Faults, work: impl Future<Output = weirmq_store::Result<()>>) {
    if let Err(error) = work.await {
        faults.raise(error);
    }
}
