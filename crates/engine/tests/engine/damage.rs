//! Damage to synced data is reported, with nothing changed. Only an unsynced tail is cut off.

use std::sync::Arc;

use weirmq_store::disk::{Disk, SimDisk};
use weirmq_store::{Error, Result};

use crate::node::{Node, START, bodies, settings};

fn expected() -> Vec<String> {
    (0..60).map(|n| format!("message {n} {}", "x".repeat(200))).collect()
}

/// A stopped node with half of its messages in a segment and half in several journal files.
fn stopped_node() -> SimDisk {
    let mut node = Node::new();
    node.channel("orders", "billing");
    for (i, batch) in expected().chunks(5).enumerate() {
        node.publish("orders", batch);
        if i == 5 {
            node.checkpoint();
        }
    }
    node.store.journal.seal().unwrap();
    node.disk
}

fn read_back(disk: &SimDisk) -> Result<Vec<String>> {
    let before = disk.files();
    let opened = Node::open(disk.clone(), settings(), START);
    let mut node =
        opened.inspect_err(|_| assert!(disk.files() == before, "a refusal changed files"))?;
    Ok(node.drain("orders", "billing").into_iter().map(|message| message.body).collect())
}

/// The file and place of a message's text.
fn locate(disk: &SimDisk, kind: &str, text: &str) -> (String, usize) {
    let mut files = disk.files().into_iter().filter(|(name, _)| name.contains(kind));
    let find =
        |bytes: &[u8]| bytes.windows(text.len()).position(|window| window == text.as_bytes());
    files.find_map(|(name, bytes)| Some((name, find(&bytes)?))).unwrap()
}

#[test]
fn a_flipped_bit_anywhere_gives_the_right_messages_or_names_the_file() {
    let mut refusals = 0;
    for (name, bytes) in stopped_node().files() {
        let headers = (0..bytes.len()).filter(|at| at % 4096 < 64 && at % 5 == 0);
        for at in headers.chain((0..bytes.len()).step_by(499)) {
            let disk = stopped_node();
            disk.tamper(&name, |bytes| bytes[at] ^= 0x10);
            match read_back(&disk) {
                Ok(messages) => assert!(messages == expected(), "{name} at {at}"),
                Err(Error::Damaged { path, at: reported, .. }) => {
                    assert!(path.ends_with(&name), "{name} at {at} was blamed on {path:?}");
                    assert!((reported..reported + 4096).contains(&(at as u64)), "{name} at {at}");
                    refusals += 1;
                }
                Err(other) => panic!("{name} at {at}: {other}"),
            }
        }
    }
    assert!(refusals > 100, "only {refusals} flips were noticed");
}

#[test]
fn a_file_that_is_gone_or_cut_short_is_named() {
    for (name, bytes) in stopped_node().files() {
        for len in [None, Some(0), Some(bytes.len() / 2), Some(bytes.len() - 1)] {
            let disk = stopped_node();
            match len {
                Some(len) => disk.tamper(&name, |bytes| bytes.truncate(len)),
                None => disk.remove(&name).unwrap(),
            }
            match read_back(&disk) {
                // A journal file that grew may lose its padding, and a mirror is made again.
                Ok(messages) => {
                    let is_spare = len == Some(bytes.len() - 1) || name.ends_with("mirror");
                    assert!(messages == expected() && is_spare, "{name}")
                }
                Err(error) => assert!(error.to_string().contains(&name), "{name} {len:?}: {error}"),
            }
        }
    }
}

#[test]
fn the_last_batch_is_cut_and_saved_unless_something_proves_that_it_was_synced() {
    for proof in ["none", "seal", "restart"] {
        let mut node = Node::new();
        node.publish("orders", ["tea"]);
        node.publish("orders", ["rice"]);
        match proof {
            "seal" => node.store.journal.seal().unwrap(),
            "restart" => node.cut_power_and_restart(),
            _ => {}
        }
        let (name, at) = locate(&node.disk, "journal", "rice");
        node.disk.tamper(&name, |bytes| bytes[at] = b'm');
        if proof == "none" {
            assert_eq!(read_back(&node.disk).unwrap(), ["tea"]);
            locate(&node.disk, "weir.cut", "mice");
        } else {
            assert!(matches!(read_back(&node.disk), Err(Error::Damaged { .. })), "{proof}");
        }
    }
}

#[test]
fn journal_bytes_inside_a_message_are_only_a_message() {
    let mut node = Node::new();
    node.publish("orders", ["tea"]);
    let (name, _) = locate(&node.disk, "journal", "tea");
    let batch = node.disk.files()[&name][4096..4096 + 128].to_vec();
    // With every shift, some copy starts on a block boundary.
    for shift in 0..128 {
        node.publish("copies", [[vec![0; shift], batch.repeat(40)].concat()]);
    }
    node.cut_power_and_restart();
    assert_eq!(bodies(&node.drain("orders", "billing")), ["tea"]);
    assert_eq!(node.drain("copies", "billing").len(), 128);
}

#[test]
fn a_later_format_is_refused_by_its_version() {
    let disk = stopped_node();
    disk.tamper("weir.checkpoint", |bytes| {
        // The checksum is linear, so it changes by the checksum of the change.
        let change = crc_fast::crc32_iscsi(&[0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0])
            ^ crc_fast::crc32_iscsi(&[0; 16]);
        bytes[4] ^= 3;
        bytes[16..20].iter_mut().zip(change.to_le_bytes()).for_each(|(byte, by)| *byte ^= by);
    });
    let opened = weirmq_engine::Engine::open(Arc::new(disk), settings(), START);
    assert!(matches!(opened, Err(Error::Version { found: 2, .. })));
}
