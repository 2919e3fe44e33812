//! A committed data directory that uses every record. Every release must open it, and find in it
//! what [`records`] says.
//!
//! Until format 1 is released, a new record is added there and the directory is written again, with
//! `WEIR_WRITE_FIXTURES=1 cargo test -p weirmq-engine --lib fixture`. After that the directory must not
//! change: what is new gets another beside it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use weirmq_store::codec::Reader;
use weirmq_store::disk::SimDisk;
use weirmq_store::{Durability, Index, Message, Recovery, Run, Runs, SegmentReader, Sizes};
use weirmq_wire::amqp::Reason;

use super::{Check, Snapshot};
use crate::record::{Entry, Mark, Record};
use crate::state::State;
use crate::time::Due;
use crate::{
    Binding, Cause, ChannelId, ChannelRules, DeadLetter, DeadLetterExchange, Destination, Engine,
    ExchangeKind, ExchangeSpec, Label, Lifetime, Limits, Now, Offsets, Overflow, Pattern, Policy,
    Retention, Rules, Settings, TopicId,
};

const NOW: Now = Now { wall: Duration::from_secs(1_800_000_000), steady: Duration::ZERO };

fn path(from_crate: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(from_crate)
}

fn sizes() -> Sizes {
    Sizes::with_unit(32 << 10)
}

fn run(bodies: &[&str], attributes: &[u8], label: Label) -> Run {
    let mut runs = Runs::default();
    bodies
        .iter()
        .for_each(|body| runs.push_message(Message { attributes, body: body.as_bytes() }, 0));
    let mut run = runs.take().next().unwrap();
    (run.timestamp, run.label) = (NOW.unix_nanos(), label.encoded());
    run
}

/// The directory has these twice, in two namespaces: once as a checkpoint, and once in the journal.
/// No two fields have the same value, so that swapping them shows.
fn records(namespace: &str, numbers: u64) -> Vec<Record> {
    let (namespace, seconds) = (Arc::<str>::from(namespace), |n| Some(Duration::from_secs(n)));
    let [orders, events, gone] = [1, 2, 3].map(|n| TopicId(numbers + n));
    let [queue, audit, left] = [4, 5, 6].map(|n| ChannelId { topic: orders, number: numbers + n });
    let topic = |topic: TopicId, name: &str| Record::CreateTopic {
        topic,
        namespace: namespace.clone(),
        name: name.into(),
        lifetime: Lifetime::Durable,
        first_id: topic.0 << 32,
    };
    let channel = |channel, name: &str, lifetime| Record::CreateChannel {
        channel,
        name: name.into(),
        lifetime,
    };
    let exchange = |name: &str, kind, alternate: Option<&str>| Record::Exchange {
        namespace: namespace.clone(),
        name: name.into(),
        spec: Some(ExchangeSpec {
            kind,
            durable: true,
            auto_delete: false,
            internal: alternate.is_none(),
            alternate: alternate.map(Into::into),
        }),
    };
    let bind = |destination| {
        let (key, arguments) = (b"eu.#"[..].into(), b"\x01kV"[..].into());
        let binding = Binding { source: "sales".into(), destination, key, arguments }.into();
        Record::Binding { namespace: namespace.clone(), binding, present: true }
    };
    let dead_exchange = DeadLetterExchange { name: "rest".into(), key: Some(b"dead"[..].into()) };
    let retention = Retention { age: seconds(1 << 32), bytes: Some(1 << 30), count: Some(1000) };
    let limits = |dead_letter, retention| Limits {
        max_attempts: Some(9),
        dead_letter: Some(dead_letter),
        ttl: seconds(1 << 31),
        unused_ttl: seconds(1 << 30),
        max_length: Some(500),
        max_bytes: Some(1 << 20),
        overflow: Some(Overflow::Refuse),
        retention,
    };
    let rules = ChannelRules {
        due_to_tail: true,
        prompt_expiry: false,
        single_active: true,
        ttl: seconds(1 << 29),
        unused_ttl: seconds(1 << 28),
        max_length: Some(400),
        max_bytes: Some(1 << 19),
        overflow: Overflow::RefuseAndDeadLetter,
        max_attempts: Some(8),
        dead_letter: Some(dead_exchange.clone()),
        priorities: (5, 2),
    };
    let label = Label {
        rules: Rules {
            ttl: seconds(1 << 27),
            max_attempts: Some(7),
            dead_letter: Some("dead".into()),
        },
        expires_at: Some(1 << 62),
        dead_from: Some("mail".into()),
        cause: Some(Cause {
            channel: "smtp".into(),
            reason: Reason::Expired,
            attempts: 3,
            own_limit: Some(4),
            passed: vec!["retry".into()],
        }),
        unnumbered: 1,
    };
    let own_limits = limits(DeadLetter::Topic("{topic}.dead".into()), Some(retention));
    let policy = Policy::new(Pattern::new("ord*").unwrap(), Pattern::all(), -2, own_limits.clone());
    let (plain, later) = (run(&["tea", "", "rice", "oil"], b"", Label::default()), Due(1 << 42));
    let publish =
        |topic, first, due, run: &Run| Record::Publish { topic, first, due, run: run.clone() };
    let mark = Mark { attempts: 2, due: Due(1 << 41), priority: 3, dead: Some(Reason::TooLong) };
    vec![
        Record::Namespace { name: namespace.clone(), present: true },
        Record::Bookmark { key: format!("example/{namespace}").into(), value: "value".into() },
        Record::Policy {
            namespace: namespace.clone(),
            name: "caps".into(),
            policy: policy.ok().map(Arc::new),
        },
        topic(orders, "orders"),
        topic(events, "events"),
        topic(gone, "gone"),
        Record::LimitTopic { topic: orders, limits: Some(own_limits.into()) },
        Record::Retain { topic: events, retention },
        channel(queue, "default", Lifetime::Durable),
        channel(audit, "audit", Lifetime::Durable),
        channel(left, "tail#ephemeral", Lifetime::Ephemeral),
        Record::RuleChannel { channel: queue, rules: rules.into() },
        Record::LimitChannel {
            channel: audit,
            limits: Some(limits(DeadLetter::Exchange(dead_exchange), None).into()),
        },
        Record::Declare { topic: orders, declaration: b"\x01"[..].into() },
        exchange("rest", ExchangeKind::Fanout, None),
        exchange("sales", ExchangeKind::Topic, Some("rest")),
        bind(Destination::Queue(orders)),
        bind(Destination::Exchange("rest".into())),
        publish(orders, 0, Due::AT_ONCE, &plain),
        publish(events, 0, Due::AT_ONCE, &plain),
        publish(orders, 4, later, &run(&["salt"], b"", Label::default())),
        publish(orders, 5, Due::AT_ONCE, &run(&["pepper"], b"\x01attributes", label)),
        Record::Finish { channel: queue, offsets: 0..2 },
        Record::Finish { channel: audit, offsets: 0..1 },
        Record::Mark { channel: audit, offsets: 2..3, mark },
        Record::Private { channel: audit, offsets: 5..6, are_copies: false },
        Record::DeadIn { channel: audit, topics: [events, gone].into() },
        Record::DeleteChannel { channel: left },
        Record::Forget { topic: orders, below: 1 },
        Record::Trim { topic: events, below: 1 },
        Record::Position { topic: events, reader: "ann".into(), offset: 2 },
        Record::PauseChannel { channel: audit, paused: true },
        Record::PauseTopic { topic: orders, paused: true },
        publish(orders, 6, later, &run(&["held"], b"", Label::default())),
        Record::DeleteTopic { topic: gone },
        Record::Drain { on: numbers == 0 },
    ]
}

fn checkpointed() -> State {
    let mut state = State::default();
    records("stored", 0).iter().for_each(|record| state.apply(record).unwrap());
    // Only a repair leaves these.
    state.change(TopicId(2), |events| {
        events.skip_to(6);
        events.give_up(&std::iter::once(4..6).collect())
    });
    state
}

fn journaled() -> Vec<Record> {
    records("logged", 10)
}

fn write() -> SimDisk {
    let disk = SimDisk::new(1);
    let (recovery, ()) =
        Recovery::replay(Arc::new(disk.clone()), sizes(), |_| Some(()), |_, _| None).unwrap();
    let mut store = recovery.resume(Durability::Sync).unwrap();
    let mut append = |records| {
        let entry = Entry { index: Index(0), records, size: 0 };
        store.journal.append(|out| entry.encode(out)).unwrap()
    };
    let index = append(records("stored", 0));
    append(journaled());
    store.journal.seal().unwrap();
    Snapshot::of(&mut checkpointed(), index, sizes())
        .write(&mut store.checkpoints, &store.segments)
        .unwrap();
    disk
}

fn fixture() -> SimDisk {
    static WRITTEN: std::sync::Once = std::sync::Once::new();
    let dir = path("tests/data/format-1");
    if std::env::var_os("WEIR_WRITE_FIXTURES").is_some() {
        WRITTEN.call_once(|| write().save(&dir).unwrap());
    }
    SimDisk::load(&dir).unwrap()
}

/// Everything in a state, wherever its messages happen to be.
fn contents(mut state: State, segments: &SegmentReader) -> (Vec<u8>, Vec<(TopicId, u64, Run)>) {
    let (mut image, mut messages) = (state.encode_shared(), Vec::new());
    for id in state.topic_ids() {
        let topic = &state.topics[&id];
        topic.encode(id, &[], &mut image);
        let needed = Offsets::new(topic.needed());
        let mut add = |first: u64, run: &Run| {
            let parts = needed
                .within(first..first + run.count())
                .filter_map(|part| run.within(first, &part));
            messages.extend(parts.map(|(first, run)| (id, first, run)));
            Ok(())
        };
        topic
            .messages
            .stored
            .iter()
            .try_for_each(|extent| segments.scan(extent, &mut add))
            .unwrap();
        topic.messages.tail().try_for_each(|(first, run)| add(first, run)).unwrap();
    }
    (image, messages)
}

/// The decoder reads no further than the topic of a tag that it does not know.
fn known_tags() -> BTreeSet<u8> {
    let is_known = |&tag: &u8| {
        let bytes = [[tag, 1].as_slice(), &[1; 64]].concat();
        let mut reader = Reader(&bytes);
        Record::decode(&mut reader, None).is_some() || reader.0.len() < 64
    };
    (0..128).filter(is_known).collect()
}

#[test]
fn the_committed_directory_opens_whole() {
    let (mut expected, mut found) = (checkpointed(), Vec::new());
    journaled().iter().for_each(|record| expected.apply(record).unwrap());
    let replay =
        |state: &mut State, entry: &[u8]| state.replay(entry, |record| found.push(record.clone()));
    let (recovery, state) =
        Recovery::replay(Arc::new(fixture()), sizes(), State::restore, replay).unwrap();
    assert_eq!(found, journaled());
    assert_eq!(contents(state, recovery.segments()), contents(expected, recovery.segments()));

    let findings = Check::of(Arc::new(fixture()), NOW, &mut |_, _| {}).unwrap().findings;
    assert!(
        findings.damage.is_empty() && (findings.topics, findings.messages) == (4, 18),
        "{findings:?}"
    );
    let (engine, _) = Engine::open(Arc::new(fixture()), Settings::new(sizes()), NOW).unwrap();
    assert_eq!(engine.kept(engine.topic_in("stored", "orders").unwrap()), Ok(1..7));
}

#[test]
fn it_has_every_record() {
    let mut missing = known_tags();
    let note_tags = |_: &mut (), entry: &[u8]| {
        let (mut reader, mut earlier) = (Reader(entry), None);
        while let Some(tag) = reader.0.first() {
            missing.remove(tag);
            earlier = Record::decode(&mut reader, earlier.as_ref())?.run().cloned().or(earlier);
        }
        Some(())
    };
    Recovery::replay(Arc::new(fixture()), sizes(), |_| Some(()), note_tags).unwrap();
    assert!(missing.is_empty(), "it lacks the tags {missing:?}: see the top of {}", file!());
}

#[test]
fn the_format_page_has_every_record() {
    let page = std::fs::read_to_string(path("../../docs/storage.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Records")).unwrap();
    let listed = section.lines().filter_map(|row| row.split('|').nth(1)?.trim().parse().ok());
    assert_eq!(listed.collect::<BTreeSet<u8>>(), known_tags());
}
