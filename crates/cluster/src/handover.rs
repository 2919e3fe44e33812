//! Giving the leadership to another voter, without an election's wait.

use openraft::async_runtime::WatchReceiver;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::Id;
use crate::member::Member;
use crate::orders::Denial;

pub(crate) struct Handover {
    /// `None` for whichever voter is furthest along.
    to: Option<Id>,
    done: oneshot::Sender<Result<(), Denial>>,
}

pub(crate) async fn ask_to_hand_over(member: &Member, to: Option<Id>) -> Result<(), Denial> {
    let (done, outcome) = oneshot::channel();
    _ = member.handovers.send(Handover { to, done }).await;
    outcome.await.unwrap_or(Err(Denial::Elsewhere(None)))
}

type Done = Option<oneshot::Sender<Result<(), Denial>>>;

/// The voter that is `wanted`, or else the one that is furthest along, if it is heard.
pub(crate) fn successor(member: &Member, wanted: Option<Id>) -> Option<Id> {
    let status = member.status();
    let others = status.voters().filter(|voter| voter.id != member.id);
    let fit = others.filter(|v| v.reachable == Some(true) && wanted.is_none_or(|id| id == v.id));
    fit.min_by_key(|voter| voter.lag).map(|voter| voter.id)
}

/// Resolves when the tenure is to end in good order, with the successor if there is one.
pub(crate) async fn next_handover(
    member: &Member,
    asked: &mut mpsc::Receiver<Handover>,
    stop: &CancellationToken,
) -> Option<(Id, Done)> {
    while let Some(Handover { to, done }) = stop.run_until_cancelled(asked.recv()).await.flatten() {
        match successor(member, to) {
            Some(to) => return Some((to, Some(done))),
            None => _ = done.send(Err(Denial::Never("no such voter can be reached".into()))),
        }
    }
    successor(member, None).map(|to| (to, None))
}

pub(crate) async fn hand_over(member: &Member, to: Id) -> Result<(), Denial> {
    _ = member.raft.trigger().transfer_leader(to.0).await;
    let mut changes = member.raft.server_metrics();
    let led_by_another =
        changes.wait_until(|now| now.current_leader.is_some_and(|id| id != now.id));
    match timeout(2 * member.lease(), led_by_another).await {
        Ok(Ok(now)) if now.current_leader == Some(to.0) => Ok(()),
        _ => Err(Denial::Later("it did not take over in time".into())),
    }
}
