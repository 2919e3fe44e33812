//! Names for things inside the engine. None is ever reused, so a stale one finds nothing.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub(crate) u64);

impl TopicId {
    /// No topic has it. What belongs to none is stored under it.
    pub(crate) const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelId {
    pub(crate) topic: TopicId,
    pub(crate) number: u64,
}

impl ChannelId {
    pub fn topic(self) -> TopicId {
        self.topic
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub(crate) u64);

/// The namespace that every protocol shares.
pub const ROOT: &str = "/";
/// The namespace of KubeMQ's stores, which no vhost may be named after.
pub const STORES: &str = "events-store";
/// The channel that makes a topic a queue.
pub const QUEUE_CHANNEL: &str = "default";

/// A message's position in its topic, from 0.
pub type Offset = u64;

/// Stored numbers above these are damage. The second keeps a few bytes from claiming more marks than
/// fit in memory: it is a million million unfinished messages.
pub(crate) const MAX_OFFSET: Offset = 1 << NODE_SHIFT;
pub(crate) const MAX_BACKLOG: u64 = 1 << 40;

/// What clients call a message: its topic's first id plus its offset.
///
/// The top ten bits are the node's id. The rest start from the clock, eight to a microsecond, or
/// from the last id of any deleted topic if that is later. So a topic never repeats the ids of an
/// earlier one of the same name.
pub type MessageId = u64;

pub(crate) const NODE_SHIFT: u32 = 54;

/// The part of an id below the node's bits.
pub(crate) fn serial(id: MessageId) -> u64 {
    id & ((1 << NODE_SHIFT) - 1)
}

pub(crate) fn serial_at(unix_nanos: u64) -> u64 {
    const YEAR_2026: u64 = 1_767_225_600 * 1_000_000_000;
    serial(unix_nanos.saturating_sub(YEAR_2026) / 125)
}

/// Unseeded, so that a simulation replays exactly. Clients do not choose the keys.
pub(crate) type IdMap<K, V> = HashMap<K, V, foldhash::fast::FixedState>;
