//! A node's life: it opens its data directory, finds its group, is a member, and if its data turns
//! out to be damaged, starts again as a new one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use weirmq_access::Connection;
use weirmq_engine::{Settings, blocking};
use weirmq_store::MemberFile;
use weirmq_store::disk::Disk;

use crate::gate::Route;
use crate::member::Member;
use crate::storage::{Found, Storage};
use crate::stored::Identity;
use crate::tenure::Service;
use crate::{Error, Id, Report, Status, Transport, formation, peer};

#[derive(Clone)]
pub struct Config {
    /// Where the others reach this node. It is one of `peers`.
    pub address: String,
    pub peers: BTreeSet<String>,
    /// How long a leader may go unheard. Every other time follows from it.
    pub lease: Duration,
}

#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    config: Config,
    transport: Arc<dyn Transport>,
    phase: Mutex<Phase>,
    route: watch::Sender<Route>,
}

#[derive(Clone)]
enum Phase {
    Opening,
    Seeking { id: Id, has_own_data: bool, is_damaged: bool },
    Member(Member),
}

impl Node {
    pub fn new(config: Config, transport: Arc<dyn Transport>) -> Self {
        let route = watch::Sender::new(Route::nowhere("this node is starting"));
        Self(Arc::new(Shared { config, transport, phase: Mutex::new(Phase::Opening), route }))
    }

    /// Serves a connection to the peer port.
    pub fn answer(&self, connection: Connection) -> BoxFuture<'_, ()> {
        Box::pin(peer::answer(self, connection))
    }

    pub fn report(&self) -> Report {
        let Config { address, peers, .. } = self.config().clone();
        let trouble = self.0.route.borrow().trouble();
        let report = Report { address, peers, trouble, ..Report::default() };
        let phase = self.0.phase.lock().clone();
        match phase {
            Phase::Opening => report,
            Phase::Seeking { id, has_own_data, is_damaged } => {
                Report { id: Some(id), has_own_data, is_damaged, ..report }
            }
            Phase::Member(member) => {
                Report { id: Some(member.id), status: Some(member.status()), ..report }
            }
        }
    }

    /// `None` until the node is a member.
    pub fn status(&self) -> Option<Status> {
        self.member().map(|member| member.status())
    }

    /// Runs until `stop`, and hands over the leadership first if it has it. `serve` is called for
    /// each tenure as leader, and has to serve its connections until it is stopped or dropped.
    pub fn run<'a>(
        &'a self,
        disk: Arc<dyn Disk>,
        settings: Settings,
        serve: &'a Service,
        stop: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<(), Error>> {
        // Boxed, so that openraft's generic code is compiled here and not again in each caller.
        Box::pin(self.live(disk, settings, serve, stop))
    }

    async fn live(
        &self,
        disk: Arc<dyn Disk>,
        settings: Settings,
        serve: &Service,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let mut id = Id::random();
        loop {
            let identity = Identity::new(id, &self.config().address);
            let (damage, group) = match Storage::open(disk.clone(), settings, identity).await? {
                Found::Damaged(damage, group) => (damage, group),
                Found::Whole(mut storage) => {
                    let finding = stop.run_until_cancelled(self.find_group(&mut storage));
                    let Some(group) = finding.await.transpose()? else { return Ok(()) };
                    let outcome = Member::run(self, *storage, group, serve, stop).await;
                    *self.0.phase.lock() = Phase::Opening;
                    match outcome {
                        Err(error) if error.is_damage() => (error, Some(group)),
                        outcome => return outcome,
                    }
                }
            };
            id = Id::random();
            let rejoining = stop.run_until_cancelled(self.rejoin(id, group, &damage));
            let Some(()) = rejoining.await.transpose()? else { return Ok(()) };
            let files = MemberFile::new(disk.clone());
            blocking(move || files.set_everything_aside()).await?;
        }
    }

    async fn find_group(&self, storage: &mut Storage) -> Result<Id, Error> {
        if let Some(group) = storage.identity.group {
            return Ok(group);
        }
        let (id, has_own_data) = (storage.identity.id, storage.has_own_data());
        *self.0.phase.lock() = Phase::Seeking { id, has_own_data, is_damaged: false };
        let group = formation::join_or_found(self, storage).await?;
        storage.enter(group).await?;
        Ok(group)
    }

    /// Nothing on disk is touched until the group has shown that it can do without it.
    async fn rejoin(&self, id: Id, group: Option<Id>, damage: &Error) -> Result<(), Error> {
        let damage = damage.to_string();
        let damage = damage.split(". Nothing was changed").next().unwrap_or_default();
        tracing::error!("{damage}. This node does not vote until it is rebuilt from the others");
        *self.0.phase.lock() = Phase::Seeking { id, has_own_data: false, is_damaged: true };
        self.set_route(Route::nowhere(format!("{damage}; waiting for the others to rebuild it")));
        formation::rejoin(self, id, group).await
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn transport(&self) -> &dyn Transport {
        &*self.0.transport
    }

    pub(crate) fn shared_transport(&self) -> Arc<dyn Transport> {
        self.0.transport.clone()
    }

    pub(crate) fn member(&self) -> Option<Member> {
        match &*self.0.phase.lock() {
            Phase::Member(member) => Some(member.clone()),
            _ => None,
        }
    }

    pub(crate) fn set_member(&self, member: Member) {
        *self.0.phase.lock() = Phase::Member(member);
    }

    pub(crate) fn routes(&self) -> watch::Receiver<Route> {
        self.0.route.subscribe()
    }

    /// Says whether the route has changed.
    pub(crate) fn set_route(&self, route: Route) -> bool {
        self.0.route.send_if_modified(|old| old.change_to(route))
    }

    /// Asks every other node that it knows of for its report.
    pub(crate) async fn survey(&self) -> Vec<(String, std::io::Result<Report>)> {
        let Config { address, peers, lease } = self.config();
        let members = self.status().into_iter().flat_map(|status| status.members);
        let mut others: BTreeSet<_> = members.map(|member| member.address).collect();
        others.extend(peers.iter().cloned());
        others.remove(address);
        let ask = async |other: String| {
            let report = peer::report(self.transport(), &other, 2 * *lease).await;
            (other, report)
        };
        join_all(others.into_iter().map(ask)).await
    }
}
