//! The command-line tools, as real processes against a real broker.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod archive;
mod auth;
mod bench;
mod bench_amqp;
mod forward;
mod kubemq;
mod manage;
mod publish;
mod running;
mod tail;
mod webhook;
