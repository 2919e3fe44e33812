use std::time::{Duration, Instant};

use crate::running::{numbers, start, start_with_input, take_all};
use crate::support::{AuthServer, Certs, Weir, wait_until};

#[test]
fn each_argument_is_a_message() {
    let weir = Weir::start();
    assert_eq!(start(&format!("weir pub t tea -5 --address {}", weir.tcp)).succeeds(), "");
    assert_eq!(take_all(&weir, "t"), ["tea", "-5"]);
}

#[test]
fn stdin_is_cut_where_the_flags_say() {
    let weir = Weir::start();
    for (topic, flag, expected) in [
        ("lines", "", &["a,b", "c\0d"][..]),
        ("commas", " --delimiter ,", &["a", "b\n\nc\0d"]),
        ("zeros", " --null", &["a,b\n\nc", "d"]),
        ("whole", " --whole", &["a,b\n\nc\0d"]),
    ] {
        let line = format!("weir pub {topic} --address {}{flag}", weir.tcp);
        start_with_input(&line, b"a,b\n\nc\0d").succeeds();
        assert_eq!(take_all(&weir, topic), expected);
    }
}

#[test]
fn to_nsq_sends_everything_in_order_to_every_node() {
    let ([a, b], bodies) = ([Weir::start(), Weir::start()], numbers(60_000));
    let line = format!("to_nsq -topic=t -nsqd-tcp-address {} --nsqd-tcp-address={}", a.tcp, b.tcp);
    start_with_input(&line, bodies.join("\n").as_bytes()).succeeds();
    assert!(take_all(&a, "t") == bodies && take_all(&b, "t") == bodies);
}

#[test]
fn a_refused_message_is_named() {
    let weir = Weir::with(&["--max-msg-size", "4"]);
    let mut tool =
        start_with_input(&format!("weir pub t --address {}", weir.tcp), b"tea\ncoffee\nrice\n");
    tool.fails_with("message 2: ");
    tool.fails_with("E_BAD_MESSAGE");
    tool.fails_with("2 of the 3 sent were confirmed");
    assert_eq!(take_all(&weir, "t"), ["tea", "rice"]);
}

#[test]
fn a_node_that_is_down_is_waited_for_until_the_timeout() {
    let mut weir = Weir::start();
    weir.kill();
    start(&format!("weir pub t lost --timeout 100ms --address {}", weir.tcp)).fails_with(&weir.tcp);
    let mut patient = start(&format!("weir pub t tea --timeout 1m --address {}", weir.tcp));
    wait_until("it has tried", || patient.read("stderr").contains("retrying"));
    weir.restart();
    patient.succeeds();
    assert_eq!(take_all(&weir, "t"), ["tea"]);
}

#[test]
fn rate_and_delay_hold_messages_back() {
    let (weir, began) = (Weir::start(), Instant::now());
    weir.subscribe("t", "c", 0);
    start(&format!("weir pub t a b c d --rate 10 --delay 1h --address {}", weir.tcp)).succeeds();
    assert!(began.elapsed() >= Duration::from_millis(300));
    assert_eq!(weir.channel_stats("t", "c")["deferred_count"], 4);
}

#[test]
fn tls_is_set_by_plain_flags_or_by_options() {
    let certs = Certs::generate();
    let weir = certs.serve(&["--tls-required=true"]);
    let (tcp, skip) = (&weir.tcp, "tls_insecure_skip_verify");
    start(&format!("weir pub t clear --address {tcp}")).fails_with("TLS");
    start(&format!("weir pub t tea --tls-insecure-skip-verify --snappy --address {tcp}"))
        .succeeds();
    let line = format!(
        "nsq_tail -topic t -n 1 -nsqd-tcp-address {tcp} -consumer-opt tls_v1 -consumer-opt {skip}"
    );
    assert_eq!(start(&line).succeeds(), "tea\n");
    // The plain HTTP port points to the HTTPS one.
    start(&format!("weir create u --tls-insecure-skip-verify --address {}", weir.http)).succeeds();
}

#[test]
fn a_refusal_that_fits_every_message_is_not_fetched_for_each() {
    let auth = AuthServer::granting("^t$");
    let (weir, input) = (Weir::with(&[&auth.flag()]), numbers(2000).join("\n"));
    for (args, code) in [("t --delay 2h", "E_INVALID"), ("u --delay 1s", "E_UNAUTHORIZED")] {
        let line = format!("weir pub {args} --auth-secret s --address {}", weir.tcp);
        let mut tool = start_with_input(&line, input.as_bytes());
        tool.fails_with(code);
        tool.fails_with("(0 of the");
    }
    assert!(auth.asked().len() < 100, "{} connections", auth.asked().len());
}

#[test]
fn an_empty_whole_is_an_error() {
    let weir = Weir::start();
    start(&format!("weir pub t --whole --address {}", weir.tcp)).fails_with("cannot be empty");
}
