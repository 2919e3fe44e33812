//! Records on their way to the log. They gather while the last entry is being written, so a batch
//! forms without any timer.

use std::collections::VecDeque;

use weirmq_store::{Index, Journal};

use super::Engine;
use crate::ids::{Offset, TopicId};
use crate::record::{Entry, Record};
use crate::{Now, Signal};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// Somebody waits for it.
    Now,
    /// It rides with the next entry, or is flushed shortly.
    Soon,
}

pub(crate) struct Outbox {
    open: Entry,
    /// The place in it of its last publish.
    last_run: Option<usize>,
    /// Closed early, to give a checkpoint its index.
    closed: VecDeque<Entry>,
    last_urgent: Index,
    committed: Index,
    /// Bytes decided and not yet committed.
    uncommitted: u64,
    /// The size of each entry that is closed and not yet committed.
    sizes: VecDeque<u64>,
    /// Where a topic will end once an index is committed.
    publishes: VecDeque<(Index, TopicId, Offset)>,
    waiters: VecDeque<(Index, Signal)>,
    /// Raised for the first record of an entry, and for its first urgent one.
    pub signal: Signal,
}

impl Outbox {
    const LARGE: u64 = 512 << 10;

    pub fn after(last: Index) -> Self {
        Self {
            open: Entry { index: last.next(), records: Vec::new(), size: 0 },
            last_run: None,
            closed: VecDeque::new(),
            last_urgent: last,
            committed: last,
            uncommitted: 0,
            sizes: VecDeque::new(),
            publishes: VecDeque::new(),
            waiters: VecDeque::new(),
            signal: Signal::default(),
        }
    }

    /// For an engine that decides nothing, and follows a log that has reached `last`.
    pub fn skip_to(&mut self, last: Index) {
        (self.open.index, self.last_urgent, self.committed) = (last.next(), last, last);
    }

    pub fn last_urgent(&self) -> Index {
        self.last_urgent
    }

    pub fn committed(&self) -> Index {
        self.committed
    }

    pub fn uncommitted(&self) -> u64 {
        self.uncommitted
    }

    pub fn is_empty(&self) -> bool {
        self.open.records.is_empty() && self.closed.is_empty()
    }

    pub fn is_urgent(&self) -> bool {
        self.last_urgent == self.open.index || !self.closed.is_empty()
    }

    pub(super) fn push(&mut self, record: Record, urgency: Urgency) {
        let earlier = self.last_run.and_then(|at| self.open.records.get(at)?.run());
        let repeats =
            record.run().zip(earlier).filter(|(run, earlier)| run.shares_messages(earlier));
        let size = record.size() - repeats.map_or(0, |(run, _)| run.size());
        self.last_run = record.run().map(|_| self.open.records.len()).or(self.last_run);
        // Publishers to transient topics wait for no sync, but would wait for room.
        let urgency = if self.open.size + size > Self::LARGE { Urgency::Now } else { urgency };
        if self.open.records.is_empty() || (urgency == Urgency::Now && !self.is_urgent()) {
            self.signal.raise();
        }
        if urgency == Urgency::Now {
            self.last_urgent = self.open.index;
        }
        self.open.size += size;
        self.uncommitted += size;
        self.open.records.push(record);
    }

    /// Starts a sync for whatever has been decided, and returns the index that covers it.
    pub(super) fn hurry(&mut self) -> Index {
        if self.open.records.is_empty() {
            return Index(self.open.index.0 - 1);
        }
        self.last_urgent = self.open.index;
        self.signal.raise();
        self.last_urgent
    }

    /// Notes that the open entry takes `topic` up to `end`.
    pub(super) fn published(&mut self, topic: TopicId, end: Offset) {
        self.publishes.pop_back_if(|last| (last.0, last.1) == (self.open.index, topic));
        self.publishes.push_back((self.open.index, topic, end));
    }

    pub(super) fn signal_at(&mut self, index: Index, signal: &Signal) {
        if index <= self.committed {
            return signal.raise();
        }
        let place = self.waiters.partition_point(|&(waited, _)| waited <= index);
        self.waiters.insert(place, (index, signal.clone()));
    }

    fn signal_waiters(&mut self) {
        while let Some((_, signal)) = self.waiters.pop_front_if(|waiter| waiter.0 <= self.committed)
        {
            signal.raise();
        }
    }

    /// Ends the open entry, and returns the index that the state is now exactly at.
    pub fn close(&mut self) -> Index {
        if !self.open.records.is_empty() {
            let records = Vec::with_capacity(self.open.records.len().min(1024));
            let next = Entry { index: self.open.index.next(), records, size: 0 };
            self.last_run = None;
            self.sizes.push_back(self.open.size);
            self.closed.push_back(std::mem::replace(&mut self.open, next));
        }
        Index(self.open.index.0 - 1)
    }
}

impl Engine {
    /// The next entry for the log, if anything has been decided since the last.
    pub fn next_entry(&mut self) -> Option<Entry> {
        if self.outbox.closed.is_empty() {
            self.outbox.close();
        }
        self.outbox.closed.pop_front()
    }

    /// Takes note that the log has everything up to `index`: its messages become visible, and
    /// whoever waits for it is signalled.
    pub fn committed(&mut self, index: Index, now: Now) {
        while self.outbox.committed < index
            && let Some(size) = self.outbox.sizes.pop_front()
        {
            self.outbox.committed = self.outbox.committed.next();
            self.outbox.uncommitted -= size;
            self.housekeeping.journal_bytes += Journal::footprint(size);
        }
        // A crowd of publishers goes first, so that they are sending again while these messages go
        // out. On a quiet node, the messages do.
        if self.outbox.waiters.len() > 2 {
            self.outbox.signal_waiters();
        }
        let mut reached = 0;
        while let Some((_, topic, end)) = self.outbox.publishes.pop_front_if(|p| p.0 <= index) {
            reached += self.reveal(topic, end, now);
        }
        if reached > 0 {
            self.pacing.reached(reached, now);
        }
        self.outbox.signal_waiters();
        if self.needs_checkpoint() {
            self.housekeeping.signal.raise();
        }
        self.resume_publishers();
    }
}
