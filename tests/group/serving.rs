//! What clients see of a group.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::group::Group;
use crate::support::{Frame, http, wait_until};

#[test]
fn any_node_serves_and_the_leader_sees_the_clients_own_address() {
    let group = Group::start();
    let leader = group.until_whole();
    let mut consumer = group.connect((leader + 1) % 3).subscribe("jobs", "work", 10);
    for node in 0..3 {
        assert_eq!(group.post(node, "/pub?topic=jobs", &format!("h{node}")).body, "OK");
        group.connect(node).send_with("PUB jobs", format!("t{node}")).ok();
    }
    assert_eq!(consumer.consume(6), ["h0", "t0", "h1", "t1", "h2", "t2"]);
    let own = consumer.0.get_ref().local_addr().unwrap().to_string();
    for node in 0..3 {
        let stats = group.get(node, 4151, "/stats?format=json").json();
        assert_eq!(stats["topics"][0]["message_count"], 6);
        assert_eq!(stats["topics"][0]["channels"][0]["clients"][0]["remote_address"], *own);
    }
}

#[test]
fn discovery_and_metrics_count_the_group_once() {
    let mut group = Group::start();
    for _ in 0..2 {
        let leader = group.until_whole();
        group.post(0, "/pub?topic=jobs", "tea");
        for node in 0..3 {
            let found = group.get(node, 4161, "/lookup?topic=jobs").json();
            let hosts: Vec<_> = found["producers"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| &it["broadcast_address"])
                .collect();
            assert_eq!(hosts, [&json!(group.hosts[leader])]);
            let metrics = group.get(node, 4151, "/metrics").body;
            assert_eq!(metrics.contains("topic=\"jobs\""), node == leader);
            assert_eq!(metrics.contains("weir_group_member_lag_entries{"), node == leader);
            for name in crate::support::alerted_series().filter(|n| n.starts_with("weir_group_")) {
                assert_eq!(metrics.contains(&format!("# TYPE {name} ")), node == leader, "{name}");
            }
            assert!(metrics.contains(&format!("weir_leader {}\n", u8::from(node == leader))));
            assert_eq!(
                group.leader_by(&group.get(node, 4171, "/api/v1/group").json()),
                Some(leader)
            );
        }
        group.stop(leader);
        group.start_node(leader);
    }
}

#[test]
fn a_change_of_leader_redelivers_and_a_late_finish_settles_nothing() {
    let mut group = Group::start();
    let leader = group.until_whole();
    let follower = (leader + 1) % 3;
    let mut first = group.connect(follower).subscribe("jobs", "work", 1);
    group.post(follower, "/pub?topic=jobs", "tea");
    group.post(follower, "/pub?topic=gone%23ephemeral", "rice");
    let held = first.message();
    group.kill(leader);
    _ = first.0.read_to_end(&mut Vec::new());

    let mut second = group.connect(follower).subscribe("jobs", "work", 0);
    assert!(second.finish(&held).error().starts_with("E_FIN_FAILED"));
    assert_eq!(second.send("RDY 1\n").message().id, held.id);
    assert!(!group.get(follower, 4151, "/stats").body.contains("gone"));
}

#[test]
fn without_a_majority_every_port_says_why() {
    let mut group = Group::start();
    let last = group.until_whole();
    (0..3).filter(|&node| node != last).for_each(|node| group.kill(node));
    wait_until("it is known", || group.log(last).contains("lost touch with a majority"));
    for port in [4151, 4161, 4171] {
        for (path, status) in [("/ping", 500), ("/health/ready", 503), ("/stats", 503)] {
            let reply = group.get(last, port, path);
            assert_eq!(
                (reply.status, reply.body.contains("majority")),
                (status, true),
                "{reply:?}"
            );
        }
        assert_eq!(group.get(last, port, "/health/live").status, 200);
    }
    assert_eq!(group.post(last, "/pub?topic=jobs", "tea").error(), "503 UNAVAILABLE");
    let refusal = group.connect(last).send_with("PUB jobs", "tea").frame();
    assert!(matches!(&refusal, Frame::Error(why) if why.starts_with("E_UNAVAILABLE no leader")));
    let status = group.cluster(last, &["status"]);
    assert!(
        !status.status.success() && String::from_utf8_lossy(&status.stderr).contains("majority")
    );
    let emit = crate::support::weir()
        .args(["emit", "news", "hello", "--kubemq-address", &group.at(last, 50000)])
        .output();
    assert!(String::from_utf8_lossy(&emit.unwrap().stderr).contains("majority"));

    // The header, a Start-Ok that says nothing, and a Close-Ok.
    let mut amqp = TcpStream::connect(group.at(last, 5672)).unwrap();
    amqp.write_all(
        b"AMQP\0\0\x09\x01\x01\0\0\0\0\0\x04\0\x0a\0\x0b\xce\x01\0\0\0\0\0\x04\0\x0a\0\x33\xce",
    )
    .unwrap();
    let mut said = Vec::new();
    amqp.read_to_end(&mut said).unwrap();
    assert!(String::from_utf8_lossy(&said).contains("CONNECTION_FORCED - no leader"));

    group.start_node((last + 1) % 3);
    wait_until("it serves again", || group.post(last, "/pub?topic=jobs", "tea").status == 200);
}

#[test]
fn users_and_policies_outlive_their_leader() {
    let mut group = Group::stopped(&[]).with_secret().started();
    let leader = group.until_whole();
    let follower = (leader + 1) % 3;
    let put = |path, body: serde_json::Value| {
        http(&group.at(follower, 4171), "PUT", path, body.to_string().as_bytes())
    };
    let capped = put("/api/v1/policy?name=cap", json!({ "topic": "jobs", "max_length": 1 }));
    assert_eq!(capped.status, 200, "{capped:?}");
    let grants = json!([{ "right": "admin", "pattern": "*" }]);
    let made =
        put("/api/v1/user?name=ann", json!({ "password": "long-enough-secret", "grants": grants }));
    assert_eq!(made.status, 200, "{made:?}");
    group.kill(leader);

    assert_eq!(group.post(follower, "/pub?topic=jobs", "tea").status, 401);
    let mut ann = group.connect(follower);
    ann.ask("IDENTIFY", json!({ "feature_negotiation": true }));
    ann.ask("AUTH", "ann:long-enough-secret");
    ann.send_with("PUB jobs", "tea").ok();
    assert!(ann.send_with("PUB jobs", "rice").error().starts_with("E_PUB_FAILED"));
}
