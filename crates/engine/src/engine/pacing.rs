//! A write to a consumer costs about the same however little is in it. So while commits keep
//! reaching a crowd of consumers, one that has just had a small delivery rests for a moment, and
//! gets what arrives meanwhile in one write. A message for a consumer that is not resting, as any
//! on a quiet node is, never waits.

use std::time::Duration;

use crate::Now;
use crate::time::Deadline;

/// With fewer consumers than this in one commit, their writes are a small part of its cost.
const CROWD: u64 = 16;
/// For each consumer in the crowd; several times the cost of a delivery and its acknowledgement.
const REST_EACH: Duration = Duration::from_micros(100);
const LONGEST_REST: Duration = Duration::from_millis(10);
const SMALL_DELIVERY: u64 = 32 << 10;

#[derive(Default)]
pub(super) struct Pacing {
    /// How long to rest, and until when that holds.
    rest: Option<(Duration, Deadline)>,
}

impl Pacing {
    /// Takes note of a commit that has messages for this many consumers.
    pub fn reached(&mut self, consumers: u64, now: Now) {
        self.rest = (consumers >= CROWD).then(|| {
            let rest = REST_EACH.saturating_mul(consumers.try_into().unwrap_or(u32::MAX));
            (rest.min(LONGEST_REST), now.instant().after(LONGEST_REST))
        });
    }

    /// Until when to rest after a delivery. One that used much of its window needs no rest, and
    /// would be slowed by it.
    pub fn rest_after(&self, count: u64, bytes: u64, window: u64, now: Now) -> Option<Deadline> {
        let (rest, _) = self.rest.filter(|&(_, until)| now.instant() < until)?;
        let small = count > 0 && count < window / 4 && bytes < SMALL_DELIVERY;
        small.then(|| now.instant().after(rest))
    }
}
