//! Weir's own API through `weir admin`.

use serde_json::json;

use crate::support::Weir;
use crate::{Admin, each, get};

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
