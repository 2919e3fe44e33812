use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::running::{Running, command, start, start_with_input, topics};
use crate::support::{Weir, wait_until};

/// The flag comes first, since what follows `--` is a program's.
fn line(weir: &Weir, args: &str) -> String {
    let (tool, args) = args.split_once(' ').unwrap();
    format!("weir {tool} --kubemq-address {} {args}", weir.kubemq)
}

fn run(weir: &Weir, args: &str) -> Running {
    start(&line(weir, args))
}

fn subscribed(weir: &Weir, args: &str) -> Running {
    let tool = run(weir, args);
    wait_until("it has subscribed", || tool.read("stderr").contains("INFO"));
    tool
}

fn object(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

#[test]
fn listen_prints_what_emit_sends() {
    let weir = Weir::start();
    let (mut plain, mut whole) =
        (subscribed(&weir, "listen a.b"), subscribed(&weir, "listen a.> --json -n 1"));
    start_with_input(&line(&weir, "emit a.c --whole --metadata m --tag k=v=w"), b"\xff\n")
        .succeeds();
    run(&weir, "emit a.b tea rice").succeeds();
    let event = object(&whole.succeeds());
    let seen = [&event["channel"], &event["metadata"], &event["tags"]["k"], &event["body_base64"]];
    assert_eq!(json!(seen), json!(["a.c", "m", "v=w", "/wo="]));
    wait_until("both are printed", || plain.read("stdout").lines().count() == 2);
    assert_eq!(plain.stops(), "tea\nrice\n");
    run(&weir, "emit a.* tea").fails_with("Error 107");
}

#[test]
fn replay_starts_where_it_is_told() {
    let weir = Weir::start();
    start_with_input(&line(&weir, "emit s --store"), b"one\n\ntwo\nthree").succeeds();
    for (args, printed) in [
        ("-n 3", "one\ntwo\nthree\n"),
        ("-n 1 --from last", "three\n"),
        ("-n 2 --from 2", "two\nthree\n"),
        ("-n 1 --from 1h", "one\n"),
        ("-n 1 --from 2020-01-31T12:00Z", "one\n"),
        ("-n 3 --group g", "one\ntwo\nthree\n"),
    ] {
        assert_eq!(run(&weir, &format!("replay s {args}")).succeeds(), printed, "{args}");
    }
    assert_eq!(object(&run(&weir, "replay s -n 1 --from 2 --json").succeeds())["sequence"], 2);
    run(&weir, "replay s --from 0").exits_with(2);
}

#[test]
fn a_subscriber_logs_an_outage_once_and_carries_on() {
    let mut weir = Weir::start();
    run(&weir, "emit s --store one").succeeds();
    let mut replay = run(&weir, "replay s -n 2 --timeout 200ms");
    wait_until("it is subscribed", || replay.read("stdout") == "one\n");
    weir.kill();
    wait_until("it has noticed", || replay.read("stderr").contains("WARN"));
    run(&weir, "peek q --timeout 500ms").fails_with("refused");
    weir.restart();
    run(&weir, "emit s --store two").succeeds();
    assert_eq!(replay.succeeds(), "one\ntwo\n");
    assert_eq!(replay.read("stderr").matches("WARN").count(), 1);
}

#[test]
fn a_closed_pipe_ends_them_quietly() {
    let weir = Weir::start();
    run(&weir, "emit s --store one").succeeds();
    run(&weir, "create q --queue").succeeds();
    weir.publish("q", "tea");
    let _responder = subscribed(&weir, "answer a yes");
    for args in ["replay s", "peek q -n 1", "request a x"] {
        let pipe = std::io::pipe().unwrap().1;
        let mut tool =
            command(&line(&weir, args)).stdout(pipe).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("it has ended", || tool.try_wait().unwrap().is_some());
        let ended = tool.wait_with_output().unwrap();
        assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]), "{args}");
    }
}

#[test]
fn requests_get_a_fixed_reply_or_a_programs_output() {
    let weir = Weir::start();
    let mut fixed = subscribed(&weir, "answer prices 350 -n 1");
    for _ in 0..2 {
        assert_eq!(run(&weir, "request prices tea --cache-key tea").succeeds(), "350\n");
    }
    assert_eq!(fixed.succeeds(), "tea\n");
    run(&weir, "request prices tea --timeout 500ms").fails_with("nobody answered");

    let _upper = subscribed(&weir, "answer upper -- tr a-z A-Z");
    assert_eq!(start_with_input(&line(&weir, "request upper"), b"a\nb\n").succeeds(), "A\nB\n");

    let mut door = subscribed(&weir, "answer door --command -- grep -q open");
    run(&weir, "request door fly --command").fails_with("not executed: the program ended");
    assert_eq!(run(&weir, "request door open --command").succeeds(), "");
    assert_eq!(door.signal(Signal::INT).succeeds(), "fly\nopen\n");

    let mut broken = subscribed(&weir, "answer b -- ./absent");
    run(&weir, "request b x").fails_with("cannot start");
    broken.fails_with("cannot run ./absent");
}

#[test]
fn peek_leaves_the_queue_as_it_is_and_follows_the_environment() {
    let weir = Weir::start();
    start(&format!("weir create q --queue --address {}", weir.http)).succeeds();
    start(&format!("weir pub q a b c --address {}", weir.tcp)).succeeds();
    let peek = command("weir peek q -n 2").env("KubeMQServerAddress", &weir.kubemq).output();
    assert_eq!(peek.unwrap().stdout, b"a\nb\n");
    let first = object(&run(&weir, "peek q -n 1 --json").succeeds());
    assert_eq!(json!([first["body"], first["deliveries"]]), json!(["a", 0]));
    assert_eq!(run(&weir, "peek q").succeeds(), "a\nb\nc\n");
    assert_eq!(weir.owed("q", "default"), Some(3));
}

#[test]
fn stores_and_queues_are_created_and_deleted() {
    let weir = Weir::start();
    for target in ["s --store", "café --queue"] {
        run(&weir, &format!("create {target}")).succeeds();
        run(&weir, &format!("delete {target}")).succeeds();
        run(&weir, &format!("delete {target}")).fails_with("there is no");
    }
    run(&weir, "create t").exits_with(2);
    start(&format!("weir create s --store --address {}", weir.http)).exits_with(2);
}

#[test]
fn every_bench_shape_accounts_for_its_messages_and_cleans_up() {
    let weir = Weir::start();
    for shape in ["queue", "store", "events", "requests"] {
        for consumers in [1, 3] {
            let args = format!("bench kubemq-{shape} --count 750 --consumers {consumers} --json");
            let mut bench = run(&weir, &args);
            let report = object(&bench.succeeds());
            let counts = ["confirmed", "delivered", "duplicate"].map(|key| &report[key]);
            assert_eq!(
                (json!(counts), bench.read("stderr")),
                (json!([750, 750, 0]), "".into()),
                "{args}"
            );
        }
    }
    assert!(topics(&weir).is_empty());
}

#[test]
fn the_bench_leaves_delayed_messages_only_when_asked_and_refuses_what_it_cannot_honour() {
    let weir = Weir::start();
    let args = "bench kubemq-queue --count 250 --fill-only --delay 1h --json";
    let report = object(&run(&weir, args).succeeds());
    let kept = report["kept"][0].as_str().unwrap();
    assert_eq!(weir.channel_stats(kept, "default")["deferred_count"], 250);

    let mut bench = run(&weir, "bench kubemq-queue --duration 1h --rate 1000");
    wait_until("it has its queue", || topics(&weir).len() == 2);
    bench.signal(Signal::INT).fails_with("interrupted");
    assert_eq!(topics(&weir), [kept]);

    for args in ["queue --snappy", "queue --topics 2", "events --fill-only", "requests --batch 2"] {
        run(&weir, &format!("bench kubemq-{args}")).fails_with(args.split(' ').nth(1).unwrap());
    }
}
