use std::collections::BTreeSet;
use std::time::Duration;

use bytes::BytesMut;
use weirmq_client::{Consumer, ConsumerOptions, Discovery};
use weirmq_wire::nsq;

use crate::mock::{Node, next, until};

fn consumer(nodes: &[&Node], settings: &[&str]) -> Consumer {
    let mut options = ConsumerOptions::default();
    options.apply(settings).unwrap();
    let nodes = Discovery::nsqd(nodes.iter().map(|node| &node.address));
    Consumer::with_options(nodes, "t", "c", options).unwrap()
}

async fn has_rdy(node: &Node, count: &str) {
    until("that RDY", || node.saw("RDY").last().is_some_and(|last| last == count)).await;
}

#[tokio::test]
async fn max_in_flight_follows_the_nodes_as_they_go_and_return() {
    let (a, b) = (Node::start().await, Node::start().await);
    let consumer = consumer(&[&a, &b], &["max_in_flight,10"]);
    tokio::join!(has_rdy(&a, "5"), has_rdy(&b, "5"));
    b.change(|state| state.down = true);
    has_rdy(&a, "10").await;
    b.change(|state| state.down = false);
    has_rdy(&a, "5").await;
    consumer.set_max_in_flight(usize::MAX);
    tokio::join!(has_rdy(&a, "2500"), has_rdy(&b, "2500"));
}

#[tokio::test]
async fn one_slot_drains_three_nodes() {
    let nodes = [
        Node::with("t", &["a"]).await,
        Node::with("t", &["b"]).await,
        Node::with("t", &["c"]).await,
    ];
    let consumer = consumer(&nodes.each_ref(), &["max_in_flight,1", "low_rdy_idle_timeout,20ms"]);
    let mut seen = BTreeSet::new();
    for _ in 0..3 {
        let message = next(&consumer).await;
        seen.insert(message.body().to_vec());
        message.finish();
    }
    assert_eq!(seen.len(), 3);
}

#[tokio::test]
async fn a_failure_rests_the_consumer_and_a_success_revives_it() {
    let node = Node::with("t", &["tea"]).await;
    let consumer = consumer(&[&node], &["backoff_multiplier,300ms", "default_requeue_delay,7s"]);
    next(&consumer).await.fail();
    has_rdy(&node, "1").await;
    next(&consumer).await.finish();
    has_rdy(&node, "200").await;
    assert_eq!(node.saw("RDY"), ["200", "0", "1", "200"]);
    assert_eq!(node.saw("REQ"), ["7000"]);
}

#[tokio::test]
async fn a_held_message_is_touched_until_another_thread_finishes_it() {
    let node = Node::with("t", &["tea"]).await;
    let consumer = consumer(&[&node], &["msg_timeout,1s", "max_in_flight,1"]);
    let message = next(&consumer).await;
    assert!(consumer.is_starved());
    until("two touches", || node.saw("TOUCH").len() >= 2).await;
    assert_eq!(node.saw("TOUCH")[0], message.id());
    std::thread::spawn(|| message.finish());
    node.has_finished(1).await;
}

#[tokio::test]
async fn a_dropped_message_is_requeued() {
    let node = Node::with("t", &["tea"]).await;
    let consumer = consumer(&[&node], &[]);
    drop(next(&consumer).await);
    assert_eq!(next(&consumer).await.attempts(), 2);
}

#[tokio::test]
async fn closing_waits_for_held_messages_and_gives_back_the_rest() {
    let node = Node::with("t", &["tea", "rice", "salt"]).await;
    let consumer = consumer(&[&node], &[]);
    let tea = next(&consumer).await;
    let finish_late = async {
        until("the others' return", || node.saw("REQ") == ["0", "0"]).await;
        tea.finish();
    };
    tokio::join!(consumer.close(), finish_late);
    assert_eq!(node.state().finished, ["tea"]);
    assert_eq!(node.waiting("t"), ["rice", "salt"]);
    assert!(consumer.recv().await.is_none());
}

#[tokio::test]
async fn a_drain_that_runs_out_of_time_gives_everything_back() {
    let node = Node::with("t", &["tea"]).await;
    let options =
        ConsumerOptions { drain_timeout: Duration::from_millis(50), ..Default::default() };
    let consumer = Consumer::with_options(&node.address, "t", "c", options).unwrap();
    let tea = next(&consumer).await;
    consumer.close().await;
    tea.finish();
    assert_eq!(node.saw("REQ"), ["0"]);
}

#[tokio::test]
async fn batches_respect_their_limit_and_end_after_a_stop() {
    let node = Node::with("t", &["a", "b", "c"]).await;
    let consumer = consumer(&[&node], &[]);
    let mut batch = Vec::new();
    assert_eq!(consumer.recv_many(&mut batch, 2).await, 2);
    consumer.stop();
    assert_eq!(consumer.recv_many(&mut batch, 2).await, 1);
    assert_eq!(consumer.recv_many(&mut batch, 2).await, 0);
}

#[tokio::test]
async fn heartbeats_are_answered_and_a_late_fin_is_survived() {
    let node = Node::start().await;
    let consumer = consumer(&[&node], &[]);
    consumer.ready().await.unwrap();
    let mut frames = BytesMut::new();
    nsq::put_error(&mut frames, b"E_FIN_FAILED not in flight");
    nsq::put_response(&mut frames, nsq::HEARTBEAT);
    node.change(|state| state.inject = frames.to_vec());
    until("a NOP", || !node.saw("NOP").is_empty()).await;
    assert_eq!(node.saw("SUB").len(), 1);
}

#[tokio::test]
async fn a_node_that_sends_garbage_or_nothing_is_reconnected() {
    let node = Node::start().await;
    let consumer = consumer(&[&node], &["heartbeat_interval,1s", "read_timeout,1s"]);
    consumer.ready().await.unwrap();
    node.change(|state| state.inject = b"not a frame".to_vec());
    until("two reconnections", || node.saw("SUB").len() == 3).await;
}

#[tokio::test]
async fn a_message_from_a_lost_connection_is_not_settled_on_the_next() {
    let node = Node::with("t", &["tea"]).await;
    let consumer = consumer(&[&node], &[]);
    let stale = next(&consumer).await;
    node.change(|state| state.down = true);
    until("the loss", || consumer.nodes().is_empty()).await;
    node.change(|state| state.down = false);
    let again = next(&consumer).await;
    let id = again.id().to_owned();
    stale.finish();
    again.finish();
    consumer.close().await;
    assert_eq!(node.saw("FIN"), [id]);
}

#[tokio::test]
async fn ready_reports_a_dead_node_but_the_consumer_keeps_trying() {
    let node = Node::with("t", &["tea"]).await;
    node.change(|state| state.down = true);
    let consumer = consumer(&[&node], &[]);
    assert!(consumer.ready().await.unwrap_err().to_string().contains(&node.address));
    node.change(|state| state.down = false);
    assert_eq!(next(&consumer).await.body(), "tea");
}

#[tokio::test]
async fn messages_are_discarded_only_when_asked() {
    let node = Node::with("t", &["tea"]).await;
    let consumer = consumer(&[&node], &["max_attempts,2"]);
    next(&consumer).await.requeue(Duration::ZERO);
    next(&consumer).await.requeue(Duration::ZERO);
    node.has_finished(1).await;
}
