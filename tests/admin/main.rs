//! Operating a node through its admin port, by the API and from the shell.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod api;
mod definitions;
mod drain;
mod messages;
mod shell;
