//! Backing off: after failures a consumer rests, then takes one message at a time until enough
//! of them succeed.
//!
//! Results that arrive during a rest are of messages taken before it, and count for nothing.

use std::time::Duration;

use tokio::time::Instant;

use crate::retry::doubling;

#[derive(Clone, Debug)]
pub struct BackoffOptions {
    pub strategy: BackoffStrategy,
    /// The first rest. Each failed trial doubles it.
    pub multiplier: Duration,
    /// The longest rest. Zero turns backoff off.
    pub max_duration: Duration,
    /// How many failures in a row start it.
    pub after_failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackoffStrategy {
    Exponential,
    /// A random time up to what `Exponential` would rest.
    FullJitter,
}

impl Default for BackoffOptions {
    fn default() -> Self {
        Self {
            strategy: BackoffStrategy::Exponential,
            multiplier: Duration::from_secs(1),
            max_duration: Duration::from_mins(2),
            after_failures: 1,
        }
    }
}

#[derive(Default)]
pub(super) struct Backoff {
    streak: u32,
    /// 0 is full speed.
    level: u32,
    rest_until: Option<Instant>,
}

impl Backoff {
    /// Whether a success would change anything.
    pub fn is_troubled(&self) -> bool {
        self.streak > 0 || self.level > 0
    }

    /// When the current rest ends.
    pub fn resting(&self, now: Instant) -> Option<Instant> {
        self.rest_until.filter(|&until| now < until)
    }

    /// The most messages to have in flight.
    pub fn limit(&self, now: Instant) -> usize {
        match self.level {
            0 => usize::MAX,
            _ => usize::from(self.resting(now).is_none()),
        }
    }

    /// Returns the rest that this failure starts, if any.
    pub fn failed(&mut self, options: &BackoffOptions, now: Instant) -> Option<Duration> {
        if options.max_duration.is_zero() || self.resting(now).is_some() {
            return None;
        }
        self.streak = self.streak.saturating_add(1);
        if self.level == 0 && self.streak < options.after_failures {
            return None;
        }
        self.level = (self.level + 1).min(u32::BITS);
        let mut rest = doubling(options.multiplier, self.level, options.max_duration);
        if options.strategy == BackoffStrategy::FullJitter {
            rest = rest.mul_f64(fastrand::f64());
        }
        self.rest_until = Some(now + rest);
        Some(rest)
    }

    pub fn succeeded(&mut self, now: Instant) {
        if self.resting(now).is_none() {
            (self.streak, self.level) = (0, self.level / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn rests_double_to_a_cap_and_successes_restore_full_speed() {
        let options = BackoffOptions { max_duration: 5 * SECOND, ..BackoffOptions::default() };
        let (mut backoff, mut now) = (Backoff::default(), Instant::now());
        for seconds in [1, 2, 4, 5] {
            assert_eq!(backoff.failed(&options, now), Some(seconds * SECOND));
            assert_eq!(backoff.limit(now), 0);
            now += seconds * SECOND;
            assert_eq!(backoff.limit(now), 1);
        }
        let limits = [(); 3].map(|()| {
            backoff.succeeded(now);
            backoff.limit(now)
        });
        assert_eq!(limits, [1, 1, usize::MAX]);
        assert!(!backoff.is_troubled());
    }

    #[test]
    fn results_during_a_rest_count_for_nothing() {
        let (options, mut backoff, now) = (Default::default(), Backoff::default(), Instant::now());
        backoff.failed(&options, now);
        assert_eq!(backoff.failed(&options, now), None);
        backoff.succeeded(now);
        assert_eq!((backoff.limit(now), backoff.limit(now + SECOND)), (0, 1));
    }

    #[test]
    fn scattered_failures_stay_below_a_threshold() {
        let options = BackoffOptions { after_failures: 2, ..BackoffOptions::default() };
        let (mut backoff, now) = (Backoff::default(), Instant::now());
        assert_eq!(backoff.failed(&options, now), None);
        backoff.succeeded(now);
        assert_eq!(backoff.failed(&options, now), None);
        assert_eq!(backoff.failed(&options, now), Some(SECOND));
    }
}
