//! The engine and its store, on a simulated disk and clock.

#![allow(clippy::unwrap_used)]

mod any_order;
mod backup;
mod crashes;
mod damage;
mod driver;
mod failing_disk;
mod model;
mod move_crashes;
mod node;
mod policies;
mod policy_crashes;
mod queueing;
mod rules;
mod salvage;
mod sim;
mod space;
