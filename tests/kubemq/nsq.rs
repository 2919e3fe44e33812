//! The queue `jobs` is the channel `default` of the NSQ topic `jobs`.

use crate::client::*;

#[test]
fn messages_cross_in_both_directions() {
    let (weir, client) = start(&[]);
    weir.publish("jobs", "from nsq");
    assert_eq!(client.peek("jobs"), ["from nsq 1 1"]);
    let (mut call, held) = client.hold("jobs");
    assert_eq!(held.message_id.len(), 16);
    call.ask(step(Step::RejectMessage, "", 1));
    let again = client.take("jobs", 1);
    assert_eq!((&*summary(&again)[0], &again[0].message_id), ("from nsq 2 2", &held.message_id));

    client.send(QueueMessage { metadata: "left out".into(), ..message("jobs", "from kubemq") });
    client.send(QueueMessage { metadata: "no body".into(), ..message("jobs", "") });
    let mut consumer = weir.subscribe("jobs", "default", 2);
    assert_eq!(consumer.consume(2), ["from kubemq", ""]);
    consumer.assert_quiet();
    assert_eq!(client.queues("jobs")[0].waiting, 0);
}

#[test]
fn what_the_queue_does_never_shows_on_another_channel() {
    let (mut weir, client) = start(&[]);
    client.manage("create-channel", "queues", "jobs");
    weir.must("/channel/create?topic=jobs&channel=audit");
    client.send(ruled("jobs", "dead", attempts(1, "dead")));
    client.fill("jobs", &["rejected", "resent", "purged"]);
    client.send(ruled("jobs", "delayed", delay(1)));
    for (kind, sequence) in
        [(Step::RejectMessage, 1), (Step::RejectMessage, 2), (Step::ResendMessage, 3)]
    {
        assert!(!client.hold("jobs").0.ask(step(kind, "jobs", sequence)).is_error);
    }
    wait_until("the delayed one is due", || client.peek("jobs").len() == 4);
    client.unary::<Empty>("AckAllQueueMessages", ack_all("jobs")).unwrap();
    client.manage("delete-channel", "queues", "jobs");

    weir.restart();
    let mut audit = weir.subscribe("jobs", "audit", 10);
    let mut seen = audit.consume(5);
    seen.sort();
    assert_eq!(seen, ["dead", "delayed", "purged", "rejected", "resent"]);
    audit.assert_quiet();
}

#[test]
fn a_policy_binds_nsq_consumers_too() {
    let (weir, client) = start(&[]);
    let ends = client.send(ruled("jobs", "expired", expiry(1))).expiration_at;
    client.send(ruled("jobs", "poison", attempts(2, "dead")));
    wait_until("it has expired", || unix_nanos() > ends);
    let mut consumer = weir.subscribe("jobs", "default", 1);
    for attempt in 1..=2 {
        let message = consumer.message();
        assert_eq!((&*message.body, message.attempts), ("poison", attempt));
        consumer.send(format!("REQ {} 0\n", message.id));
    }
    assert_eq!(summary(&client.take("dead", 1)), ["poison 1 1"]);
    consumer.assert_quiet();
}

#[test]
fn messages_that_came_due_before_the_queue_was_made_are_settled_like_any_other() {
    for auto_ack in [true, false] {
        let (weir, client) = start(&[]);
        weir.must("/topic/create?topic=jobs");
        weir.must("/channel/create?topic=jobs&channel=default");
        for body in ["a", "b"] {
            weir.post("/pub?topic=jobs&defer=1", body);
        }
        weir.post("/mpub?topic=jobs", "c\nd\n");
        wait_until("all are due", || weir.channel_stats("jobs", "default")["depth"] == 4);

        let (mut stream, mut seen) = (client.downstream(), Vec::new());
        while seen.len() < 4 {
            let polled = stream.ask(QueuesDownstreamRequest {
                auto_ack,
                wait_timeout: 0,
                ..poll("jobs", 4)
            });
            for message in &polled.messages {
                seen.push(text(&message.body).to_owned());
                if !auto_ack {
                    stream.send(settle(
                        Down::AckRange,
                        &polled,
                        &[attributes(message).sequence as i64],
                    ));
                }
            }
            stream.assert_quiet();
        }
        seen.sort();
        assert_eq!(seen, ["a", "b", "c", "d"]);
        assert_eq!(weir.owed("jobs", "default"), Some(0));
    }
}

#[test]
fn nsq_is_not_shown_stores_or_names_that_it_cannot_carry() {
    let (weir, client) = start(&[]);
    client.fill("a/b", &["x"]);
    client.fill("jobs", &["x"]);
    client.store("kept", ["x"]);
    let stats = weir.get("/stats?format=json").json();
    let names: Vec<_> =
        stats["topics"].as_array().unwrap().iter().map(|topic| &topic["topic_name"]).collect();
    assert_eq!(names, ["jobs"]);
    let topics = crate::support::http(&weir.lookupd_http, "GET", "/topics", b"").json();
    assert_eq!(topics["topics"], serde_json::json!(["jobs"]));
}

#[test]
fn an_ephemeral_name_means_for_a_queue_what_it_means_for_a_topic() {
    let (mut weir, client) = start(&["--mem-queue-size=2"]);
    client.fill("jobs#ephemeral", &["a", "b", "c"]);
    assert_eq!(client.peek("jobs#ephemeral"), ["a 1 1", "b 2 1"]);
    assert_eq!(restart(&mut weir).queues(""), []);
}
