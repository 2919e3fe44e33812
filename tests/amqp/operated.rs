//! What policies, vhosts, definitions and draining mean to AMQP clients.

use serde_json::json;

use crate::client::Closed::*;
use crate::client::*;
use crate::support::start;

#[test]
fn a_policy_caps_and_dead_letters_a_queue_that_is_in_use() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    client.fill("q", &["a", "b"]).assert_quiet();
    let mut client = client.with_confirms();
    weir.api("PUT policy?name=p", json!({"topic": "q", "max_length": 2, "max_attempts": 1}));
    client.publish("q", "c").expect(BASIC_NACK);
    for requeue in [0u8, 1] {
        let got = client.get("q");
        client.send(BASIC_REJECT, &[&got.tag, &requeue]).assert_quiet();
    }
    wait_until("both are dead", || client.counts("q.default.dead") == Some((2, 0)));
    let deaths = weir.listed("messages?topic=q&channel=default&state=dead", "death");
    assert_eq!([&deaths[0]["reason"], &deaths[1]["reason"]], ["rejected", "attempts"]);
    assert_eq!(client.declare("q", DURABLE, &[]), Ok((0, 0)));
    weir.operate("redrive q").succeeds();
    assert_eq!(client.drain("q"), ["a", "b"]);
}

#[test]
fn dead_letters_come_back_from_wherever_an_exchange_sent_them() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    client.declare("parked", DURABLE, &[]).unwrap();
    client.bind(QUEUE_BIND, "parked", "amq.fanout", "");
    client.declare("q", DURABLE, &[("x-dead-letter-exchange", Value::text("amq.fanout"))]).unwrap();
    let got = client.publish("q", "a").get("q");
    client.send(BASIC_REJECT, &[&got.tag, &0u8]);
    wait_until("it is dead", || client.counts("parked") == Some((1, 0)));
    assert_eq!(weir.operate("redrive q").succeeds(), "redrove 1 message\n");
    assert_eq!((client.drain("q"), client.drain("parked").len()), (vec!["a".into()], 0));
}

#[test]
fn a_vhost_lasts_from_when_it_is_added_until_it_is_deleted() {
    let mut weir = Weir::start();
    let open = |weir: &Weir| Hello { vhost: "shop", ..HELLO }.to(weir);
    assert_eq!(open(&weir).err(), Some(Connection(530)));
    weir.operate("vhost add shop").succeeds();
    weir.restart();
    let mut client = open(&weir).unwrap();
    client.fill("q", &["a"]).bind(QUEUE_BIND, "q", "amq.topic", "#");
    assert!(weir.operate("peek q default --vhost shop").succeeds().ends_with(" a\n"));

    for (command, counts) in [("create", Some((0, 0))), ("delete", None)] {
        start(&format!("weir {command} r --queue --vhost shop --admin-address {}", weir.admin))
            .succeeds();
        assert_eq!(client.counts("r"), counts);
    }

    weir.operate("vhost delete shop").succeeds();
    assert_eq!((client.closed(), open(&weir).err()), (Connection(320), Some(Connection(530))));
    weir.operate("vhost add shop").succeeds();
    assert_eq!(open(&weir).unwrap().counts("q"), None);
    weir.operate("vhost delete /").fails_with("cannot be deleted");
    weir.operate("vhost add events-store").fails_with("taken by KubeMQ's stores");
}

#[test]
fn an_imported_queue_is_the_one_that_a_client_declares() {
    let weir = Weir::start();
    let file = json!({
        "queues": [{"name": "q", "durable": true, "arguments": {"x-max-length": 1, "x-queue-type": "classic"}}],
        "bindings": [{"source": "amq.direct", "destination": "q", "destination_type": "queue", "routing_key": "k"}],
    });
    weir.api("POST definitions", file);
    let mut client = connect(&weir);
    assert_eq!(client.declare("q", DURABLE, &[("x-max-length", small(&1))]), Ok((0, 0)));
    let both = json!([{"body": "a"}, {"body": "b", "headers": {"n": 2}}]);
    assert_eq!(weir.api("POST messages?exchange=amq.direct&key=k", both)["published"], 2);
    assert_eq!(weir.listed("messages?topic=q&channel=default", "headers"), [json!({"n": 2})]);
    assert_eq!(client.drain("q"), ["b"]);
    assert_eq!(client.declare("q", DURABLE, &[]), Err(Channel(406)));
}

#[test]
fn a_draining_node_blocks_publishers_until_it_is_cancelled() {
    let weir = Weir::start();
    let mut client = connect(&weir).with_confirms();
    client.declare("q", DURABLE, &[]).unwrap();
    weir.operate("drain").succeeds();
    assert_eq!(client.publish("q", "a").expect(CONNECTION_BLOCKED), b"\x08draining");
    weir.operate("drain --cancel").succeeds();
    client.expect(CONNECTION_UNBLOCKED);
    client.confirmed(1);
}
