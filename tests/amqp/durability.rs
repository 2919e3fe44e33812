//! What a kill leaves.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::client::Closed::*;
use crate::client::*;

#[test]
fn confirms_and_commits_survive_kills_under_load() {
    const BATCH: u64 = 20;
    let mut weir = Weir::start();
    let mut client = connect(&weir);
    for queue in ["left", "right", "committed"] {
        client.fill(queue, &[]);
    }
    ["left", "right"].into_iter().for_each(|to| client.bind(QUEUE_BIND, to, "amq.fanout", ""));
    for round in 1..=3 {
        let (confirmed, commits) = (AtomicU64::new(0), AtomicU64::new(0));
        let (mut publisher, mut teller) = (connect(&weir).with_confirms(), connect(&weir));
        teller.call(TX_SELECT, &[]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for n in 1.. {
                    publisher.raw(publisher.message(
                        "amq.fanout",
                        "",
                        NO_PROPERTIES,
                        &n.to_string(),
                    ));
                    while n - confirmed.load(Relaxed) >= 100 {
                        let Ok(ack) = publisher.answer(BASIC_ACK) else { return };
                        confirmed.store(Reader(&ack).u64().unwrap(), Relaxed);
                    }
                }
            });
            scope.spawn(|| {
                loop {
                    (0..BATCH).for_each(|_| _ = teller.publish("committed", "x"));
                    let Ok(_) = teller.send(TX_COMMIT, &[]).answer(TX_COMMIT_OK) else { return };
                    commits.fetch_add(1, Relaxed);
                }
            });
            wait_until("both are busy", || {
                confirmed.load(Relaxed) > 300 * round && commits.load(Relaxed) > round
            });
            weir.kill();
        });
        weir.restart();
        let mut client = connect(&weir);
        let kept = ["left", "right"].map(|queue| client.drain(queue));
        assert!(kept[0] == kept[1] && kept[0].len() as u64 >= confirmed.into_inner());
        assert!(kept[0].iter().zip(1..).all(|(body, n)| *body == n.to_string()));
        let count = u64::from(client.counts("committed").unwrap().0);
        assert!(count % BATCH == 0 && count / BATCH >= commits.into_inner(), "{count}");
        // Its reply also says that the acknowledgements before it are on disk.
        client.call(QUEUE_PURGE, &[&0u16, &"committed", &0u8]);
    }
}

#[test]
fn durable_topology_survives_and_the_rest_does_not() {
    let mut weir = Weir::start();
    let mut client = connect(&weir);
    let rules = [
        ("x-max-priority", small(&9)),
        ("x-dead-letter-exchange", Value::text("")),
        ("x-dead-letter-routing-key", Value::text("dead")),
    ];
    client.fill("dead", &[]).fill("deleted", &["x"]).declare("q", DURABLE, &rules).unwrap();
    client.exchange("x", "topic");
    client.bind(EXCHANGE_BIND, "x", "amq.fanout", "");
    for (queue, bits) in [("transient", 0), ("own", EXCLUSIVE | DURABLE)] {
        client.declare(queue, bits, &[]).unwrap();
        client.publish(queue, "x").bind(QUEUE_BIND, queue, "x", "#");
    }
    ["a.*", "b.*"].into_iter().for_each(|key| client.bind(QUEUE_BIND, "q", "x", key));
    client.call(QUEUE_UNBIND, &[&0u16, &"q", &"x", &"b.*", &NO_TABLE]);
    client.call(QUEUE_DELETE, &[&0u16, &"deleted", &0u8]);
    let mut client = client.with_confirms();
    for priority in [1, 7, 0, 4] {
        let properties = property(Property::Priority, &[priority]);
        client.raw(client.message("", "q", &properties, &priority.to_string()));
    }
    client.confirmed(4);

    // The second start is from a checkpoint.
    weir.restart();
    assert!(weir.terminate().success());
    weir.restart();
    let mut client = connect(&weir);
    assert_eq!(["transient", "own", "deleted"].map(|queue| client.counts(queue)), [None; 3]);
    assert_eq!(client.declare("q", DURABLE, &[]), Err(Channel(406)));
    assert_eq!(client.declare("q", DURABLE, &rules), Ok((4, 0)));
    for key in ["a.a", "b.b"] {
        client.raw(client.message("amq.fanout", key, NO_PROPERTIES, key));
    }
    let first = client.get("q");
    client.send(BASIC_REJECT, &[&first.tag, &0u8]);
    assert_eq!(client.drain("q"), ["4", "1", "0", "a.a"]);
    assert_eq!(client.consume("dead").delivery().body, "7");
}

#[test]
fn after_a_kill_all_that_might_have_been_delivered_is_flagged() {
    let mut weir = Weir::start();
    let mut client = connect(&weir);
    let first = client.fill("q", &["acked", "held", "waiting"]).get("q");
    client.call(TX_SELECT, &[]);
    client.ack(first.tag).call(TX_COMMIT, &[]);
    client.get("q");
    weir.restart();
    let mut client = connect(&weir);
    client.publish("q", "new");
    let got = [(); 3].map(|()| client.get("q")).map(|got| (got.body, got.redelivered));
    assert_eq!(got, [("held".into(), true), ("waiting".into(), true), ("new".into(), false)]);
}

#[test]
fn a_queue_is_not_called_durable_unless_its_topic_is() {
    let weir = Weir::start();
    let mut client = connect(&weir);
    weir.must("/topic/create?topic=made%23ephemeral");
    // An NSQ channel keeps a transient queue's topic after the queue is deleted.
    client.declare("outlived", 0, &[]).unwrap();
    weir.must("/channel/create?topic=outlived&channel=nsq");
    client.call(QUEUE_DELETE, &[&0u16, &"outlived", &0u8]);
    for queue in ["made#ephemeral", "outlived"] {
        assert_eq!(client.declare(queue, DURABLE, &[]), Err(Channel(406)), "{queue}");
        assert_eq!(client.declare(queue, 0, &[]), Ok((0, 0)));
    }
    assert_eq!(client.declare("new#ephemeral", DURABLE, &[]), Err(Channel(406)));
    assert_eq!(weir.topic_stats("new#ephemeral"), serde_json::Value::Null);
}
