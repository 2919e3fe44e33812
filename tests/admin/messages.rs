//! Policies and repairs, as NSQ's clients meet them.

use serde_json::{Value, json};

use crate::support::{Frame, Weir, http_as, wait_until};

#[test]
fn a_poison_message_is_found_dead_lettered_and_redriven_across_a_kill() {
    let mut weir = Weir::start();
    let (mut billing, mut audit) =
        (weir.subscribe("orders", "billing", 1), weir.subscribe("orders", "audit", 9));
    weir.publish("orders", "poison");
    audit.consume(1);
    for _ in 0..2 {
        let poison = billing.message();
        billing.send(format!("REQ {} 0\n", poison.id));
    }
    let poison = billing.message();
    let found =
        &weir.api("GET messages?topic=orders&channel=billing&state=retried", "")["items"][0];
    assert_eq!(
        json!([found["body"], found["attempts"], found["id"]]),
        json!(["poison", 3, poison.id])
    );

    weir.operate("policy set p --topic orders --max-attempts 3").succeeds();
    billing.send(format!("REQ {} 600000\n", poison.id));
    wait_until("it is dead", || {
        weir.api("GET channel?topic=orders&channel=billing", "")["dead"] == 1
    });
    weir.restart();
    let dead = &weir.api("GET messages?topic=orders&channel=billing&state=dead", "")["items"][0];
    let death =
        json!({"topic": "orders", "channel": "billing", "reason": "attempts", "attempts": 3});
    assert_eq!(json!([dead["topic"], dead["death"]]), json!(["orders.billing.dead", death]));

    assert_eq!(weir.operate("redrive orders billing").succeeds(), "redrove 1 message\n");
    weir.restart();
    let again = weir.subscribe("orders", "billing", 1).message();
    assert_eq!((&*again.body, again.attempts), ("poison", 1));
    assert_eq!(
        [weir.owed("orders", "audit"), weir.owed("orders.billing.dead", "default")],
        [Some(0); 2]
    );
}

#[test]
fn dead_letters_that_share_a_topic_are_paged_and_redriven_by_channel() {
    let weir = Weir::start();
    weir.api("PUT policy?name=p", json!({"topic": "t", "dead_letter": "dead"}));
    ["a", "b"]
        .into_iter()
        .for_each(|channel| _ = weir.api(&format!("POST channel?topic=t&channel={channel}"), ""));
    weir.post("/mpub?topic=t", (0..5000).map(|n| format!("{n}\n")).collect::<String>());
    for channel in ["a", "b"] {
        assert_eq!(
            weir.operate(&format!("bury t {channel} --offsets 0-4999")).succeeds(),
            "buried 5000 messages\n"
        );
    }
    wait_until("all are dead", || weir.owed("dead", "default") == Some(10_000));
    let bodies = weir.operate("peek t b --state dead -n 9999 --bodies").succeeds();
    assert!(bodies.lines().eq((0..5000).map(|n| n.to_string())));

    assert_eq!(weir.api("POST redrive?from=dead&offsets=1-2", "")["redriven"], 2);
    assert_eq!(weir.listed("messages?topic=t&channel=a", "body"), ["1", "2"]);
    assert_eq!(weir.api("POST redrive?topic=t&channel=b&limit=4500", "")["redriven"], 4500);
    weir.api("DELETE channel?topic=t&channel=a", "");
    weir.operate("redrive --from dead").fails_with("4998 messages could not go back");
    assert_eq!(weir.owed("t", "b"), Some(5000));
}

#[test]
fn a_cap_takes_pipelined_publishes_one_by_one_and_a_batch_whole() {
    let weir = Weir::start();
    weir.operate("policy set p --topic * --max-length 3").succeeds();
    let refusal = weir.connect().send_mpub("t", &["a", "b", "c", "d"]).frame();
    assert!(matches!(refusal, Frame::Error(text) if text.contains("topic \"t\" is full")));
    let mut publisher = weir.connect();
    publisher.send(b"PUB t\n\0\0\0\x01x".repeat(5)).ok().ok().ok();
    assert_eq!(publisher.fatal(), "E_PUB_FAILED");
    assert_eq!(weir.post("/pub?topic=t", "x").error(), "503 TOPIC_FULL");
    assert_eq!(weir.ask("POST messages?topic=t", json!({"body": "x"})).error(), "503 TOPIC_FULL");
    weir.operate("policy delete p").succeeds();
    weir.publish("t", "x");
    assert_eq!(weir.topic_stats("t")["depth"], 4);
}

#[test]
fn a_ttl_reaches_waiting_messages_with_a_channel_or_without() {
    let weir = Weir::start();
    weir.api("POST channel?topic=with&channel=c", "");
    ["with", "without"].into_iter().for_each(|topic| weir.publish(topic, "x"));
    weir.operate("policy set p --topic with* --ttl 1ms").succeeds();
    wait_until("both have expired", || weir.api("GET overview", "")["depth"] == 0);
}

#[test]
fn a_channel_is_rewound_to_an_offset_or_a_time() {
    let mut weir = Weir::start();
    weir.operate("policy set p --topic t --retain 7d").succeeds();
    let mut reader = weir.subscribe("t", "c", 9);
    weir.publish("t", "a");
    let time = weir.listed("messages?topic=t", "published_at")[0].as_u64().unwrap() + 1;
    wait_until("the clock has moved", || {
        std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() > time.into()
    });
    ["b", "c"].into_iter().for_each(|body| weir.publish("t", body));
    reader.consume(3);
    wait_until("all are finished", || weir.owed("t", "c") == Some(0));
    weir.terminate();
    weir.restart();

    assert_eq!(
        weir.api(&format!("POST rewind?topic=t&channel=c&at={time}"), ""),
        json!({"offset": 1, "replayed": 2})
    );
    weir.operate("rewind t c --to 4").fails_with("choose one from 0 to 3");
    assert_eq!(
        weir.operate("rewind t c --to 1h").succeeds(),
        "replaying 1 message, from offset 0\n"
    );
    weir.restart();
    assert_eq!(weir.subscribe("t", "c", 9).consume(3), ["a", "b", "c"]);
}

#[test]
fn bodies_are_shown_as_text_or_base64_and_cut_between_characters() {
    let weir = Weir::start();
    weir.api("POST channel?topic=t&channel=c", "");
    weir.api(
        "POST messages?topic=t",
        json!([{"body": "aé"}, {"body_base64": "/wA=", "delay_ms": 600_000}]),
    );
    let page = weir.api("GET messages?topic=t&channel=c&max_body=2", "");
    let [text, bytes] = [0, 1].map(|at| &page["items"][at]);
    assert_eq!(json!([text["body"], text["truncated"], text["size"]]), json!(["a", true, 3]));
    assert_eq!(json!([bytes["body_base64"], bytes["state"]]), json!(["/wA=", "delayed"]));
    assert_eq!(weir.operate("purge t c --offsets 1").succeeds(), "dropped 1 message\n");
    assert_eq!(weir.subscribe("t", "c", 1).message().attempts, 1);
}

#[test]
fn nothing_is_buried_into_an_exchange_that_leads_nowhere() {
    let weir = Weir::start();
    weir.api("PUT policy?name=p", json!({"topic": "t", "dead_letter_exchange": "x"}));
    for topic in ["t", "dead"] {
        weir.api(&format!("POST channel?topic={topic}&channel=default"), "");
    }
    weir.publish("t", "a");
    let bury = "POST bury?topic=t&channel=default&offsets=0";
    for (request, body) in [
        ("POST exchange?exchange=x", json!({"kind": "fanout"})),
        ("POST binding", json!({"source": "x", "destination": "dead"})),
    ] {
        assert_eq!(weir.ask(bury, "").error(), "409 NO_DEAD_LETTER");
        weir.api(request, body);
    }
    weir.api(bury, "");
    wait_until("it is dead", || weir.owed("dead", "default") == Some(1));
}

#[test]
fn a_redrive_takes_rights_at_both_ends() {
    let weir = Weir::guarded(&[]);
    let ask = |secret: &str, request: &str, body: Value| {
        let (method, path) = request.split_once(' ').unwrap();
        http_as(
            secret,
            &weir.admin,
            method,
            &format!("/api/v1/{path}"),
            body.to_string().as_bytes(),
        )
    };
    let set_up = |request: &str, body| assert_eq!(ask(&weir.secret, request, body).status, 200);
    set_up("PUT policy?name=p", json!({"topic": "*", "dead_letter": "dead"}));
    for topic in ["mine", "theirs"] {
        set_up(&format!("POST channel?topic={topic}&channel=c"), json!({}));
        set_up(&format!("POST messages?topic={topic}"), json!([{"body": "a"}, {"body": "b"}]));
        set_up(&format!("POST bury?topic={topic}&channel=c&offsets=0-1"), json!({}));
    }
    wait_until("all are dead", || weir.owed("dead", "default") == Some(4));
    let grant = |right, pattern| json!({"right": right, "pattern": pattern});
    for (name, grants) in [
        ("ann", json!([grant("admin", "mine")])),
        ("bob", json!([grant("admin", "dead"), grant("write", "mine")])),
    ] {
        set_up(
            &format!("PUT user?name={name}"),
            json!({"password": "open-sesame", "grants": grants}),
        );
    }
    let redrive = |user, query| {
        ask(&format!("{user}:open-sesame"), &format!("POST redrive?{query}"), json!({}))
    };
    assert_eq!(redrive("ann", "topic=mine&channel=c&from=theirs").status, 403);
    assert_eq!(redrive("ann", "topic=mine&channel=c&from=dead&limit=1").json()["redriven"], 1);
    let outcome = redrive("bob", "from=dead").json();
    assert_eq!([&outcome["redriven"], &outcome["left"]], [1, 2]);
}
