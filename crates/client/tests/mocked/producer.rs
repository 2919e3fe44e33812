use std::time::Duration;

use futures_util::FutureExt;
use weirmq_client::{Discovery, Error, Producer, ProducerOptions};

use crate::mock::{MAX_MSG_SIZE, Node, until};

fn producer(nodes: &[&Node], change: impl FnOnce(&mut ProducerOptions)) -> Producer {
    let mut options = ProducerOptions::default();
    change(&mut options);
    Producer::with_options(Discovery::nsqd(nodes.iter().map(|node| &node.address)), options)
        .unwrap()
}

#[tokio::test]
async fn publishes_are_batched_and_each_topic_keeps_its_order() {
    let node = Node::start().await;
    let producer = producer(&[&node], |options| options.max_batch_bytes = 1000);
    let bodies: Vec<_> = (0..2000).map(|n| n.to_string()).collect();
    for body in &bodies {
        producer.submit("a", body).await.unwrap();
        producer.submit("b", body).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!((node.waiting("a"), node.waiting("b")), (bodies.clone(), bodies));
    assert!(node.state().log.len() < 40);
}

#[tokio::test]
async fn a_delayed_publish_keeps_its_place_and_its_delay() {
    let node = Node::start().await;
    let producer = producer(&[&node], |_| {});
    producer.submit("t", "1").await.unwrap();
    producer.submit_delayed("t", "2", Duration::from_secs(3)).await.unwrap();
    producer.publish_many("t", &["3", "4"]).await.unwrap();
    assert_eq!(node.state().log, ["PUB t", "DPUB t 3000", "MPUB t"]);
    assert_eq!(node.waiting("t"), ["1", "2", "3", "4"]);
}

#[tokio::test]
async fn a_bad_message_in_a_batch_fails_alone() {
    let node = Node::start().await;
    let producer = producer(&[&node], |_| {});
    let big = "x".repeat(MAX_MSG_SIZE + 1);
    let mut receipts = Vec::new();
    for body in ["tea", &big, "rice", &big] {
        receipts.push(producer.submit("t", body).await.unwrap());
    }
    let refusal = producer.flush().await.unwrap_err();
    assert!(matches!(refusal, Error::Refused { code, .. } if code == "E_BAD_MESSAGE"));
    let confirmed = receipts.into_iter().map(|receipt| receipt.now_or_never().unwrap().is_ok());
    assert_eq!(confirmed.collect::<Vec<_>>(), [true, false, true, false]);

    assert!(producer.publish_many("t", &["salt", &big]).await.is_err());
    assert!(producer.publish("t", "").await.is_err());
    assert!(producer.publish("no spaces", "tea").await.is_err());
    assert_eq!(node.waiting("t"), ["tea", "rice"]);
}

#[tokio::test]
async fn a_refusal_is_shared_only_by_the_publishes_that_it_fits() {
    for (refusal, last_topic, last_delay) in [("E_INVALID", "t", 1), ("E_UNAUTHORIZED", "u", 9)] {
        let node = Node::start().await;
        node.change(|state| state.publish_error = Some(refusal));
        let producer = producer(&[&node], |_| {});
        for (topic, delay) in [("t", 5), ("t", 5), ("t", 6), (last_topic, last_delay)] {
            let delay = Duration::from_secs(delay);
            producer.submit_delayed(topic, "x", delay).await.unwrap();
        }
        producer.flush().await.unwrap_err();
        let last = format!("DPUB {last_topic} {last_delay}000");
        assert_eq!(node.state().log, ["DPUB t 5000", &last]);
    }
}

#[tokio::test]
async fn what_a_dying_node_had_not_confirmed_goes_to_the_next() {
    let (first, second) = (Node::start().await, Node::start().await);
    let producer = producer(&[&first, &second], |_| {});
    producer.publish("t", "tea").await.unwrap();
    first.change(|state| state.mute = true);
    let receipt = producer.submit("t", "rice").await.unwrap();
    until("the second publish", || first.waiting("t").len() == 2).await;
    first.change(|state| state.down = true);
    receipt.await.unwrap();
    assert_eq!(second.waiting("t"), ["rice"]);
}

#[tokio::test]
async fn silent_and_failing_nodes_are_passed_over() {
    let [silent, failing, good] = [Node::start().await, Node::start().await, Node::start().await];
    silent.change(|state| state.mute = true);
    failing.change(|state| state.publish_error = Some("E_PUB_FAILED disk full"));
    let patience = Duration::from_millis(200);
    let producer = producer(&[&silent, &failing, &good], |o| o.confirm_timeout = patience);
    producer.publish("t", "tea").await.unwrap();
    assert_eq!(good.waiting("t").first().unwrap(), "tea");
}

#[tokio::test]
async fn a_publish_times_out_with_the_cause_and_the_producer_recovers() {
    let node = Node::start().await;
    node.change(|state| state.publish_error = Some("E_PUB_FAILED disk full"));
    let producer = producer(&[&node], |o| o.publish_timeout = Some(Duration::from_secs(1)));
    let error = producer.publish("t", "tea").await.unwrap_err();
    assert!(matches!(&error, Error::Unconfirmed(cause) if cause.contains("disk full")), "{error}");
    node.change(|state| state.publish_error = None);
    producer.publish("t", "rice").await.unwrap();
}

#[tokio::test]
async fn a_wrong_secret_fails_without_waiting() {
    let node = Node::start().await;
    node.change(|state| state.secret = Some("sesame"));
    let producer = producer(&[&node], |o| o.connect.auth_secret = Some("barley".into()));
    let error = producer.publish("t", "tea").await.unwrap_err();
    assert!(matches!(error, Error::Refused { code, .. } if code == "E_UNAUTHORIZED"));
}

#[tokio::test]
async fn a_node_without_the_required_tls_fails_without_waiting() {
    let node = Node::start().await;
    let producer = producer(&[&node], |options| options.apply(["tls_v1"]).unwrap());
    assert!(matches!(producer.publish("t", "tea").await, Err(Error::Connection { .. })));
}

#[tokio::test]
async fn a_refusal_keeps_its_quotes_but_cannot_forge_a_log_line() {
    let node = Node::start().await;
    node.change(|state| state.publish_error = Some("E_UNAUTHORIZED on \"t\"\nforged"));
    let error = producer(&[&node], |_| {}).publish("t", "tea").await.unwrap_err().to_string();
    assert!(error.ends_with("E_UNAUTHORIZED on \"t\"\u{fffd}forged"), "{error}");
}

#[tokio::test]
async fn submitting_waits_while_too_much_is_unconfirmed() {
    let node = Node::start().await;
    node.change(|state| state.mute = true);
    let producer = producer(&[&node], |options| options.max_pending_bytes = 1);
    producer.submit("t", "tea").await.unwrap();
    let mut second = std::pin::pin!(producer.publish("t", "rice"));
    assert!((&mut second).now_or_never().is_none());
    until("the first publish", || !node.waiting("t").is_empty()).await;
    assert_eq!(node.waiting("t"), ["tea"]);
    node.change(|state| state.mute = false);
    second.await.unwrap();
}

#[tokio::test]
async fn a_dropped_producer_still_sends_and_a_closed_one_refuses() {
    let node = Node::start().await;
    let receipt = producer(&[&node], |_| {}).submit("t", "tea").await.unwrap();
    receipt.await.unwrap();
    until("the connection close", || node.state().connections == 0).await;

    let closed = producer(&[&node], |_| {});
    closed.close().await.unwrap();
    assert!(matches!(closed.publish("t", "rice").await, Err(Error::Closed)));
}
