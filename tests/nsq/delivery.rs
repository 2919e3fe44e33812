//! Windows, timeouts, delays and sharing.

use std::time::Instant;

use serde_json::json;

use crate::support::{Frame, Message, Weir, wait_until};
use crate::{assert_has, numbered, sorted};

/// Never early, and far less late than nsqd's five seconds.
#[track_caller]
fn assert_took(since: Instant, millis: u128) {
    let took = since.elapsed().as_millis();
    assert!((millis..millis + 1500).contains(&took), "took {took} ms, not {millis}");
}

#[test]
fn rdy_is_a_standing_ceiling_on_messages_in_flight() {
    let weir = Weir::start();
    weir.connect().send_mpub("t", &numbered(50)).ok();
    let mut conn = weir.connect();
    conn.send("SUB t c\n").ok().assert_quiet();

    let first = conn.send("RDY\n").message();
    conn.send("RDY 1\nRDY 1\n").assert_quiet();
    let [second, third] = [conn.send("RDY 3\n").message(), conn.message()];
    conn.send("RDY 1\n").finish(&first).finish(&second).assert_quiet();
    assert_has(&weir.channel_stats("t", "c"), json!({"depth": 47, "in_flight_count": 1}));
    assert_eq!(conn.finish(&third).consume(47), numbered(50)[3..]);
}

#[test]
fn a_lone_message_is_not_kept_waiting_for_company() {
    let weir = Weir::start();
    let patient = r#"{"output_buffer_timeout":30000,"output_buffer_size":65536}"#;
    let (mut conn, started) =
        (weir.connect().identify(patient).subscribe("t", "c", 100), Instant::now());
    weir.publish("t", "alone");
    conn.message();
    assert_took(started, 0);
}

#[test]
fn a_timeout_redelivers_and_only_the_new_holder_may_settle() {
    let weir = Weir::with(&["--msg-timeout=300ms"]);
    weir.publish("t", "x");
    let (started, mut slow) = (Instant::now(), weir.subscribe("t", "c", 1));
    let first = slow.message();
    slow.send("RDY 0\n");

    let mut other = weir.connect().identify(r#"{"msg_timeout":60000}"#).subscribe("t", "c", 1);
    let mut again = other.message();
    assert_took(started, 300);
    assert!(std::mem::replace(&mut again.attempts, 1) > 1 && again == first);
    slow.send(format!("FIN {0}\nREQ {0} 0\nTOUCH {0}\n", first.id));
    assert_eq!([(); 3].map(|()| slow.error()), ["E_FIN_FAILED", "E_REQ_FAILED", "E_TOUCH_FAILED"]);

    other.finish(&first).assert_quiet();
    assert_eq!(other.finish(&first).error(), "E_FIN_FAILED");
    let counts = json!({"timeout_count": 1, "requeue_count": 0, "in_flight_count": 0, "depth": 0});
    assert_has(&weir.channel_stats("t", "c"), counts);
}

#[test]
fn touching_keeps_a_message_until_the_longest_timeout() {
    let weir = Weir::with(&["--msg-timeout=700ms", "--max-msg-timeout=1500ms"]);
    weir.publish("t", "x");
    let (started, mut conn) = (Instant::now(), weir.subscribe("t", "c", 1));
    let touch = format!("TOUCH {}\n", conn.message().id);
    wait_until("it times out", || {
        conn.send(&touch);
        weir.channel_stats("t", "c")["timeout_count"] == 1
    });
    assert_took(started, 1500);
}

#[test]
fn a_requeue_comes_back_after_its_delay_which_is_capped() {
    let weir = Weir::with(&["--max-req-timeout=400ms"]);
    weir.publish("t", "x");
    let mut conn = weir.subscribe("t", "c", 1);
    let first = conn.message();
    for (attempts, asked, delay) in [(2, 0, 0), (3, 200, 200), (4, u64::MAX, 400)] {
        let started = Instant::now();
        let again = conn.send(format!("REQ {} {asked}\n", first.id)).message();
        assert_took(started, delay);
        assert_eq!(again, Message { attempts, ..first.clone() });
    }
    assert_has(&weir.channel_stats("t", "c"), json!({"requeue_count": 3, "timeout_count": 0}));
}

#[test]
fn delayed_messages_come_in_order_of_time_and_take_no_room_meanwhile() {
    let weir = Weir::start();
    let (mut conn, started) = (weir.subscribe("t", "c", 1), Instant::now());
    weir.connect().send_with("DPUB t 3600000", "never").ok().send_with("DPUB t 900", "tcp").ok();
    weir.publish("t&defer=300", "pub");
    assert_eq!(weir.post("/mpub?topic=t&defer=600", "mpub").body, "OK");
    weir.publish("t", "now");

    let mut arrivals = Vec::new();
    for _ in 0..4 {
        arrivals.push((conn.consume(1).remove(0), started.elapsed().as_millis()));
    }
    for (body, delay) in [("now", 0), ("pub", 300), ("mpub", 600), ("tcp", 900)] {
        let on_time =
            |(found, at): &(String, u128)| found == body && (delay..delay + 1500).contains(at);
        assert!(arrivals.iter().any(on_time), "{body} in {arrivals:?}");
    }
    assert_has(&weir.channel_stats("t", "c"), json!({"deferred_count": 1, "depth": 0}));
}

#[test]
fn consumers_share_a_channel_evenly_and_each_channel_gets_everything() {
    let weir = Weir::start();
    let mut team = [(); 3].map(|()| weir.subscribe("t", "shared", 100));
    let mut loner = weir.subscribe("t", "own", 100);
    team.iter_mut().for_each(|conn| conn.assert_quiet());
    let (bodies, mut producer) = (numbered(60), weir.connect());
    let held = || {
        let channel = weir.channel_stats("t", "shared");
        [0, 1, 2].map(|i| channel["clients"][i]["in_flight_count"].as_u64().unwrap())
    };
    for (before, body) in (0..).zip(&bodies[..30]) {
        producer.send_with("PUB t", body).ok();
        wait_until("it is delivered", || held().iter().sum::<u64>() > before);
    }
    assert_eq!(held(), [10; 3]);
    producer.send_mpub("t", &bodies[30..]).ok();
    wait_until("the batch is delivered", || held().iter().sum::<u64>() == 60);
    assert_eq!(held(), [20; 3]);

    assert_eq!(sorted(team.iter_mut().flat_map(|conn| conn.consume(20)).collect()), bodies);
    assert_eq!(loner.consume(60), bodies);
}

#[test]
fn a_closed_connections_messages_are_released_at_once() {
    let weir = Weir::start();
    weir.connect().send_mpub("t", &["done", "held"]).ok();
    let mut leaver = weir.subscribe("t", "c", 2);
    let (done, held) = (leaver.message(), leaver.message());
    let mut heir = weir.subscribe("t", "c", 2);
    leaver.finish(&done);
    drop(leaver);
    assert_eq!(heir.message(), Message { attempts: 2, ..held });
    heir.assert_quiet();
}

#[test]
fn cls_stops_deliveries_and_still_takes_settlements() {
    let weir = Weir::start();
    weir.connect().send_mpub("t", &numbered(3)).ok();
    let mut conn = weir.subscribe("t", "c", 2);
    let (first, second) = (conn.message(), conn.message());
    assert_eq!(conn.send("CLS\n").frame(), Frame::Response("CLOSE_WAIT".into()));
    conn.send(format!("RDY 5\nREQ {} 0\n", second.id)).finish(&first).assert_quiet();

    let channel = weir.channel_stats("t", "c");
    assert_has(&channel, json!({"depth": 2, "in_flight_count": 0}));
    assert_has(&channel["clients"][0], json!({"state": 4, "ready_count": 0}));
}
