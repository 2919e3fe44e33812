//! A message on its way to a route.

use std::time::SystemTime;

use crate::config::Source;

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub body: &'a [u8],
    pub source: &'a Source,
    pub id: &'a str,
    /// 1 on the first try.
    pub attempts: u16,
    pub stamp: Stamp,
}

/// A message's place in the order of all messages. It stays the same through retries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    /// When its NSQ node received it, or when an AMQP message reached the router.
    pub nanos: u64,
    /// Orders those of one instant.
    pub sequence: u64,
}

impl Stamp {
    pub fn at(time: SystemTime, sequence: u64) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { nanos: since.as_nanos().try_into().unwrap_or(u64::MAX), sequence }
    }

    /// For a message that has just come: later than this one, even if the clock has gone back.
    pub fn next(self) -> Self {
        let now = Self::at(SystemTime::now(), self.sequence + 1);
        Self { nanos: now.nanos.max(self.nanos), ..now }
    }

    pub fn seconds(self) -> f64 {
        self.nanos as f64 / 1e9
    }
}
