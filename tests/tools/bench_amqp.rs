use rustix::process::Signal;
use serde_json::Value;

use crate::running::{Running, broker_with, start, take_all, topics};
use crate::support::{Certs, Weir, wait_until};

fn bench(weir: &Weir, args: &str) -> Running {
    start(&format!("weir bench {args} --amqp-url amqp://{}", weir.amqp))
}

fn report(weir: &Weir, args: &str) -> Value {
    serde_json::from_str(&bench(weir, &format!("{args} --json")).succeeds()).unwrap()
}

/// Waits until a bench is under way, and returns its queue.
fn busy_queue(weir: &Weir) -> String {
    let busy = |topic: &String| weir.topic_stats(topic)["message_count"].as_u64() > Some(0);
    wait_until("the bench is publishing", || topics(weir).iter().any(busy));
    topics(weir).remove(0)
}

#[test]
fn every_shape_accounts_for_its_messages_and_leaves_only_the_users_queues() {
    let weir = broker_with(&["tea"]);
    for (args, count, copies) in [
        ("amqp-pipeline", 5050, 1),
        ("amqp-pipeline --queue-type quorum --consumers 3 --ahead 150 --prefetch 7", 1050, 1),
        ("amqp-pipeline --rate 1000 --batch 1", 50, 1),
        ("amqp-single", 250, 1),
        ("amqp-large", 150, 1),
        ("amqp-large --size 300000", 20, 1),
        ("amqp-topic", 9000, 1),
        ("amqp-fanout", 250, 10),
        ("amqp-fanout --queues 3", 250, 3),
        ("amqp-tiny", 2500, 1),
    ] {
        let report = report(&weir, &format!("{args} --count {count}"));
        let counts = ["confirmed", "delivered", "missing", "duplicate", "corrupt"];
        assert_eq!(
            counts.map(|key| &report[key]),
            [count, count * copies, 0, 0, 0].map(Value::from).each_ref(),
            "{args}"
        );
        assert!(report["end_to_end"]["messages_per_second"].as_f64() > Some(0.0), "{args}");
    }
    let report = report(&weir, "amqp-topology --queues 100");
    for phase in ["declare", "bind", "delete"] {
        assert!(report[phase]["queues_per_second"].as_f64() > Some(0.0), "{phase}");
    }
    assert_eq!(topics(&weir), ["t"]);
    assert_eq!(take_all(&weir, "t"), ["tea"]);
}

#[test]
fn the_url_gives_tls_the_login_and_the_vhost() {
    let certs = Certs::generate();
    let weir = certs.serve(&["--amqp-user=ann:p@ss", "--amqp-vhost=a/b"]);
    let bench = |login: &str, vhost: &str| {
        let url = format!("amqps://{login}@{}/{vhost}", weir.amqps);
        start(&format!(
            "weir bench amqp-tiny --count 500 --tls-insecure-skip-verify --amqp-url {url}"
        ))
    };
    let table = bench("ann:p%40ss", "a%2Fb").succeeds();
    assert!(table.contains("500 confirmed, 500 delivered, 0 missing"), "{table}");
    bench("ann:wrong", "a%2Fb").fails_with("403 ACCESS_REFUSED");
    bench("ann:p%40ss", "other").fails_with("530 NOT_ALLOWED");
}

#[test]
fn flags_that_do_not_apply_are_refused() {
    let weir = Weir::start();
    for (args, why) in [
        ("batch", "--amqp-url is for"),
        ("batch --queue-type quorum", "--queue-type are for"),
        ("amqp-tiny --channels 2", "--channels are for"),
        ("amqp-tiny --queues 2", "--queues is for"),
        ("amqp-tiny --rdy 65536", "65535 at most"),
        ("amqp-tiny --snappy", "--snappy"),
        ("amqp-tiny --tls", "amqps://"),
        ("amqp-single --batch 2", "--window of 1"),
        ("amqp-topology --count 5", "sends no messages"),
    ] {
        bench(&weir, args).fails_with(why);
    }
}

#[test]
fn lost_messages_are_reported() {
    let weir = Weir::start();
    let mut bench = bench(&weir, "amqp-pipeline --batch 1 --ahead 1 --duration 1h --timeout 2s");
    let queue = busy_queue(&weir);
    let channel = weir.topic_stats(&queue)["channels"][0]["channel_name"].clone();
    let channel = channel.as_str().unwrap();
    let act =
        |action: &str| weir.must(&format!("/channel/{action}?topic={queue}&channel={channel}"));
    act("pause");
    wait_until("a message is held up", || weir.channel_stats(&queue, channel)["depth"] == 1);
    act("empty");
    act("unpause");
    bench.fails_with("1 missing");
    assert!(topics(&weir).is_empty());
}

#[test]
fn an_interrupted_or_refused_run_cleans_up() {
    let weir = Weir::with(&["--amqp-max-message-size", "100"]);
    bench(&weir, "amqp-fanout").fails_with("406 PRECONDITION_FAILED");
    assert!(topics(&weir).is_empty());
    for args in ["amqp-tiny --duration 1h", "amqp-topology --queues 200000 --publishers 2"] {
        let mut bench = bench(&weir, args);
        wait_until("the bench has a queue", || !topics(&weir).is_empty());
        bench.signal(Signal::INT).fails_with("interrupted");
        assert!(topics(&weir).is_empty(), "{args}");
    }
}
