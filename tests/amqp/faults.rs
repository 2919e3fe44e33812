//! A low disk, clients that vanish, and a shutdown.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::client::Closed::*;
use crate::client::*;

/// With `a` and `b` in the queue `q`.
fn low_on_disk() -> Weir {
    let mut weir = Weir::start();
    connect(&weir).fill("q", &["a", "b"]).assert_quiet();
    weir.flags.push("--min-free-disk=1000PB".into());
    weir.started()
}

#[test]
fn a_low_disk_blocks_publishers_and_nobody_else() {
    let mut weir = low_on_disk();
    let mut blocked = connect(&weir).with_confirms();
    let mut untold = Hello { capable: false, ..HELLO }.to(&weir).unwrap().with_confirms();
    untold.publish("q", "c");
    assert_eq!(blocked.publish("q", "c").expect(CONNECTION_BLOCKED), b"\x0blow on disk");
    assert_eq!(connect(&weir).drain("q"), ["a", "b"]);
    weir.assert_idle();
    assert!(weir.terminate().success());
    assert_eq!([blocked.closed(), untold.closed()], [Connection(320), Connection(320)]);
}

#[test]
fn a_blocked_client_that_vanishes_gives_back_what_it_held_or_had_yet_to_pass_on() {
    let weir = low_on_disk();
    let (mut relay, mut other) = (connect(&weir), connect(&weir));
    let (first, _) = (relay.get("q"), relay.get("q"));
    let passed_on = relay.message("", "q", NO_PROPERTIES, "copy of a");
    relay.raw([passed_on, method(1, BASIC_ACK, &[&first.tag, &0u8])].concat());
    relay.expect(CONNECTION_BLOCKED);
    drop(relay);
    wait_until("it is missed", || other.counts("q") != Some((0, 0)));
    assert_eq!(other.drain("q"), ["a", "b"]);
}

#[test]
fn a_connection_is_unblocked_when_its_blocked_commit_ends_with_the_channel() {
    let weir = low_on_disk();
    let mut client = connect(&weir);
    client.call(TX_SELECT, &[]);
    let brief = table(&[("x-consumer-timeout", Value::long(&1000i64.to_be_bytes()))]);
    let consume = method(1, BASIC_CONSUME, &[&0u16, &"q", &"", &8u8, &brief]);
    client.publish("q", "c").raw([consume, method(1, TX_COMMIT, &[])].concat());
    client.expect(CONNECTION_BLOCKED);
    (0..2).for_each(|_| _ = client.delivery());
    assert_eq!(client.closed(), Channel(406));
    client.expect(CONNECTION_UNBLOCKED);
    weir.assert_idle();
    assert_eq!(client.open(1).drain("q"), ["a", "b"]);
}

#[test]
fn a_client_that_vanishes_leaves_only_its_whole_publishes() {
    let weir = Weir::start();
    let (mut client, mut other) = (connect(&weir), connect(&weir));
    client.declare("own", EXCLUSIVE, &[]).unwrap();
    client.declare("auto", DURABLE | AUTO_DELETE, &[]).unwrap();
    client.consume("auto").fill("q", &["held"]);
    client.call(BASIC_CONSUME, &[&0u16, &"q", &"", &4u8, &NO_TABLE]);
    client.delivery();
    client.call(TX_SELECT, &[]);
    client.ack(1).publish("q", "uncommitted").open(2).fill("whole", &["a", "b"]);
    let half = client.message("", "whole", NO_PROPERTIES, "half");
    client.raw(&half[..half.len() - 3]);
    drop(client);

    wait_until("it is missed", || other.counts("q") == Some((1, 0)));
    assert_eq!(
        [other.declare("own", 0, &[]), other.declare("auto", 0, &[])],
        [Ok((0, 0)), Ok((0, 0))]
    );
    wait_until("its publishes are in", || other.counts("whole") == Some((2, 0)));
    assert_eq!(other.consume("q").delivery().body, "held");
}

#[test]
fn a_shutdown_confirms_what_it_keeps_and_remembers_what_was_delivered() {
    let mut weir = Weir::start();
    let (mut client, mut publisher) = (connect(&weir), connect(&weir).with_confirms());
    let first = client.fill("q", &["done", "held", "fresh"]).get("q");
    client.ack(first.tag).get("q");
    client.declare("auto", DURABLE | AUTO_DELETE, &[]).unwrap();
    client.consume("auto");
    let burst = publisher.fill("load", &[]).message("", "load", NO_PROPERTIES, "x").repeat(20_000);
    publisher.raw(burst);

    let confirmed = std::thread::scope(|scope| {
        scope.spawn(|| assert!(weir.terminate().success()));
        assert_eq!(client.closed(), Connection(320));
        let acks = std::iter::from_fn(|| publisher.answer(BASIC_ACK).ok());
        acks.last().map_or(0, |ack| Reader(&ack).u64().unwrap())
    });
    weir.restart();
    let mut client = connect(&weir);
    assert_eq!(client.counts("load"), Some((confirmed as u32, 0)));
    assert_eq!(client.counts("auto"), Some((0, 0)));
    let got = [(); 2].map(|()| client.get("q")).map(|got| (got.body, got.redelivered));
    assert_eq!(got, [("held".into(), true), ("fresh".into(), false)]);
}

#[test]
fn consumers_that_come_and_go_lose_nothing_and_leave_nothing_stuck() {
    const COUNT: usize = 3000;
    let weir = Weir::with(&["--threads=4"]);
    let ranked = ("x-max-priority", small(&3));
    for (queue, rules) in [
        ("plain", &[][..]),
        ("ranked", &[ranked]),
        ("single", &[("x-single-active-consumer", Value::TRUE)]),
    ] {
        let (mut publisher, acked) = (connect(&weir), Mutex::new(HashSet::new()));
        publisher.declare(queue, DURABLE, rules).unwrap();
        let visit = |rng: &mut fastrand::Rng| {
            let mut client = connect(&weir);
            client.call(BASIC_QOS, &[&0u32, &rng.u16(..20), &rng.u8(..2)]);
            let rank = rng.u8(..3);
            let rank = table(&[("x-priority", small(&rank))]);
            client.call(BASIC_CONSUME, &[&0u16, &queue, &"", &0u8, &rank]);
            for _ in 0..rng.usize(..200) {
                let got = client.delivery();
                if got.body == "end" {
                    return false;
                } else if rng.usize(..5) == 0 {
                    client.send(BASIC_REJECT, &[&got.tag, &1u8]);
                } else {
                    client.ack(got.tag);
                    acked.lock().unwrap().insert(got.body);
                }
            }
            true
        };
        std::thread::scope(|scope| {
            for seed in 0..4 {
                scope.spawn(move || {
                    let mut rng = fastrand::Rng::with_seed(seed);
                    while visit(&mut rng) {}
                });
            }
            for n in 0..COUNT {
                let priority = property(Property::Priority, &[(n % 4) as u8]);
                publisher.raw(publisher.message("", queue, &priority, &n.to_string()));
            }
            wait_until("all are acknowledged", || acked.lock().unwrap().len() == COUNT);
            publisher.publish(queue, "end");
        });
        wait_until("they have all gone", || {
            publisher.counts(queue).is_some_and(|(ready, consumers)| ready > 0 && consumers == 0)
        });
        assert_eq!(weir.channel_stats(queue, "default")["in_flight_count"], 0);
    }
}
