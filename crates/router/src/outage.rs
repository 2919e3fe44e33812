//! Sitting out the failure of a peer, with one log line at its start and one at its end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use weirmq_client::retry::pause_after;

use crate::fault::{Fault, Printable};

/// Lamps are wrong for as long as the router is unaware that a peer is back.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Kamailio hangs up on a request that overflows its 16 KiB buffer, as if it had gone down.
pub const LARGE_REQUEST: usize = 15 << 10;

pub fn too_large(size: usize) -> String {
    format!("the server takes no request of {size} bytes; in Kamailio, raise tcp_rd_buf_size")
}

/// A database, SIP server or AMQP broker.
pub struct Peer {
    /// Never holds a password.
    pub name: String,
    down: AtomicBool,
    logged: Mutex<String>,
}

impl Peer {
    pub fn new(name: String) -> Arc<Self> {
        Arc::new(Self { name, down: false.into(), logged: Mutex::default() })
    }

    pub fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    /// A new cause is news: a server may come back only to refuse the login.
    pub fn failed(&self, why: &str) {
        let mut logged = self.logged.lock();
        if !self.down.swap(true, Relaxed) || *logged != why {
            tracing::warn!("{}: {}; waiting for it", self.name, Printable(why));
            *logged = why.into();
        }
    }

    pub fn answered(&self) {
        if self.down.swap(false, Relaxed) {
            tracing::info!("{} is back", self.name);
        }
    }

    /// Notes how a try went. After an outage it waits, and returns `None` for another try.
    pub async fn judge<T>(
        &self,
        outcome: Result<T, Fault>,
        failures: &mut u32,
    ) -> Option<Result<T, Fault>> {
        let Err(Fault::Outage(why)) = outcome else {
            self.answered();
            return Some(outcome);
        };
        self.failed(&why);
        pause(failures).await;
        None
    }
}

pub async fn pause(failures: &mut u32) {
    *failures = failures.saturating_add(1);
    tokio::time::sleep(pause_after(*failures).min(LONGEST_PAUSE)).await;
}
