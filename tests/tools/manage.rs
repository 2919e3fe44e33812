use crate::running::{broker_with, start, topics};
use crate::support::Weir;

fn words(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn what_is_created_is_listed_until_it_is_deleted() {
    let weir = Weir::start();
    let run = |args: &str| start(&format!("weir {args} --address {}", weir.http));
    for args in ["create t c", "create t c", "create u"] {
        run(args).succeeds();
    }
    weir.publish("t", "tea");
    weir.must("/channel/pause?topic=t&channel=c");
    assert_eq!(
        words(&run("stat").succeeds())[1..],
        ["t - 0 0 0 1 0", "t c 1 0 0 1 0 paused", "u - 0 0 0 0 0"]
    );
    run("delete t c").succeeds();
    run("delete t c").fails_with("no channel c");
    run("delete t").succeeds();
    run("delete t").fails_with("no topic t");
    run("stat t").fails_with("no topic t");
    run("create a/b").exits_with(2);
}

#[test]
fn deleting_a_queue_spares_a_topic_that_others_read() {
    let weir = Weir::start();
    for args in [
        "create t --queue",
        "create t c",
        "create u --queue",
        "delete t --queue",
        "delete u --queue",
    ] {
        start(&format!("weir {args} --address {}", weir.http)).succeeds();
    }
    assert!(weir.channel_stats("t", "default").is_null());
    assert_eq!(topics(&weir), ["t"]);
    assert!(!weir.channel_stats("t", "c").is_null());
}

#[test]
fn nsq_stat_sums_the_nodes_that_answer() {
    let mut nodes = [broker_with(&["a", "b"]), broker_with(&["c"]), Weir::start()];
    nodes.iter().for_each(|node| node.must("/topic/create?topic=t"));
    nodes.iter().for_each(|node| node.must("/channel/create?topic=t&channel=c"));
    nodes[2].kill();
    let flags = nodes.each_ref().map(|node| format!("-nsqd-http-address {}", node.http)).join(" ");
    let mut stat = start(&format!("nsq_stat -topic t -channel c -count 3 -interval 10ms {flags}"));
    let lines = words(&stat.succeeds());
    assert_eq!(
        (lines.len(), &*lines[1]),
        (5, "ingress egress | total mem disk inflt def | req t-o msgs clients")
    );
    assert!(lines[4].starts_with("0 0 | 3 ") && lines[4].ends_with("| 0 0 3 0"), "{lines:?}");
    assert_eq!(stat.read("stderr").matches(&nodes[2].http).count(), 1);
    start(&format!("nsq_stat -topic t -channel other {flags}")).fails_with("no channel other");
}

#[test]
fn the_tcp_port_given_for_http_is_named_as_the_likely_cause() {
    let weir = Weir::start();
    for args in ["stat", "create t", "delete t"] {
        start(&format!("weir {args} --address {}", weir.tcp)).fails_with("is this an HTTP port");
    }
}
