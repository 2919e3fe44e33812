//! Whatever is done to a data directory, a node serves the right messages or does not start, a check
//! says so, and a repair loses only what it says that it has lost.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::{Arc, LazyLock};

use weirmq_engine::{Check, Deliveries, Findings, Lifetime, Retention, Settlement, Want};
use weirmq_store::disk::{Disk, SimDisk};
use weirmq_store::{Error, Result};

use crate::node::{Node, START, settings};

type Files = BTreeMap<String, Vec<u8>>;
/// A message, by its topic and offset, and who is to get it: a channel, or nobody yet.
type Owed = (String, u64, String);

fn body(topic: &str, offset: u64) -> String {
    format!("<{topic} {offset}>{}", "x".repeat(100))
}

fn identify(text: &str) -> (String, u64) {
    let (topic, offset) = text[1..].split_once('>').unwrap().0.split_once(' ').unwrap();
    assert_eq!(text, body(topic, offset.parse().unwrap()));
    (topic.into(), offset.parse().unwrap())
}

struct Sample {
    files: Files,
    owed: BTreeSet<Owed>,
}

/// Two segments and several journal files, with a topic and a channel that only the journal knows.
static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let mut node = Node::new();
    _ = ["billing", "audit"].map(|channel| node.channel("orders", channel));
    let events = node.engine.create_topic("events", Lifetime::Durable, START);
    node.engine.retain(events, Retention::default());
    node.engine.set_bookmark("user/ann", b"secret");
    for round in 0..12 {
        if round == 6 {
            _ = [("mail", "smtp"), ("orders", "late")].map(|(t, channel)| node.channel(t, channel));
        }
        for topic in ["orders", "events", "unread", "mail"] {
            let Some(nth) = u64::checked_sub(round, if topic == "mail" { 6 } else { 0 }) else {
                continue;
            };
            for offset in 3 * nth..3 * nth + 3 {
                node.send(topic, [body(topic, offset)], Default::default());
            }
        }
        node.commit();
        let readers = [("orders", "billing"), ("orders", "late"), ("mail", "smtp")];
        for (topic, channel) in &readers[..if round < 6 { 1 } else { 3 }] {
            let consumer = node.subscribe(topic, channel, 2);
            let message = node.receive(&consumer).pop().unwrap();
            node.settle(&consumer, &message, Settlement::Finish);
            node.engine.unsubscribe(consumer.id);
        }
        if round == 1 || round == 4 {
            node.checkpoint();
        }
    }
    node.commit();
    node.store.journal.seal().unwrap();
    let files = node.disk.files();
    Sample { owed: delivered(&node.disk).unwrap(), files }
});

fn sample() -> SimDisk {
    SimDisk::with_files(SAMPLE.files.clone())
}

/// All that a node would deliver from a copy of the disk.
fn delivered(disk: &SimDisk) -> Result<BTreeSet<Owed>> {
    let copy = SimDisk::with_files(disk.files());
    let opened = Node::open(copy.clone(), settings(), START);
    let mut node = opened.inspect_err(|_| assert!(copy.files() == disk.files()))?;
    let mut all = BTreeSet::new();
    for topic in node.engine.stats(None, None) {
        let id = node.engine.topic(&topic.name).unwrap();
        let mut add = |text: &str, channel: &str| {
            let (topic, offset) = identify(text);
            assert!(all.insert((topic, offset, channel.to_owned())), "{text} came twice");
        };
        if node.engine.is_stream(id) {
            let (mut next, mut count) = (0, 0);
            while next < node.engine.kept(id).unwrap().end {
                let (mut read, want) = (Deliveries::default(), Want { count: 5, bytes: 1 << 20 });
                let from = next;
                next = node.engine.read(id, from, want, &mut read).unwrap();
                assert!(next > from && read.load(&node.store.segments).is_empty());
                for delivery in read.drain() {
                    for (offset, text) in (delivery.first_offset..).zip(delivery.run.bodies()) {
                        assert_eq!(text, body("events", offset).as_bytes());
                        add(&body("events", offset), "");
                        count += 1;
                    }
                }
            }
            assert_eq!(topic.depth, count);
        } else if topic.channels.is_empty() {
            let messages = node.drain(&topic.name, "first");
            assert_eq!(topic.depth, messages.len() as u64);
            messages.iter().for_each(|message| add(&message.body, ""));
        }
        for channel in &topic.channels {
            let messages = node.drain(&topic.name, &channel.name);
            assert_eq!(channel.depth, messages.len() as u64, "it counts what it cannot deliver");
            messages.iter().for_each(|message| add(&message.body, &channel.name));
        }
    }
    Ok(all)
}

pub fn check(disk: &SimDisk) -> Result<Findings> {
    Ok(Check::of(Arc::new(disk.clone()), START, &mut |_, _| {})?.findings)
}

fn repair(disk: &SimDisk) -> Result<Findings> {
    Check::of(Arc::new(disk.clone()), START, &mut |_, _| {})?.repair(settings().sizes)
}

/// Asserts all that must hold of any damage to `name`. Returns how many messages it cost.
fn examine(disk: &SimDisk, name: &str, how: &str) -> usize {
    let before = disk.files();
    let found = check(disk).unwrap();
    assert!(disk.files() == before, "a check changed files");
    match delivered(disk) {
        Ok(all) => assert!(all == SAMPLE.owed, "{name} {how}: the node served the wrong messages"),
        Err(error) => {
            assert!(error.to_string().contains("weir check --repair"), "{name} {how}: {error}");
            assert!(!found.damage.is_empty(), "{name} {how}: the check missed that {error}");
        }
    }
    if found.damage.is_empty() {
        assert!(name.contains("journal"), "{name} {how} went unnoticed");
        return 0;
    }
    assert!(found.damage.iter().any(|d| d.summary().contains(name)), "{name} {how}: {found:?}");
    assert_eq!(repair(disk).unwrap().losses, found.losses);
    disk.cut_power();
    let after = check(disk).unwrap();
    assert!(after.damage.is_empty(), "{name} {how}: {after:?}");
    assert_eq!((after.topics, after.messages), (found.topics, found.messages));
    account(&found, &delivered(disk).unwrap(), &format!("{name} {how}"))
}

/// Every message is delivered, or is reported lost, or lies past all that is known of its topic.
fn account(found: &Findings, all: &BTreeSet<Owed>, what: &str) -> usize {
    let was_renamed = |name: &str| {
        let stands_in =
            |s: &weirmq_engine::StandIn| *s.channel.as_ref().unwrap_or(&s.topic).clone() == *name;
        found.stand_ins.iter().any(stands_in)
    };
    let is_reported = |topic: &str, offset: u64| {
        let losses = found.losses.iter();
        let losses =
            losses.filter(|l| *l.topic == *topic || (topic == "mail" && was_renamed(&l.topic)));
        losses.flat_map(|loss| &loss.offsets).any(|offsets| offsets.contains(&offset))
    };
    for (topic, offset, _) in all {
        assert!(!is_reported(topic, *offset), "{what}: {topic} {offset} is not lost");
    }
    let mut gone = BTreeSet::new();
    for (topic, offset, channel) in SAMPLE.owed.difference(all) {
        let mut same = all.iter().filter(|other| (&other.0, other.1) == (topic, *offset));
        if same.any(|other| was_renamed(&other.2) || channel.is_empty()) {
            continue;
        }
        let is_past_end = all.iter().all(|other| other.0 != *topic || other.1 < *offset);
        assert!(
            is_reported(topic, *offset) || (found.may_lack_more && is_past_end),
            "{what}: {topic} {offset} is silently gone from {channel:?}: {found:?}"
        );
        gone.insert((topic, offset));
    }
    gone.len()
}

fn locate(kind: &str, text: &str) -> (String, usize) {
    let find = |bytes: &[u8]| bytes.windows(text.len()).position(|w| w == text.as_bytes());
    let mut files = SAMPLE.files.iter().filter(|(name, _)| name.contains(kind));
    files.find_map(|(name, bytes)| Some((name.clone(), find(bytes)?))).unwrap()
}

fn lost(found: &Findings) -> Vec<String> {
    found.losses.iter().map(|l| format!("{} {:?} {:?}", l.topic, l.offsets, l.channels)).collect()
}

#[test]
fn a_whole_directory_is_read_to_the_end_and_passes() {
    let mut last = (0, 0);
    let mut progress = |done, total| last = (done, total);
    let found = Check::of(Arc::new(sample()), START, &mut progress).unwrap().findings;
    assert!(found.damage.is_empty() && !found.is_torn && !found.may_lack_more, "{found:?}");
    assert_eq!((found.topics, found.messages), (4, 3 * 36 + 12));
    assert!(last.0 > last.1 / 2 && last.1 == found.bytes);
    assert!(matches!(check(&SimDisk::new(1)), Err(Error::NoData { .. })));
}

#[test]
fn a_flipped_bit_costs_at_most_one_block_or_entry() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, bytes) in &SAMPLE.files {
        let (is_journal, is_segment) = (name.contains("journal"), name.contains("segment"));
        let is_in_header = |at: usize| is_journal && at % 4096 < 60;
        let step = |at| match at {
            _ if is_in_header(at) || at < 20 || bytes.len() < 100 => 9,
            _ if is_journal && bytes[at] == 0 => 2000,
            _ if is_journal && bytes[at] == b'x' => 300,
            _ => 29,
        };
        for at in (0..bytes.len()).filter(|at| at % step(*at) == 0) {
            let disk = sample();
            disk.tamper(name, |bytes| bytes[at] ^= 1 << rng.u8(..8));
            let most =
                if is_segment { 1 } else { 12 * usize::from(is_journal && !is_in_header(at)) };
            let cost = examine(&disk, name, &format!("flipped at {at}"));
            assert!(cost <= most, "a flip at {at} of {name} cost {cost} messages");
        }
    }
}

#[test]
fn a_file_may_be_cut_anywhere_or_zeroed_or_removed() {
    for (name, bytes) in &SAMPLE.files {
        let is_mirrored = name.contains("layout") || name.contains("checkpoint");
        let run = |how: String, damage: &dyn Fn(&SimDisk)| {
            let disk = sample();
            damage(&disk);
            let cost = examine(&disk, name, &how);
            assert!(cost == 0 || !is_mirrored, "{name} {how} cost {cost} messages");
        };
        run("removed".into(), &|disk| disk.remove(name).unwrap());
        let ends = [0, 10, bytes.len() - 13, bytes.len() - 1].into_iter();
        for len in ends.chain((0..bytes.len()).step_by(1024)) {
            run(format!("cut at {len}"), &|disk| disk.tamper(name, |bytes| bytes.truncate(len)));
        }
        for at in (0..bytes.len()).step_by(4096) {
            let zero =
                |bytes: &mut Vec<u8>| bytes.iter_mut().skip(at).take(4096).for_each(|b| *b = 0);
            let disk = sample();
            disk.tamper(name, zero);
            // An old entry's place may be blamed on the file that the one before it is in.
            let blamed = if name.contains("journal") { "weir.journal" } else { name };
            examine(&disk, blamed, &format!("({name}) zeroed from {at}"));
        }
    }
}

#[test]
fn a_loss_is_named_by_topic_offsets_and_channels() {
    let flip = |kind, text| {
        let (disk, (name, at)) = (sample(), locate(kind, text));
        disk.tamper(&name, |bytes| bytes[at + 30] ^= 1);
        check(&disk).unwrap()
    };
    assert_eq!(lost(&flip("segment", "<events 4>")), ["events [4..5] []"]);
    assert_eq!(lost(&flip("segment", "<orders 1>")), [r#"orders [1..2] ["audit"]"#]);
    // No later publish shows how far the last entry went, but what is left of it does.
    let last = flip("journal", "<unread 35>");
    assert_eq!(
        lost(&last),
        [
            "events [33..36] []",
            r#"mail [15..18] ["smtp"]"#,
            r#"orders [33..36] ["billing", "audit", "late"]"#,
            "unread [33..36] []"
        ]
    );
    assert_eq!(last.lost_entries, 1);
}

#[test]
fn blocks_are_found_past_a_bad_one_with_no_index() {
    let (disk, (name, at)) = (sample(), locate("segment", "<unread 1>"));
    disk.tamper(&name, |bytes| {
        bytes[at - 8..at + 30].fill(0xff);
        bytes.truncate(locate("segment", "<unread 5>").1);
    });
    let found = repair(&disk).unwrap();
    assert_eq!(lost(&found), ["unread [1..2, 5..6] []"]);
    assert_eq!((found.damage.len(), account(&found, &delivered(&disk).unwrap(), "")), (2, 2));
}

#[test]
fn a_topic_and_channel_whose_creation_is_lost_get_stand_ins_that_miss_nothing_later() {
    let (name, at) = locate("journal", "<mail 0>");
    let names = |damage: &dyn Fn(&mut Vec<u8>)| {
        let disk = sample();
        disk.tamper(&name, damage);
        let found = repair(&disk).unwrap();
        assert!(account(&found, &delivered(&disk).unwrap(), "") <= 12);
        let name = |s: &weirmq_engine::StandIn| {
            format!("{}/{}", s.topic, s.channel.as_deref().unwrap_or(""))
        };
        found.stand_ins.iter().map(name).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>()
    };
    assert_eq!(names(&|bytes| bytes[at + 30] ^= 1), ["mail/", "mail/smtp", "orders/late"]);
    assert_eq!(
        names(&|bytes| bytes[at / 4096 * 4096..at].fill(0)),
        ["orders/recovered-8", "recovered-6/", "recovered-6/recovered-7"]
    );
}

#[test]
fn a_checkpoint_and_a_layout_may_both_be_lost_with_their_mirrors() {
    for kinds in [&["layout"][..], &["checkpoint"], &["layout", "checkpoint"]] {
        let mut files = SAMPLE.files.clone();
        files.retain(|name, _| !kinds.iter().any(|kind| name.contains(kind)));
        let disk = SimDisk::with_files(files);
        assert!(delivered(&disk).is_err());
        let found = repair(&disk).unwrap();
        assert_eq!(found.is_state_lost, kinds.contains(&"checkpoint"));
        assert!(check(&disk).unwrap().damage.is_empty());
        let all = delivered(&disk).unwrap();
        assert!(all.is_superset(&SAMPLE.owed), "{kinds:?}: {:?}", &SAMPLE.owed - &all);
        assert!(found.is_state_lost || all == SAMPLE.owed);
    }
}

#[test]
fn a_damaged_checkpoint_costs_no_user() {
    let disk = sample();
    disk.tamper("weir.checkpoint", Vec::clear);
    repair(&disk).unwrap();
    let node = Node::open(disk, settings(), START).unwrap();
    assert_eq!(node.engine.bookmark("user/ann"), Some(&b"secret"[..]));
}

#[test]
fn a_sector_that_the_disk_cannot_read_is_damage() {
    for (kind, text, cost) in [("segment", "<events 4>", 1), ("journal", "<events 24>", 12)] {
        let (disk, (name, at)) = (sample(), locate(kind, text));
        disk.spoil_sector(&name, at as u64);
        let found = repair(&disk).unwrap();
        assert!((1..=cost).contains(&account(&found, &delivered(&disk).unwrap(), kind)));
    }
}

#[test]
fn a_repair_that_fails_at_any_call_can_be_run_again() {
    let damaged = || {
        let disk = sample();
        for (name, at) in [locate("segment", "<events 4>"), locate("journal", "<mail 0>")] {
            disk.tamper(&name, |bytes| bytes[at + 30] ^= 1);
        }
        disk.tamper("weir.checkpoint", Vec::clear);
        disk
    };
    let once = damaged();
    repair(&once).unwrap();
    let expected = delivered(&once).unwrap();
    for fault in [ErrorKind::Other, ErrorKind::StorageFull].map(|how| once.faults(how, 1)).concat()
    {
        let disk = damaged();
        disk.set_fault(Some(fault.clone()));
        let outcome = repair(&disk);
        disk.set_fault(None);
        disk.cut_power();
        if outcome.is_err() {
            assert!(delivered(&disk).map_or(true, |all| all == expected), "{fault:?}");
            repair(&disk).unwrap();
        }
        assert!(delivered(&disk).unwrap() == expected, "{fault:?}");
    }
}

#[test]
fn a_node_carries_on_after_a_repair() {
    let (disk, (name, at)) = (sample(), locate("journal", "<unread 35>"));
    disk.tamper(&name, |bytes| bytes[at + 30] ^= 1);
    repair(&disk).unwrap();
    let mut expected = delivered(&disk).unwrap();
    let mut node = Node::open(disk, settings(), START).unwrap();
    for offset in 36..38 {
        for topic in ["events", "unread"] {
            node.publish(topic, [body(topic, offset)]);
            expected.insert((topic.into(), offset, String::new()));
        }
        let (mut shown, want) = (Deliveries::default(), Want { count: 9, bytes: 1 << 20 });
        node.engine.peek(node.engine.topic("unread").unwrap(), 33, want, &mut shown, START);
        assert_eq!(node.unpack(shown).unwrap()[0].body, body("unread", 36));
        assert!(delivered(&node.disk).unwrap() == expected);
        node.checkpoint();
        assert!(check(&node.disk).unwrap().damage.is_empty());
    }
}

#[test]
fn a_journal_file_that_grew_cannot_lose_its_end_unnoticed() {
    let mut node = Node::new();
    let (name, made) = node.disk.files().into_iter().find(|f| f.0.contains("journal")).unwrap();
    node.publish("orders", ["x".repeat(9000)]);
    node.store.journal.seal().unwrap();
    node.disk.tamper(&name, |bytes| bytes.truncate(made.len()));
    assert!(matches!(delivered(&node.disk), Err(Error::Damaged { .. })));
}
