//! Groups of real nodes, on a simulated network, disks and clocks.

#![allow(clippy::unwrap_used)]

mod clients;
mod faults;
mod fixture;
mod history;
mod net;
mod scenarios;
mod service;
mod world;
