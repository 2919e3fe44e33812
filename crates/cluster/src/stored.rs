//! What a group stores besides the engine's records. These formats are Weir's own, so that they do
//! not change with openraft.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};
use weirmq_store::{Index, Note};

use crate::raft::{Entry, LogId, Membership, Records, StoredMembership, Vote, log_id, raft_index};
use crate::{Error, Id};

pub(crate) fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("maps have keys that are numbers or text")
}

/// The member file.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Identity {
    /// Drawn for one data directory, so that a node that has lost its data is never mistaken for
    /// the one that voted.
    pub id: Id,
    pub address: String,
    pub group: Option<Id>,
    /// The term, the node voted for, and whether that is known to have won.
    vote: Option<(u64, u64, bool)>,
}

impl Identity {
    pub fn new(id: Id, address: &str) -> Self {
        Self { id, address: address.into(), group: None, vote: None }
    }

    pub fn vote(&self) -> Option<Vote> {
        self.vote.map(|(term, node, committed)| Vote { committed, ..Vote::new(term, node) })
    }

    pub fn set_vote(&mut self, vote: &Vote) {
        self.vote = Some((vote.leader_id.term, vote.leader_id.voted_for, vote.committed));
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Roster {
    /// One set, or two while a change is under way.
    pub voters: Vec<BTreeSet<u64>>,
    /// Of learners too.
    pub addresses: BTreeMap<u64, String>,
}

impl Roster {
    pub fn of(membership: &Membership) -> Self {
        let addresses = membership.nodes().map(|(&id, address)| (id, address.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), addresses }
    }

    fn membership(&self) -> Option<Membership> {
        Membership::new(self.voters.clone(), self.addresses.clone()).ok()
    }
}

/// A checkpoint's note: the group as of the entry that the checkpoint ends at.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Standing {
    pub group: Id,
    pub term: u64,
    /// The term and index of the entry that made the roster.
    pub since: Option<(u64, u64)>,
    pub roster: Roster,
}

impl Standing {
    pub fn decode(note: &[u8]) -> Option<Self> {
        serde_json::from_slice(note).ok()
    }

    pub fn note(&self) -> Note {
        json(self).into()
    }

    pub fn log_id(&self, index: Index) -> Option<LogId> {
        raft_index(index).map(|index| log_id(self.term, index))
    }

    pub fn membership(&self) -> StoredMembership {
        let since = self.since.map(|(term, index)| log_id(term, index));
        StoredMembership::new(since, self.roster.membership().unwrap_or_default())
    }
}

/// Starts an entry that is the group's own. No record of the engine has this tag.
const NOT_RECORDS: u8 = 0;

pub(crate) fn encode_entry(entry: &Entry) -> Bytes {
    match &entry.payload {
        EntryPayload::Normal(Records { bytes }) => bytes.clone(),
        EntryPayload::Blank => Bytes::from_static(&[NOT_RECORDS]),
        EntryPayload::Membership(new) => {
            [vec![NOT_RECORDS], json(&Roster::of(new))].concat().into()
        }
    }
}

pub(crate) fn decode_entry(log_id: LogId, bytes: Bytes) -> Option<Entry> {
    let payload = match bytes.split_first()? {
        (&NOT_RECORDS, []) => EntryPayload::Blank,
        (&NOT_RECORDS, roster) => {
            EntryPayload::Membership(serde_json::from_slice::<Roster>(roster).ok()?.membership()?)
        }
        _ => EntryPayload::Normal(Records { bytes }),
    };
    Some(Entry { log_id, payload })
}

/// Decodes an entry of this node's own journal.
pub(crate) fn stored_entry(id: LogId, bytes: Bytes) -> Result<Entry, Error> {
    decode_entry(id, bytes).ok_or_else(|| Error::raft(format!("entry {id} is not valid")))
}
