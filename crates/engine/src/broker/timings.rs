//! How long commits take: on one node a sync, and in a group a majority's.

use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Timings {
    /// How many took at most each of [`Self::BOUNDS`] and more than the one before, then the rest.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub total: Duration,
}

impl Timings {
    /// In microseconds.
    pub const BOUNDS: [u64; 14] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 5_000_000,
    ];

    pub(super) fn note(&mut self, time: Duration) {
        self.counts[Self::BOUNDS.partition_point(|&bound| Duration::from_micros(bound) < time)] +=
            1;
        self.total += time;
    }
}
