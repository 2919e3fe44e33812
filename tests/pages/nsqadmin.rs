use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{Certs, Weir, http, start, wait_until};
use crate::{Admin, each, get, with_header};

/// A lookupd and two nodes, in order of address. Each has `t/c` with one message.
fn cluster() -> (Weir, [Weir; 2]) {
    let lookupd = Weir::lookupd(&[]);
    let flags = ["--lookupd-tcp-address", &lookupd.tcp, "--e2e-processing-latency-percentile=0.5"];
    let mut nodes = [Weir::nsqd(&flags), Weir::with(&flags)];
    nodes.sort_by_key(|node| node.http.clone());
    for node in &nodes {
        node.publish("t", "x");
        node.must("/channel/create?topic=t&channel=c");
    }
    wait_until("both have registered", || {
        let found = lookupd.get("/lookup?topic=t").json();
        found["producers"].as_array().is_some_and(|all| all.len() == 2)
            && found["channels"][0] == "c"
    });
    (lookupd, nodes)
}

fn nsqadmin(lookupd: &Weir, flags: &str) -> Admin {
    Admin::start(format!("nsqadmin -lookupd-http-address={} {flags}", lookupd.http).trim())
}

/// Answers one request with `reply`, and gives the request.
fn answer_once(listener: &TcpListener, reply: &str) -> String {
    let (mut stream, mut request) = (listener.accept().unwrap().0, String::new());
    while !(request.ends_with('}') || request.starts_with("GET") && request.ends_with("\r\n\r\n")) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        request.push(byte[0].into());
    }
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}", reply.len());
    write!(stream, "{head}\r\n\r\n{reply}").unwrap();
    request
}

#[test]
fn a_cluster_is_summed_in_nsqadmins_shapes() {
    let (lookupd, nodes) = cluster();
    let (admin, [a, b]) = (nsqadmin(&lookupd, ""), [&nodes[0].http, &nodes[1].http]);
    lookupd.must("/channel/create?topic=idle&channel=x");
    let mut consumer = nodes[0].subscribe("t", "c", 1);
    consumer.message();

    assert_eq!(admin.get("/api/topics"), json!({ "topics": ["idle", "t"], "message": "" }));
    assert_eq!(admin.get("/api/topics?inactive=true")["topics"], json!({ "idle": ["x"] }));
    let topic = admin.get("/api/topics/t");
    assert_eq!((&topic["node"], &topic["message_count"]), (&json!("*"), &json!(2)));
    assert_eq!(each(&topic["nodes"], "node"), json!([a, b]));
    assert_eq!(topic["e2e_processing_latency"]["percentiles"][0]["quantile"], 0.5);
    let channel = admin.get("/api/topics/t/c");
    let sums =
        ["depth", "memory_depth", "in_flight_count", "client_count"].map(|key| &channel[key]);
    assert_eq!(json!(sums), json!([1, 1, 1, 1]));
    assert_eq!(each(&channel["clients"], "node"), json!([a]));
    assert_eq!(admin.get("/api/topics/t/none"), json!({ "message": "" }));
    assert!(admin.call("GET", "/api/topics/none", "").error().starts_with("502 UPSTREAM_ERROR"));

    let listed = &admin.get("/api/nodes")["nodes"][1];
    assert_eq!(listed["topics"], json!([{ "topic": "t", "tombstoned": false }]));
    assert!(listed["remote_addresses"][0].as_str().unwrap().starts_with(&lookupd.http));
    let node = admin.get(&format!("/api/nodes/{a}"));
    assert_eq!((&node["total_messages"], &node["total_clients"]), (&json!(1), &json!(1)));
    assert_eq!(admin.call("GET", "/api/nodes/x:1", "").error(), "404 NODE_NOT_FOUND");
    assert_eq!(admin.get("/api/counter")["stats"][format!("t:c:{b}")]["message_count"], 1);
}

#[test]
fn changes_reach_every_node_and_lookupd() {
    let (lookupd, nodes) = cluster();
    let admin = nsqadmin(&lookupd, "");
    let change = |method, path: &str, body| {
        assert_eq!(admin.call(method, path, body).json(), json!({ "message": "" }), "{path}");
    };
    let on_both = |channel, key: &str| {
        json!(nodes.each_ref().map(|n| n.channel_stats("t", channel)[key].clone()))
    };

    change("POST", "/api/topics", r#"{"topic": "t", "channel": "d#ephemeral"}"#);
    change("POST", "/api/topics/t/d%23ephemeral", r#"{"action": "pause"}"#);
    assert_eq!(on_both("d#ephemeral", "paused"), json!([true, true]));
    change("POST", "/api/topics/t/c", r#"{"action": "empty"}"#);
    assert_eq!(on_both("c", "depth"), json!([0, 0]));
    change("DELETE", "/api/topics/t/c", "");
    assert_eq!(on_both("c", "depth"), json!([null, null]));
    assert!(!lookupd.get("/channels?topic=t").body.contains("\"c\""));

    change("DELETE", &format!("/api/nodes/{}", nodes[0].http), r#"{"topic": "t"}"#);
    assert_eq!(nodes.each_ref().map(|node| node.topic_stats("t").is_null()), [true, false]);
    change("DELETE", "/api/topics/t", "");
    assert!(nodes[1].topic_stats("t").is_null());

    for (method, path, body, error) in [
        ("POST", "/api/topics", r#"{"topic": "a b"}"#, "400 INVALID_TOPIC"),
        ("POST", "/api/topics", r#"{"topic": "a", "channel": "<"}"#, "400 INVALID_CHANNEL"),
        ("POST", "/api/topics/t", r#"{"action": "burn"}"#, "400 INVALID_ACTION"),
        ("DELETE", "/api/topics/*", "", "400 INVALID_TOPIC"),
        ("DELETE", "/api/topics/none", "", "502 UPSTREAM_ERROR: TOPIC_NOT_FOUND"),
        ("DELETE", "/api/nodes/x:1", "{", "400 INVALID_BODY"),
        ("DELETE", "/api/nodes/x:1", r#"{"topic": "t"}"#, "404 NODE_NOT_FOUND"),
    ] {
        assert_eq!(admin.call(method, path, body).error(), error, "{method} {path}");
    }
}

#[test]
fn a_node_that_is_down_is_a_warning_until_all_are() {
    let [mut a, mut b] = [Weir::nsqd(&[]), Weir::nsqd(&[])];
    a.publish("t", "x");
    let admin = Admin::start(&format!("weir admin --node {} --node {}", a.http, b.http));
    b.kill();
    let topics = admin.get("/api/topics");
    assert_eq!(topics["topics"], json!(["t"]));
    assert!(topics["message"].as_str().unwrap().starts_with(&format!("WARNING: {}", b.http)));
    let summary = admin.get("/api/v1/watch/summary?fresh=true");
    assert!(
        summary["totals"]["depth"] == 1 && summary["warnings"][0].to_string().contains(&b.http)
    );
    a.kill();
    assert!(admin.call("GET", "/api/topics", "").error().starts_with("502 UPSTREAM_ERROR"));
    assert_eq!(
        admin.get("/api/v1/watch/summary?fresh=true")["warnings"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn weir_serve_has_the_same_api_for_itself() {
    let weir = Weir::start();
    let call = |method, path: &str, body: &str| http(&weir.admin, method, path, body.as_bytes());
    assert_eq!(call("POST", "/api/topics", r#"{"topic": "t", "channel": "c"}"#).status, 200);
    weir.publish("t", "x");
    assert_eq!(get(&weir.admin, "/api/topics/t/c")["nodes"][0]["node"], weir.http);
    assert_eq!(get(&weir.admin, "/api/nodes")["nodes"][0]["topics"][0]["topic"], "t");
    assert_eq!(call("POST", "/api/topics/t/c", r#"{"action": "empty"}"#).status, 200);
    assert_eq!(weir.owed("t", "c"), Some(0));
    assert_eq!(
        call("DELETE", &format!("/api/nodes/{}", weir.http), r#"{"topic": "t"}"#).status,
        200
    );
    assert_eq!(get(&weir.admin, "/api/topics")["topics"], json!([]));
}

#[test]
fn only_admin_users_change_things_and_each_change_is_notified() {
    let ((lookupd, nodes), hook) = (cluster(), TcpListener::bind("127.0.0.1:0").unwrap());
    let hook_url = format!("http://{}/hook", hook.local_addr().unwrap());
    let admin =
        nsqadmin(&lookupd, &format!("-admin-user ann -notification-http-endpoint {hook_url}"));
    let pause = r#"{"action": "pause"}"#;
    for request in
        ["POST /api/topics/t/c", "POST /api/v1/pause?topic=t", "DELETE /api/v1/topic?topic=t"]
    {
        let reply = with_header(&admin.address, request, "X-Forwarded-User: bob", pause);
        assert_eq!(reply.error(), "403 FORBIDDEN");
    }
    assert_eq!(admin.get("/api/v1/watch/summary")["may"]["create"], false);
    assert_eq!(nodes[0].channel_stats("t", "c")["paused"], false);

    let as_ann =
        |request, body| with_header(&admin.address, request, "X-Forwarded-User: ann", body);
    assert_eq!(as_ann("POST /api/topics/t/c", pause).status, 200);
    let note = |request: String| -> Value {
        serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap()
    };
    let first = note(answer_once(&hook, ""));
    let fields = ["action", "topic", "channel", "user"].map(|key| &first[key]);
    assert_eq!(json!(fields), json!(["pause_channel", "t", "c", "ann"]));
    assert_eq!(as_ann("POST /api/v1/purge?topic=t", "").status, 200);
    assert_eq!(note(answer_once(&hook, ""))["action"], "empty_topic");
    assert!(admin.running.read("stderr").contains("ann"));

    let foreign = with_header(
        &admin.address,
        "POST /api/topics/t",
        "X-Forwarded-User: ann\r\nOrigin: http://evil.example",
        pause,
    );
    assert_eq!(foreign.status, 403);
}

#[test]
fn config_is_read_and_changed_from_the_allowed_network_only() {
    let (lookupd, _nodes) = cluster();
    let other = Weir::lookupd(&[]);
    let admin = nsqadmin(&other, "-graphite-url http://ann:hush@127.0.0.1:1/g");
    let addresses = json!([lookupd.http]);
    let changed = admin.call("PUT", "/config/nsqlookupd_http_addresses", &addresses.to_string());
    assert_eq!(changed.json(), addresses);
    assert_eq!(admin.get("/api/topics")["topics"], json!(["t"]));
    assert_eq!(admin.call("PUT", "/config/log_level", "debug").status, 200);
    assert_eq!(admin.call("PUT", "/config/log_level", "loud").error(), "400 INVALID_VALUE");
    assert_eq!(admin.call("GET", "/config/auth_secret", "").error(), "400 INVALID_OPTION");
    assert_eq!(admin.call("GET", "/config/graphite_url", "").body, "http://127.0.0.1:1/g");
    let closed = nsqadmin(&lookupd, "-allow-config-from-cidr 10.0.0.0/8");
    assert_eq!(closed.call("GET", "/config/log_level", "").error(), "403 FORBIDDEN");
}

#[test]
fn graphite_is_asked_for_rates_and_proxied() {
    let (lookupd, graphite) = (Weir::lookupd(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let flags = format!("-graphite-url http://{} -proxy-graphite", graphite.local_addr().unwrap());
    let admin = nsqadmin(&lookupd, &flags);
    let replies = [r#"[{"datapoints": [[90, 1]]}]"#, "[]", "a picture"];
    let asked = std::thread::spawn(move || replies.map(|reply| answer_once(&graphite, reply)));
    assert_eq!(admin.get("/api/graphite?metric=rate&target=a.b"), json!({ "rate": "1.50" }));
    assert_eq!(admin.get("/api/graphite?metric=rate&target=none"), json!({ "rate": "N/A" }));
    assert_eq!(admin.call("GET", "/render?target=c", "").body, "a picture");
    let [rate, _, render] = asked.join().unwrap();
    assert!(rate.contains("target=a.b") && render.starts_with("GET /render?target=c "));
}

#[test]
fn nsqadmins_config_file_is_taken_and_bad_flags_are_named() {
    let (lookupd, dir) = (Weir::lookupd(&[]), tempfile::tempdir().unwrap());
    let file = dir.path().join("nsqadmin.cfg");
    let keys = "graphite_url = \"\"\r\nproxy_graphite = false\r\nstatsd_interval = \"30s\"\r\n";
    std::fs::write(
        &file,
        format!("\u{feff}{keys}nsqlookupd_http_addresses = [{:?}]", lookupd.http),
    )
    .unwrap();
    let admin = Admin::start(&format!("nsqadmin -config {}", file.display()));
    assert_eq!(admin.get("/config/statsd_interval"), 30_000_000_000_u64);

    start("nsqadmin").fails_with("--lookupd-http-address or --nsqd-http-address");
    start("weir admin --lookupd 127.0.0.1:1 --node 127.0.0.1:1").fails_with("not both");
    start("weir admin --node 127.0.0.1:1 --http-address 0.0.0.0:0").fails_with("--allow-anonymous");
    for flag in ["-dev-static-dir=x", "-base-path=a\"b", "-allow-config-from-cidr=all"] {
        let complaint = start(&format!("nsqadmin {flag}")).exits_with(2).read("stderr");
        assert!(complaint.contains(flag.split('=').next().unwrap()), "{complaint}");
    }
}

#[test]
fn a_backlog_does_not_vanish_with_its_registration() {
    let (mut lookupd, [mut lost, _kept]) = cluster();
    let mut retired = Weir::nsqd(&["--lookupd-tcp-address", &lookupd.tcp]);
    let admin = nsqadmin(&lookupd, "");
    let summary = || admin.get("/api/v1/watch/summary?fresh=true");
    wait_until("all three are seen", || summary()["counts"]["nodes"] == 3);
    lost.kill();
    retired.kill();
    wait_until("the empty one is forgotten", || summary()["counts"]["nodes"] == 2);
    wait_until("one is listed", || admin.get("/api/nodes")["nodes"][1].is_null());
    let warnings = summary()["warnings"].to_string();
    assert!(warnings.contains(&lost.http) && !warnings.contains(&retired.http), "{warnings}");
    lookupd.kill();
    assert_eq!(summary()["totals"]["depth"], 1);
}

#[test]
fn weir_serves_own_api_shows_and_changes_only_what_the_user_may() {
    let weir = Weir::guarded(&[]);
    let call = |secret: &str, request: &str, body: &str| {
        with_header(&weir.admin, request, &format!("Authorization: Bearer {secret}"), body)
    };
    let ann = r#"{"password": "pw", "grants": [{"right": "read", "pattern": "pub*"}]}"#;
    assert_eq!(call(&weir.secret, "PUT /api/v1/user?name=ann", ann).status, 200);
    ["public", "secret"].iter().for_each(|topic| weir.publish(topic, "x"));
    for path in ["/api/topics", "/api/counter", "/api/v1/watch/summary", "/api/v1/watch/readings"] {
        assert_eq!(http(&weir.admin, "GET", path, b"").status, 401, "{path}");
    }
    for path in
        ["topics", "nodes", "v1/watch/summary?fresh=true", "v1/watch/topics", "v1/watch/readings"]
    {
        let reply = call("ann:pw", &format!("GET /api/{path}"), "");
        assert!(reply.status == 200 && !reply.body.contains("secret"), "{path}: {}", reply.body);
    }
    assert_eq!(call("ann:pw", "GET /api/v1/watch/summary", "").json()["totals"]["depth"], 1);
    assert_eq!(call("ann:pw", "DELETE /api/topics/public", "").status, 403);
    assert_eq!(call(&weir.secret, "DELETE /api/topics/public", "").status, 200);
}

#[test]
fn a_node_counts_once_by_however_many_addresses() {
    let certs = Certs::generate();
    let (cert, key) = (certs.path("server.pem"), certs.path("server.key"));
    let weir = Weir::with(&["--tls-cert", &cert, "--tls-key", &key, "--admin-tls"]);
    weir.publish("t", "x");
    let nodes = format!("--node {} --node https://{}", weir.http, weir.https);
    let admin = Admin::start(&format!("weir admin {nodes} --http-client-tls-insecure-skip-verify"));
    let summary = admin.get("/api/v1/watch/summary?fresh=true");
    assert_eq!((&summary["totals"]["depth"], &summary["warnings"]), (&json!(1), &json!([])));
    assert_eq!(summary["weir_nodes"].as_array().unwrap().len(), 1);
}
