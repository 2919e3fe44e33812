//! A node's side: staying registered, and learning the channels of new topics.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::producer::identity;
use crate::support::{Weir, http, own_host, sized, wait_until};
use crate::{channels, channels_on, list, listed, node_of, topics, wait_listed};

/// Plays a lookupd up to its answer to IDENTIFY.
fn greet(listener: &TcpListener, greeting: &Value) -> TcpStream {
    let mut stream = BufReader::new(listener.accept().unwrap().0);
    let (mut line, mut len) = (String::new(), [0; 4]);
    stream.read_line(&mut line).unwrap();
    assert_eq!(line, "  V1IDENTIFY\n");
    stream.read_exact(&mut len).unwrap();
    stream.read_exact(&mut vec![0; u32::from_be_bytes(len) as usize]).unwrap();
    stream.get_mut().write_all(&sized(greeting.to_string())).unwrap();
    stream.into_inner()
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind((own_host(), 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn every_lookupd_follows_a_nodes_topics_and_channels() {
    let lookupds = [Weir::lookupd(&[]), Weir::stopped("nsqlookupd", &[]).started()];
    let mut node = node_of(&lookupds.each_ref());
    let all = |what, done: &dyn Fn(&str) -> bool| {
        wait_until(what, || lookupds.iter().all(|lookupd| done(&lookupd.http)));
    };
    node.publish("u", "tea");
    node.must("/topic/create?topic=t");
    node.must("/channel/create?topic=t&channel=a");
    let consumer = node.subscribe("t", "b#ephemeral", 1);
    all("they know all", &|at| {
        topics(at) == ["t", "u"] && channels(at, "t") == ["a", "b#ephemeral"]
    });

    drop(consumer);
    node.must("/topic/delete?topic=u");
    all("they are withdrawn", &|at| channels(at, "t") == ["a"] && listed(at, "u").is_empty());
    assert!(node.terminate().success());
    all("the node is gone", &|at| listed(at, "t").is_empty());
    node.restart();
    all("it is back", &|at| listed(at, "t") == [&*node.tcp]);
}

#[test]
fn a_node_announces_its_broadcast_flags() {
    let lookupd = Weir::lookupd(&[]);
    let _node = Weir::nsqd(&[
        &format!("-lookupd-tcp-address={}", lookupd.tcp),
        "-broadcast-address=node.test",
        "-broadcast-tcp-port=10",
        "-broadcast-http-port=11",
    ]);
    let nodes = || list(&lookupd.http, "/nodes", "producers");
    wait_until("it has joined", || !nodes().is_empty());
    let found =
        ["broadcast_address", "tcp_port", "http_port", "version"].map(|k| nodes()[0][k].clone());
    assert_eq!(json!(found), json!(["node.test", 10, 11, "1.3.0"]));
}

#[test]
fn a_restarted_lookupd_is_told_everything_again_at_once() {
    let mut lookupd = Weir::lookupd(&[]);
    let node = node_of(&[&lookupd]);
    node.publish("gone", "tea");
    wait_listed(&lookupd.http, "gone", &[&node]);
    lookupd.kill();

    node.must("/topic/delete?topic=gone");
    // More than go to a lookupd in one batch.
    let (mut publisher, count) = (node.connect(), 1200);
    (0..count).for_each(|n| _ = publisher.send_with(&format!("PUB t{n}"), "tea"));
    (0..count).for_each(|_| _ = publisher.ok());
    node.must("/channel/create?topic=t999&channel=c");
    lookupd.restart();
    let restarted = Instant::now();
    wait_until("all is registered", || channels(&lookupd.http, "t999") == ["c"]);
    assert!(restarted.elapsed() < Duration::from_secs(4), "that was only at the next ping");
    assert_eq!(topics(&lookupd.http).len(), count);
}

#[test]
fn the_list_of_lookupds_changes_while_the_node_runs() {
    let [old, kept, new] = [(); 3].map(|()| Weir::lookupd(&[]));
    let node = node_of(&[&old, &kept]);
    node.publish("t", "tea");
    [&old, &kept].iter().for_each(|lookupd| wait_listed(&lookupd.http, "t", &[&node]));
    let connection = list(&kept.http, "/nodes", "producers");

    let put = |value: Value| {
        http(&node.http, "PUT", "/config/nsqlookupd_tcp_addresses", value.to_string().as_bytes())
    };
    assert_eq!(put(json!([kept.tcp, new.tcp])).json(), json!([kept.tcp, new.tcp]));
    wait_listed(&new.http, "t", &[&node]);
    wait_listed(&old.http, "t", &[]);
    assert_eq!(put(json!("no list")).error(), "400 INVALID_VALUE");
    assert_eq!(list(&kept.http, "/nodes", "producers"), connection);
    put(json!([]));
    [&kept, &new].iter().for_each(|lookupd| wait_listed(&lookupd.http, "t", &[]));
}

#[test]
fn a_new_topic_has_the_known_channels_before_its_first_message() {
    let lookupds = [(); 2].map(|()| Weir::lookupd(&[]));
    let ways = ["pub", "mpub", "dpub", "http-pub", "http-mpub", "sub", "create"];
    for topic in ways {
        for (lookupd, channel) in [(0, "a"), (1, "b"), (1, "c%23ephemeral")] {
            lookupds[lookupd].must(&format!("/channel/create?topic={topic}&channel={channel}"));
        }
    }
    let node = node_of(&lookupds.each_ref());
    let mut conn = node.connect();
    conn.send_with("PUB pub", "tea").send_mpub("mpub", &["tea"]).send_with("DPUB dpub 9000", "tea");
    conn.ok().ok().ok();
    node.publish("http-pub", "tea");
    assert_eq!(node.post("/mpub?topic=http-mpub", "tea").body, "OK");
    let _consumer = node.subscribe("sub", "a", 0);
    node.must("/topic/create?topic=create");
    ["sub", "create"].iter().for_each(|topic| node.publish(topic, "tea"));
    for topic in ways {
        assert_eq!(channels_on(&node, topic), ["a", "b"], "{topic}");
        assert_eq!([node.owed(topic, "a"), node.owed(topic, "b")], [Some(1); 2], "{topic}");
    }
}

#[test]
fn a_lookupd_that_does_not_answer_holds_up_only_the_first_new_topic() {
    let ((listener, address), (silent, _)) = (listen(), listen());
    let flags = ["-lookupd-tcp-address", &address, "-http-client-request-timeout", "1s"];
    let node = Weir::nsqd(&flags);
    let (mut greeting, silent_at) = (identity(10), silent.local_addr().unwrap());
    greeting["broadcast_address"] = silent_at.ip().to_string().into();
    greeting["http_port"] = silent_at.port().into();
    let mut link = greet(&listener, &greeting);
    let commands = BufReader::new(link.try_clone().unwrap()).lines().map_while(Result::ok);
    std::thread::spawn(move || commands.for_each(|_| _ = link.write_all(&sized("OK"))));

    ["t", "u", "v", "t"].iter().for_each(|topic| node.publish(topic, "tea"));
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
    assert_eq!(node.log().matches("cannot be asked").count(), 1);
}

#[test]
fn a_dead_lookupd_is_logged_once_and_costs_no_message() {
    let mut lookupd = Weir::lookupd(&[]);
    lookupd.kill();
    let node = Weir::nsqd(&["-lookupd-tcp-address", &lookupd.tcp, "-log-level", "debug"]);
    let lines = |level: &str| {
        node.log().lines().filter(|l| l.contains(level) && l.contains(" lookupd ")).count()
    };
    for outage in 1..=2 {
        node.publish("t", "tea");
        let retries = lines("DEBUG") + 3;
        wait_until("it has tried again", || lines("DEBUG") >= retries);
        assert_eq!(lines("WARN"), outage);
        lookupd.restart();
        wait_until("the return is logged", || lines("INFO") == outage);
        wait_listed(&lookupd.http, "t", &[&node]);
        lookupd.kill();
    }
    assert_eq!(node.topic_stats("t")["depth"], 2);
}

#[test]
fn a_lookupd_that_drops_every_connection_is_backed_off_from_and_logged_once() {
    let (listener, address) = listen();
    let node = Weir::nsqd(&["-lookupd-tcp-address", &address]);
    let started = Instant::now();
    (0..6).for_each(|_| drop(greet(&listener, &identity(10))));
    assert!(started.elapsed() > Duration::from_millis(500));
    let log = node.log();
    assert_eq!(log.lines().filter(|line| line.contains("WARN")).count(), 1);
}

#[test]
fn the_wrong_port_is_named_in_the_log() {
    let other = Weir::nsqd(&[]);
    let node = Weir::nsqd(&["-lookupd-tcp-address", &other.tcp, "-lookupd-tcp-address", "no-port"]);
    wait_until("both are logged", || {
        ["is it a lookupd's TCP port?", "lookupd no-port: "].iter().all(|l| node.log().contains(l))
    });
    node.publish("t", "tea");
}
