//! What a node tells operators and its peers about itself and its group.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use openraft::Instant as _;
use serde::{Deserialize, Serialize};

use crate::raft::{LogId, Metrics};

/// A node's or a group's. It is random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id(pub(crate) u64);

impl Id {
    pub(crate) fn random() -> Self {
        Self(fastrand::u64(1..1 << 48))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Report {
    pub address: String,
    /// `None` while it reads its data directory.
    pub id: Option<Id>,
    /// Its `--peers`.
    pub peers: BTreeSet<String>,
    /// It is in no group yet, and has a single node's data.
    pub has_own_data: bool,
    /// It has been in a group, and waits to be rebuilt.
    pub is_damaged: bool,
    /// Why it cannot serve clients.
    pub trouble: Option<String>,
    /// Its group, as it sees it.
    pub status: Option<Status>,
}

impl Report {
    /// The group's status, if this node is serving as its leader and so is sure of it.
    pub fn of_leader(&self) -> Option<&Status> {
        let leads = |status: &&Status| status.leader.as_ref() == Some(&self.address);
        self.status.as_ref().filter(leads).filter(|_| self.trouble.is_none())
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Status {
    pub group: Id,
    /// Its address.
    pub leader: Option<String>,
    pub term: u64,
    /// The index of the last committed entry.
    pub committed: u64,
    /// The term and index of the last entry that the node has. Of two, the greater has more.
    pub log_end: Option<(u64, u64)>,
    pub members: Vec<MemberStatus>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct MemberStatus {
    pub id: Id,
    pub address: String,
    pub role: Role,
    /// Only the leader knows these two. Lag is in entries.
    pub reachable: Option<bool>,
    pub lag: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    /// It keeps a copy and serves clients, and does not vote.
    Learner,
}

impl Status {
    pub(crate) fn of(group: Id, metrics: &Metrics, last: Option<LogId>, lease: Duration) -> Self {
        let membership = metrics.committed_membership_config.membership();
        let voters: BTreeSet<_> = membership.voter_ids().collect();
        let committed = metrics.local_committed.map_or(0, |id| id.index);
        let member = |(&id, address): (&u64, &String)| MemberStatus {
            id: Id(id),
            address: address.clone(),
            role: match voters.contains(&id) {
                _ if metrics.current_leader == Some(id) => Role::Leader,
                true => Role::Follower,
                false => Role::Learner,
            },
            reachable: metrics.heartbeat.as_ref().map(|heard| {
                let heard = heard.get(&id).copied().flatten();
                id == metrics.id || heard.is_some_and(|at| at.elapsed() < lease)
            }),
            lag: metrics.replication.as_ref().map(|_| match matched(metrics, id) {
                Some(matched) => committed.saturating_sub(matched),
                None => committed + 1,
            }),
        };
        let mut members: Vec<_> = membership.nodes().map(member).collect();
        members.sort_by(|a, b| a.address.cmp(&b.address));
        let leader = leader_address(metrics).cloned();
        let log_end = last.map(|last| (last.leader_id.term, last.index));
        Self { group, leader, term: metrics.current_term, committed, log_end, members }
    }

    pub(crate) fn has(&self, id: Id) -> bool {
        self.members.iter().any(|member| member.id == id)
    }

    pub(crate) fn voters(&self) -> impl Iterator<Item = &MemberStatus> + Clone {
        self.members.iter().filter(|member| member.role != Role::Learner)
    }

    /// How many voters the leader hears from, other than `id`.
    pub(crate) fn heard_besides(&self, id: Id) -> usize {
        self.voters().filter(|voter| voter.id != id && voter.reachable == Some(true)).count()
    }
}

pub(crate) fn leader_address(metrics: &Metrics) -> Option<&String> {
    metrics.membership_config.get_node(&metrics.current_leader?)
}

/// The last index that the leader knows a member to have synced.
pub(crate) fn matched(metrics: &Metrics, id: u64) -> Option<u64> {
    metrics.replication.as_ref()?.get(&id)?.map(|id| id.index)
}
