//! Which channels get a message, and what pausing, emptying and deleting do to it.

use serde_json::{Value, json};

use crate::support::{Frame, Weir, wait_until};
use crate::{assert_has, numbered};

#[test]
fn the_first_channel_takes_the_backlog_even_if_ephemeral() {
    let weir = Weir::start();
    for (topic, first) in [("a", "first"), ("b", "first#ephemeral")] {
        weir.publish(topic, "old");
        assert_has(&weir.topic_stats(topic), json!({"depth": 1}));
        let (mut first, mut later) =
            (weir.subscribe(topic, first, 9), weir.subscribe(topic, "later", 9));
        weir.publish(topic, "new");
        assert_eq!(first.consume(2), ["old", "new"]);
        assert_eq!(later.consume(1), ["new"]);
        assert_has(&weir.topic_stats(topic), json!({"depth": 0}));
    }
}

#[test]
fn a_watcher_sees_the_backlog_and_leaves_it_for_the_first_real_channel() {
    let weir = Weir::start();
    for topic in ["t", "t#ephemeral"] {
        weir.publish(topic, "old");
        let mut watcher = weir.subscribe(topic, "watch-1#ephemeral", 9);
        weir.publish(topic, "new");
        assert_eq!(watcher.consume(2), ["old", "new"]);
        drop(watcher);
        wait_until("the watcher is gone", || weir.topic_stats(topic)["channels"] == json!([]));

        let mut watcher = weir.subscribe(topic, "watch-2#ephemeral", 9);
        assert_eq!(watcher.consume(2), ["old", "new"]);
        let mut worker = weir.subscribe(topic, "work", 9);
        weir.publish(topic, "last");
        assert_eq!(worker.consume(3), ["old", "new", "last"]);
        assert_eq!(watcher.consume(1), ["last"]);
    }
}

#[test]
fn a_paused_topic_keeps_its_messages_for_every_channel_made_meanwhile() {
    let weir = Weir::start();
    weir.publish("t", "before");
    weir.must("/topic/pause?topic=t");
    let mut consumers = ["a", "b"].map(|channel| weir.subscribe("t", channel, 9));
    weir.publish("t", "during");
    consumers.iter_mut().for_each(|conn| conn.assert_quiet());
    assert_has(&weir.topic_stats("t"), json!({"paused": true, "depth": 2}));

    weir.must("/topic/unpause?topic=t");
    consumers.iter_mut().for_each(|conn| assert_eq!(conn.consume(2), ["before", "during"]));
}

#[test]
fn a_paused_channel_fills_while_finishes_and_timeouts_go_on() {
    let weir = Weir::with(&["--msg-timeout=1s"]);
    weir.connect().send_mpub("t", &["done", "late"]).ok();
    let mut conn = weir.subscribe("t", "c", 9);
    let (done, _late) = (conn.message(), conn.message());
    weir.must("/channel/pause?topic=t&channel=c");
    conn.finish(&done);
    weir.publish("t", "new");
    wait_until("one times out", || weir.channel_stats("t", "c")["timeout_count"] == 1);
    conn.assert_quiet();
    assert_has(
        &weir.channel_stats("t", "c"),
        json!({"paused": true, "depth": 2, "in_flight_count": 0}),
    );

    weir.must("/channel/unpause?topic=t&channel=c");
    assert_eq!(crate::sorted(conn.consume(2)), ["late", "new"]);
}

#[test]
fn emptying_a_channel_drops_queued_held_and_delayed_messages_of_that_channel_only() {
    let weir = Weir::start();
    let (mut conn, _other) = (weir.subscribe("t", "c", 1), weir.subscribe("t", "other", 0));
    weir.connect().send_mpub("t", &["held", "queued"]).ok().send_with("DPUB t 60000", "later").ok();
    let held = conn.message();
    weir.must("/channel/empty?topic=t&channel=c");

    let counts =
        |depth, delayed| json!({"depth": depth, "deferred_count": delayed, "in_flight_count": 0});
    assert_has(&weir.channel_stats("t", "c"), counts(0, 0));
    assert_has(&weir.channel_stats("t", "other"), counts(2, 1));
    assert_eq!(conn.finish(&held).error(), "E_FIN_FAILED");
    weir.publish("t", "next");
    assert_eq!(conn.consume(1), ["next"]);
}

#[test]
fn emptying_a_topic_drops_only_its_own_backlog() {
    let weir = Weir::start();
    let mut conn = weir.subscribe("t", "c", 0);
    weir.publish("t", "passed on");
    weir.must("/topic/pause?topic=t");
    weir.publish("t", "kept back");
    weir.must("/topic/empty?topic=t");
    weir.must("/topic/unpause?topic=t");
    weir.publish("t", "next");
    assert_eq!(conn.send("RDY 9\n").consume(2), ["passed on", "next"]);
    assert_has(&weir.channel_stats("t", "c"), json!({"depth": 0, "message_count": 2}));
}

#[test]
fn deleting_closes_subscribers_without_an_error_and_the_name_starts_afresh() {
    let weir = Weir::start();
    for path in ["/channel/delete?topic=t&channel=c", "/topic/delete?topic=t"] {
        let mut conn = weir.subscribe("t", "c", 0);
        weir.publish("t", "lost");
        weir.must(path);
        assert_eq!(conn.frame(), Frame::Closed);
        assert_eq!(weir.channel_stats("t", "c"), Value::Null);
        weir.subscribe("t", "c", 9).assert_quiet();
    }
}

#[test]
fn ephemeral_names_go_with_their_last_user() {
    let weir = Weir::start();
    let (topic, channel) = ("t#ephemeral", "c#ephemeral");
    let [mut first, second] = [(); 2].map(|()| weir.subscribe(topic, channel, 1));
    first.send("WHAT\n").fatal();
    assert_has(&weir.channel_stats(topic, channel), json!({"client_count": 1}));
    drop(second);
    wait_until("the topic is gone", || weir.topic_stats(topic).is_null());

    weir.subscribe("lasting", channel, 1);
    wait_until("the channel is gone", || weir.topic_stats("lasting")["channels"] == json!([]));
}

#[test]
fn only_ephemeral_names_drop_messages_and_they_drop_the_newest() {
    let weir = Weir::with(&["--mem-queue-size=5"]);
    let (bodies, mut producer) = (numbered(20), weir.connect());
    let [narrow, lasting] = ["c#ephemeral", "c"].map(|channel| weir.subscribe("t", channel, 0));
    for topic in ["t", "e#ephemeral"] {
        producer.send_mpub(topic, &bodies[..10]).ok().send_mpub(topic, &bodies[10..]).ok();
    }
    for (mut conn, kept) in [(narrow, 5), (lasting, 20), (weir.subscribe("e#ephemeral", "c", 0), 5)]
    {
        assert_eq!(conn.send("RDY 99\n").consume(kept), bodies[..kept]);
        conn.assert_quiet();
    }
}

#[test]
fn with_no_queue_an_ephemeral_channel_still_feeds_a_ready_consumer() {
    let weir = Weir::with(&["--mem-queue-size=0"]);
    let mut conn = weir.subscribe("t#ephemeral", "c#ephemeral", 1);
    conn.assert_quiet();
    weir.publish("t#ephemeral", "x");
    assert_eq!(conn.consume(1), ["x"]);
}
