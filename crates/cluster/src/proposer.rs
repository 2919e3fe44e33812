//! The group's log, as one tenure's engine sees it.
//!
//! Invariant: a tenure's entries are consecutive among the engine's entries in the log. Each is
//! decided on the state that the last one left, so none may follow one that was lost.

use openraft::impls::ProgressResponder;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;
use weirmq_engine::{Entry, Log};

use crate::member::Member;
use crate::raft::{LogId, Records};

/// How long a commit may take, in leases. Members whose disks are stuck still answer heartbeats.
const STALL: u32 = 10;

pub(crate) struct Proposer {
    pub member: Member,
    /// The blank entry that the tenure began with.
    pub began: LogId,
    /// The next tenure waits for it, so that none of this one's entries can come after its start.
    pub _turn: OwnedMutexGuard<()>,
}

/// Why a tenure cannot go on. Its last entry may or may not be committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Halt {
    Deposed,
    OwnDiskIsStuck,
    NoMajoritySyncs,
}

impl Log for Proposer {
    type Error = Halt;

    const IS_LOCAL: bool = false;

    async fn append(&mut self, entry: Entry) -> Result<(), Halt> {
        let (member, mut bytes) = (&self.member, Vec::new());
        entry.encode(&mut bytes);
        let patience = STALL * member.lease();
        timeout(patience, member.log.room()).await.map_err(|_| Halt::OwnDiskIsStuck)?;
        let (responder, outcome) = ProgressResponder::complete_only();
        let write = member.raft.write(Records { bytes: bytes.into() });
        let commit = async {
            write.with_leader(self.began.leader_id).responder(responder).await.ok()?;
            outcome.await.ok()?.ok()
        };
        let committed = timeout(patience, commit).await.map_err(|_| Halt::NoMajoritySyncs)?;
        committed.map(drop).ok_or(Halt::Deposed)
    }

    async fn idle(&mut self) -> Result<(), Halt> {
        Ok(())
    }
}
