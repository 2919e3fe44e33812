//! Changes of membership, which only the leader makes.

use std::collections::BTreeSet;
use std::convert::Infallible;

use openraft::ChangeMembers;
use openraft::errors::{ClientWriteError, RaftError};
use tokio::time::sleep;

use crate::handover::ask_to_hand_over;
use crate::member::Member;
use crate::orders::Denial;
use crate::{Id, MemberStatus, Order, Role, Status, peer};

type Change = ChangeMembers<u64, String>;

/// The group's status, if this node serves as its leader.
fn status_as_leader(member: &Member) -> Result<Status, Denial> {
    let report = member.node.report();
    let elsewhere = || Denial::Elsewhere(member.status().leader.filter(|at| *at != report.address));
    report.of_leader().cloned().ok_or_else(elsewhere)
}

async fn change(member: &Member, change: Change) -> Result<(), Denial> {
    match member.raft.change_membership(change, false).await {
        Ok(_) => Ok(()),
        Err(RaftError::APIError(ClientWriteError::ChangeMembershipError(why))) => {
            Err(Denial::Later(why.to_string()))
        }
        Err(_) => Err(Denial::Elsewhere(None)),
    }
}

/// The id of whichever node answers at `address`.
async fn id_at(member: &Member, address: &str) -> std::io::Result<Option<Id>> {
    Ok(peer::report(member.node.transport(), address, 2 * member.lease()).await?.id)
}

/// Whether it has all that was committed a moment ago. Under load nobody has all of it.
async fn keeps_up(member: &Member, id: Id) -> bool {
    let committed = member.status().committed;
    sleep(member.lease() / 3).await;
    let status = member.status();
    let found = status.members.iter().find(|other| other.id == id && other.reachable == Some(true));
    found.and_then(|other| other.lag).is_some_and(|lag| status.committed >= committed + lag)
}

pub(crate) async fn obey(member: &Member, order: Order) -> Result<(), Denial> {
    let status = status_as_leader(member)?;
    let at = |address: &str| -> Result<Vec<&MemberStatus>, Denial> {
        let found: Vec<_> = status.members.iter().filter(|m| m.address == address).collect();
        let unknown = || {
            Denial::Never(format!("{address} is not a member; `weir cluster status` lists them"))
        };
        Some(found).filter(|found| !found.is_empty()).ok_or_else(unknown)
    };
    match order {
        Order::Join { group, .. } if group != member.group => Err(Denial::Elsewhere(None)),
        Order::Join { id, .. } if status.has(id) => Ok(()),
        Order::Join { id, address, .. } => match id_at(member, &address).await {
            Ok(found) if found == Some(id) => {
                tracing::info!("{address} joins as learner {id}");
                change(member, Change::AddNodes([(id.0, address)].into())).await
            }
            Ok(_) => Err(Denial::Later(format!("another node answers at {address}"))),
            Err(why) => Err(Denial::Later(format!("the leader cannot reach {address}: {why}"))),
        },
        Order::Add(address) => match at(&address).as_deref() {
            Ok([voter]) if voter.role != Role::Learner => Ok(()),
            Ok([learner]) if keeps_up(member, learner.id).await => {
                change(member, Change::AddVoterIds([learner.id.0].into())).await
            }
            Ok(_) => Err(Denial::Later(format!("{address} is catching up"))),
            Err(_) => match id_at(member, &address).await {
                Ok(_) => Err(Denial::Later(format!("{address} has not joined as a learner"))),
                Err(why) => Err(Denial::Never(format!(
                    "the leader cannot reach {address}: {why}. Start it first, with an empty data \
                     directory and --peers that list it and the group"
                ))),
            },
        },
        Order::Remove(address) => {
            let leaving = *at(&address)?
                .iter()
                .min_by_key(|m| m.role == Role::Learner)
                .ok_or(Denial::Elsewhere(None))?;
            remove(member, &status, leaving).await
        }
        Order::Transfer(None) => ask_to_hand_over(member, None).await,
        Order::Transfer(Some(address)) => match at(&address)?[..] {
            [to] if to.id == member.id => Ok(()),
            [to] if to.role == Role::Follower => ask_to_hand_over(member, Some(to.id)).await,
            _ => Err(Denial::Never(format!("{address} is a learner, and so cannot lead"))),
        },
    }
}

async fn remove(member: &Member, status: &Status, leaving: &MemberStatus) -> Result<(), Denial> {
    let (ids, staying) = (BTreeSet::from([leaving.id.0]), status.voters().count() - 1);
    if leaving.role == Role::Learner {
        return change(member, Change::RemoveNodes(ids)).await;
    }
    if 2 * status.heard_besides(leaving.id) <= staying {
        let why = format!("without {} the group would have no majority", leaving.address);
        return Err(Denial::Never(why));
    }
    if leaving.id == member.id {
        ask_to_hand_over(member, None).await?;
        return Err(Denial::Elsewhere(member.status().leader));
    }
    change(member, Change::RemoveVoters(ids)).await
}

/// Does what needs no operator: a node that has come back empty at a voter's address takes that
/// voter's place once it has caught up.
pub(crate) async fn run(member: &Member) -> Infallible {
    loop {
        sleep(member.lease() / 3).await;
        if let Ok(status) = status_as_leader(member)
            && let Some(next) = next_change(member, &status).await
        {
            // What fails is found again in the next round.
            _ = change(member, next).await;
        }
    }
}

async fn next_change(member: &Member, status: &Status) -> Option<Change> {
    // An earlier leader got halfway through a change.
    if member.metrics().membership_config.get_joint_config().len() > 1 {
        return Some(Change::AddVoterIds(BTreeSet::new()));
    }
    for learner in status.members.iter().filter(|member| member.role == Role::Learner) {
        if learner.reachable != Some(true) {
            let found = id_at(member, &learner.address).await.ok().flatten();
            if found.is_some_and(|id| id != learner.id) {
                return Some(Change::RemoveNodes([learner.id.0].into()));
            }
        } else if let Some(old) = status.voters().find(|voter| voter.address == learner.address)
            && keeps_up(member, learner.id).await
        {
            tracing::info!("{} has caught up, and votes as {}", learner.address, learner.id);
            // Read again: an operator may have changed them while it was watched.
            let mut voters: BTreeSet<_> = member.status().voters().map(|v| v.id.0).collect();
            return (voters.remove(&old.id.0) && voters.insert(learner.id.0))
                .then_some(Change::ReplaceAllVoters(voters));
        }
    }
    None
}
