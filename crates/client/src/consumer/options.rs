//! What a consumer can be told.

use std::time::Duration;

use super::BackoffOptions;
use crate::error::{check_time, require};
use crate::{ConnectOptions, LookupOptions, Result};

#[derive(Clone, Debug)]
pub struct ConsumerOptions {
    pub connect: ConnectOptions,
    pub lookup: LookupOptions,
    /// The most messages held at once, over all nodes. 0 pauses.
    pub max_in_flight: usize,
    /// Keeps held messages from timing out, up to the node's `max-msg-timeout`.
    pub auto_touch: bool,
    /// Logs and **drops** a message that has been delivered more often than this.
    pub discard_after_attempts: Option<u16>,
    /// A failed message returns after this times its attempts.
    pub default_requeue_delay: Duration,
    pub max_requeue_delay: Duration,
    pub backoff: BackoffOptions,
    /// With fewer slots than nodes, nodes take turns. A turn ends after this long with no message.
    pub low_rdy_idle_timeout: Duration,
    /// A turn ends after this long in any case.
    pub low_rdy_timeout: Duration,
    /// How often turns are reviewed.
    pub rdy_redistribute_interval: Duration,
    /// How long held messages may take after a stop, before they are given back.
    pub drain_timeout: Duration,
    /// Subscribes only on nodes where a `watch-*#ephemeral` channel leaves a waiting backlog for
    /// the first real channel, as Weir's do.
    pub require_watchers: bool,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        Self {
            connect: ConnectOptions::default(),
            lookup: LookupOptions::default(),
            max_in_flight: 200,
            auto_touch: true,
            discard_after_attempts: None,
            default_requeue_delay: Duration::from_secs(90),
            max_requeue_delay: Duration::from_mins(15),
            backoff: BackoffOptions::default(),
            low_rdy_idle_timeout: Duration::from_millis(250),
            low_rdy_timeout: Duration::from_secs(1),
            rdy_redistribute_interval: Duration::from_millis(50),
            drain_timeout: Duration::from_secs(30),
            require_watchers: false,
        }
    }
}

impl ConsumerOptions {
    pub(crate) fn check(&self) -> Result<()> {
        self.connect.check()?;
        require(self.connect.heartbeat_interval.is_some(), "a consumer needs heartbeats")?;
        if !self.backoff.max_duration.is_zero() {
            check_time("max_backoff_duration", self.backoff.max_duration)?;
        }
        check_time("rdy_redistribute_interval", self.rdy_redistribute_interval)
    }

    pub(super) fn requeue_delay(&self, attempts: u16) -> Duration {
        self.default_requeue_delay.saturating_mul(attempts.into()).min(self.max_requeue_delay)
    }
}
