//! The lookupd inside `weir serve`, and the clients and tools that use it.

use weirmq_client::{Consumer, Discovery, Producer};

use crate::support::{PATIENCE, Running, Weir, http, own_host, start, wait_until};
use crate::{channels, channels_on, list, listed, topics, wait_listed};

/// `weir serve`, and a second node that registers with it.
fn two_nodes() -> (Weir, Weir) {
    let first = Weir::start();
    let second = Weir::nsqd(&["-lookupd-tcp-address", &first.lookupd_tcp]);
    wait_until("it has joined", || list(&first.lookupd_http, "/nodes", "producers").len() == 2);
    (first, second)
}

fn tool(weir: &Weir, args: &str) -> Running {
    start(&format!("weir {args} --lookupd {}", weir.lookupd_http))
}

#[test]
fn nsq_tail_finds_the_broker_with_no_set_up() {
    let host = own_host();
    let broker = start(&format!("weir serve --bind {host}"));
    wait_until("it is ready", || broker.read("stdout").contains("Try it"));
    let mut tail = start(&format!("nsq_tail --topic=t -n 1 --lookupd-http-address={host}:4161"));
    http(&format!("{host}:4151"), "POST", "/pub?topic=t", b"tea");
    assert_eq!(tail.succeeds(), "tea\n");
}

#[test]
fn its_own_node_needs_no_pings_and_is_listed_once() {
    let mut weir = Weir::with(&["--inactive-producer-timeout", "1ms"]);
    weir.publish("t", "tea");
    wait_listed(&weir.lookupd_http, "t", &[&weir]);
    // Every node of a cluster can then have the same list of lookupds.
    weir.flags = vec![format!("--lookupd-tcp-address={}", weir.lookupd_tcp)];
    weir.restart();
    assert_eq!(listed(&weir.lookupd_http, "t"), [&*weir.tcp]);
    wait_until("it has noticed", || weir.log().contains("is this node's own"));
    wait_listed(&weir.lookupd_http, "t", &[&weir]);
}

#[test]
fn what_the_only_node_deletes_does_not_come_back() {
    let weir = Weir::start();
    drop(weir.subscribe("t", "c", 0));
    weir.must("/topic/delete?topic=t");
    weir.publish("t", "tea");
    assert!(channels_on(&weir, "t").is_empty());
    weir.must("/topic/delete?topic=t");
    wait_until("it is forgotten", || topics(&weir.lookupd_http).is_empty());
}

#[test]
fn nodes_learn_each_others_channels_through_it() {
    let (first, second) = two_nodes();
    let _consumers = (first.subscribe("t", "a", 0), second.subscribe("u", "b", 0));
    let at = &first.lookupd_http;
    wait_until("it knows both", || channels(at, "t") == ["a"] && channels(at, "u") == ["b"]);
    first.publish("u", "tea");
    second.publish("t", "tea");
    assert_eq!([first.owed("u", "b"), second.owed("t", "a")], [Some(1); 2]);
}

#[test]
fn its_options_are_in_config() {
    let weir = Weir::with(&["--tombstone-lifetime", "2s"]);
    assert_eq!(weir.get("/config/tombstone_lifetime").body, "2000000000");
    for key in ["discovery_tcp_address", "discovery_http_address", "inactive_producer_timeout"] {
        assert_eq!(weir.get(&format!("/config/{key}")).status, 200, "{key}");
    }
}

#[test]
fn nsqd_has_none() {
    start("nsqd -discovery-tcp-address 127.0.0.1:0").fails_with("use weir serve");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_finds_every_node() {
    let (first, second) = two_nodes();
    let lookupd = Discovery::lookupd([&first.lookupd_http]);
    Producer::new(lookupd.clone()).unwrap().publish("u", "tea").await.unwrap();
    assert_eq!(
        [&first, &second].iter().filter(|node| node.topic_stats("u")["depth"] == 1).count(),
        1
    );

    let nodes = [&first, &second];
    nodes.iter().for_each(|node| node.publish("t", &node.tcp));
    wait_listed(&first.lookupd_http, "t", &nodes);
    let consumer = Consumer::new(lookupd, "t", "c").unwrap();
    for _ in nodes {
        let message = tokio::time::timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap();
        assert_eq!(message.body(), message.node());
        message.finish();
    }
    consumer.close().await;
    assert_eq!(nodes.map(|node| node.owed("t", "c")), [Some(0); 2]);
}

#[test]
fn the_tools_manage_every_node() {
    let (first, second) = two_nodes();
    let (nodes, at) = ([&first, &second], &first.lookupd_http);
    tool(&first, "create t a").succeeds();
    nodes.iter().for_each(|node| node.publish("t", "tea"));
    wait_listed(at, "t", &nodes);
    tool(&first, "create t b").succeeds();
    let table = tool(&first, "stat").succeeds();
    let rows = table.lines().skip(2).map(|row| row.split_whitespace().take(3).collect::<String>());
    assert_eq!(rows.collect::<Vec<_>>(), ["ta2", "tb0"]);

    tool(&first, "delete t a").succeeds();
    nodes.iter().for_each(|node| assert_eq!(channels_on(node, "t"), ["b"]));
    assert_eq!(channels(at, "t"), ["b"]);
    tool(&first, "delete t a").fails_with("no channel a");
    tool(&first, "delete t").succeeds();
    assert!(nodes.iter().all(|node| node.topic_stats("t").is_null()) && topics(at).is_empty());
    tool(&first, "delete t").fails_with("no topic t");
}

#[test]
fn deleting_a_queue_spares_a_channel_that_only_the_lookupd_knows() {
    let weir = Weir::start();
    for args in [
        "create t --queue",
        "create t c",
        "create u --queue",
        "delete t --queue",
        "delete u --queue",
    ] {
        tool(&weir, args).succeeds();
    }
    assert_eq!(topics(&weir.lookupd_http), ["t"]);
    assert_eq!(channels(&weir.lookupd_http, "t"), ["c"]);
}
