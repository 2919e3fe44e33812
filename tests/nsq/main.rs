//! The broker as NSQ's clients and operators meet it.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod auth;
mod commands;
mod compression;
mod config_file;
mod delivery;
mod durability;
mod faults;
mod http_api;
mod identify;
mod start_up;
mod stats;
mod statsd;
mod tls;
mod topology;

use serde_json::Value;

/// Checks the keys that `expected` has, at any depth, and ignores the others.
#[track_caller]
fn assert_has(found: &Value, expected: Value) {
    fn narrowed(found: &Value, like: &Value) -> Value {
        let Some(keys) = like.as_object() else { return found.clone() };
        keys.iter().filter_map(|(k, like)| Some((k, narrowed(found.get(k)?, like)))).collect()
    }
    assert_eq!(narrowed(found, &expected), expected, "in {found}");
}

/// `count` distinct bodies, which sort in this order.
fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{n:06}")).collect()
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// A length or a count, as the protocol writes it.
fn int(number: i32) -> Vec<u8> {
    number.to_be_bytes().into()
}

/// Joins strings and byte strings.
macro_rules! wire {
    ($($part:expr),*) => { [$(AsRef::<[u8]>::as_ref(&$part)),*].concat() };
}
use wire;
