//! The two engines of a replica group. Every member has one that only follows the committed log, and
//! is what it checkpoints. The leader also serves from a copy of it, which runs ahead of the log and
//! is thrown away with the leadership. Both read the same segments.

use std::sync::Weak;

use weirmq_store::{Index, Journal, Note};

use super::Written;
use crate::Engine;
use crate::state::State;

impl Engine {
    /// Applies a committed entry. `None` if it does not fit the state.
    pub(crate) fn follow(&mut self, index: Index, entry: &[u8]) -> Option<()> {
        self.state.replay(entry, |record| self.housekeeping.note(record))?;
        self.outbox.skip_to(index);
        self.housekeeping.journal_bytes += Journal::footprint(entry.len() as u64);
        if self.needs_checkpoint() {
            self.housekeeping.signal.raise();
        }
        Some(())
    }

    /// Takes another node's checkpoint as its state. Returns what [`Self::install`] does.
    pub(crate) fn start_from(&mut self, state: State, index: Index, note: Note) -> Weak<()> {
        self.state = state;
        self.outbox.skip_to(index);
        let kept = &mut self.housekeeping;
        (kept.checkpointed, kept.journal_bytes, kept.group_note) = (index, 0, note);
        let readers = kept.renew_readers();
        self.resume_publishers();
        readers
    }

    /// A copy to serve from, once it has rebuilt its queues as after a restart.
    pub(crate) fn fork(&self) -> Self {
        Self::new(self.settings, self.state.clone(), Index::default(), self.housekeeping.clone())
    }

    /// Has a fork use the checkpoint that `replica` has just installed.
    pub(crate) fn keep_up_with(&mut self, replica: &Self, written: &Written) {
        self.move_to_disk(written);
        self.housekeeping = replica.housekeeping.clone();
        self.resume_publishers();
    }
}
