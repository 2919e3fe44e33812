use rustix::process::Signal;
use serde_json::Value;

use crate::running::{Running, broker_with, start, take_all, topics};
use crate::support::{Certs, Weir, wait_until};

fn bench(weir: &Weir, args: &str) -> Running {
    start(&format!("weir bench {args} --address {} --nsqd-http-address {}", weir.tcp, weir.http))
}

fn report(weir: &Weir, args: &str) -> Value {
    serde_json::from_str(&bench(weir, &format!("{args} --json")).succeeds()).unwrap()
}

/// Waits until a bench is under way, and returns its topic.
fn busy_topic(weir: &Weir) -> String {
    let busy = |topic: &String| weir.topic_stats(topic)["message_count"].as_u64() > Some(0);
    wait_until("the bench is publishing", || topics(weir).iter().any(busy));
    topics(weir).remove(0)
}

#[test]
fn every_shape_accounts_for_its_messages_and_leaves_only_the_users_topics() {
    let weir = broker_with(&["tea"]);
    for (args, copies) in [
        ("batch --consumers 3", 1),
        ("fanout", 8),
        ("topics --topics 10", 1),
        ("single", 1),
        ("large", 1),
        ("lone", 1),
        ("backlog --channels 2", 2),
        ("http-pub", 1),
        ("http-mpub", 1),
        ("batch --snappy", 1),
        ("batch --deflate", 1),
    ] {
        let report = report(&weir, &format!("{args} --count 250"));
        let counts = ["confirmed", "delivered", "missing", "duplicate", "corrupt"];
        assert_eq!(
            counts.map(|key| &report[key]),
            [250, 250 * copies, 0, 0, 0].map(Value::from).each_ref(),
            "{args}"
        );
        let phase = if args.starts_with("backlog") { "drain" } else { "end_to_end" };
        assert!(report[phase]["messages_per_second"].as_f64() > Some(0.0), "{args}");
    }
    assert_eq!(topics(&weir), ["t"]);
    assert_eq!(take_all(&weir, "t"), ["tea"]);
}

#[test]
fn tls_covers_tcp_and_http() {
    let certs = Certs::generate();
    let weir = certs.serve(&["--tls-required=true"]);
    let flags = format!("--address {} --nsqd-http-address https://{}", weir.tcp, weir.https);
    let table =
        start(&format!("weir bench http-mpub --count 500 --tls-insecure-skip-verify {flags}"))
            .succeeds();
    assert!(table.contains("500 confirmed, 500 delivered, 0 missing"), "{table}");
}

#[test]
fn a_steady_rate_offers_exactly_its_share() {
    let report = report(&Weir::start(), "single --rate 200 --count 61");
    assert_eq!(report["delivered"], 61);
    assert!(report["end_to_end"]["seconds"].as_f64() >= Some(0.3));
}

#[test]
fn fill_only_leaves_its_backlog() {
    let weir = Weir::start();
    let report = report(&weir, "backlog --fill-only --count 1234");
    assert_eq!(weir.channel_stats(report["kept"][0].as_str().unwrap(), "bench-0")["depth"], 1234);
}

#[test]
fn lost_messages_are_reported() {
    let weir = Weir::start();
    let mut bench = bench(&weir, "lone --duration 1h --timeout 2s");
    let topic = busy_topic(&weir);
    weir.must(&format!("/channel/pause?topic={topic}&channel=bench-0"));
    wait_until("a message is held up", || weir.channel_stats(&topic, "bench-0")["depth"] == 1);
    weir.must(&format!("/channel/empty?topic={topic}&channel=bench-0"));
    weir.must(&format!("/channel/unpause?topic={topic}&channel=bench-0"));
    bench.fails_with("1 missing");
    assert!(bench.read("stdout").contains(" 1 missing") && topics(&weir).is_empty());
}

#[test]
fn an_interrupted_or_refused_run_cleans_up() {
    let weir = Weir::with(&["--max-msg-size", "1000"]);
    bench(&weir, "large").exits_with(1);
    assert!(topics(&weir).is_empty());
    let mut bench = bench(&weir, "lone --duration 1h");
    busy_topic(&weir);
    bench.signal(Signal::INT).fails_with("interrupted");
    assert!(topics(&weir).is_empty());
}
