//! Openraft's types as Weir uses them, and its settings.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use openraft::SnapshotPolicy;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::vote::RaftLeaderId;
use serde::{Deserialize, Serialize};
use weirmq_store::{Index, Place};

use crate::machine::Machine;

openraft::declare_raft_types!(
    /// A node is its address.
    pub(crate) Types: D = Records, R = (), Node = String, LeaderId = LeaderId<u64, u64>
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::MembershipOf<Types>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, weirmq_engine::Image>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;

/// One of the engine's entries, encoded. It travels beside a message's JSON, never in it.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Records {
    #[serde(skip)]
    pub bytes: Bytes,
}

impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes.len())
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId::new(term, 0_u64).to_committed(), index)
}

pub(crate) fn log_id_of(place: &Place) -> LogId {
    log_id(place.term(), raft_index(place.index()).unwrap_or_default())
}

/// Raft counts from 0 and the journal from 1.
pub(crate) fn journal_index(index: u64) -> Index {
    Index(index + 1)
}

/// The inverse of [`journal_index`]; `None` before the first entry.
pub(crate) fn raft_index(index: Index) -> Option<u64> {
    index.0.checked_sub(1)
}

/// A follower waits out the leader's `lease`, then for half of it to all of it again.
pub(crate) fn config(lease: Duration) -> openraft::Config {
    let lease = lease.as_millis() as u64;
    openraft::Config {
        heartbeat_interval: lease / 6,
        election_timeout_min: lease / 2,
        election_timeout_max: lease,
        enable_pre_vote: Some(true),
        // Else a leader that can send and not receive would keep the others from replacing it.
        quorum_loss_probe_interval: Some(2 * lease),
        // Until the lease that this node may have granted before it started has run out.
        enable_elect: false,
        enable_leader_restore: Some(false),
        // The keeper chooses when to checkpoint, and the log how much to keep, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A backlog can be of any size. A transfer fails only if it stalls.
        install_snapshot_timeout: u32::MAX.into(),
        ..openraft::Config::default()
    }
}
