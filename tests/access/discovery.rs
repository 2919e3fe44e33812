//! A lookupd that needs a login.

use serde_json::Value;

use crate::support::{Weir, http_as, wait_until};
use crate::{add_user, api};

fn is_listed(secret: &str, lookupd: &str) -> bool {
    http_as(secret, lookupd, "GET", "/lookup?topic=t", b"").json()["producers"][0].is_object()
}

#[test]
fn a_node_registers_and_learns_of_channels_with_its_secret_alone() {
    let mut lookupd = Weir::lookupd(&["--admin-user=node:hunter2"]);
    lookupd.secret = "node:hunter2".into();
    lookupd.must("/channel/create?topic=t&channel=known");
    let at = format!("--lookupd-tcp-address={}", lookupd.tcp);
    for flags in [&[&*at][..], &[&at, "--lookupd-secret=node:wrong"]] {
        let stranger = Weir::with(flags);
        stranger.publish("t", "x");
        wait_until("it says what is wrong", || stranger.log().contains("check --lookupd-secret"));
        assert!(!is_listed(&lookupd.secret, &lookupd.http));
    }
    let node = Weir::with(&[&at, "--lookupd-secret=node:hunter2", "--log-level=debug"]);
    node.publish("t", "x");
    assert_eq!(node.owed("t", "known"), Some(1));
    wait_until("it is listed", || is_listed(&lookupd.secret, &lookupd.http));
    let shown = [
        lookupd.get("/debug").body,
        lookupd.get("/nodes").body,
        node.get("/config/lookupd_secret").body,
        node.log(),
        lookupd.log(),
    ];
    assert!(!shown.concat().contains("hunter2"));
}

#[test]
fn a_node_is_delisted_with_its_user() {
    let hub = Weir::guarded(&[]);
    let secret = format!("--lookupd-secret={}", add_user(&hub, "node", "admin:*"));
    let node = Weir::with(&[&format!("--lookupd-tcp-address={}", hub.lookupd_tcp), &secret]);
    node.publish("t", "x");
    wait_until("it is listed", || is_listed(&hub.secret, &hub.lookupd_http));
    api(&hub, "DELETE", "/user?name=node", Value::Null);
    wait_until("it is not", || !is_listed(&hub.secret, &hub.lookupd_http));
}
