//! Where a queue meets the NSQ topic of its name. `interop/` has the six directions.

use crate::client::Closed::*;
use crate::client::*;

#[test]
fn the_default_exchange_reaches_a_topic_and_a_declare_adopts_it() {
    let weir = Weir::start();
    let (mut reader, mut client) = (weir.subscribe("t", "nsq", 10), connect(&weir));
    client.publish("t", "before").publish("nowhere", "x");
    assert_eq!((client.counts("t"), weir.topic_stats("nowhere").is_null()), (None, true));
    assert_eq!(client.declare("t", EXCLUSIVE, &[]), Err(Channel(405)));
    assert_eq!(client.fill("t", &["during"]).drain("t"), ["during"]);
    client.call(QUEUE_DELETE, &[&0u16, &"t", &0u8]);
    client.publish("t", "after");
    assert_eq!(reader.consume(3), ["before", "during", "after"]);
    assert_eq!(client.declare("t", DURABLE, &[("x-max-length", small(&1))]), Ok((0, 0)));
}

#[test]
fn a_full_queue_refuses_or_drops_its_head_for_any_publisher() {
    let weir = Weir::start();
    let mut client = connect(&weir).with_confirms();
    for (overflow, second) in [("reject-publish", 503), ("drop-head", 200)] {
        let rules = [("x-max-length", small(&1)), ("x-overflow", Value::text(overflow))];
        client.declare(overflow, DURABLE, &rules).unwrap();
        weir.publish(overflow, "a");
        assert_eq!(weir.post(&format!("/pub?topic={overflow}"), "b").status, second);
    }
    client.publish("reject-publish", "c").expect(BASIC_NACK);
    assert_eq!(client.drain("reject-publish"), ["a"]);
    assert_eq!(client.drain("drop-head"), ["b"]);
}

#[test]
fn emptying_or_deleting_from_nsq_leaves_late_acks_harmless() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    let first = client.fill("q", &["a"]).consume("q").delivery();
    weir.must("/channel/empty?topic=q&channel=default");
    let second = client.publish("q", "b").delivery();
    client.send(BASIC_REJECT, &[&first.tag, &1u8]).assert_quiet();
    weir.must("/topic/delete?topic=q");
    client.expect(BASIC_CANCEL);
    client.ack(second.tag).assert_quiet();
}
