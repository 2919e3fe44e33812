//! Starts the real binary, and talks to it over sockets.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part of this")]
#![allow(clippy::unwrap_used)]

mod admin;
mod auth;
mod certs;
mod http;
mod nsq;
mod process;
mod tool;

use std::time::{Duration, Instant};

pub use admin::alerted_series;
pub use auth::AuthServer;
pub use certs::Certs;
pub use http::{Reply, http, http_as};
pub use nsq::{Conn, Frame, Message, sized};
pub use process::{Weir, open_by_default, own_host, program, weir};
pub use tool::{Running, command, start, start_with_input};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `done`.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
