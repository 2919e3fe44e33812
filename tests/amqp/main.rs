//! AMQP on the wire: what real clients cannot be made to do. The rest is in `interop/`.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod client;
mod durability;
mod faults;
mod limits;
mod nsq;
mod opening;
mod operated;
mod violations;
