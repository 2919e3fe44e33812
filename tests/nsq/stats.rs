//! `/stats`, as JSON and as text.

use serde_json::{Value, json};

use crate::support::{Conn, Weir, wait_until};
use crate::{assert_has, numbered};

/// On paused channel `c` of topic `t`: one message finished, one requeued for later, one in flight
/// and three waiting. Returns the consumer and the producer too.
fn busy() -> (Weir, [Conn; 2]) {
    let weir = Weir::start();
    let mut producer = weir.connect();
    producer.send_mpub("t", &numbered(6)).ok().send_with("PUB a", "x").ok();
    let who = r#"{"client_id":"ann","hostname":"box","user_agent":"test/1\n"}"#;
    let mut consumer = weir.connect().identify(who).subscribe("t", "c", 1);
    consumer.consume(1);
    let second = consumer.message();
    consumer.send(format!("REQ {} 60000\n", second.id)).message();
    weir.must("/channel/pause?topic=t&channel=c");
    (weir, [consumer, producer])
}

fn address(conn: &Conn) -> std::net::SocketAddr {
    conn.0.get_ref().local_addr().unwrap()
}

#[test]
fn json_has_every_key_that_nsqd_has() {
    let (weir, [consumer, _producer]) = busy();
    let mut stats = weir.get("/stats?format=json").json();
    assert_has(&stats, json!({"version": "1.3.0", "health": "OK"}));
    assert_eq!(stats["start_time"], weir.get("/info").json()["start_time"]);
    assert_eq!(stats["memory"].as_object().unwrap().len(), 9);
    assert!(stats["memory"]["heap_in_use_bytes"].as_u64().unwrap() > 0);
    let counts = json!([{"topic": "a", "count": 1}, {"topic": "t", "count": 6}]);
    let producer = json!({"client_id": "127.0.0.1", "state": 0, "pub_counts": counts});
    assert_has(&stats["producers"][0], producer);

    assert!(stats["topics"][1]["channels"][0]["clients"][0]["connect_ts"].take().is_u64());
    let client = json!({
        "client_id": "ann", "hostname": "box", "user_agent": "test/1\n", "version": "V2",
        "remote_address": address(&consumer), "state": 3, "ready_count": 1, "in_flight_count": 1,
        "message_count": 3, "finish_count": 1, "requeue_count": 1, "connect_ts": null,
        "sample_rate": 0, "deflate": false, "snappy": false, "tls": false, "tls_cipher_suite": "",
        "tls_version": "", "tls_negotiated_protocol": "", "tls_negotiated_protocol_is_mutual": false,
    });
    let off = json!({"count": 0, "percentiles": null});
    let channel = json!({
        "channel_name": "c", "depth": 3, "backend_depth": 0, "in_flight_count": 1,
        "deferred_count": 1, "message_count": 6, "requeue_count": 1, "timeout_count": 0,
        "client_count": 1, "clients": [client], "paused": true, "e2e_processing_latency": off,
    });
    let topic = json!({
        "topic_name": "t", "channels": [channel], "depth": 0, "backend_depth": 0,
        "message_count": 6, "message_bytes": 36, "paused": false, "e2e_processing_latency": off,
    });
    assert_eq!(stats["topics"][1], topic);
}

#[test]
fn filters_narrow_the_json() {
    let (weir, _clients) = busy();
    for (query, pointer, expected) in [
        ("topic=t", "/topics/0/topic_name", Some(json!("t"))),
        ("topic=t", "/producers/0/pub_counts", Some(json!([{"topic": "t", "count": 6}]))),
        ("topic=a", "/topics/1", None),
        ("topic=none", "/topics", Some(Value::Null)),
        ("topic=none", "/producers", Some(Value::Null)),
        ("channel=c", "/topics/0/topic_name", Some(json!("t"))),
        ("channel=none", "/topics", Some(json!([]))),
        ("topic=t&channel=none", "/topics", Some(json!([]))),
        ("include_clients=false", "/topics/1/channels/0/clients", Some(Value::Null)),
        ("include_clients=0", "/topics/1/channels/0/client_count", Some(json!(1))),
        ("include_clients=0", "/producers", Some(Value::Null)),
        ("include_mem=false", "/memory", None),
    ] {
        let stats = weir.get(&format!("/stats?format=json&{query}")).json();
        assert_eq!(stats.pointer(pointer), expected.as_ref(), "{query}");
    }
}

#[test]
fn text_has_nsqds_columns() {
    let idle = Weir::start().get("/stats").body;
    assert!(idle.contains("\n\nHealth: OK\n\nMemory:\n   heap_objects "), "{idle}");
    assert!(idle.ends_with("\n\nTopics: None\n\nProducers: None\n"), "{idle}");

    let (weir, clients) = busy();
    weir.must("/topic/pause?topic=a");
    let [consumer, producer] = clients.each_ref().map(|conn| address(conn).port());
    let (consumer, producer) = (format!("box:{consumer} test/1?"), format!("127.0.0.1:{producer}"));
    let expected = format!(
        "nsqd v1.3.0 (built w/…
start_time 20…
uptime …

Health: OK

Topics:
*P [a              ] depth: 1     be-depth: 0     msgs: 1        e2e%: …

   [t              ] depth: 0     be-depth: 0     msgs: 6        e2e%: …
   *P [c                        ] depth: 3     be-depth: 0     inflt: 1    def: 1    re-q: 1     \
timeout: 0     msgs: 6        e2e%: …
        [V2 {consumer:21}] state: 3 inflt: 1    rdy: 1    fin: 1        re-q: 1        \
msgs: 3        connected: …

Producers:
   [V2 {producer:21}] msgs: 7        topics: a=1,t=6 connected: …"
    );
    let text = weir.get("/stats?include_mem=false").body;
    assert_eq!(text.lines().count(), expected.lines().count(), "{text}");
    for (line, expected) in text.lines().zip(expected.lines()) {
        let same = expected.strip_suffix('…').map_or(line == expected, |s| line.starts_with(s));
        assert!(same, "{line:?} is not {expected:?}");
    }
}

#[test]
fn latency_runs_from_publish_to_finish_highest_percentile_first_and_ages_out() {
    let weir = Weir::with(&[
        "--e2e-processing-latency-percentile=0.5,0.99",
        "--e2e-processing-latency-window-time=2s",
    ]);
    let (mut conn, started) = (weir.subscribe("t", "c", 9), std::time::Instant::now());
    weir.connect().send_mpub("t", &numbered(3)).ok().send_with("DPUB t 200", "slow").ok();
    conn.consume(4);
    conn.assert_quiet();

    let topic = weir.topic_stats("t");
    let latency = &topic["e2e_processing_latency"];
    assert_eq!(*latency, topic["channels"][0]["e2e_processing_latency"]);
    let [high, median] = [0, 1].map(|i| &latency["percentiles"][i]);
    assert_eq!(
        json!([latency["count"], high["quantile"], median["quantile"]]),
        json!([4, 0.99, 0.5])
    );
    let [high, median] =
        [high, median].map(|percentile| percentile["value"].as_f64().unwrap() / 1e9);
    assert!(0.0 < median && median <= high, "{latency}");
    assert!((0.198..started.elapsed().as_secs_f64() * 1.02).contains(&high), "{latency}");
    wait_until("they age out", || weir.topic_stats("t")["e2e_processing_latency"]["count"] == 0);
}

#[test]
fn a_producer_does_not_remember_deleted_topics_for_ever() {
    let weir = Weir::start();
    let mut conn = weir.connect();
    conn.send_with("PUB kept", "x").ok();
    for n in 0..20 {
        conn.send_with(&format!("PUB reply{n}"), "x").ok();
        weir.must(&format!("/topic/delete?topic=reply{n}"));
    }
    let counts = &weir.get("/stats?format=json").json()["producers"][0]["pub_counts"];
    assert_eq!(counts, &json!([{"topic": "kept", "count": 1}, {"topic": "reply19", "count": 1}]));
}
