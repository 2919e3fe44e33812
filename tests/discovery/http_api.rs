//! The lookupd's HTTP API.

use serde_json::json;

use crate::producer::{Producer, identity};
use crate::support::{Reply, Weir, http, wait_until};
use crate::{channels, list, listed, topics};

#[test]
fn a_lookup_suits_old_and_new_clients() {
    let lookupd = Weir::lookupd(&[]);
    let mut producer = Producer::open(&lookupd.tcp);
    let mut node = identity(10);
    node["hostname"] = "a \"box\"\n\\é".into();
    producer.identify(&node);
    producer.must("REGISTER t c");
    node["remote_address"] = producer.0.0.get_ref().local_addr().unwrap().to_string().into();
    let bare = json!({"channels": ["c"], "producers": [node]});

    let mut both = bare.clone();
    (both["status_code"], both["status_txt"], both["data"]) =
        (200.into(), "OK".into(), bare.clone());
    for (accept, expected) in [
        ("", &both),
        ("Accept: */*\r\n", &both),
        ("Accept: application/vnd.nsq; version=1.0\r\n", &bare),
        ("Accept: application/vnd.nsq version=1.0\r\n", &bare),
    ] {
        let request = format!("GET /lookup?topic=t HTTP/1.0\r\n{accept}\r\n");
        let reply = Reply::to(&lookupd.http, request.as_bytes());
        assert_eq!(&reply.json(), expected, "{accept}");
        assert_eq!(reply.header("X-NSQ-Content-Type"), Some("nsq; version=1.0"));
        assert_eq!(reply.header("Content-Type"), Some("application/json; charset=utf-8"));
    }
}

#[test]
fn names_are_created_and_deleted() {
    let lookupd = Weir::lookupd(&[]);
    let at = &lookupd.http;
    assert_eq!(lookupd.get("/topics").json(), json!({"topics": []}));
    assert_eq!(lookupd.get("/channels?topic=t").json(), json!({"channels": []}));
    let mut producer = Producer::with(&lookupd.tcp, 10, &["t a", "t b"]);
    lookupd.must("/topic/create?topic=u");
    lookupd.must("/channel/create?topic=v&channel=c");
    assert_eq!(topics(at), ["t", "u", "v"]);
    assert_eq!(
        lookupd.get("/lookup?topic=v").json()["data"],
        json!({"channels": ["c"], "producers": []})
    );

    lookupd.must("/channel/delete?topic=t&channel=a");
    assert_eq!(channels(at, "t"), ["b"]);
    lookupd.must("/topic/delete?topic=t");
    lookupd.must("/topic/delete?topic=t");
    assert_eq!(topics(at), ["u", "v"]);
    assert_eq!(list(at, "/nodes", "producers")[0]["topics"], json!([]));
    producer.must("REGISTER t");
    assert_eq!((listed(at, "t").len(), channels(at, "t").len()), (1, 0));
}

#[test]
fn a_tombstone_hides_one_node_from_one_topic_until_it_unregisters() {
    let lookupd = Weir::lookupd(&["--tombstone-lifetime", "1h"]);
    let at = &lookupd.http;
    let [mut ann, _bob] = [10, 20].map(|port| Producer::with(&lookupd.tcp, port, &["t", "u"]));
    for no_match in ["t&node=127.0.0.1:20", "t&node=box:21", "t&node=x", "v&node=127.0.0.1:21"] {
        lookupd.must(&format!("/topic/tombstone?topic={no_match}"));
    }
    lookupd.must("/topic/tombstone?topic=t&node=127.0.0.1:11");
    ann.must("REGISTER t c");
    assert_eq!(listed(at, "t"), ["127.0.0.1:20"]);
    assert_eq!(listed(at, "u").len(), 2);
    let nodes = list(at, "/nodes", "producers");
    let flags: Vec<_> =
        nodes.iter().map(|node| json!([node["topics"], node["tombstones"]])).collect();
    assert_eq!(flags, [json!([["t", "u"], [true, false]]), json!([["t", "u"], [false, false]])]);
    assert_eq!(lookupd.get("/debug").json()["topic:t:"][0]["tombstoned"], true);

    ann.must("UNREGISTER t");
    ann.must("REGISTER t");
    assert_eq!(listed(at, "t").len(), 2);
}

#[test]
fn a_tombstone_wears_off() {
    let lookupd = Weir::lookupd(&["--tombstone-lifetime", "300ms"]);
    let _producer = Producer::with(&lookupd.tcp, 10, &["t"]);
    wait_until("it is hidden", || {
        lookupd.must("/topic/tombstone?topic=t&node=127.0.0.1:11");
        listed(&lookupd.http, "t").is_empty()
    });
    wait_until("it is back", || listed(&lookupd.http, "t").len() == 1);
}

#[test]
fn a_star_stands_for_every_topic() {
    let lookupd = Weir::lookupd(&[]);
    let at = &lookupd.http;
    let _ann = Producer::with(&lookupd.tcp, 10, &["t a", "u b"]);
    let _bob = Producer::with(&lookupd.tcp, 20, &["t"]);
    assert_eq!(listed(at, "*"), ["127.0.0.1:10", "127.0.0.1:20"]);
    assert_eq!(channels(at, "*"), ["a", "b"]);
    lookupd.must("/topic/tombstone?topic=*&node=127.0.0.1:11");
    assert_eq!((listed(at, "t").len(), listed(at, "u").len()), (1, 0));
    lookupd.must("/topic/delete?topic=*");
    assert_eq!(lookupd.get("/lookup?topic=*").error(), "404 TOPIC_NOT_FOUND");
    assert_eq!(list(at, "/nodes", "producers")[0]["topics"], json!([]));
}

#[test]
fn it_reports_on_itself() {
    let lookupd = Weir::lookupd(&[]);
    let _producer = Producer::with(&lookupd.tcp, 10, &["t c"]);
    assert_eq!(lookupd.get("/ping").body, "OK");
    assert_eq!(lookupd.get("/info").json()["version"], "1.3.0");
    let debug = lookupd.get("/debug").json();
    let keys: Vec<_> = debug.as_object().unwrap().keys().collect();
    assert_eq!(keys, ["channel:t:c", "client::", "topic:t:"]);
    assert_eq!(debug["channel:t:c"][0]["tcp_port"], 10);
}

#[test]
fn bad_requests_get_nsqlookupds_codes() {
    let lookupd = Weir::lookupd(&[]);
    for (request, error) in [
        ("GET /lookup", "400 MISSING_ARG_TOPIC"),
        ("GET /lookup?topic=t", "404 TOPIC_NOT_FOUND"),
        ("GET /lookup?topic=%zz", "400 INVALID_REQUEST"),
        ("GET /channels", "400 MISSING_ARG_TOPIC"),
        ("POST /topic/create", "400 MISSING_ARG_TOPIC"),
        ("POST /topic/create?topic=a%22b", "400 INVALID_ARG_TOPIC"),
        ("POST /topic/delete", "400 MISSING_ARG_TOPIC"),
        ("POST /topic/tombstone?node=x", "400 MISSING_ARG_TOPIC"),
        ("POST /topic/tombstone?topic=t", "400 MISSING_ARG_NODE"),
        ("POST /channel/create?topic=t", "400 MISSING_ARG_CHANNEL"),
        ("POST /channel/create?topic=*&channel=c", "400 INVALID_ARG_TOPIC"),
        ("POST /channel/create?topic=t&channel=a%22b", "400 INVALID_ARG_CHANNEL"),
        ("POST /channel/delete?topic=t&channel=*", "400 INVALID_ARG_CHANNEL"),
        ("POST /channel/delete?topic=t&channel=c", "404 CHANNEL_NOT_FOUND"),
        ("GET /topic/create?topic=t", "405 METHOD_NOT_ALLOWED"),
        ("POST /delete_topic?topic=t", "404 NOT_FOUND"),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        assert_eq!(http(&lookupd.http, method, path, b"").error(), error, "{request}");
    }
    assert!(topics(&lookupd.http).is_empty());
}
