//! The broker as KubeMQ's clients and operators meet it.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod auth;
mod channels;
mod client;
mod downstream;
mod errors;
mod events;
mod faults;
mod grpc;
mod nsq;
mod operated;
mod queues;
mod requests;
mod routing;
mod store;
mod transactions;
