//! Retiring a node.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Weir, http_as, wait_until};

#[test]
fn a_drain_outlasts_a_restart_and_ends_when_consumers_have_everything() {
    let mut weir = Weir::start();
    weir.publish("t", "a");
    let mut first = weir.operate("drain");
    wait_until("it is waiting", || first.read("stderr").contains("1 message left"));
    first.signal(Signal::INT).fails_with("goes on draining");
    weir.restart();
    assert_eq!(weir.post("/pub?topic=t", "b").error(), "503 DRAINING");
    assert_eq!(weir.connect().send_with("PUB t", "b").fatal(), "E_PUB_FAILED");

    let mut second = weir.operate("drain");
    let mut reader = weir.subscribe("t", "c", 1);
    assert_eq!(reader.consume(1), ["a"]);
    assert_eq!(second.succeeds(), "draining; 0 messages left\n");
    assert_eq!(weir.operate("drain --cancel").succeeds(), "not draining; 0 messages left\n");
    weir.publish("t", "b");
}

#[test]
fn each_channels_messages_move_to_its_namesake_with_their_delays_and_deaths() {
    let (old, new) = (Weir::start(), Weir::start());
    old.api("PUT policy?name=p", json!({"topic": "t", "max_attempts": 9}));
    ["a", "b"]
        .into_iter()
        .for_each(|channel| _ = old.api(&format!("POST channel?topic=t&channel={channel}"), ""));
    old.api(
        "POST messages?topic=t",
        json!([{"body": "one", "headers": {"n": 1}}, {"body": "later", "delay_ms": 600_000}]),
    );
    old.api("POST bury?topic=t&channel=b&offsets=0", "");
    old.post("/mpub?topic=unread", (0..2500).map(|n| format!("{n}\n")).collect::<String>());
    let _idle = old.subscribe("t", "a", 0);

    old.operate(&format!("drain --to {}", new.http)).fails_with("nothing was changed");
    old.operate(&format!("drain --to {} --tls-insecure-skip-verify", new.admin))
        .fails_with(&format!("https://{}", new.admin));
    assert_eq!(
        old.operate(&format!("drain --to {}", new.admin)).succeeds(),
        "draining; 0 messages left\n"
    );
    assert_eq!(old.listed("channels", "paused"), [false; 3]);
    assert_eq!(new.listed("messages?topic=t&channel=a", "state"), ["ready", "delayed"]);
    assert_eq!(new.listed("messages?topic=t&channel=a&limit=1", "headers"), [json!({"n": 1})]);
    assert_eq!(new.api("POST redrive?topic=t&channel=b", "")["redriven"], 1);
    assert_eq!(new.listed("messages?topic=t&channel=b", "body"), ["later", "one"]);
    assert!(
        new.subscribe("unread", "c", 2500)
            .consume(2500)
            .into_iter()
            .eq((0..2500).map(|n| n.to_string()))
    );
}

#[test]
fn a_backlog_that_the_other_node_refuses_still_goes_to_its_first_channel() {
    let (old, new) = (Weir::start(), Weir::guarded(&[]));
    let reader = json!({"password": "open-sesame", "grants": [{"right": "read", "pattern": "*"}]});
    let body = reader.to_string();
    let made = http_as(&new.secret, &new.admin, "PUT", "/api/v1/user?name=ann", body.as_bytes());
    assert_eq!(made.status, 200);
    old.publish("t", "a");
    old.operate(&format!("drain --to http://ann:open-sesame@{}", new.admin))
        .fails_with("cannot move topic t");
    assert_eq!(old.subscribe("t", "c", 1).consume(1), ["a"]);
}
