//! The entries of the Raft log that have not been purged: where each is, and the newest in memory.
//!
//! Invariant: every entry is in memory, on disk, or both.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use weirmq_store::{Journal, Place};

use crate::raft::LogId;

#[derive(Clone)]
pub(super) struct Slot {
    pub id: LogId,
    pub size: u64,
    /// The disk that the log has taken, up to the end of this entry.
    end: u64,
    pub bytes: Option<Bytes>,
    pub place: Option<Place>,
}

#[derive(Default)]
pub(super) struct Tail {
    pub purged: Option<LogId>,
    /// Their indexes are consecutive.
    slots: VecDeque<Slot>,
    /// Bytes in memory.
    cached: u64,
    /// No entry before this index is in memory.
    cached_from: u64,
    /// Counts the times that places have been given up.
    pub version: u64,
}

impl Tail {
    pub fn last(&self) -> Option<LogId> {
        self.slots.back().map(|slot| slot.id).or(self.purged)
    }

    /// How many slots come before `index`.
    fn position(&self, index: u64) -> usize {
        let first = self.slots.front().map_or(0, |slot| slot.id.index);
        index.saturating_sub(first).min(self.slots.len() as u64) as usize
    }

    pub fn range(&self, indexes: &Range<u64>) -> impl Iterator<Item = &Slot> {
        let start = self.position(indexes.start);
        self.slots.range(start..self.position(indexes.end).max(start))
    }

    pub fn push(&mut self, id: LogId, size: u64, bytes: Option<Bytes>, place: Option<Place>) {
        if bytes.is_some() {
            self.cached += size;
            self.cached_from = self.cached_from.min(id.index);
        }
        let end = self.slots.back().map_or(0, |slot| slot.end) + Journal::footprint(size);
        self.slots.push_back(Slot { id, size, end, bytes, place });
    }

    /// The entry may have been purged while it was being written.
    pub fn set_place(&mut self, index: u64, place: Place) {
        let at = self.position(index);
        if let Some(slot) = self.slots.get_mut(at).filter(|slot| slot.id.index == index) {
            slot.place = Some(place);
        }
    }

    /// Forgets the oldest entries in memory that are on disk, down to `keep` bytes.
    pub fn evict(&mut self, keep: u64) {
        let from = self.position(self.cached_from);
        for slot in self.slots.range_mut(from..) {
            if self.cached <= keep || slot.place.is_none() {
                break;
            }
            self.cached -= slot.bytes.take().map_or(0, |_| slot.size);
            self.cached_from = slot.id.index + 1;
        }
    }

    pub fn truncate_from(&mut self, index: u64) {
        self.remove(self.position(index)..self.slots.len());
    }

    pub fn purge(&mut self, through: LogId) {
        self.remove(0..self.position(through.index + 1));
        self.purged = Some(through);
    }

    fn remove(&mut self, positions: Range<usize>) {
        let removed = self.slots.drain(positions).filter(|slot| slot.bytes.is_some());
        self.cached -= removed.map(|slot| slot.size).sum::<u64>();
        self.version += 1;
    }

    /// The last index that is more than `keep` bytes of disk before the end.
    pub fn beyond(&self, keep: u64) -> Option<u64> {
        let limit = self.slots.back()?.end.checked_sub(keep)?;
        let count = self.slots.partition_point(|slot| slot.end <= limit);
        Some(self.slots.get(count.checked_sub(1)?)?.id.index)
    }
}
