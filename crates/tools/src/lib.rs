//! Weir's command-line clients. They use only the public protocols, so they work with nsqd too.

mod api;
pub mod bench;
mod flags;
mod process;
