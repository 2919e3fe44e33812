//! IDENTIFY, and the heartbeats and sampling that it sets.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Conn, Frame, Weir, wait_until};
use crate::{assert_has, numbered};

pub fn negotiate(weir: &Weir, mut asked: Value) -> (Conn, Value) {
    asked["feature_negotiation"] = true.into();
    let mut conn = weir.connect();
    let reply = conn.ask("IDENTIFY", asked);
    (conn, reply)
}

#[test]
fn the_reply_is_compact_json_with_nsqds_defaults() {
    let weir = Weir::start();
    let reply = weir.connect().send_with("IDENTIFY", r#"{"feature_negotiation":true}"#).response();
    assert!(reply.starts_with('{') && !reply.contains(' '), "{reply}");
    let defaults = json!({
        "max_rdy_count": 2500, "version": "1.3.0", "max_msg_timeout": 900_000,
        "msg_timeout": 60_000, "tls_v1": false, "deflate": false, "deflate_level": 6,
        "max_deflate_level": 6, "snappy": false, "sample_rate": 0, "auth_required": false,
        "output_buffer_size": 16384, "output_buffer_timeout": 250,
    });
    assert_has(&serde_json::from_str(&reply).unwrap(), defaults.clone());
    let unset = json!({"msg_timeout": null, "output_buffer_size": 0, "short_id": "x"});
    assert_has(&negotiate(&weir, unset).1, defaults);
}

#[test]
fn values_are_held_to_their_ranges() {
    let weir = Weir::start();
    for (key, good, bad) in [
        ("heartbeat_interval", [1000, 60_000], [-2, 999, 60_001]),
        ("msg_timeout", [1000, 900_000], [-1, 999, 900_001]),
        ("output_buffer_size", [64, 65536], [-2, 63, 65537]),
        ("output_buffer_timeout", [25, 30_000], [-2, 24, 30_001]),
        ("sample_rate", [1, 99], [-1, 100, 257]),
    ] {
        for value in good {
            let reply = negotiate(&weir, json!({key.to_uppercase(): value})).1;
            assert!(key == "heartbeat_interval" || reply[key] == value, "{key}: {reply}");
        }
        for body in bad.map(|value| json!({key: value}).to_string()) {
            assert_eq!(weir.connect().send_with("IDENTIFY", &body).fatal(), "E_BAD_BODY", "{body}");
        }
    }
    for body in ["{", "[]", "{}x", r#"{"msg_timeout":30000.0}"#, r#"{"tls_v1":1}"#] {
        assert_eq!(weir.connect().send_with("IDENTIFY", body).fatal(), "E_BAD_BODY", "{body}");
    }
    for (asked, granted) in [
        (json!({"output_buffer_size": -1}), json!({"output_buffer_size": 1})),
        (json!({"output_buffer_timeout": -1}), json!({"output_buffer_timeout": 0})),
        (json!({"deflate": true, "deflate_level": 99}), json!({"deflate_level": 6})),
        (json!({"deflate": true, "deflate_level": 2}), json!({"deflate_level": 2})),
    ] {
        assert_has(&negotiate(&weir, asked).1, granted);
    }
    let both = r#"{"feature_negotiation":true,"snappy":true,"deflate":true}"#;
    assert_eq!(weir.connect().send_with("IDENTIFY", both).fatal(), "E_IDENTIFY_FAILED");
}

#[test]
fn a_refusal_has_nsqds_wording_and_the_log_has_the_range() {
    let weir = Weir::start();
    let refusal = weir.connect().send_with("IDENTIFY", r#"{"heartbeat_interval":100}"#).frame();
    let expected = "E_BAD_BODY IDENTIFY heartbeat interval (100) is invalid";
    assert_eq!(refusal, Frame::Error(expected.into()));
    assert!(weir.log().contains("1000 to 60000"));
}

#[test]
fn an_upgrade_needs_both_negotiation_and_a_server_that_has_it() {
    let all = json!({"tls_v1": true, "snappy": true, "deflate": true});
    Weir::start().connect().identify(&all.to_string()).send_with("PUB t", "plain").ok();

    let weir = Weir::with(&["--snappy=false", "--deflate=false"]);
    let (mut conn, reply) = negotiate(&weir, all);
    assert_has(&reply, json!({"tls_v1": false, "snappy": false, "deflate": false}));
    conn.send_with("PUB t", "plain").ok();
}

#[test]
fn heartbeats_come_on_a_fixed_tick_and_two_unanswered_close_the_connection() {
    let weir = Weir::start();
    let beating = |ms: i32| weir.connect().identify(&json!({"heartbeat_interval": ms}).to_string());
    let started = Instant::now();
    let (mut silent, mut busy, mut off) = (beating(1000), beating(1000), beating(-1));

    let mut beats = 0;
    while beats < 3 {
        busy.send_with("PUB t#ephemeral", "x");
        while busy.response() == "_heartbeat_" {
            beats += 1;
            assert!(started.elapsed() >= Duration::from_secs(beats));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(silent.response(), "_heartbeat_");
    assert!(silent.frame() == Frame::Closed || silent.frame() == Frame::Closed);
    assert_eq!(off.send_with("PUB t", "x").ok().send("SUB t c\n").fatal(), "E_INVALID");
}

#[test]
fn a_sampler_gets_its_share_and_the_rest_leave_the_channel() {
    let weir = Weir::start();
    weir.connect().send_mpub("t", &numbered(2000)).ok();
    let _sampler = weir.connect().identify(r#"{"sample_rate":25}"#).subscribe("t", "c", 2500);
    let mut channel = Value::Null;
    wait_until("only the sample is left", || {
        channel = weir.channel_stats("t", "c");
        channel["depth"] == 0
            && channel["in_flight_count"] == channel["clients"][0]["message_count"]
    });
    // Over seven standard deviations either way.
    assert!((350..650).contains(&channel["in_flight_count"].as_u64().unwrap()), "{channel}");
}

#[test]
fn a_sampler_with_room_for_one_does_not_stall() {
    let weir = Weir::start();
    weir.connect().send_mpub("t", &numbered(2000)).ok();
    weir.connect().identify(r#"{"sample_rate":10}"#).subscribe("t", "c", 1).consume(50);
}
