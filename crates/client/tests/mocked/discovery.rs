use std::sync::Arc;

use parking_lot::Mutex;
use weirmq_client::{Consumer, ConsumerOptions, Discovery, Producer};

use crate::mock::{Lookupd, Node, next, until};

fn consumer(lookupds: &[&Lookupd], topic: &str, settings: &[&str]) -> Consumer {
    let mut options = ConsumerOptions::default();
    options.apply(["lookupd_poll_interval,20ms"].iter().chain(settings)).unwrap();
    let lookupds = Discovery::lookupd(lookupds.iter().map(|lookupd| &lookupd.address));
    Consumer::with_options(lookupds, topic, "c", options).unwrap()
}

#[tokio::test]
async fn nodes_are_gathered_from_every_lookupd_as_they_appear() {
    let (a, b) = (Node::with("t", &["tea"]).await, Node::with("t", &["rice"]).await);
    let (one, two) = (Lookupd::listing(&[]).await, Lookupd::listing(&[]).await);
    let consumer = consumer(&[&one, &two], "t", &[]);
    consumer.ready().await.unwrap();
    one.list(&[&a]);
    assert_eq!(next(&consumer).await.node(), a.address);
    two.list(&[&a, &b]);
    until("both nodes", || consumer.nodes().len() == 2).await;
    assert_eq!(a.saw("SUB").len(), 1);
}

#[tokio::test]
async fn an_unlisted_node_is_kept_while_connected_and_then_left_alone() {
    let node = Node::start().await;
    let lookupd = Lookupd::listing(&[&node]).await;
    let consumer = consumer(&[&lookupd], "t", &[]);
    consumer.ready().await.unwrap();
    lookupd.list(&[]);
    lookupd.is_asked(3).await;
    assert_eq!(consumer.nodes().len(), 1);

    node.change(|state| state.down = true);
    until("the loss", || consumer.nodes().is_empty()).await;
    node.change(|state| state.down = false);
    lookupd.is_asked(10).await;
    assert_eq!(node.saw("SUB").len(), 1);
}

#[tokio::test]
async fn dead_peers_are_logged_once_and_the_last_answer_stands() {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
            self.0.lock().write(line)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let log = Log::default();
    let writer = log.clone();
    // Global, since a subscriber for one thread races with other tests for tracing's caches.
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();

    let node = Node::start().await;
    let lookupd = Lookupd::listing(&[&node]).await;
    let consumer = consumer(&[&lookupd], "t", &[]);
    consumer.ready().await.unwrap();
    log.0.lock().clear();
    *lookupd.nodes.lock() = None;
    node.change(|state| state.down = true);
    lookupd.is_asked(5).await;
    node.change(|state| state.down = false);
    node.put("t", &["tea"]);
    assert_eq!(next(&consumer).await.body(), "tea");

    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    let mentions = |address| log.matches(&format!("{address}:")).count();
    assert_eq!((mentions(&lookupd.address), mentions(&node.address)), (1, 1), "{log}");
}

#[tokio::test]
async fn the_topic_is_escaped_and_the_secret_is_sent_unless_skipped() {
    for (skip, sent) in [("false", true), ("true", false)] {
        let lookupd = Lookupd::listing(&[]).await;
        let settings = ["auth_secret,sesame", &format!("skip_lookupd_authorization,{skip}")];
        consumer(&[&lookupd], "t#ephemeral", &settings).ready().await.unwrap();
        let request = lookupd.requests.lock()[0].clone();
        assert!(request.starts_with("GET /lookup?topic=t%23ephemeral "), "{request}");
        assert_eq!(request.contains("Bearer sesame"), sent);
    }
}

#[tokio::test]
async fn an_error_names_the_lookupd_and_not_its_password() {
    let lookupd = Lookupd::listing(&[]).await;
    *lookupd.nodes.lock() = None;
    let url = format!("http://ann:sesame@{}/lookup", lookupd.address);
    let consumer = Consumer::new(Discovery::lookupd([url]), "t", "c").unwrap();
    let error = consumer.ready().await.unwrap_err().to_string();
    assert!(error.starts_with(&lookupd.address) && !error.contains("sesame"), "{error}");
}

#[tokio::test]
async fn a_producer_finds_a_node_through_a_lookupd() {
    let node = Node::start().await;
    let lookupd = Lookupd::listing(&[&node]).await;
    let producer = Producer::new(Discovery::lookupd([&lookupd.address])).unwrap();
    producer.publish("t", "tea").await.unwrap();
    assert_eq!(node.waiting("t"), ["tea"]);
}
