//! The HTTP API, but for `/stats`.

use serde_json::{Value, json};

use crate::support::{Conn, Reply, Weir, http, sized};
use crate::{assert_has, int, wire};

const LIMITS: &[&str] = &["--max-msg-size=100", "--max-body-size=1000"];

fn chunked(weir: &Weir, path: &str, chunks: &[&str]) -> Reply {
    let chunk = |chunk: &&str| format!("{:x}\r\n{chunk}\r\n", chunk.len());
    let head =
        " HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
    let body: String = chunks.iter().chain(&[""]).map(chunk).collect();
    Reply::to(&weir.http, &wire!("POST ", path, head, body))
}

#[test]
fn every_way_to_publish_delivers_the_same_bytes() {
    let weir = Weir::with(LIMITS);
    let (mut conn, full) = (weir.subscribe("t", "c", 99), "x".repeat(100));
    let binary = wire!(int(2), sized("a\nb"), sized("\0"));
    for (path, body, expected) in [
        ("/pub?topic=t", wire!("topic=other&a\n"), &["topic=other&a\n"][..]),
        ("/pub?topic=%74&topic=!&defer=0", wire!(full), &[&full]),
        ("/mpub?topic=t", wire!("a\r\n\n\nb\n", full), &["a\r", "b", &full]),
        ("/mpub?topic=t", wire!(""), &[]),
        ("/mpub?topic=t&binary=false", wire!("a\n"), &["a"]),
        ("/mpub?topic=t&binary=0", wire!("a"), &["a"]),
        ("/mpub?topic=t&binary=true", binary.clone(), &["a\nb", "\0"]),
        ("/mpub?topic=t&binary", binary, &["a\nb", "\0"]),
    ] {
        assert_eq!(weir.post(path, body).body, "OK", "{path}");
        assert_eq!(conn.consume(expected.len()), expected, "{path}");
    }
    assert_eq!(chunked(&weir, "/mpub?topic=t", &["on", "e\ntw", "o"]).body, "OK");
    assert_eq!(conn.consume(2), ["one", "two"]);
    conn.assert_quiet();
}

#[test]
fn a_refused_publish_has_nsqds_code_and_creates_nothing() {
    let weir = Weir::with(LIMITS);
    let (x, big, binary) = (wire!("x"), "x".repeat(101), "/mpub?topic=t&binary=true");
    for (path, body, expected) in [
        ("/pub", wire!(big), "413 MSG_TOO_BIG"),
        ("/pub?topic=t", vec![0; 4 << 20], "413 MSG_TOO_BIG"),
        ("/pub", wire!(""), "400 MSG_EMPTY"),
        ("/pub", wire!("topic=t"), "400 MISSING_ARG_TOPIC"),
        ("/pub?topic=", x.clone(), "400 INVALID_TOPIC"),
        ("/pub?topic=a+b&defer=x", x.clone(), "400 INVALID_TOPIC"),
        ("/pub?topic=t&defer=", x.clone(), "400 INVALID_DEFER"),
        ("/pub?topic=t&defer=-1", x.clone(), "400 INVALID_DEFER"),
        ("/pub?topic=t&defer=3600001", x.clone(), "400 INVALID_DEFER"),
        ("/pub?topic=t&%zz", x.clone(), "400 INVALID_REQUEST"),
        ("/mpub", x.clone(), "400 MISSING_ARG_TOPIC"),
        ("/mpub?topic=!", x.clone(), "400 INVALID_TOPIC"),
        ("/mpub?topic=t&defer=x", x, "400 INVALID_DEFER"),
        ("/mpub?topic=t", wire!("x\n".repeat(501)), "413 BODY_TOO_BIG"),
        ("/mpub?topic=t", wire!("good\n", big), "413 MSG_TOO_BIG"),
        (binary, wire!(""), "413 BAD_BODY"),
        (binary, int(0), "413 BAD_BODY"),
        (binary, int(i32::MAX), "413 BAD_BODY"),
        (binary, wire!(int(1), int(0)), "413 BAD_MESSAGE"),
        (binary, wire!(int(1), sized(&big)), "413 BAD_MESSAGE"),
        (binary, wire!(int(2), sized("good")), "413 BAD_MESSAGE"),
    ] {
        assert_eq!(weir.post(path, body).error(), expected, "{path}");
    }
    assert_eq!(chunked(&weir, "/pub?topic=t", &[&big[1..], "x"]).error(), "413 MSG_TOO_BIG");
    assert_eq!(chunked(&weir, "/mpub?topic=t", &["x\n"; 501]).error(), "413 BODY_TOO_BIG");
    let claim =
        b"POST /pub?topic=t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n";
    assert_eq!(Reply::to(&weir.http, claim).error(), "413 MSG_TOO_BIG");
    assert_eq!(weir.topic_stats("t"), Value::Null);
}

#[test]
fn one_connection_carries_many_requests_in_order() {
    let weir = Weir::start();
    let publish = "POST /pub?topic=t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\nx";
    let last = "GET /stats?format=json HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    let mut conn = Conn::without_magic(&weir.http);
    let replies = std::io::read_to_string(&mut conn.send(publish.repeat(5) + last).0).unwrap();
    assert_eq!(replies.matches("200 OK\r\n").count(), 6);
    assert!(replies.contains(r#""depth":5"#), "{replies}");
}

#[test]
fn managing_checks_its_arguments_as_nsqd_does() {
    let weir = Weir::start();
    for path in ["/topic/create?topic=t", "/channel/create?topic=t&channel=c"].repeat(2) {
        let reply = weir.post(path, "");
        assert_eq!((reply.status, &*reply.body), (200, ""));
    }
    let (all, existing) = ("create delete empty pause unpause", "delete empty pause unpause");
    for (kind, verbs, query, expected) in [
        ("topic", all, "", "400 MISSING_ARG_TOPIC"),
        ("topic", all, "%", "400 INVALID_REQUEST"),
        ("topic", "create empty", "topic=!", "400 INVALID_TOPIC"),
        ("topic", "delete pause unpause", "topic=!", "404 TOPIC_NOT_FOUND"),
        ("topic", existing, "topic=T", "404 TOPIC_NOT_FOUND"),
        ("channel", all, "channel=c", "400 MISSING_ARG_TOPIC"),
        ("channel", all, "topic=!", "400 INVALID_ARG_TOPIC"),
        ("channel", all, "topic=t", "400 MISSING_ARG_CHANNEL"),
        ("channel", all, "topic=t&channel=!", "400 INVALID_ARG_CHANNEL"),
        ("channel", all, "topic=none&channel=c", "404 TOPIC_NOT_FOUND"),
        ("channel", existing, "topic=t&channel=none", "404 CHANNEL_NOT_FOUND"),
    ] {
        for path in verbs.split(' ').map(|verb| format!("/{kind}/{verb}?{query}")) {
            assert_eq!(weir.post(&path, "").error(), expected, "{path}");
        }
    }
}

#[test]
fn routing_and_headers_follow_nsqs_conventions() {
    let weir = Weir::start();
    for path in ["/", "/put", "/mput", "/create_topic", "/config", "/debug/pprof/"] {
        assert_eq!(weir.post(path, "").error(), "404 NOT_FOUND", "{path}");
    }
    assert_eq!(weir.get("/pub").error(), "405 METHOD_NOT_ALLOWED");
    for (method, path, status, location) in [
        ("HEAD", "/ping", 405, None),
        ("POST", "/stats", 405, None),
        ("GET", "/stats/?format=json", 301, Some("/stats?format=json")),
        ("POST", "/PUB?topic=T", 307, Some("/pub?topic=T")),
    ] {
        let reply = http(&weir.http, method, path, b"");
        assert_eq!((reply.status, reply.header("location")), (status, location), "{path}");
    }
    let (json, text) = ("application/json; charset=utf-8", "text/plain; charset=utf-8");
    for (path, kind) in [("/ping", text), ("/stats", text), ("/info", json), ("/none", json)] {
        let (reply, nsq) = (weir.get(path), (path != "/ping").then_some("nsq; version=1.0"));
        assert_eq!(reply.header("content-type"), Some(kind), "{path}");
        assert_eq!(reply.header("x-nsq-content-type"), nsq, "{path}");
    }
    assert_eq!(weir.get("/ping").body, "OK");
}

#[test]
fn info_names_the_ports_listened_on() {
    let weir = Weir::with(&["--broadcast-address=node.example", "--broadcast-tcp-port=9"]);
    let port = |address: &str| address.rsplit_once(':').unwrap().1.parse::<u16>().unwrap();
    let info = weir.get("/info").json();
    let expected = json!({
        "version": "1.3.0", "broadcast_address": "node.example", "tcp_port": port(&weir.tcp),
        "http_port": port(&weir.http), "max_heartbeat_interval": 60_000_000_000_u64,
        "max_output_buffer_size": 65536, "max_output_buffer_timeout": 30_000_000_000_u64,
        "max_deflate_level": 6,
    });
    assert_has(&info, expected);
    assert!(info["hostname"].is_string() && info["start_time"].is_u64(), "{info}");
}

#[test]
fn config_reads_any_key_and_changes_two() {
    let weir = Weir::with(&["--node-id=7"]);
    for (key, expected) in [
        ("id", "7"),
        ("log_level", "2"),
        ("msg_timeout", "60000000000"),
        ("snappy", "true"),
        ("tls_cert", ""),
        ("durability", "sync"),
    ] {
        assert_eq!(weir.get(&format!("/config/{key}")).body, expected);
    }
    assert_eq!(weir.get("/config/none").error(), "400 INVALID_OPTION");

    let put =
        |key, value: &str| http(&weir.http, "PUT", &format!("/config/{key}"), value.as_bytes());
    for (key, value, expected) in [
        ("id", "8", "400 INVALID_OPTION"),
        ("log_level", "loud", "400 INVALID_VALUE"),
        ("log_level", "", "413 INVALID_VALUE"),
        ("nsqlookupd_tcp_addresses", "[1]", "400 INVALID_VALUE"),
    ] {
        assert_eq!(put(key, value).error(), expected, "{key} {value}");
    }
    assert_eq!(put("nsqlookupd_tcp_addresses", "[]").json(), json!([]));

    weir.connect().send("WHAT\n").fatal();
    assert!(!weir.log().contains("DEBUG"));
    assert_eq!([put("log_level", "DEBUG").body, weir.get("/config/log_level").body], ["1"; 2]);
    crate::support::wait_until("debug lines are logged", || {
        weir.connect();
        weir.log().contains("DEBUG")
    });
}
