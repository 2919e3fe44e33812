//! A message on its way to a route.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use crate::config::Source;

#[derive(Clone)]
pub struct Event {
    pub body: Bytes,
    pub source: Arc<Source>,
    pub id: Id,
    /// 1 on the first try.
    pub attempts: u16,
    pub stamp: Stamp,
}

/// Spelt out only if a script or a log asks.
#[derive(Clone)]
pub enum Id {
    /// NSQ's, which is the stamp's sequence in hexadecimal.
    Hexadecimal,
    Text(Arc<str>),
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

impl Event {
    pub fn id(&self) -> String {
        match &self.id {
            Id::Hexadecimal => format!("{:016x}", self.stamp.sequence),
            Id::Text(text) => text.to_string(),
        }
    }
}
