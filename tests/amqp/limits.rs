//! Stated limits, and clients that would use up memory or time without them.

use std::io::Write;
use std::time::Duration;

use crate::client::Closed::*;
use crate::client::*;

fn resident(weir: &Weir) -> u64 {
    weir.get("/stats?format=json").json()["memory"]["heap_in_use_bytes"].as_u64().unwrap()
}

#[test]
fn what_is_just_within_each_limit_passes() {
    let weir = Weir::with(&["--amqp-max-message-size=1000B"]);
    let (mut client, name) = (connect(&weir), "n".repeat(255));
    let deep = (0..amqp::DEEPEST).fold(BytesMut::new(), |inner, _| table(&[("k", nested(&inner))]));
    let (body, properties) = ("x".repeat(1000), property(Property::Headers, &deep));
    let message = client.message("", &name, &properties, &body);
    assert_eq!(client.fill(&name, &[]).raw(message).drain(&name), [&*body]);
    assert_eq!(client.publish(&name, &(body + "x")).closed(), Channel(406));
    client.open(1).send(BASIC_PUBLISH, &[&0u16, &"", &"q", &0u8]);
    assert_eq!(client.raw(header(1, usize::MAX, NO_PROPERTIES)).closed(), Channel(406));
}

#[test]
fn channels_are_counted() {
    let weir = Weir::start();
    for channel_max in [3, 2047] {
        let mut client = Hello { channel_max, ..HELLO }.to(&weir).unwrap();
        (2..=channel_max).for_each(|number| _ = client.open(number));
        client.call(CHANNEL_CLOSE, &[&200u16, &"", &0u32]);
        client.open(u16::MAX).raw(method(channel_max, CHANNEL_OPEN, &[&""]));
        assert_eq!(client.closed(), Connection(530));
    }
}

#[test]
fn a_transaction_cannot_grow_for_ever() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    client.fill("q", &[]).call(TX_SELECT, &[]);
    let message = client.message("", "q", NO_PROPERTIES, &"x".repeat(8 << 20));
    (0..33).for_each(|_| _ = client.raw(&message));
    assert_eq!(client.closed(), Connection(506));
    assert_eq!(connect(&weir).counts("q"), Some((0, 0)));
}

#[test]
fn unlimited_prefetch_leaves_a_backlog_on_disk() {
    const COUNT: u64 = 4096;
    let mut weir = Weir::start();
    let mut client = connect(&weir).with_confirms();
    let message = client.fill("q", &[]).message("", "q", NO_PROPERTIES, &"x".repeat(64 << 10));
    (0..COUNT).for_each(|_| _ = client.raw(&message));
    client.confirmed(COUNT);
    weir.restart();

    let (before, mut deaf, mut hoarder) = (resident(&weir), connect(&weir), connect(&weir));
    deaf.consume("q").delivery();
    hoarder.consume("q");
    // One that does not read has only what fits in its socket. One that never acks gets the rest.
    (0..COUNT * 7 / 8).for_each(|_| _ = hoarder.delivery());
    let grown = resident(&weir).saturating_sub(before);
    assert!(grown < 96 << 20, "it grew by {grown} bytes for a backlog of 256 MiB");
    drop(deaf);
    (0..COUNT / 8).for_each(|_| _ = hoarder.delivery());
    hoarder.assert_quiet();
}

#[test]
fn a_client_that_never_reads_its_replies_is_not_read_from() {
    let weir = Weir::start();
    let mut bystander = connect(&weir);
    bystander.fill("q", &[&"x".repeat(100_000)]);
    let returned = [
        method(1, BASIC_PUBLISH, &[&0u16, &"", &"nowhere", &1u8]),
        header(1, 100_000, NO_PROPERTIES),
        frame(amqp::BODY, 1, &[0; 100_000]),
    ];
    let got = [method(1, BASIC_GET, &[&0u16, &"q", &0u8]), method(1, BASIC_RECOVER, &[&1u8])];
    for requests in [returned.concat(), got.concat().repeat(3000)] {
        let (before, mut stream) = (resident(&weir), connect(&weir).stream.into_inner());
        stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        assert!((0..2000).any(|_| stream.write_all(&requests).is_err()));
        assert!(resident(&weir) < before + (48 << 20));
        bystander.assert_quiet();
    }
    wait_until("its message is back", || bystander.counts("q") == Some((1, 0)));
}

#[test]
fn cycles_and_patterns_end() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    let (pattern, key) = ("#.a.".repeat(60) + "#", "a.".repeat(120) + "b");
    ["x", "y"].into_iter().for_each(|name| client.exchange(name, "topic"));
    for (to, from) in [("x", "y"), ("y", "x"), ("x", "x")] {
        client.bind(EXCHANGE_BIND, to, from, &pattern);
    }
    client.fill("witness", &[]).bind(QUEUE_BIND, "witness", "y", "#");
    for (queue, rule) in [("brief", "x-message-ttl"), ("full", "x-max-length")] {
        let rules = [(rule, small(&0)), ("x-dead-letter-exchange", Value::text("x"))];
        client.declare(queue, DURABLE, &rules).unwrap();
        client.bind(QUEUE_BIND, queue, "y", &pattern);
    }
    client.raw(client.message("x", &key, NO_PROPERTIES, "m"));
    // The message itself, its death in each queue, and the death of each of those in the other.
    wait_until("it has gone round", || client.counts("witness").unwrap().0 >= 5);
    weir.assert_idle();
    assert_eq!(["witness", "brief", "full"].map(|name| client.counts(name).unwrap().0), [5, 0, 0]);
}

#[test]
fn consumers_with_no_room_cost_no_time() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    client.declare("s", DURABLE, &[("x-queue-type", Value::text("stream"))]).unwrap();
    client.fill("q", &["a", "b"]).publish("s", "a").publish("s", "b");
    client.call(BASIC_QOS, &[&0u32, &1u16, &0u8]);
    for queue in ["q", "s"] {
        let from_start = table(&[("x-stream-offset", small(&0))]);
        client.call(BASIC_CONSUME, &[&0u16, &queue, &"", &0u8, &from_start]);
        client.delivery();
    }
    weir.assert_idle();
    client.call(QUEUE_DELETE, &[&0u16, &"s", &0u8]);
    client.expect(BASIC_CANCEL);
}
