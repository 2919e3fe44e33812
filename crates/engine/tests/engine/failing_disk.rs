//! Every call that a node makes of its disk is made to fail in turn. The node carries on or stops with
//! an error; either way, nothing that it confirmed is lost and its files are whole.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use weirmq_engine::{Broker, Deliveries, Engine, LeaseTerms, Lifetime, Runs, Settlement, Signal};
use weirmq_store::disk::SimDisk;
use weirmq_store::{Error, Result};

use crate::node::{Node, START, TIMEOUT, settings};
use crate::salvage::check;

/// What clients have been told, of messages by their number.
#[derive(Default)]
struct Told {
    sent: u64,
    confirmed: BTreeSet<u64>,
    finished: BTreeSet<u64>,
}

fn body(number: u64) -> String {
    format!("{number:09000}")
}

fn number(text: &[u8]) -> u64 {
    let number = str::from_utf8(text).unwrap().parse().unwrap();
    assert_eq!(text, body(number).as_bytes());
    number
}

async fn publish(broker: &Broker, told: &mut Told, count: u64) {
    for _ in 0..count {
        let orders = |engine: &mut Engine, _: &_, now| {
            Some(engine.create_topic("orders", Lifetime::Durable, now))
        };
        told.sent += 1;
        let runs = Runs::from_iter([body(told.sent)]);
        if broker.publish_to(orders, runs, Duration::ZERO).await.is_ok() {
            told.confirmed.insert(told.sent);
        }
    }
}

/// Finishes all but every sixth message, so that segments become sparse.
async fn consume(broker: &Broker, told: &mut Told) {
    let mut deliveries = Deliveries::default();
    let consumer = broker.with(|engine, now| {
        let topic = engine.create_topic("orders", Lifetime::Durable, now);
        let channel = engine.create_channel(topic, "billing", Lifetime::Durable, now).unwrap();
        let terms = LeaseTerms { timeout: TIMEOUT, max_timeout: TIMEOUT, may_rest: false, rank: 0 };
        let consumer = engine.subscribe(channel, terms, &Signal::default()).unwrap();
        engine.set_window(consumer, 100);
        engine.take(consumer, u64::MAX, &mut deliveries, now).unwrap();
        consumer
    });
    broker.prepare(consumer, &mut deliveries).await;
    for delivery in deliveries.drain() {
        let number = number(delivery.run.bodies().next().unwrap());
        if number % 6 != 1 {
            told.finished.insert(number);
            let (ids, finish) = (delivery.ids(), Settlement::Finish);
            broker.with(|engine, now| engine.settle(consumer, ids, finish, |_| {}, now)).unwrap();
        }
    }
}

/// From a start to a stop, through checkpoints, a backup, and a rest in which disk is given back.
async fn life(disk: &SimDisk, told: &mut Told) -> Result<()> {
    let (broker, driver) = Broker::open(Arc::new(disk.clone()), settings())?;
    let work = async {
        publish(&broker, told, 6).await;
        if let Ok((id, _)) = broker.begin_backup().await {
            _ = broker.backup_piece(id, 0, 0).await;
            broker.end_backup(id);
        }
        consume(&broker, told).await;
        sleep(Duration::from_secs(7)).await;
    };
    timeout(Duration::from_secs(600), driver.run(work)).await.expect("it hangs")
}

fn run(disk: &SimDisk, told: &mut Told) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    // Dropping it waits for what is still being written, as the end of a process would.
    runtime.enable_time().start_paused(true).build().unwrap().block_on(life(disk, told))
}

/// Fails each call in turn, and those after it while the fault `lasts`. Returns the kinds of call.
fn fail_each(how: ErrorKind, lasts: u64) -> BTreeSet<String> {
    let (sound, mut told, mut failed) = (SimDisk::new(0), Told::default(), BTreeSet::new());
    (0..2).try_for_each(|_| run(&sound, &mut told)).unwrap();
    assert_eq!(told.confirmed.len(), 12);
    for (seed, fault) in (0..).zip(sound.faults(how, lasts)) {
        let (disk, mut told) = (SimDisk::new(seed), Told::default());
        disk.set_fault(Some(fault.clone()));
        let outcome = (0..2).try_for_each(|_| run(&disk, &mut told));
        let what = format!("after {fault:?} and {outcome:?}");
        let has_lost_sync = disk.failed().iter().any(|call| call.starts_with("sync"));
        match &outcome {
            Err(error) => assert!(matches!(error, Error::Io { .. } | Error::Sync { .. }), "{what}"),
            Ok(()) => assert!(!has_lost_sync, "it went on {what}"),
        }
        failed.extend(disk.failed());
        disk.set_fault(None);
        disk.cut_power();
        match check(&disk) {
            Ok(found) => assert!(found.damage.is_empty(), "{what}: {found:?}"),
            Err(error) => assert!(matches!(error, Error::NoData { .. }), "{what}: {error}"),
        }
        let mut node = Node::open(disk, settings(), START).expect(&what);
        node.pass(Duration::from_secs(60));
        let left = node.drain("orders", "billing").into_iter().map(|m| number(m.body.as_bytes()));
        assert!(
            left.collect::<BTreeSet<_>>().is_superset(&(&told.confirmed - &told.finished)),
            "{what}"
        );
    }
    failed
}

fn assert_covers(failed: &BTreeSet<String>, actions: &[&str]) {
    for file in ["weir.journal", "weir.segment", "weir.new", "weir.reserve"] {
        for action in actions {
            let call = format!("{action} {file}");
            assert!(failed.contains(&call), "{call:?} never failed, only {failed:?}");
        }
    }
}

#[test]
fn any_call_may_fail() {
    let failed = fail_each(ErrorKind::Other, 1);
    assert_covers(&failed, &["create", "write", "sync"]);
    for call in [
        "list",
        "sync",
        "measure",
        "rename weir.new",
        "open weir.segment",
        "read weir.segment",
        "read weir.journal",
        "read weir.layout",
        "read weir.checkpoint",
        "remove weir.segment",
        "remove weir.journal",
    ] {
        assert!(failed.contains(call), "{call:?} never failed, only {failed:?}");
    }
}

#[test]
fn the_disk_may_be_full_at_any_call() {
    assert_covers(&fail_each(ErrorKind::StorageFull, 1), &["create", "write", "sync"]);
}

#[test]
fn the_disk_may_stay_full_for_a_while_from_any_call() {
    assert_covers(&fail_each(ErrorKind::StorageFull, 4), &["create", "write"]);
}
