//! Checkpoints, in three steps so that the slow one needs no engine: take a snapshot, write it
//! once its index is committed, and install what was written.

mod check;
#[cfg(test)]
mod fixture;
mod recovery;
mod replica;
mod salvage;
mod snapshot;

use std::sync::{Arc, Weak};

pub use check::{Check, Findings, Loss};
pub use salvage::StandIn;
pub use snapshot::{Snapshot, Written};
use weirmq_store::{Index, Note, Result, Store};

use crate::record::Record;
use crate::{Engine, Signal};

/// What the engine knows of its disk.
#[derive(Clone)]
pub(crate) struct Housekeeping {
    /// The index of the last checkpoint.
    pub checkpointed: Index,
    /// Journal written since the last checkpoint.
    pub journal_bytes: u64,
    /// The size of the last checkpoint's state.
    image_bytes: u64,
    /// Messages have been let go since the last snapshot, so segments may have too.
    pub may_reclaim: bool,
    pub free_disk: u64,
    /// For the next checkpoint.
    pub group_note: Note,
    /// Cloned by whoever is about to read a segment, and replaced at each checkpoint.
    pub segments_in_use: Arc<()>,
    /// Raised when a checkpoint is needed.
    pub signal: Signal,
}

impl Housekeeping {
    pub fn new(store: &Store) -> Result<Self> {
        Ok(Self {
            checkpointed: store.checkpoints.index(),
            journal_bytes: store.replayed_bytes,
            image_bytes: 0,
            may_reclaim: store.replayed_bytes > 0,
            free_disk: store.checkpoints.free_space()?,
            group_note: store.checkpoints.note().clone(),
            segments_in_use: Arc::default(),
            signal: Signal::default(),
        })
    }

    /// Returns a mark of those who may be reading segments now. It dies with the last of them.
    pub fn renew_readers(&mut self) -> Weak<()> {
        Arc::downgrade(&std::mem::take(&mut self.segments_in_use))
    }

    pub fn note(&mut self, record: &Record) {
        use Record::{DeleteChannel, DeleteTopic, Finish, Forget, LimitTopic, Trim};
        self.may_reclaim |= matches!(
            record,
            Finish { .. }
                | Trim { .. }
                | Forget { .. }
                | LimitTopic { .. }
                | DeleteChannel { .. }
                | DeleteTopic { .. }
        );
    }
}

impl Engine {
    /// How many checkpoints' worth of work is waiting.
    pub(crate) fn checkpoint_lag(&self) -> u64 {
        let (sizes, kept) = (self.settings.sizes, &self.housekeeping);
        // A large state is written less often, so that its cost for each message stays constant.
        let journal = sizes.journal().max(8 * kept.image_bytes);
        (self.state.memory / sizes.memory()).max(kept.journal_bytes / journal)
    }

    /// Whether memory or the journal has filled up.
    pub fn needs_checkpoint(&self) -> bool {
        self.checkpoint_lag() >= 1
    }

    /// Switches to the written segments and frees the memory that they replace. The segments that
    /// `written` leaves unused may be removed once the result, and every earlier one, is dead.
    pub fn install(&mut self, written: &Written) -> Weak<()> {
        self.move_to_disk(written);
        let kept = &mut self.housekeeping;
        kept.checkpointed = written.index;
        kept.journal_bytes -= written.journal_bytes;
        kept.image_bytes = written.image_bytes;
        kept.may_reclaim |= written.has_more_to_reclaim;
        let readers = kept.renew_readers();
        self.resume_publishers();
        readers
    }

    fn move_to_disk(&mut self, written: &Written) {
        for (id, stored, end) in &written.topics {
            self.state.change(*id, |topic| topic.messages.move_to_disk(stored.clone(), *end));
        }
        self.forget_weights();
    }

    pub fn set_free_disk(&mut self, bytes: u64) {
        self.housekeeping.free_disk = bytes;
        self.resume_publishers();
    }
}
