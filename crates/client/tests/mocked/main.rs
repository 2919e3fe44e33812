//! The client against mock nodes and lookupds.

#![allow(clippy::unwrap_used, reason = "helpers are test code too")]

mod connection;
mod consumer;
mod discovery;
#[path = "../mock/mod.rs"]
mod mock;
mod producer;
mod worker;
