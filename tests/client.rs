//! The client crate against the real broker.
//!
//! The harness blocks, so the runtimes have worker threads on which the client keeps running.

#![allow(clippy::unwrap_used)]

mod support;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use support::{AuthServer, Certs, PATIENCE, Weir};
use tokio::time::{sleep, timeout};
use weirmq_client::{
    Consumer, ConsumerOptions, Discovery, Error, Message, Producer, ProducerOptions, Worker,
};

async fn next(consumer: &Consumer) -> Message {
    timeout(PATIENCE, consumer.recv()).await.expect("no message came").unwrap()
}

async fn until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

fn consumer(nodes: impl Into<Discovery>, topic: &str, settings: &[&str]) -> Consumer {
    let mut options = ConsumerOptions::default();
    options.apply(settings).unwrap();
    Consumer::with_options(nodes, topic, "c", options).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_pass_in_order_over_mutual_tls_with_each_compression() {
    let certs = Certs::generate();
    let weir = certs.serve(&["--tls-client-auth-policy", "require-verify"]);
    let files = [("root_ca_file", "ca.pem"), ("cert", "client.pem"), ("key", "client.key")];
    for compression in ["snappy,false", "snappy", "deflate"] {
        let mut options = ProducerOptions::default();
        options.apply(files.map(|(key, file)| format!("tls_{key},{}", certs.path(file)))).unwrap();
        options.apply([compression]).unwrap();
        options.connect.tls.as_mut().unwrap().server_name = Some("localhost".into());
        let reading = ConsumerOptions { connect: options.connect.clone(), ..Default::default() };

        let producer = Producer::with_options(&weir.tcp, options).unwrap();
        for n in 0..3000 {
            producer.submit("t", format!("{n:200}")).await.unwrap();
        }
        producer.close().await.unwrap();
        let consumer = Consumer::with_options(&weir.tcp, "t", "c", reading).unwrap();
        for n in 0..3000 {
            let message = next(&consumer).await;
            assert_eq!(message.body(), &format!("{n:200}"));
            message.finish();
        }
        consumer.close().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_message_fails_alone() {
    let weir = Weir::with(&["--max-msg-size", "100"]);
    let producer = Producer::new(&weir.tcp).unwrap();
    let mut receipts = Vec::new();
    for n in 0..200 {
        let width = if n == 70 { 101 } else { 100 };
        receipts.push(producer.submit("t", format!("{n:width$}")).await.unwrap());
    }
    for (n, receipt) in receipts.into_iter().enumerate() {
        match receipt.await {
            Err(Error::Refused { code, .. }) => assert_eq!((n, &*code), (70, "E_BAD_MESSAGE")),
            other => assert!(other.is_ok() && n != 70, "{n}: {other:?}"),
        }
    }
    let (consumer, mut seen) = (consumer(&weir.tcp, "t", &[]), BTreeSet::new());
    while seen.len() < 199 {
        let message = next(&consumer).await;
        seen.insert(message.body().clone());
        message.finish();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_touched_message_outlasts_its_timeout() {
    let weir = Weir::start();
    weir.publish("t", "long job");
    let consumer = consumer(&weir.tcp, "t", &["msg_timeout,1s"]);
    let held = next(&consumer).await;
    let (producer, delay) = (Producer::new(&weir.tcp).unwrap(), Duration::from_millis(2200));
    producer.publish_delayed("t", "alarm", delay).await.unwrap();

    let alarm = next(&consumer).await;
    assert_eq!(alarm.body(), "alarm");
    assert!(held.timestamp().elapsed().unwrap() > Duration::from_secs(2));
    alarm.finish();
    held.finish();
    consumer.close().await;
    assert_eq!(weir.channel_stats("t", "c")["timeout_count"], 0);
    assert_eq!(weir.owed("t", "c"), Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_slot_drains_three_nodes() {
    let nodes = [(); 3].map(|()| Weir::start());
    nodes.iter().for_each(|node| node.publish("t", &node.tcp));
    let addresses = Discovery::nsqd(nodes.iter().map(|node| &node.tcp));
    let consumer = consumer(addresses, "t", &["max_in_flight,1"]);
    for _ in &nodes {
        let message = next(&consumer).await;
        assert_eq!(message.body(), message.node());
        message.finish();
    }
    consumer.close().await;
    assert_eq!(nodes.map(|node| node.owed("t", "c")), [Some(0); 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_confirmed_message_is_worked_on_although_each_node_is_killed() {
    const COUNT: u32 = 30_000;
    let mut nodes = [Weir::start(), Weir::start()];
    let addresses = Discovery::nsqd(nodes.iter().map(|node| &node.tcp));
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let worker = Worker::new("w").discovery(addresses.clone()).state(seen.clone());
    let worker = worker.job(|n: u32, cx| async move { Ok(cx.state().lock().unwrap().insert(n)) });

    let producer = Producer::new(addresses).unwrap();
    let script = async {
        for n in 0..COUNT {
            producer.submit("events", n.to_string()).await.unwrap();
            match n {
                5_000 | 17_000 => producer.flush().await.unwrap(),
                10_000 => nodes[0].restart(),
                20_000 => nodes[1].restart(),
                _ => {}
            }
        }
        producer.close().await.unwrap();
        until("all are seen", || seen.lock().unwrap().len() == COUNT as usize).await;
    };
    worker.run_until(script).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_publishes_its_results_and_sets_aside_what_it_cannot_handle() {
    let weir = Weir::start();
    ["5", "0", "five"].iter().for_each(|body| weir.publish("events", body));
    let (results, dead) =
        (consumer(&weir.tcp, "out", &[]), consumer(&weir.tcp, "events.w.dead", &[]));
    let worker = Worker::new("w")
        .discovery(&weir.tcp)
        .max_attempts(3)
        .retry_delay(Duration::from_millis(10))
        .job(|n: u32, _| async move { Ok(10u32.checked_div(n).ok_or("division by zero")?) })
        .finish(|quotient, cx| async move { cx.publish_json("out", &quotient) });
    let script = async {
        assert_eq!(next(&results).await.body(), "2");
        let letters = [next(&dead).await, next(&dead).await];
        let bodies = BTreeSet::from(letters.each_ref().map(|letter| &letter.body()[..]));
        assert_eq!(bodies, BTreeSet::from([&b"0"[..], b"five"]));
    };
    let stats = worker.run_until(script).await.unwrap();
    assert_eq!((stats.finished, stats.requeued, stats.dead_lettered), (1, 2, 2));
    assert_eq!(weir.owed("events", "w"), Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_secret_decides_what_a_client_may_do() {
    let auth = AuthServer::granting("^t$");
    let weir = Weir::guarded(&[&auth.flag()]);
    let producer = |settings: &[&str]| {
        let mut options = ProducerOptions::default();
        options.apply(settings).unwrap();
        Producer::with_options(&weir.tcp, options).unwrap()
    };
    let refusal = producer(&[]).publish("t", "no secret").await.unwrap_err();
    assert!(refusal.to_string().contains("secret"), "{refusal}");

    let allowed = producer(&["auth_secret,sesame", "snappy"]);
    let refusal = allowed.publish("other", "not granted").await.unwrap_err();
    assert!(
        matches!(&refusal, Error::Refused { code, .. } if code == "E_UNAUTHORIZED"),
        "{refusal}"
    );
    allowed.publish("t", "tea").await.unwrap();
    assert_eq!(next(&consumer(&weir.tcp, "t", &["auth_secret,sesame"])).await.body(), "tea");
    assert!(auth.asked().iter().all(|path| path.contains("secret=sesame")));
    assert_eq!(weir.topic_stats("t")["message_count"], 1);
}
