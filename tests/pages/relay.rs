//! Weir's own API through `weir admin`.

use serde_json::json;

use crate::support::{Weir, http};
use crate::{Admin, each, get, with_header};

#[test]
fn policies_go_to_every_weir_node_and_the_rest_to_the_one_named() {
    let [a, b, plain] = [Weir::start(), Weir::start(), Weir::nsqd(&[])];
    let nodes = [&a, &b, &plain].map(|node| format!("--node {}", node.http)).join(" ");
    let admin = Admin::start(&format!("weir admin {nodes}"));
    b.publish("t", "on b");
    admin.get("/api/v1/watch/summary?fresh=true");

    let put = admin.call("PUT", "/api/v1/policy?name=p", r#"{"topic": "t", "max_attempts": 3}"#);
    assert_eq!(put.status, 200);
    for node in [&a, &b] {
        assert_eq!(get(&node.admin, "/api/v1/policy?name=p")["max_attempts"], 3);
    }
    assert_eq!(each(&admin.get("/api/v1/policies")["items"], "name"), json!(["p"]));
    assert_eq!(admin.call("PUT", "/api/v1/policy?name=p", r#"{"topic": "t"}"#).status, 400);

    let browse =
        |node: &str| admin.call("GET", &format!("/api/v1/messages?topic=t&node={node}"), "");
    assert_eq!(browse(&b.http).json()["items"][0]["body"], "on b");
    assert_eq!(browse(&a.http).error(), "404 TOPIC_NOT_FOUND");
    // Nothing is relayed to an address that is not a known node's.
    for address in [&plain.http, &a.admin] {
        assert_eq!(browse(address).error(), "404 NODE_NOT_FOUND");
    }
}

#[test]
fn its_own_secret_lets_no_visitor_in() {
    let weir = Weir::start();
    ["public", "secret"].iter().for_each(|topic| weir.publish(topic, "x"));
    let root = r#"{"password": "pw", "grants": [{"right": "admin", "pattern": "*"}]}"#;
    assert_eq!(http(&weir.admin, "PUT", "/api/v1/user?name=root", root.as_bytes()).status, 200);
    let as_root = |request, body| {
        with_header(&weir.admin, request, "Authorization: Basic cm9vdDpwdw==", body)
    };
    let ann = r#"{"password": "pw", "grants": [{"right": "read", "pattern": "pub*"}]}"#;
    assert_eq!(as_root("PUT /api/v1/user?name=ann", ann).status, 200);
    let token =
        as_root("POST /api/v1/token?name=root", "").json()["token"].as_str().unwrap().to_owned();
    let admin = Admin::start(&format!("weir admin --node {} --auth-secret {token}", weir.http));

    let browse = format!("/api/v1/messages?topic=public&node={}", weir.http);
    for path in
        ["/api/topics", "/api/v1/watch/summary", "/api/v1/watch/topics", "/api/v1/clients", &browse]
    {
        assert_eq!(admin.call("GET", path, "").status, 401, "{path}");
    }
    assert_eq!(
        admin.call("POST", "/api/v1/session", r#"{"user": "ann", "password": "no"}"#).status,
        401
    );
    let login = admin.call("POST", "/api/v1/session", r#"{"user": "ann", "password": "pw"}"#);
    let cookie =
        format!("Cookie: {}", login.header("Set-Cookie").unwrap().split(';').next().unwrap());
    let as_ann = |request: &str| with_header(&admin.address, request, &cookie, "");
    assert_eq!(as_ann("GET /api/v1/watch/summary?fresh=true").json()["totals"]["depth"], 1);
    assert_eq!(
        each(&as_ann("GET /api/v1/watch/topics").json()["items"], "topic"),
        json!(["public"])
    );
    assert_eq!(as_ann("GET /api/v1/watch/history?topic=secret").status, 403);
    assert_eq!(as_ann("DELETE /api/v1/topic?topic=public").status, 403);
    assert_eq!(as_ann(&format!("GET {browse}")).status, 200);
    for key in ["log_level", "nsqlookupd_http_addresses"] {
        assert_eq!(as_ann(&format!("PUT /config/{key}")).status, 403, "{key}");
    }
    as_ann("DELETE /api/v1/session");
    assert_eq!(as_ann("GET /api/v1/watch/topics").status, 401);
    // The name is "misplaced", with no password.
    let misplaced = "Authorization: Basic bWlzcGxhY2VkOg==";
    assert_eq!(with_header(&admin.address, "DELETE /api/topics/public", misplaced, "").status, 401);
    let log = admin.running.read("stderr");
    assert!(log.contains("DELETE /api/topics/public"), "{log}");
    assert!(!log.contains(&token) && !log.contains("misplaced"), "{log}");
}
