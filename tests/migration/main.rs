//! Importing nsqd's data directory, and going back.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod damage;
mod import;
mod nsqd_dir;
mod reruns;
mod way_back;

use nsqd_dir::{NsqdDir, body};
use support::{Running, Weir, start};

/// A broker that has not yet started, and so has an empty data path.
fn new_broker() -> Weir {
    Weir::stopped("weir", &[])
}

fn import(source: &NsqdDir, into: &Weir) -> Running {
    import_with(source, into, "")
}

fn import_with(source: &NsqdDir, into: &Weir, flags: &str) -> Running {
    let (source, into) = (source.path.display(), into.data_path());
    start(format!("weir import {source} --data-path {} {flags}", into.display()).trim())
}

fn bodies(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(body).collect()
}

/// Takes all that a channel has, creating it if need be.
fn drain(weir: &Weir, topic: &str, channel: &str) -> Vec<String> {
    let mut consumer = weir.subscribe(topic, channel, 0);
    let count = weir.owed(topic, channel).unwrap();
    let bodies = consumer.send("RDY 2500\n").consume(count as usize);
    consumer.assert_quiet();
    bodies
}
