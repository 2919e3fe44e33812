//! Bytes that are wrong behind checksums that are right. No decoder may panic or ask for much memory,
//! and what a repair makes of them must be whole.
//!
//! Checksums are found and made as `docs/storage.md` says, with none of the store's code.
//! `WEIR_FUZZ_SECONDS=300 cargo test -p weirmq-engine --test fuzz` runs each test for that long on new
//! seeds, and `WEIR_FUZZ_SEED` repeats the one that a failure names.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crc_fast::crc32_iscsi as crc;
use fastrand::Rng;
use rustix::process::{Resource, Rlimit, setrlimit};
use weirmq_engine::{Check, Deliveries, Engine, Findings, Now, Settings, Want};
use weirmq_store::disk::SimDisk;
use weirmq_store::{Sizes, codec};

type Files = BTreeMap<String, Vec<u8>>;

const NOW: Now = Now { wall: Duration::from_secs(1_800_000_000), steady: Duration::ZERO };
const FILE_HEADER: usize = 20;
const BATCH_HEADER: usize = 60;
const SEGMENT: &str = "weir.segment.000001";
const JOURNAL: &str = "weir.journal.000001";

fn checksum(file: u64, at: usize, bytes: &[u8]) -> [u8; 4] {
    (crc(bytes) ^ crc(&[file.to_le_bytes(), (at as u64).to_le_bytes()].concat())).to_le_bytes()
}

/// Writes the checksum that follows these bytes.
fn seal(bytes: &mut [u8], file: u64, content: Range<usize>) {
    let checksum = checksum(file, content.start, &bytes[content.clone()]);
    bytes[content.end..][..4].copy_from_slice(&checksum);
}

fn extreme(rng: &mut Rng) -> u64 {
    let power = [0, 7, 8, 16, 31, 32, 40, 54, 62, 63].map(|bits| 1u64 << bits)[rng.usize(..10)];
    [power, power - 1, u64::MAX, u64::MAX - power, rng.u64(..20)][rng.usize(..5)]
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..[1, 1, 1, 2, 5][rng.usize(..5)] {
        let Some(at) = rng.choice(0..bytes.len()) else { return };
        let span = at..bytes.len().min(at + rng.usize(1..24));
        match rng.u8(..10) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 | 2 => bytes[at] = rng.u8(..30),
            3 => drop(bytes.drain(span)),
            4 => {
                let (copy, to) = (bytes[span].to_vec(), rng.usize(..bytes.len()));
                bytes.splice(to..to, copy);
            }
            _ => {
                // One number for another, so that what follows still makes sense.
                let len =
                    bytes[at..].iter().position(|&byte| byte < 0x80).map_or(0, |last| last + 1);
                let mut number = Vec::new();
                codec::put(&mut number, extreme(rng));
                bytes.splice(at..at + len, number);
            }
        }
    }
}

/// A file that is a header, content and a checksum, and its mirror.
fn mutate_whole(files: &mut Files, name: &str, rng: &mut Rng) {
    let old = &files[name];
    let mut content = old[FILE_HEADER..old.len() - 4].to_vec();
    mutate(&mut content, rng);
    let mut bytes = [&old[..FILE_HEADER], &content, &[0; 4]].concat();
    let len = if rng.u8(..50) == 0 { extreme(rng) } else { bytes.len() as u64 };
    bytes[8..16].copy_from_slice(&len.to_le_bytes());
    seal(&mut bytes, 0, 0..16);
    seal(&mut bytes, 0, FILE_HEADER..FILE_HEADER + content.len());
    files.insert(format!("{name}.mirror"), bytes.clone());
    files.insert(name.into(), bytes);
}

/// A block, an index, the table of contents or the footer.
fn mutate_segment(files: &mut Files, rng: &mut Rng) {
    let (bytes, mut parts, mut start) = (files.get_mut(SEGMENT).unwrap(), Vec::new(), FILE_HEADER);
    while start < bytes.len() {
        let is_end = |&end: &usize| bytes[end..][..4] == checksum(1, start, &bytes[start..end]);
        let end = (start + 1..).find(is_end).unwrap();
        parts.push(start..end);
        start = end + 4;
    }
    let part = rng.choice(parts).unwrap();
    let mut content = bytes[part.clone()].to_vec();
    mutate(&mut content, rng);
    content.resize(part.len(), 0);
    bytes[part.clone()].copy_from_slice(&content);
    seal(bytes, 1, part);
}

/// Gives `change` the six fields of a batch's header, and its entry. The second has every record.
fn change_batch(files: &mut Files, nth: usize, change: impl FnOnce(&mut [u64], &mut Vec<u8>)) {
    let (bytes, at) = (files.get_mut(JOURNAL).unwrap(), 4096 * nth);
    let words = bytes[at + 8..at + 56].as_chunks().0.iter();
    let mut fields: Vec<_> = words.map(|&word| u64::from_le_bytes(word)).collect();
    let mut entry = bytes[at + BATCH_HEADER..][..fields[4] as usize].to_vec();
    change(&mut fields, &mut entry);
    let words: Vec<_> = fields.into_iter().flat_map(u64::to_le_bytes).collect();
    bytes[at + 8..at + 56].copy_from_slice(&words);
    bytes[at + BATCH_HEADER..][..entry.len()].copy_from_slice(&entry);
    seal(bytes, 1, at..at + 56);
}

fn mutate_records(files: &mut Files, rng: &mut Rng) {
    change_batch(files, 2, |fields, entry| {
        mutate(entry, rng);
        (fields[4], fields[5]) = (entry.len() as u64, crc(entry).into());
    });
}

fn remove(files: &mut Files, kind: &str) {
    files.retain(|name, _| !name.contains(kind));
}

fn sizes() -> Sizes {
    Sizes::with_unit(32 << 10)
}

/// Starts a node, reads every topic and writes a checkpoint.
fn serve(disk: &SimDisk) -> weirmq_store::Result<()> {
    let (mut engine, mut store) =
        Engine::open(Arc::new(disk.clone()), Settings::new(sizes()), NOW)?;
    for topic in engine.survey() {
        let id = engine.topic_in(&topic.namespace, &topic.name).unwrap();
        let (mut read, want) = (Deliveries::default(), Want { count: 100, bytes: 1 << 20 });
        engine.read(id, 0, want, &mut read).unwrap();
        if let Some((_, error)) = read.load(&store.segments).pop() {
            return Err(error);
        }
        read.drain().for_each(|delivery| _ = delivery.label());
    }
    let snapshot = engine.snapshot();
    while let Some(entry) = engine.next_entry() {
        store.journal.append(|out| entry.encode(out))?;
    }
    snapshot.write(&mut store.checkpoints, &store.segments).map(drop)
}

/// Says whether a check found nothing wrong.
fn exercise(files: Files) -> bool {
    let served = serve(&SimDisk::with_files(files.clone()));
    let disk = SimDisk::with_files(files);
    let mut progress = |_, _| {};
    let Ok(check) = Check::of(Arc::new(disk.clone()), NOW, &mut progress) else { return false };
    if check.findings.is_in_group {
        return false;
    }
    let is_whole = check.findings.damage.is_empty();
    assert!(served.is_ok() || !is_whole, "a check missed that {served:?}");
    check.repair(sizes()).unwrap();
    let Findings { damage, .. } =
        Check::of(Arc::new(disk.clone()), NOW, &mut progress).unwrap().findings;
    assert!(damage.is_empty(), "after a repair: {damage:?}");
    serve(&disk).unwrap();
    is_whole
}

fn fuzz(damage: impl Fn(&mut Files, &mut Rng)) {
    // An allocation past this ends the process, and so fails the test.
    let most = Some(256 << 20);
    setrlimit(Resource::Data, Rlimit { current: most, maximum: most }).unwrap();
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let (started, time) = (Instant::now(), setting("WEIR_FUZZ_SECONDS").map(Duration::from_secs));
    let seeds = match (setting("WEIR_FUZZ_SEED"), time) {
        (Some(seed), _) => seed..seed + 1,
        (None, Some(_)) => fastrand::u64(..1 << 60)..u64::MAX,
        (None, None) => 0..400,
    };
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1");
    let (sample, mut tried, mut whole) = (SimDisk::load(&dir).unwrap().files(), 0, 0);
    for seed in seeds.take_while(|_| time.is_none_or(|time| started.elapsed() < time)) {
        let mut files = sample.clone();
        damage(&mut files, &mut Rng::with_seed(seed));
        let outcome = catch_unwind(AssertUnwindSafe(|| exercise(files)));
        whole += u64::from(outcome.unwrap_or_else(|_| panic!("WEIR_FUZZ_SEED={seed}")));
        tried += 1;
    }
    println!("{tried} inputs, of which {whole} were valid");
    assert!(tried == 1 || whole > 0, "nothing got past its checksum");
}

#[test]
fn checkpoints() {
    fuzz(|files, rng| mutate_whole(files, "weir.checkpoint", rng));
}

#[test]
fn segments() {
    fuzz(|files, rng| {
        mutate_segment(files, rng);
        // Only then is the table of contents believed.
        if rng.bool() {
            remove(files, "checkpoint");
        }
    });
}

#[test]
fn records() {
    fuzz(|files, rng| {
        mutate_records(files, rng);
        if rng.u8(..4) == 0 {
            remove(files, "checkpoint");
        }
    });
}

#[test]
fn journals_and_layouts() {
    fuzz(|files, rng| {
        if rng.u8(..3) == 0 {
            return mutate_whole(files, "weir.layout", rng);
        }
        change_batch(files, rng.usize(1..=3), |fields, _| fields[rng.usize(..6)] = extreme(rng));
        if rng.u8(..3) == 0 {
            remove(files, "layout");
        }
    });
}
