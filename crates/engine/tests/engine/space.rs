//! What is on disk follows what is still needed.

use weirmq_engine::Deliveries;
use weirmq_engine::Settlement::Finish;

use crate::node::{Node, UNIT, bodies};

fn fill(node: &mut Node, topic: &str, batches: usize) {
    for batch in 0..batches {
        node.publish(topic, (0..10).map(|n| format!("{:0300}", 10 * batch + n)));
    }
}

#[test]
fn messages_consumed_promptly_reach_no_segment_and_the_journal_is_recycled() {
    let mut node = Node::new();
    for _ in 0..500 {
        fill(&mut node, "orders", 1);
        node.drain("orders", "billing");
    }
    node.checkpoint();
    assert_eq!(node.bytes_in("weir.segment"), 0);
    assert!(node.bytes_in("weir.journal") < 8 * UNIT);
    node.store.journal_files.shrink().unwrap();
    assert!(node.bytes_in("weir.journal") < 2 * UNIT);
}

#[test]
fn a_body_is_stored_once_and_goes_with_the_last_channel_that_needs_it() {
    let mut node = Node::new();
    _ = ["a", "b", "c"].map(|channel| node.channel("orders", channel));
    fill(&mut node, "orders", 100);
    node.checkpoint();
    for channel in ["a", "b", "c"] {
        assert!((300_000..330_000).contains(&node.bytes_in("weir.segment")));
        assert_eq!(node.drain("orders", channel).len(), 1000);
        node.checkpoint();
    }
    assert_eq!(node.bytes_in("weir.segment"), 0);
}

#[test]
fn stuck_messages_and_slow_topics_pin_only_themselves() {
    let mut node = Node::new();
    for round in 0..10 {
        node.publish("slow", [format!("slow {round}")]);
        fill(&mut node, "orders", 10);
    }
    let ann = node.subscribe("orders", "billing", u64::MAX);
    for message in node.receive(&ann).iter().filter(|message| !message.body.ends_with("50")) {
        node.settle(&ann, message, Finish);
    }
    (0..3).for_each(|_| node.checkpoint());
    assert!(node.bytes_in("weir.segment") < 5000, "{}", node.bytes_in("weir.segment"));

    node.cut_power_and_restart();
    assert_eq!(bodies(&node.drain("orders", "billing")), [&*format!("{:0300}", 50); 10]);
    assert_eq!(node.drain("slow", "billing").len(), 10);
}

#[test]
fn a_segment_outlives_its_checkpoint_while_a_delivery_refers_to_it() {
    let mut node = Node::new();
    node.publish("orders", ["tea"]);
    node.checkpoint();
    let (ann, mut deliveries) = (node.subscribe("orders", "billing", 1), Deliveries::default());
    node.engine.take(ann.id, 1, &mut deliveries, node.now).unwrap();
    let channel = node.channel("orders", "billing");
    node.engine.empty_channel(channel);

    let snapshot = node.engine.snapshot();
    node.commit();
    let written = snapshot.write(&mut node.store.checkpoints, &node.store.segments).unwrap();
    let readers = node.engine.install(&written);
    assert_eq!((written.unused.len(), readers.strong_count()), (1, 1));
    assert_eq!(bodies(&node.unpack(deliveries).unwrap()), ["tea"]);
    assert_eq!(readers.strong_count(), 0);
}
