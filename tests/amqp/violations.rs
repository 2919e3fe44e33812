//! Each violation gets its code at its scope, and harms nothing else.

use crate::client::Closed::*;
use crate::client::*;

fn publish(bits: u8) -> Vec<u8> {
    method(1, BASIC_PUBLISH, &[&0u16, &"", &"q", &bits])
}

fn declare(name: &[u8], arguments: &[u8]) -> Vec<u8> {
    let mut fields = BytesMut::from(&[&QUEUE_DECLARE.to_be_bytes()[..], &[0, 0]].concat()[..]);
    fields.put_short(name);
    fields.put_u8(0);
    fields.put_long(arguments);
    frame(amqp::METHOD, 1, &fields)
}

fn with_headers(headers: &[u8]) -> Vec<u8> {
    [publish(0), header(1, 0, &property(Property::Headers, headers))].concat()
}

#[test]
fn a_broken_conversation_ends_its_own_connection_only() {
    let weir = Weir::start();
    let mut bystander = connect(&weir);
    bystander.fill("q", &[]).fill("idle", &[]);
    let (body, begun) =
        (frame(amqp::BODY, 1, b"xy"), [publish(0), header(1, 3, NO_PROPERTIES)].concat());
    let deep =
        (0..=amqp::DEEPEST).fold(BytesMut::new(), |inner, _| table(&[("k", nested(&inner))]));
    let consume = method(1, BASIC_CONSUME, &[&0u16, &"idle", &"tag", &8u8, &NO_TABLE]);
    let close = |channel, id| method(channel, id, &[&200u16, &"", &0u32]);
    let cases = [
        ("end byte", 501, vec![8, 0, 0, 0, 0, 0, 0, 0]),
        ("frame type", 501, frame(9, 0, b"")),
        ("frame size, before its payload", 501, vec![3, 0, 1, 0xff, 0xff, 0xff, 0xff]),
        ("no method id", 501, frame(amqp::METHOD, 1, b"x")),
        ("cut method", 501, method(1, QUEUE_DECLARE, &[&0u16])),
        ("name that is not text", 501, declare(b"\xff", b"")),
        ("unknown type in arguments", 501, declare(b"a", b"\x01kU\0\0")),
        ("unknown type in headers", 501, with_headers(b"\x01kU\0\0")),
        ("deep arguments", 501, declare(b"a", &deep)),
        ("deep headers", 501, with_headers(&deep)),
        ("cut properties", 501, [publish(0), header(1, 0, &[0x80, 0])].concat()),
        ("long body", 501, [&begun[..], &body, &body].concat()),
        ("second connection.open", 503, method(0, CONNECTION_OPEN, &[&"/", &"", &0u8])),
        ("connection.close on a channel", 503, close(1, CONNECTION_CLOSE)),
        ("channel 0 opened", 503, method(0, CHANNEL_OPEN, &[&""])),
        ("second channel.open", 504, method(1, CHANNEL_OPEN, &[&""])),
        ("method on no channel", 504, method(2, TX_SELECT, &[])),
        ("close of no channel", 504, close(2, CHANNEL_CLOSE)),
        ("ack on no channel", 504, method(2, BASIC_ACK, &[&1u64, &0u8])),
        ("content on no channel", 504, header(2, 0, NO_PROPERTIES)),
        ("heartbeat on a channel", 505, frame(amqp::HEARTBEAT, 1, b"")),
        ("content on channel 0", 505, frame(amqp::BODY, 0, b"x")),
        ("header alone", 505, header(1, 0, NO_PROPERTIES)),
        ("body alone", 505, body.clone()),
        ("body before its header", 505, [publish(0), body.clone()].concat()),
        ("two publishes", 505, publish(0).repeat(2)),
        ("two headers", 505, [begun.clone(), header(1, 0, NO_PROPERTIES)].concat()),
        ("method inside a body", 505, [&begun[..], &body, &method(1, TX_SELECT, &[])].concat()),
        ("consumer tag in use", 530, consume.repeat(2)),
        ("immediate", 540, publish(2)),
        ("unknown method", 540, method(1, 0x0063_0063, &[])),
        ("server's method", 540, method(1, BASIC_DELIVER, &[])),
    ];
    for (what, code, bytes) in cases {
        let mut client = connect(&weir);
        client.publish("q", what).get("q");
        assert_eq!(client.raw(bytes).closed(), Connection(code), "{what}");
        assert_eq!(bystander.drain("q"), [what]);
    }
}

#[test]
fn a_failed_channel_is_ignored_until_it_answers_and_the_others_carry_on() {
    let weir = Weir::start();
    let mut client = connect(&weir).with_confirms();
    client.fill("q", &["held"]).confirmed(1);
    client.get("q");
    let (kept, lost) = (
        client.message("", "q", NO_PROPERTIES, "kept"),
        client.message("", "q", NO_PROPERTIES, "lost"),
    );
    let fault = client.message("missing", "q", NO_PROPERTIES, "x");
    client.open(2).raw([kept, fault, lost, method(1, TX_SELECT, &[])].concat()).confirmed(2);
    let close = client.expect(CHANNEL_CLOSE);
    assert!(
        close.starts_with(&404u16.to_be_bytes()) && close.ends_with(&BASIC_PUBLISH.to_be_bytes())
    );
    assert_eq!(client.drain("q"), ["held", "kept"]);

    // Closes that cross are both answered.
    client.on = 1;
    client.call(CHANNEL_CLOSE, &[&200u16, &"", &0u32]);
    client.send(CHANNEL_CLOSE_OK, &[]).open(1).publish("q", "new");
    assert_eq!(client.get("q").tag, 1);
}

#[test]
fn frames_of_different_channels_interleave() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    client.fill("q", &[]).open(2);
    let steps = |channel, letter: &[u8]| {
        let (start, body) = (
            method(channel, BASIC_PUBLISH, &[&0u16, &"", &"q", &0u8]),
            frame(amqp::BODY, channel, letter),
        );
        [start, header(channel, 2, NO_PROPERTIES), body.clone(), body]
    };
    for (one, other) in steps(1, b"a").into_iter().zip(steps(2, b"b")) {
        client.raw(one).raw(amqp::HEARTBEAT_FRAME).raw(other);
    }
    assert_eq!(client.drain("q"), ["aa", "bb"]);
}

#[test]
fn no_wait_suppresses_replies_and_old_methods_are_answered() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    client.send(EXCHANGE_DECLARE, &[&0u16, &"x", &"fanout", &16u8, &NO_TABLE]);
    client.send(QUEUE_DECLARE, &[&0u16, &"q", &16u8, &NO_TABLE]);
    client.send(QUEUE_BIND, &[&0u16, &"q", &"x", &"", &1u8, &NO_TABLE]);
    for id in [EXCHANGE_BIND, EXCHANGE_UNBIND] {
        client.send(id, &[&0u16, &"x", &"amq.direct", &"", &1u8, &NO_TABLE]);
    }
    client.send(BASIC_CONSUME, &[&0u16, &"q", &"tag", &8u8, &NO_TABLE]);
    client.send(BASIC_CANCEL, &[&"tag", &1u8]).send(BASIC_RECOVER_ASYNC, &[&1u8]);
    client.send(QUEUE_PURGE, &[&0u16, &"q", &1u8]).raw(empty_message("x"));
    assert_eq!(client.counts("q"), Some((1, 0)));
    client.send(CONFIRM_SELECT, &[&1u8]).send(EXCHANGE_DELETE, &[&0u16, &"x", &2u8]);
    client.send(QUEUE_DELETE, &[&0u16, &"q", &4u8]);
    assert_eq!(client.counts("q"), None);
    assert_eq!(client.call(ACCESS_REQUEST, &[&"/data", &0u8]), [0, 1]);
    client.on = 0;
    client.call(CONNECTION_UPDATE_SECRET, &[&BytesMut::from("new"), &"why"]);
}

fn empty_message(exchange: &str) -> Vec<u8> {
    [method(1, BASIC_PUBLISH, &[&0u16, &exchange, &"", &0u8]), header(1, 0, NO_PROPERTIES)].concat()
}

#[test]
fn damaged_conversations_never_stop_the_broker() {
    let (weir, mut rng) = (Weir::start(), fastrand::Rng::with_seed(1));
    let mut bystander = connect(&weir);
    bystander.fill("bystander", &["safe"]);
    let rules = table(&[
        ("x-max-priority", small(&3)),
        ("x-dead-letter-exchange", Value::text("amq.topic")),
    ]);
    let headers = property(Property::Headers, &table(&[("x-death", nested(&rules))]));
    let steps = [
        method(1, QUEUE_DECLARE, &[&0u16, &"q", &AUTO_DELETE, &rules]),
        method(1, QUEUE_BIND, &[&0u16, &"q", &"amq.topic", &"#", &0u8, &rules]),
        bystander.message("amq.topic", "a.b", &headers, "body"),
        bystander.message("", "q", &property(Property::Expiration, b"0"), "body"),
        method(1, BASIC_QOS, &[&0u32, &2u16, &1u8]),
        method(1, BASIC_CONSUME, &[&0u16, &"q", &"", &0u8, &rules]),
        method(1, BASIC_GET, &[&0u16, &"q", &0u8]),
        method(1, BASIC_NACK, &[&0u64, &1u8]),
        method(1, BASIC_RECOVER, &[&1u8]),
        [method(1, TX_SELECT, &[]), method(1, TX_COMMIT, &[])].concat(),
        [method(1, TX_SELECT, &[]), method(1, TX_ROLLBACK, &[])].concat(),
        method(1, QUEUE_PURGE, &[&0u16, &"q", &0u8]),
    ];
    for _ in 0..300 {
        let mut bytes = steps[0].clone();
        (0..30).for_each(|_| bytes.extend(rng.choice(&steps).unwrap()));
        let at = rng.usize(steps[0].len()..bytes.len());
        bytes[at] = rng.u8(..);
        let mut client = connect(&weir);
        _ = client.raw(bytes).stream.get_ref().shutdown(std::net::Shutdown::Write);
        while client.frame().is_some() {}
    }
    assert_eq!(bystander.drain("bystander"), ["safe"]);
}
