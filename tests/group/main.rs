//! Replica groups of real processes.

#![allow(clippy::unwrap_used)]

mod data;
mod faults;
mod group;
mod operating;
mod serving;
#[path = "../support/mod.rs"]
mod support;
