//! Lookupds, the nodes that register with them, and the clients that ask them.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod built_in;
mod cluster;
mod http_api;
mod producer;
mod protocol;
mod registration;

use serde_json::Value;
use support::{Weir, http, wait_until};

/// A node that registers with these lookupds.
fn node_of(lookupds: &[&Weir]) -> Weir {
    let flags = lookupds.iter().flat_map(|lookupd| ["--lookupd-tcp-address", &lookupd.tcp]);
    Weir::nsqd(&flags.collect::<Vec<_>>())
}

/// The array under `key` in the answer of the lookupd at `address`; empty if there is none.
fn list(address: &str, path: &str, key: &str) -> Vec<Value> {
    let answer = http(address, "GET", &path.replace('#', "%23"), b"").json();
    answer[key].as_array().cloned().unwrap_or_default()
}

fn topics(address: &str) -> Vec<Value> {
    list(address, "/topics", "topics")
}

fn channels(address: &str, topic: &str) -> Vec<Value> {
    list(address, &format!("/channels?topic={topic}"), "channels")
}

fn tcp_address(node: &Value) -> String {
    format!("{}:{}", node["broadcast_address"].as_str().unwrap(), node["tcp_port"])
}

/// The TCP addresses that a topic's consumers are given.
fn listed(address: &str, topic: &str) -> Vec<String> {
    list(address, &format!("/lookup?topic={topic}"), "producers").iter().map(tcp_address).collect()
}

#[track_caller]
fn wait_listed(address: &str, topic: &str, nodes: &[&Weir]) {
    wait_until("the lookupd lists those nodes", || {
        let listed = listed(address, topic);
        listed.len() == nodes.len() && nodes.iter().all(|node| listed.contains(&node.tcp))
    });
}

/// The names of a topic's channels on a node.
fn channels_on(node: &Weir, topic: &str) -> Vec<Value> {
    let stats = node.topic_stats(topic);
    stats["channels"].as_array().unwrap().iter().map(|c| c["channel_name"].clone()).collect()
}
