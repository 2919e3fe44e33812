//! What each channel has carried since the process started, for lists of channels. A live channel
//! exists nowhere else.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use weirmq_engine::Now;

use crate::names::Pattern;

/// For each pattern. Clients choose the names, so the least recent half is forgotten at this many.
const MOST_CHANNELS: usize = 20_000;

#[derive(Clone, Copy, Default)]
pub(crate) struct Flow {
    pub messages: u64,
    pub bytes: u64,
}

impl Flow {
    pub fn add(&mut self, messages: u64, bytes: u64) {
        self.messages += messages;
        self.bytes += bytes;
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    /// Since the Unix epoch.
    pub last: Duration,
    pub incoming: Flow,
    pub outgoing: Flow,
    pub responses: u64,
    /// Copies that slow subscribers missed.
    pub dropped: u64,
    /// When that may next be logged, on the steady clock.
    pub quiet_until: Duration,
}

#[derive(Default)]
pub(crate) struct Activity([Mutex<HashMap<Box<str>, Counts>>; Pattern::ALL.len()]);

impl Activity {
    pub fn note(&self, pattern: Pattern, name: &str, now: Now, change: impl FnOnce(&mut Counts)) {
        let channels = &mut *self.0[pattern as usize].lock();
        let counts = match channels.get_mut(name) {
            Some(counts) => counts,
            None => {
                if channels.len() >= MOST_CHANNELS {
                    let mut times: Vec<_> = channels.values().map(|counts| counts.last).collect();
                    let (_, &mut median, _) = times.select_nth_unstable(MOST_CHANNELS / 2);
                    channels.retain(|_, counts| counts.last > median);
                }
                channels.entry(name.into()).or_default()
            }
        };
        counts.last = now.wall;
        change(counts);
    }

    /// Says whether it was known.
    pub fn forget(&self, pattern: Pattern, name: &str) -> bool {
        self.0[pattern as usize].lock().remove(name).is_some()
    }

    pub fn all(&self, pattern: Pattern) -> HashMap<Box<str>, Counts> {
        self.0[pattern as usize].lock().clone()
    }
}
