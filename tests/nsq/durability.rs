//! What outlives the process.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Conn, Frame, Message, Weir, wait_until};
use crate::{assert_has, numbered};

/// Acknowledgements ride the next sync, which a publish forces.
fn sync(weir: &Weir, conn: &mut Conn) {
    conn.assert_quiet();
    weir.publish("sync", "x");
}

#[test]
fn unfinished_messages_keep_their_id_time_and_attempts() {
    for (durability, stop) in [("sync", "kill"), ("write", "kill"), ("sync", "term")] {
        let mut weir = Weir::with(&["--durability", durability]);
        weir.connect().send_mpub("t", &["done", "held", "later", "queued"]).ok();
        let mut conn = weir.subscribe("t", "c", 3);
        let [done, held, later] = [(); 3].map(|()| conn.message());
        conn.send(format!("REQ {} 0\n", held.id));
        conn.send(format!("RDY 0\nREQ {} 600000\n", later.id)).finish(&done);
        conn.send("RDY 2\n");
        let mut open: Vec<_> = [(); 2].map(|()| conn.message()).into();
        if stop == "term" {
            assert!(weir.terminate().success());
            assert_eq!(conn.frame(), Frame::Closed);
        } else {
            sync(&weir, &mut conn);
        }

        weir.restart();
        let counts =
            json!({"depth": 2, "deferred_count": 1, "message_count": 0, "requeue_count": 0});
        assert_has(&weir.channel_stats("t", "c"), counts);
        let mut conn = weir.subscribe("t", "c", 9);
        open.iter_mut().for_each(|message| message.attempts += 1);
        for message in [conn.message(), conn.message()] {
            assert!(open.contains(&message), "{message:?} is not in {open:?}");
        }
        conn.assert_quiet();
    }
}

#[test]
fn a_delay_runs_on_across_a_kill() {
    let (mut weir, started) = (Weir::start(), Instant::now());
    weir.connect().send_with("DPUB t 1000", "soon").ok().send_with("DPUB t 600000", "later").ok();
    weir.restart();
    let mut conn = weir.subscribe("t", "c", 9);
    assert_eq!(conn.consume(1), ["soon"]);
    assert!(started.elapsed() >= Duration::from_secs(1));
    conn.assert_quiet();
}

#[test]
fn confirmed_changes_survive_a_kill_and_ephemeral_names_do_not() {
    let mut weir =
        Weir::nsqd(&["--mem-queue-size=100000", "--sync-every=100000", "--sync-timeout=1h"]);
    let channels = ["paused", "emptied", "deleted", "c#ephemeral"];
    let _consumers = channels.map(|channel| weir.subscribe("t", channel, 0));
    for topic in ["t", "..", "paused", "emptied", "deleted", "t#ephemeral"] {
        weir.publish(topic, "x");
    }
    for (verb, name) in [("pause", "paused"), ("empty", "emptied"), ("delete", "deleted")] {
        weir.must(&format!("/topic/{verb}?topic={name}"));
        weir.must(&format!("/channel/{verb}?topic=t&channel={name}"));
    }
    weir.restart();

    let summary = |list: &Value, key: &str| -> Value {
        list.as_array().unwrap().iter().map(|e| json!([e[key], e["depth"], e["paused"]])).collect()
    };
    assert_eq!(
        summary(&weir.get("/stats?format=json").json()["topics"], "topic_name"),
        json!([["..", 1, false], ["emptied", 0, false], ["paused", 1, true], ["t", 0, false]])
    );
    assert_eq!(
        summary(&weir.topic_stats("t")["channels"], "channel_name"),
        json!([["emptied", 0, false], ["paused", 1, true]])
    );
}

#[test]
fn an_id_is_never_used_twice_on_a_topic() {
    let (mut weir, mut ids) = (Weir::start(), HashSet::new());
    for step in ["kill", "delete", "empty", "delete kill", "kill", ""] {
        for topic in ["t", "t#ephemeral"] {
            let mut conn = weir.subscribe(topic, "c", 500);
            weir.connect().send_mpub(topic, &numbered(500)).ok();
            for message in (0..500).map(|_| conn.message()).collect::<Vec<_>>() {
                conn.finish(&message);
                assert!(ids.insert((topic, message.id)), "{topic}, before {step}");
            }
            sync(&weir, &mut conn);
        }
        for step in step.split_whitespace() {
            match step {
                "kill" => weir.restart(),
                _ => ["t", "t%23ephemeral"]
                    .iter()
                    .for_each(|t| weir.must(&format!("/topic/{step}?topic={t}"))),
            }
        }
    }
}

/// A body can be checked against its own first word. Some are large, to bring on checkpoints.
fn body(number: usize) -> String {
    format!("{number} ").repeat(if number.is_multiple_of(16) { 20_000 } else { 1 + number % 50 })
}

/// The numbers received on one channel, by id.
#[derive(Default)]
struct Received(HashMap<String, usize>);

impl Received {
    fn add(&mut self, message: Message) {
        let number = message.body.split(' ').next().unwrap().parse().unwrap();
        assert!(message.body == body(number), "message {number} is garbled");
        assert_eq!(*self.0.entry(message.id).or_insert(number), number, "an id was reused");
    }
}

#[test]
fn repeated_kills_under_load_lose_nothing_confirmed_and_invent_nothing() {
    let (mut weir, mut random) = (Weir::start(), fastrand::Rng::with_seed(7));
    let (next, mut confirmed) = (AtomicUsize::new(0), Vec::new());
    let [mut prompt, idle] = [(); 2].map(|()| Received::default());
    weir.subscribe("t", "idle", 0);

    let publish = |mut conn: Conn, batch: usize| {
        let mut confirmed = Vec::new();
        loop {
            let first = next.fetch_add(batch, Relaxed);
            let bodies: Vec<_> = (first..first + batch).map(body).collect();
            match conn.send_mpub("t", &bodies).frame() {
                Frame::Response(_) => confirmed.extend(first..first + batch),
                Frame::Closed => return confirmed,
                other => panic!("{other:?}"),
            }
        }
    };
    for _ in 0..10 {
        let mut consumer = weir.subscribe("t", "prompt", 200);
        let producers = [1, 1, 7, 40].map(|batch| (weir.connect(), batch));
        let enough = next.load(Relaxed) + random.usize(100..4000);
        std::thread::scope(|scope| {
            let producers =
                producers.map(|(conn, batch)| scope.spawn(move || publish(conn, batch)));
            scope.spawn(|| {
                while let Frame::Message(message) = consumer.frame() {
                    consumer.finish(&message);
                    prompt.add(message);
                }
            });
            wait_until("there is enough", || next.load(Relaxed) > enough);
            weir.kill();
            confirmed.extend(producers.into_iter().flat_map(|producer| producer.join().unwrap()));
        });
        weir.restart();
    }

    assert!(weir.channel_stats("t", "idle")["backend_depth"].as_u64().unwrap() > 0);
    let [prompt, idle] = [("prompt", prompt), ("idle", idle)].map(|(channel, mut received)| {
        let depth = weir.channel_stats("t", channel)["depth"].as_u64().unwrap();
        let mut conn = weir.subscribe("t", channel, 200);
        for _ in 0..depth {
            let message = conn.message();
            conn.finish(&message);
            received.add(message);
        }
        conn.assert_quiet();
        received.0
    });
    assert!(prompt == idle, "the channels got different messages");
    let numbers: HashSet<_> = idle.values().collect();
    assert_eq!(numbers.len(), idle.len(), "a message was stored twice");
    assert!(numbers.iter().all(|&&number| number < next.load(Relaxed)));
    assert_eq!(confirmed.iter().find(|number| !numbers.contains(number)), None);
}
