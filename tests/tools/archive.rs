use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rustix::process::Signal;

use crate::running::{broker_with, numbers, start, unfinished, wait_drained};
use crate::support::wait_until;

#[test]
fn nsq_to_file_writes_every_message_across_rotations() {
    let bodies = numbers(1000);
    let weir = broker_with(&bodies);
    let mut tool = start(&format!(
        "nsq_to_file -topic t -nsqd-tcp-address {} -output-dir out -work-dir work -rotate-size 2999 \
         -host-identifier here -datetime-format now -sync-interval 50ms -skip-empty-files",
        weir.tcp
    ));
    wait_drained(&weir, "t", "nsq_to_file");
    tool.stops();
    let files = [0, 1].map(|n| tool.read(&format!("out/t.here-00000{n}.now.log")));
    assert!(files == [&bodies[..500], &bodies[500..]].map(|half| half.join("\n") + "\n"));
    assert_eq!(fs::read_dir(tool.dir.path().join("work")).unwrap().count(), 0);
    assert!(tool.read("stderr").starts_with("[nsq_to_file] "));
}

#[test]
fn a_message_is_finished_only_by_a_sync_and_sighup_starts_a_new_file() {
    let weir = broker_with(&["tea"]);
    let flags = "--filename-format log --sync-interval 1h --log-level error";
    let mut tool = start(&format!("weir archive t {flags} --address {}", weir.tcp));
    wait_until("it is written", || tool.read("log") == "tea\n");
    assert_eq!(unfinished(&weir, "t", "archive"), Some(1));

    fs::rename(tool.dir.path().join("log"), tool.dir.path().join("log.1")).unwrap();
    tool.signal(Signal::HUP);
    wait_drained(&weir, "t", "archive");
    weir.publish("t", "rice");
    wait_until("the new file is written", || tool.read("log") == "rice\n");
    tool.stops();
    assert_eq!(unfinished(&weir, "t", "archive"), Some(0));
    assert_eq!([tool.read("log.1"), tool.read("stderr")], ["tea\n", ""]);
}

#[test]
fn a_file_that_cannot_be_written_gives_the_messages_back() {
    let weir = broker_with(&numbers(10));
    let line = format!("weir archive t --filename-format stdin/log --address {}", weir.tcp);
    start(&line).fails_with("cannot open ./stdin/log");
    assert_eq!(weir.channel_stats("t", "archive")["depth"], 10);
}

#[test]
fn a_bad_name_format_is_refused_before_subscribing() {
    let weir = broker_with(&["tea"]);
    let run = |flags| start(&format!("weir archive t {flags} --address {}", weir.tcp));
    run("--gzip --filename-format log").fails_with("<REV>");
    run("--datetime-format %").fails_with("--datetime-format");
    assert!(weir.channel_stats("t", "archive").is_null());
}

#[test]
fn a_pattern_picks_topics_from_a_lookupd() {
    let weir = broker_with(&["tea"]);
    weir.publish("other", "rice");
    let (host, port) = weir.tcp.rsplit_once(':').unwrap();
    let reply = format!(
        "HTTP/1.0 200 OK\r\n\r\n{{\"topics\":[\"t\",\"other\"],\
         \"producers\":[{{\"broadcast_address\":\"{host}\",\"tcp_port\":{port}}}]}}"
    );
    let lookupd = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = lookupd.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in lookupd.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(reply.as_bytes());
        }
    });
    let flags = "--topic-pattern ^t --filename-format <TOPIC> --sync-interval 20ms";
    let mut tool = start(&format!("weir archive {flags} --lookupd {address}"));
    wait_drained(&weir, "t", "archive");
    tool.stops();
    assert_eq!(tool.read("t"), "tea\n");
    assert!(weir.channel_stats("other", "archive").is_null());
}
