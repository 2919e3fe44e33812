//! Leases: which messages are out with a consumer, and until when. Messages delivered together
//! share one lease until they are settled apart.
//!
//! Invariant: a message is in at most one lease, and leaves it once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::ids::Offset;
use crate::queue::Span;
use crate::time::Deadline;

#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub span: Span,
    pub delivered: Deadline,
    pub deadline: Deadline,
}

#[derive(Default)]
pub(crate) struct Leases {
    /// Keyed by where each ends, which settling messages in order leaves as it is.
    by_end: BTreeMap<Offset, Lease>,
    by_deadline: BTreeSet<(Deadline, Offset)>,
    count: u64,
}

impl Leases {
    /// Messages in flight.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn insert(&mut self, lease: Lease) {
        self.count += lease.span.count();
        self.by_deadline.insert((lease.deadline, lease.span.end));
        self.by_end.insert(lease.span.end, lease);
    }

    /// Removes the first leased messages among `offsets` that share a lease.
    pub fn take_first(&mut self, offsets: Range<Offset>) -> Option<Lease> {
        let (&end, lease) = self.by_end.range_mut(offsets.start.checked_add(1)?..).next()?;
        let mut taken = lease.clone();
        taken.span.start = lease.span.start.max(offsets.start);
        taken.span.end = end.min(offsets.end);
        if taken.span.start >= taken.span.end {
            return None;
        }
        let mut before = lease.clone();
        before.span.end = taken.span.start;
        self.count -= taken.span.end - before.span.start;
        if taken.span.end < end {
            lease.span.start = taken.span.end;
        } else {
            self.by_end.remove(&end);
            self.by_deadline.remove(&(taken.deadline, end));
        }
        if before.span.count() > 0 {
            self.insert(before);
        }
        Some(taken)
    }

    pub fn next_deadline(&self) -> Option<Deadline> {
        self.by_deadline.first().map(|&(deadline, _)| deadline)
    }

    /// Ends the most overdue lease.
    pub fn pop_expired(&mut self, now: Deadline) -> Option<Span> {
        self.next_deadline().filter(|&deadline| deadline <= now)?;
        let (_, end) = self.by_deadline.pop_first()?;
        let span = self.by_end.remove(&end)?.span;
        self.count -= span.count();
        Some(span)
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.by_end.values().map(|lease| lease.span)
    }

    pub fn into_spans(self) -> impl Iterator<Item = Span> {
        self.by_end.into_values().map(|lease| lease.span)
    }
}
