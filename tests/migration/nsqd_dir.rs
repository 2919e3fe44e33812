//! Writes a data directory as nsqd leaves it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::support::sized;

/// Messages in each file of a queue.
pub const PER_FILE: u64 = 100;
/// The bytes that [`record`] makes.
pub const RECORD: u64 = 4 + 26 + 8;
pub const TIMESTAMP: u64 = 1_700_000_000_000_000_000;

pub fn body(number: u64) -> String {
    format!("{number:08}")
}

pub fn record(number: u64) -> Vec<u8> {
    record_with(number, 0, &body(number))
}

pub fn record_with(number: u64, attempts: u16, body: &str) -> Vec<u8> {
    let (timestamp, id) = ((TIMESTAMP + number).to_be_bytes(), format!("{number:016x}"));
    sized([&timestamp[..], &attempts.to_be_bytes(), id.as_bytes(), body.as_bytes()].concat())
}

pub struct NsqdDir {
    pub path: PathBuf,
    _scratch: Option<tempfile::TempDir>,
}

impl NsqdDir {
    /// Each of `names` is `topic` or `topic:channel`, with `!` in front if it is paused.
    pub fn listing(names: &[&str]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().to_owned();
        Self { _scratch: Some(scratch), ..Self::at(path, names) }
    }

    pub fn at(path: PathBuf, names: &[&str]) -> Self {
        let mut topics = BTreeMap::new();
        for name in names {
            let (paused, name) = (name.starts_with('!'), name.trim_start_matches('!'));
            let (topic, channel) = name.split_once(':').unwrap_or((name, ""));
            let topic = topics.entry(topic).or_insert(json!({"name": topic, "channels": null}));
            if channel.is_empty() {
                topic["paused"] = paused.into();
            } else {
                let mut channels = topic["channels"].as_array().cloned().unwrap_or_default();
                channels.push(json!({"name": channel, "paused": paused}));
                topic["channels"] = channels.into();
            }
        }
        let (dir, topics) = (Self { path, _scratch: None }, Vec::from_iter(topics.values()));
        dir.write("nsqd.dat", format!("{:#}", json!({"topics": topics, "version": "1.3.0"})));
        dir
    }

    /// A queue of these messages, of which the first `consumed` have been read.
    pub fn queue(&self, name: &str, numbers: impl IntoIterator<Item = u64>, consumed: u64) {
        let records: Vec<_> = numbers.into_iter().map(record).collect();
        let files = records.chunks(PER_FILE as usize).zip(0..);
        for (records, number) in files.skip((consumed / PER_FILE) as usize) {
            self.write(&segment(name, number), records.concat());
        }
        let place = |count: u64| format!("{},{}", count / PER_FILE, count % PER_FILE * RECORD);
        let count = records.len() as u64;
        self.write(
            &meta(name),
            format!("{}\n{}\n{}\n", count - consumed, place(consumed), place(count)),
        );
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path.join(name), bytes).unwrap();
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path.join(name)).unwrap();
        change(&mut bytes);
        self.write(name, bytes);
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path.join(name)).unwrap();
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(&self.path).unwrap().map(Result::unwrap);
        entries
            .map(|e| (e.file_name().into_string().unwrap(), fs::read(e.path()).unwrap()))
            .collect()
    }
}

pub fn segment(queue: &str, number: u64) -> String {
    format!("{queue}.diskqueue.{number:06}.dat")
}

pub fn meta(queue: &str) -> String {
    format!("{queue}.diskqueue.meta.dat")
}
