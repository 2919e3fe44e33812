//! `weir route` on the real binary, between a real Weir, SQLite and a mock SIP server.

#![allow(clippy::unwrap_used)]

mod amqp;
#[allow(dead_code, unused_imports, reason = "the AMQP tests use the rest")]
#[path = "../amqp/client.rs"]
mod amqp_client;
mod config;
mod dry_run;
mod failures;
mod harness;
mod presence;
mod routes;
mod sip_publish;
#[path = "../support/mod.rs"]
mod support;
