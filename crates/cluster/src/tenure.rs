//! Leading. A tenure begins once everything in the log has been applied here, and ends with the
//! lease, with any write that fails, or with a handover.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use weirmq_access::Connection;
use weirmq_engine::Broker;

use crate::Error;
use crate::fence::Fence;
use crate::gate::{Leader, Route};
use crate::handover::{Handover, hand_over, next_handover, successor};
use crate::member::Member;
use crate::proposer::{Halt, Proposer};
use crate::raft::Metrics;
use crate::status::leader_address;
use crate::stored::Standing;

/// What a leader serves with. To the broker, a new tenure is a restart.
pub struct Tenure {
    pub broker: Broker,
    /// Each with the door that it came in by, at this node or another.
    pub connections: mpsc::Receiver<(String, Connection)>,
    /// Asks for a quick and orderly end.
    pub stop: CancellationToken,
}

type Served = Result<(), Box<dyn std::error::Error + Send + Sync>>;

pub type Service = dyn Fn(Tenure) -> BoxFuture<'static, Served> + Send + Sync;

/// Keeps the node's route true, and serves whenever it leads, until `stop`.
pub(crate) async fn lead_or_follow(
    member: &Member,
    mut asked: mpsc::Receiver<Handover>,
    serve: &Service,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let (node, tick) = (&member.node, member.lease() / 6);
    let (mut any_change, mut role_change) = (member.raft.metrics(), member.raft.server_metrics());
    let proposing = Arc::new(Mutex::new(()));
    while !stop.is_cancelled() {
        role_change.borrow_and_update();
        let metrics = any_change.borrow_and_update().clone();
        if lease_end(member, &metrics).is_some() {
            let mut handover = None;
            let leave = async { handover = next_handover(member, &mut asked, stop).await };
            match hold(member, metrics.current_term, proposing.clone(), serve, leave).await? {
                Some(Halt::OwnDiskIsStuck) => {
                    tracing::error!("no longer serving: this node's journal cannot be written");
                    handover = handover.or(successor(member, None).map(|to| (to, None)));
                }
                Some(Halt::NoMajoritySyncs) => {
                    tracing::error!("no longer serving: no majority is syncing what it is sent");
                }
                Some(Halt::Deposed) | None => {}
            }
            if let Some((to, done)) = handover {
                let outcome = hand_over(member, to).await;
                done.map(|done| done.send(outcome));
            }
        } else {
            let route = route(member, &metrics);
            let news = match &route {
                Route::There(leader) => format!("following {}", leader.address),
                other => other.trouble().unwrap_or_default(),
            };
            if node.set_route(route) {
                tracing::info!("{news}");
            }
        }
        // Only a leader waits for something that is not a change of role: its first majority.
        let is_leader = metrics.state == ServerState::Leader;
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            _ = role_change.changed() => {}
            _ = any_change.changed(), if is_leader => {}
            Some(_unanswerable) = asked.recv() => {}
            () = sleep(tick) => {}
        }
    }
    Ok(())
}

/// When this node's right to serve as leader ends, if it has one. A tenth is left for clocks that
/// run at different rates.
fn lease_end(member: &Member, metrics: &Metrics) -> Option<Instant> {
    let promised = member.network.shortest_lease(metrics.membership_config.voter_ids());
    let (now, lease) = (Instant::now(), promised * 9 / 10);
    let is_alone = metrics.membership_config.voter_ids().eq([member.id.0]);
    let heard = metrics.last_quorum_acked.map(|at| at.elapsed());
    let age = if is_alone { Duration::ZERO } else { heard? };
    (metrics.state == ServerState::Leader && age < lease).then(|| now + (lease - age))
}

fn route(member: &Member, metrics: &Metrics) -> Route {
    let is_heard = metrics.last_leader_contact.is_some_and(|at| at.elapsed() < 2 * member.lease());
    let voters = metrics.membership_config.voter_ids().count();
    match leader_address(metrics).filter(|_| metrics.current_leader != Some(member.id.0)) {
        Some(address) if is_heard => {
            let (group, term) = (member.group, metrics.current_term);
            Route::There(Leader { group, address: address.clone(), term })
        }
        _ if voters == 0 => Route::nowhere("this node is catching up with its group"),
        _ => Route::nowhere(format!(
            "no leader: this node is not in touch with a majority of its group, {} of {voters}",
            voters / 2 + 1
        )),
    }
}

/// One tenure, until it is lost or `leave` resolves.
async fn hold(
    member: &Member,
    term: u64,
    proposing: Arc<Mutex<()>>,
    serve: &Service,
    leave: impl Future<Output = ()>,
) -> Result<Option<Halt>, Error> {
    let fence = Fence::closed();
    let outcome = tokio::select! {
        biased;
        () = keep_lease(member, term, &fence) => Ok(None),
        outcome = serve_while_it_lasts(member, term, &fence, proposing, serve, leave) => outcome,
    };
    fence.close();
    member.replica.resign();
    member.node.set_route(Route::nowhere("the leader is changing"));
    outcome
}

/// Keeps the fence open until the lease has run out. One that has closed is never opened again.
async fn keep_lease(member: &Member, term: u64, fence: &Fence) {
    let mut role_change = member.raft.server_metrics();
    loop {
        role_change.borrow_and_update();
        let metrics = member.metrics();
        let Some(end) = lease_end(member, &metrics).filter(|_| metrics.current_term == term) else {
            break;
        };
        fence.open_until(end);
        let next_look = end.min(Instant::now() + member.lease() / 12);
        _ = tokio::time::timeout_at(next_look, role_change.changed()).await;
        if !fence.is_open() {
            break;
        }
    }
    tracing::warn!("no longer leading: this node has lost touch with a majority of its group");
}

async fn serve_while_it_lasts(
    member: &Member,
    term: u64,
    fence: &Fence,
    proposing: Arc<Mutex<()>>,
    serve: &Service,
    leave: impl Future<Output = ()>,
) -> Result<Option<Halt>, Error> {
    member.node.set_route(Route::nowhere("the leader is waiting for a majority to sync its log"));
    let beginning = async {
        let turn = proposing.lock_owned().await;
        let began = member.raft.write_blank().await.ok()?.log_id;
        let broker = member.replica.lead().await;
        let applied = Standing::decode(&member.replica.note())?.term;
        (began.leader_id.term == term && applied == term)
            .then(|| (broker, Proposer { member: member.clone(), began, _turn: turn }))
    };
    let mut leave = pin!(leave);
    let begun = tokio::select! {
        biased;
        begun = beginning => begun,
        () = &mut leave => return Ok(None),
    };
    let Some((broker, log)) = begun else {
        sleep(member.lease() / 12).await;
        return Ok(None);
    };

    let (stop, (arrivals, connections)) = (CancellationToken::new(), mpsc::channel(1024));
    let _stop_with_the_tenure = stop.drop_guard_ref();
    let serving = serve(Tenure { broker: broker.clone(), connections, stop: stop.clone() });
    member.node.set_route(Route::Here(arrivals, fence.clone()));
    tracing::info!("leading group {} in term {term}", member.group);
    let leaving = async {
        leave.await;
        member.node.set_route(Route::nowhere("the leader is handing over"));
        stop.cancel();
        // Time to answer what has been asked. Publishers are waiting, so it is short.
        sleep(member.lease() / 3).await;
    };
    let mut served = Ok(());
    let until_done = async {
        tokio::select! {
            biased;
            outcome = serving => served = outcome,
            () = leaving => {}
            () = report_damage(member, &broker) => {}
        }
    };
    let driven = broker.ended().run_until_cancelled(broker.drive(log, until_done)).await;
    served.map(|()| driven.and_then(Result::err)).map_err(Error::Service)
}

async fn report_damage(member: &Member, broker: &Broker) {
    while broker.damage().is_none() {
        sleep(member.lease() / 2).await;
    }
    member.network.damage.send_replace(broker.damage());
    std::future::pending().await
}
