//! Where a topic's bodies are: the older in segments, the newer in memory. Each is kept once,
//! however many channels read it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use weirmq_store::{Extent, Run};

use crate::ids::Offset;

#[derive(Default)]
pub(crate) struct Messages {
    /// In order of offset, all before `tail`.
    pub stored: Arc<[Extent]>,
    /// Each with its first offset, in order.
    tail: VecDeque<(Offset, Run)>,
    memory: u64,
    /// The least that `memory` has been since the last sweep.
    swept: u64,
    end: Offset,
}

pub(crate) enum Place<'a> {
    Memory(Offset, &'a Run),
    Stored(&'a Extent),
}

fn offsets((first, run): &(Offset, Run)) -> Range<Offset> {
    *first..first + run.count()
}

fn memory(run: &Run) -> u64 {
    const OVERHEAD: u64 = 128;
    run.size() + OVERHEAD
}

impl Messages {
    pub fn restored(stored: Arc<[Extent]>, end: Offset) -> Self {
        Self { stored, end, ..Self::default() }
    }

    /// The offset that the next message will get.
    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// Below this, whatever is still needed is on disk only.
    pub fn stored_end(&self) -> Offset {
        self.stored.last().map_or(0, |extent| extent.offsets.end)
    }

    pub fn tail(&self) -> &VecDeque<(Offset, Run)> {
        &self.tail
    }

    pub fn push(&mut self, run: Run) {
        self.memory += memory(&run);
        let first = self.end;
        self.end += run.count();
        self.tail.push_back((first, run));
    }

    /// Where the messages from `offset` on are, in order.
    pub fn places(&self, offset: Offset) -> impl Iterator<Item = Place<'_>> {
        let stored = self.stored.partition_point(|extent| extent.offsets.end <= offset);
        let tail = self.tail.partition_point(|run| offsets(run).end <= offset);
        let tail = self.tail.range(tail..).map(|(first, run)| Place::Memory(*first, run));
        self.stored[stored..].iter().map(Place::Stored).chain(tail)
    }

    /// Frees the oldest runs in memory, up to the first that is needed.
    pub fn trim(&mut self, mut needed: impl FnMut(&Range<Offset>) -> bool) {
        while let Some((_, run)) = self.tail.pop_front_if(|run| !needed(&offsets(run))) {
            self.memory -= memory(&run);
        }
        self.swept = self.swept.min(self.memory);
        if self.tail.is_empty() {
            self.tail.shrink_to(256);
        }
    }

    /// Frees the runs behind a stuck message too. It looks only when memory has doubled, so its
    /// cost for each run is constant.
    pub fn sweep(&mut self, needed: impl Fn(&Range<Offset>) -> bool) {
        if self.memory >= 2 * self.swept + (256 << 10) {
            self.tail.retain(|run| needed(&offsets(run)));
            self.memory = self.tail.iter().map(|(_, run)| memory(run)).sum();
            self.swept = self.memory;
        }
    }

    /// Takes `stored` as the place of everything needed below `end`.
    pub fn move_to_disk(&mut self, stored: Arc<[Extent]>, end: Offset) {
        self.stored = stored;
        self.trim(|offsets| offsets.start >= end);
    }
}
