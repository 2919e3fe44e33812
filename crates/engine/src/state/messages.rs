//! Where a topic's bodies are: the older in segments, the newer in memory. Each is kept once,
//! however many channels read it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use weirmq_store::{Extent, Run};

use crate::ids::Offset;

#[derive(Clone, Default)]
pub(crate) struct Messages {
    /// In order of offset, all before `tail`.
    pub stored: Arc<[Extent]>,
    /// In order.
    tail: VecDeque<Kept>,
    memory: u64,
    /// The least that `memory` has been since the last sweep.
    swept: u64,
    end: Offset,
    /// Of all that were ever pushed: the bytes of their bodies, and the latest time, in Unix nanoseconds.
    pub total_bytes: u64,
    pub latest: u64,
}

pub(crate) enum Place<'a> {
    Memory(Offset, &'a Run),
    Stored(&'a Extent),
}

#[derive(Clone)]
struct Kept {
    first: Offset,
    /// The bytes of all the topic's earlier bodies.
    before: u64,
    run: Run,
}

fn offsets(kept: &Kept) -> Range<Offset> {
    kept.first..kept.first + kept.run.count()
}

/// The memory that a run takes besides its bytes.
const OVERHEAD: u64 = 160;

fn memory(run: &Run) -> u64 {
    run.size() + OVERHEAD
}

impl Place<'_> {
    pub fn offsets(&self) -> Range<Offset> {
        match self {
            Self::Memory(first, run) => *first..first + run.count(),
            Self::Stored(extent) => extent.offsets.clone(),
        }
    }

    pub fn average_size(&self) -> u64 {
        match self {
            Self::Memory(_, run) => run.size() / run.count(),
            Self::Stored(extent) => extent.size / extent.count,
        }
    }

    /// About how many bytes it has from `offset` on, if it has no gaps.
    fn size_from(&self, offset: Offset) -> u64 {
        let offsets = self.offsets();
        (offsets.end - offsets.start.max(offset)) * self.average_size()
    }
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

    /// The runs in memory, each with its first offset.
    pub fn tail(&self) -> impl Iterator<Item = (Offset, &Run)> {
        self.tail.iter().map(|kept| (kept.first, &kept.run))
    }

    pub fn push(&mut self, run: Run) {
        self.memory += memory(&run);
        let before = self.total_bytes;
        self.total_bytes += run.body_bytes();
        self.latest = self.latest.max(run.timestamp);
        let first = self.end;
        self.end += run.count();
        self.tail.push_back(Kept { first, before, run });
    }

    pub fn skip_to(&mut self, end: Offset) {
        self.end = self.end.max(end);
    }

    /// Where the messages from `offset` on are, in order.
    pub fn places(&self, offset: Offset) -> impl Iterator<Item = Place<'_>> {
        let stored = self.stored.partition_point(|extent| extent.offsets.end <= offset);
        let tail = self.tail.partition_point(|run| offsets(run).end <= offset);
        let tail = self.tail.range(tail..).map(|kept| Place::Memory(kept.first, &kept.run));
        self.stored[stored..].iter().map(Place::Stored).chain(tail)
    }

    /// The bytes of these messages' bodies, which must all be needed.
    pub fn body_bytes(&self, wanted: Range<Offset>) -> u64 {
        let stored = self.places(wanted.start).map_while(|place| match place {
            Place::Stored(extent) if extent.offsets.start < wanted.end => {
                Some(extent.body_bytes(&wanted))
            }
            _ => None,
        });
        let before = |offset: Offset| {
            let at = self.tail.partition_point(|kept| offsets(kept).end < offset);
            let Some(Kept { first, before, run }) = self.tail.get(at) else {
                return self.total_bytes;
            };
            before + run.within(*first, &(0..offset)).map_or(0, |(_, run)| run.body_bytes())
        };
        stored.sum::<u64>() + (before(wanted.end) - before(wanted.start))
    }

    /// Where the last `bytes` of the messages from `offset` on begin, roughly.
    pub fn start_of_last(&self, bytes: u64, offset: Offset) -> Offset {
        let stored = self.places(offset).take_while(|place| matches!(place, Place::Stored(_)));
        let size = stored.map(|place| place.size_from(offset)).sum::<u64>()
            + (self.memory - OVERHEAD * self.tail.len() as u64);
        // Memory also has earlier messages: the start of a run, and what channels still need.
        let unwanted = self.tail().map_while(|(first, run)| run.within(first, &(0..offset)));
        let size = size - unwanted.map(|(_, run)| run.size()).sum::<u64>();
        let (mut excess, mut start) = (size.saturating_sub(bytes), offset);
        for place in self.places(offset) {
            let (size, offsets) = (place.size_from(offset), place.offsets());
            if excess < size {
                return offsets.start.max(offset) + excess.div_ceil(place.average_size());
            }
            (excess, start) = (excess - size, offsets.end);
        }
        start
    }

    /// Frees the oldest runs in memory, up to the first that is needed.
    pub fn trim(&mut self, mut needed: impl FnMut(&Range<Offset>) -> bool) {
        while let Some(Kept { run, .. }) = self.tail.pop_front_if(|run| !needed(&offsets(run))) {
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
            self.memory = self.tail().map(|(_, run)| memory(run)).sum();
            self.swept = self.memory;
        }
    }

    /// Takes `stored` as the place of everything needed below `end`.
    pub fn move_to_disk(&mut self, stored: Arc<[Extent]>, end: Offset) {
        self.stored = stored;
        self.trim(|offsets| offsets.start >= end);
    }
}
