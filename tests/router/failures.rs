//! Retries, dead letters, outages and kills.

use std::io::Read;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::harness::*;

const FLAKY: &str = r#"event_route("nsq:consumer-event", function(event)
  publish("out", event.body .. " on attempt " .. event.attempts)
  if event.body == '"later"' and event.attempts == 1 then return requeue(0.01) end
  if event.body == '"unwanted"' then return dead_letter("not ours") end
  if event.body == '"never"' or event.body == '"third"' and event.attempts < 3 then error("no luck") end
end)"#;

#[test]
fn a_failure_is_retried_and_at_last_set_aside_with_its_reason() {
    for acknowledge in ["after", "immediately"] {
        let weir = Weir::start();
        let config = format!("{}max_attempts = 3\nacknowledge = '{acknowledge}'", nsq(&weir));
        let router = Setup::new(&config, FLAKY).start();
        send(&weir, &["\"later\"", "\"third\"", "\"never\""]);
        let mut done = take(&weir, "out", 2);
        done.sort();
        assert_eq!(done, ["\"later\" on attempt 2", "\"third\" on attempt 3"]);
        let letter = &dead_letters(&weir, 1)[0];
        assert_eq!(
            (&letter["body"], &letter["reason"]),
            (&json!("\"never\""), &json!("routes.lua:5: no luck"))
        );
        all_acknowledged(&weir);
        assert_eq!(router.count(r#"events_total{route="nsq:consumer-event",outcome="failed"}"#), 5);
        assert_eq!(weir.topic_stats("out")["message_count"], 2, "a failed route publishes nothing");
    }
}

#[test]
fn what_can_never_work_is_set_aside_at_once() {
    let weir = Weir::start();
    let _router = Setup::new(&nsq(&weir), FLAKY).start();
    let mut letters = weir.subscribe("in.router.dead", "test", 1);
    for (body, reason) in [
        (&b"{'a': 1}"[..], "cannot parse as JSON: key must be a string"),
        (b"{} x", "trailing characters"),
        (b"\"\xff\"", "invalid utf-8"),
        (b"null", "the message is null"),
        (b"\"unwanted\"", "not ours"),
    ] {
        weir.publish("in", body);
        let letter = &letters.consume(1)[0];
        assert!(letter.contains(reason) && letter.contains("\"attempts\":1"), "{letter}");
    }
    all_acknowledged(&weir);
}

/// A SIP server that is down until the flag is set.
fn down() -> (Web, Arc<AtomicBool>) {
    let up = Arc::new(AtomicBool::new(false));
    let is_up = up.clone();
    (Web::start(move |_| if is_up.load(SeqCst) { done() } else { (503, "busy".into()) }), up)
}

#[test]
fn a_message_is_acknowledged_when_the_config_says() {
    for (acknowledge, owed) in [("after", 1), ("immediately", 0)] {
        let (weir, (sip, up)) = (Weir::start(), down());
        let config =
            format!("{}ack = '{acknowledge}'\n[presence]\nrpc_url = '{}'", nsq(&weir), sip.url);
        let script = "event_route('nsq:consumer-event', function(e) rpc('x') publish('out', e.attempts) end)";
        let _router = Setup::new(&config, script).start();
        send(&weir, &["{}"]);
        wait_until("it has tried for a while", || sip.calls().len() > 2);
        assert_eq!(weir.owed("in", "router"), Some(owed));
        up.store(true, SeqCst);
        assert_eq!(take(&weir, "out", 1), ["1"]);
    }
}

#[test]
fn a_call_waits_for_its_server_and_repeats_nothing_meanwhile() {
    let (weir, first, (second, up)) = (Weir::start(), Web::rpc(), down());
    let servers = format!("[presence]\nrpc_url = ['{}', '{}']", first.url, second.url);
    let config = format!("route_timeout = '1s'\n{}max_attempts = 1\n{servers}", nsq(&weir));
    let router =
        Setup::new(&config, "event_route('nsq:consumer-event', function() rpc('x') end)").start();
    send(&weir, &["{}"]);
    wait_until("the pauses have outlasted route_timeout", || second.calls().len() > 5);
    up.store(true, SeqCst);
    all_acknowledged(&weir);
    assert_eq!((first.calls().len(), router.count("dead_letters_total")), (1, 0));
}

#[test]
fn a_message_that_is_too_large_for_the_sip_server_is_no_outage() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let hangs_up = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut socket| _ = socket.read(&mut [0; 100]));
    });
    let refuses = Web::start(|_| (413, String::new()));
    let overflows = Web::start(|_| (200, " ".repeat(5 << 20)));
    let call = "event_route('nsq:consumer-event', function(e) rpc('x', {e.body}) end)";
    for (output, script, reason) in [
        (format!("publish_url = 'sip:{hangs_up};transport=tcp'"), PUBLISH_ALL, "takes no request"),
        (format!("rpc_url = 'http://{hangs_up}'"), call, "takes no request"),
        (format!("rpc_url = '{}'", refuses.url), call, "takes no request"),
        (format!("rpc_url = '{}'", overflows.url), call, "larger than 4 MiB"),
    ] {
        let weir = Weir::start();
        let config = format!("{}max_attempts = 2\n[presence]\n{output}", nsq(&weir));
        let _router = Setup::new(&config, script).start();
        send(&weir, &[with(dialog("ann", "1", "early"), "To-URI", "x".repeat(20_000))]);
        let given = dead_letters(&weir, 1)[0]["reason"].to_string();
        assert!(given.contains(reason), "{output}: {given}");
    }
}

fn calls(count: usize) -> Vec<Value> {
    (0..count).map(|n| dialog(&format!("u{}", n % 50), &n.to_string(), "early")).collect()
}

#[test]
fn an_outage_of_the_sip_server_pauses_consumption_and_uses_no_attempts() {
    let (weir, (sip, up)) = (Weir::start(), down());
    let config = format!(
        "{}max_attempts = 1\n{SQLITE}rpc_url = '{}'",
        nsq(&weir),
        sip.url.replace("//", "//ann:sesame@")
    );
    let setup = Setup::new(&config, PUBLISH_ALL);
    let (mut database, router) = (setup.database(), setup.start());
    send(&weir, &calls(1000));
    let channel = || weir.channel_stats("in", "router");
    wait_until("it asks for nothing", || {
        channel()["clients"][0]["ready_count"] == 0 && channel()["in_flight_count"] == 400
    });
    assert_eq!(router.count("peer_down"), 1);
    up.store(true, SeqCst);
    all_acknowledged(&weir);
    assert_eq!(database.dialogs().len(), 1000);
    assert_eq!((router.count("received_total"), router.count("dead_letters_total")), (1000, 0));
    assert_eq!(router.log().matches("waiting for it").count(), 1);
    assert!(
        sip.requests()[0].0.contains("authorization: Basic") && !router.log().contains("sesame")
    );
}

#[test]
fn an_outage_of_the_database_uses_no_attempts_and_a_stop_during_it_loses_nothing() {
    let weir = Weir::start();
    let setup = Setup::new(&format!("{}max_attempts = 1\n{SQLITE}", nsq(&weir)), PUBLISH_ALL);
    let (mut database, mut first) = (setup.database(), setup.start());
    database.query("BEGIN IMMEDIATE");
    send(&weir, &calls(10));
    first.logs("database is locked; waiting for it");
    first.process.stops();
    assert_eq!(weir.owed("in", "router"), Some(10));
    let second = setup.start();
    second.reaches("received_total", 10);
    database.query("COMMIT");
    all_acknowledged(&weir);
    assert_eq!(database.dialogs().len(), 10);
}

#[test]
fn a_row_that_the_database_refuses_takes_no_other_with_it() {
    let weir = Weir::start();
    let setup = Setup::new(&format!("{}max_attempts = 2\n{SQLITE}", nsq(&weir)), PUBLISH_ALL);
    let mut database = setup.database_with("sender TEXT CHECK (sender != 'sip:13')");
    send(&weir, &calls(100));
    let _router = setup.start();
    assert!(dead_letters(&weir, 1)[0]["reason"].to_string().contains("CHECK constraint failed"));
    all_acknowledged(&weir);
    assert_eq!(database.dialogs().len(), 99);
}

#[test]
fn killing_the_router_or_the_broker_loses_no_update() {
    let mut weir = Weir::start();
    let setup = Setup::new(&format!("{}{SQLITE}", nsq(&weir)), PUBLISH_ALL);
    let mut database = setup.database();
    let (mut router, mut expected) = (setup.start(), Vec::new());
    for round in 0..4 {
        let mut messages = Vec::new();
        for n in 0..500 {
            let (user, call) = (format!("u{n}"), format!("c{round}"));
            messages
                .extend(["trying", "early", "confirmed"].map(|state| dialog(&user, &call, state)));
            expected.push(format!("{user} {call} confirmed"));
        }
        let commits = router.count("presence_commits_total");
        send(&weir, &messages);
        wait_until("it is under way", || router.count("presence_commits_total") > commits);
        if round % 2 == 0 {
            drop(router);
            router = setup.start();
        } else {
            weir.kill();
            weir.restart();
        }
    }
    all_acknowledged(&weir);
    expected.sort();
    assert_eq!(database.dialogs(), expected);
}
