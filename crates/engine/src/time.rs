use std::time::Duration;

/// The time, by both clocks. Timers run on the steady one, so setting the system clock moves no
/// lease. What is stored uses the wall clock, the only one that outlasts a restart.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since the Unix epoch.
    pub wall: Duration,
    /// Since any fixed moment.
    pub steady: Duration,
}

/// A moment on the steady clock, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(u64);

/// When a delayed message may be delivered, in Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due(pub u64);

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Now {
    pub fn after(self, time: Duration) -> Self {
        Self { wall: self.wall.saturating_add(time), steady: self.steady.saturating_add(time) }
    }

    pub fn unix_nanos(self) -> u64 {
        nanos(self.wall)
    }

    pub(crate) fn instant(self) -> Deadline {
        Deadline(nanos(self.steady))
    }
}

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }

    pub fn steady(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl Due {
    pub const AT_ONCE: Self = Self(0);

    /// Rounded up, so that nothing is early.
    pub fn after(now: Now, delay: Duration) -> Self {
        if delay.is_zero() {
            return Self::AT_ONCE;
        }
        Self(nanos(now.wall.saturating_add(delay)).div_ceil(1_000_000))
    }

    /// `None` if it has come.
    pub fn deadline(self, now: Now) -> Option<Deadline> {
        let left = Duration::from_millis(self.0).saturating_sub(now.wall);
        (!left.is_zero()).then(|| now.instant().after(left))
    }
}
