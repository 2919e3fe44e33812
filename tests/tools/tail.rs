use std::io::{Read, Write};
use std::net::TcpListener;

use crate::running::{broker_with, command, numbers, start, take_all, unfinished};
use crate::support::{sized, wait_until};

#[test]
fn tail_shows_a_backlog_and_leaves_it() {
    let weir = broker_with(&["tea", "rice"]);
    let mut tail = start(&format!("weir tail t --address {}", weir.tcp));
    wait_until("the backlog is shown", || tail.read("stdout") == "tea\nrice\n");
    weir.publish("t", "salt");
    wait_until("the news is shown", || tail.read("stdout").ends_with("salt\n"));
    assert_eq!(tail.stops(), "tea\nrice\nsalt\n");
    assert_eq!(weir.subscribe("t", "real", 10).consume(3), ["tea", "rice", "salt"]);
}

#[test]
fn tail_does_not_subscribe_where_it_cannot_watch() {
    let node = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut tail = start(&format!("weir tail t --address {}", node.local_addr().unwrap()));
    let (mut stream, mut heard) = (node.accept().unwrap().0, Vec::new());
    stream.write_all(&sized(b"\0\0\0\0{\"max_rdy_count\":2500,\"version\":\"1.3.0\"}")).unwrap();
    tail.fails_with("--channel");
    stream.read_to_end(&mut heard).unwrap();
    let heard = String::from_utf8_lossy(&heard);
    assert!(heard.contains("IDENTIFY") && !heard.contains("SUB"), "{heard}");
}

#[test]
fn nsq_tail_finishes_exactly_what_it_prints() {
    let weir = broker_with(&numbers(10));
    let line =
        format!("nsq_tail -topic t -channel c -n 2 -print-topic -nsqd-tcp-address {}", weir.tcp);
    assert_eq!(start(&line).succeeds(), "t | 00000\nt | 00001\n");
    assert_eq!(unfinished(&weir, "t", "c"), Some(8));
    assert_eq!(weir.channel_stats("t", "c")["deferred_count"], 0);
}

#[test]
fn a_count_covers_all_topics_together() {
    let weir = broker_with(&["tea"]);
    weir.publish("u", "rice");
    let printed =
        start(&format!("weir tail t u -n 2 --print-topic --address {}", weir.tcp)).succeeds();
    assert!(["t | tea\nu | rice\n", "u | rice\nt | tea\n"].contains(&&*printed), "{printed}");
    assert_eq!(take_all(&weir, "u"), ["rice"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_loses_nothing() {
    let weir = broker_with(&numbers(10));
    let pipe = std::io::pipe().unwrap().1;
    let mut tail = command(&format!("weir tail t --channel c --address {}", weir.tcp));
    let ended = tail.stdout(pipe).output().unwrap();
    assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]));
    assert_eq!(weir.channel_stats("t", "c")["depth"], 10);
}

#[test]
fn a_dead_node_is_logged_once_and_waited_for() {
    let mut weir = broker_with(&["tea"]);
    weir.kill();
    let mut tail = start(&format!("weir tail t -n 1 --address {}", weir.tcp));
    wait_until("it has tried", || !tail.read("stderr").is_empty());
    weir.restart();
    assert_eq!(tail.succeeds(), "tea\n");
    assert_eq!(tail.read("stderr").matches("WARN").count(), 1);
}
