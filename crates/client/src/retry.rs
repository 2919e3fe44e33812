//! Trying again: delays that grow, and one log line for a whole outage.

use std::time::Duration;

use crate::Error;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(5);

/// `first`, doubled for each failure after the first, up to `max`.
pub fn doubling(first: Duration, failures: u32, max: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(max)
}

/// How long to leave a peer alone. Jitter keeps its clients from returning in step.
pub fn pause_after(failures: u32) -> Duration {
    doubling(FIRST_DELAY, failures, MAX_DELAY).mul_f64(0.75 + fastrand::f64() / 4.0)
}

/// The failures in a row of one peer.
#[derive(Default)]
pub(crate) struct Outage {
    failures: u32,
    refusal_logged: bool,
}

impl Outage {
    /// Returns how long to wait. `peer` is its kind: "node", "lookupd" or "etcd".
    pub fn failed(&mut self, peer: &str, error: &Error) -> Duration {
        // A peer that comes back only to refuse us is news, once.
        let refused = error.is_rejection();
        if self.failures == 0 || (refused && !self.refusal_logged) {
            tracing::warn!("{peer} {error}; retrying quietly");
        } else {
            tracing::debug!("{peer} {error}");
        }
        self.refusal_logged |= refused;
        self.failures = self.failures.saturating_add(1);
        pause_after(self.failures)
    }

    pub fn ended(&mut self, peer: &str, address: &str) {
        if std::mem::take(self).failures > 0 {
            tracing::info!("{peer} {address} is back");
        }
    }
}
