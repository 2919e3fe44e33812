//! How a node that is in no group gets into one.
//!
//! | The others report                        | This node                                        |
//! |------------------------------------------|--------------------------------------------------|
//! | a group that lists its id                | takes its place                                  |
//! | a group that does not                    | asks the leader to take it as a learner          |
//! | no group ever, all of them, same `--peers` | founds one, if it has the data or comes first  |
//! | anything else, or nothing                | waits                                            |

use std::collections::BTreeMap;
use std::io;

use crate::gate::Route;
use crate::orders::{self, Denial};
use crate::raft::raft_index;
use crate::storage::{self, Storage};
use crate::stored::{Roster, Standing};
use crate::{Error, Id, Node, Order, Report, Status};

type Survey = [(String, io::Result<Report>)];

pub(crate) fn statuses(survey: &Survey) -> impl Iterator<Item = &Status> + Clone {
    survey.iter().filter_map(|(_, report)| report.as_ref().ok()?.status.as_ref())
}

/// Fails if most of the peers are in one group that is not `own`.
pub(crate) fn check_group(node: &Node, survey: &Survey, own: Id) -> Result<(), Error> {
    let groups = statuses(survey).map(|status| status.group);
    let has_most = |theirs: &Id| {
        groups.clone().filter(|group| group == theirs).count() > node.config().peers.len() / 2
    };
    let theirs = groups.clone().find(|group| *group != own && has_most(group));
    theirs.map_or(Ok(()), |theirs| Err(Error::OtherGroup { own, theirs }))
}

pub(crate) async fn join_or_found(node: &Node, storage: &Storage) -> Result<Id, Error> {
    let mut last_reason = String::new();
    loop {
        let survey = node.survey().await;
        let why = match statuses(&survey).next() {
            Some(Status { group, .. }) if storage.has_own_data() => {
                return Err(Error::OwnData(format!("the peers are already in group {group}")));
            }
            Some(_) => match join(node, &survey, storage.identity.id, None).await {
                Ok(group) => return Ok(group),
                Err(why) => why,
            },
            None => match founders(node.report(), &survey)? {
                Ok(addresses) => return found(storage, addresses).await,
                Err(why) => why,
            },
        };
        if why != last_reason {
            tracing::info!("{why}");
            node.set_route(Route::nowhere(&why));
            last_reason = why;
        }
        tokio::time::sleep(node.config().lease / 6).await;
    }
}

/// For a node whose data is damaged. It never founds a group.
pub(crate) async fn rejoin(node: &Node, id: Id, group: Option<Id>) -> Result<(), Error> {
    loop {
        let survey = node.survey().await;
        group.map_or(Ok(()), |own| check_group(node, &survey, own))?;
        if join(node, &survey, id, group).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(node.config().lease / 2).await;
    }
}

/// Returns the group, or what the node is waiting for.
async fn join(node: &Node, survey: &Survey, id: Id, only: Option<Id>) -> Result<Id, String> {
    let mut statuses = statuses(survey).filter(|status| only.is_none_or(|own| own == status.group));
    if let Some(status) = statuses.clone().find(|status| status.has(id)) {
        return Ok(status.group);
    }
    let leaderless = || "the peers are in a group, which can take this node once it has a leader";
    let led = statuses.clone().filter(|status| status.leader.is_some());
    let Some(Status { group, leader: Some(leader), .. }) =
        led.max_by_key(|status| status.term).or_else(|| statuses.next())
    else {
        return Err(leaderless().into());
    };
    let (address, patience) = (node.config().address.clone(), 10 * node.config().lease);
    let order = Order::Join { group: *group, id, address };
    match orders::give(node.transport(), leader, order, patience).await {
        Ok(Ok(())) => Ok(*group),
        Ok(Err(Denial::Later(why) | Denial::Never(why))) => Err(format!("cannot join yet: {why}")),
        Ok(Err(Denial::Elsewhere(_))) | Err(_) => Err(leaderless().into()),
    }
}

/// The voters, if this node is to found the group now, or else what it is waiting for.
fn founders(own: Report, survey: &Survey) -> Result<Result<BTreeMap<u64, String>, String>, Error> {
    let mut all = vec![&own];
    for (address, report) in survey {
        let why = match report {
            Err(why) => why.to_string(),
            Ok(report) if report.id.is_none() => "it is starting".into(),
            Ok(report) if report.is_damaged => "it has been in a group, and is damaged".into(),
            Ok(report) if report.peers != own.peers || report.address != *address => {
                "its --peers are not the same".into()
            }
            Ok(report) if report.has_own_data && own.has_own_data => {
                return Err(Error::OwnData(format!("so has {address}")));
            }
            Ok(report) => {
                all.push(report);
                continue;
            }
        };
        return Ok(Err(format!("forming a group; waiting for {address}: {why}")));
    }
    let founder = all.iter().min_by_key(|report| (!report.has_own_data, &report.address));
    Ok(match founder.filter(|founder| founder.address != own.address) {
        Some(founder) => Err(format!("waiting for {} to found the group", founder.address)),
        None => Ok(all.iter().filter_map(|r| Some((r.id?.0, r.address.clone()))).collect()),
    })
}

/// A group begins as a checkpoint of the founder's state, which the others then catch up with.
async fn found(storage: &Storage, addresses: BTreeMap<u64, String>) -> Result<Id, Error> {
    let (group, index) = (Id::random(), storage.replica.applied().next());
    let roster = Roster { voters: vec![addresses.keys().copied().collect()], addresses };
    let since = raft_index(index).map(|index| (0, index));
    storage.replica.apply(index, &[], Some(Standing { group, term: 0, since, roster }.note()));
    storage::checkpoint(&storage.replica).await?;
    tracing::info!("founded group {group}");
    Ok(group)
}
