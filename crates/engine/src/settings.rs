use std::time::{Duration, SystemTime};

use weirmq_store::{Durability, Sizes};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub durability: Durability,
    pub sizes: Sizes,
    /// Free disk below which publishes are refused, if that is more than the store needs itself.
    pub min_free_disk: u64,
    /// Messages that may wait on an ephemeral topic or channel before new ones are dropped.
    pub ephemeral_depth: u64,
    /// 0 to 1023. It keeps this node's message ids apart from other nodes'.
    pub node_id: u16,
    /// The time since the Unix epoch.
    pub wall_clock: fn() -> Duration,
}

impl Settings {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            durability: Durability::Sync,
            sizes,
            min_free_disk: 0,
            ephemeral_depth: 10_000,
            node_id: 0,
            wall_clock: || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }
}
