//! Sending to queues, their policies, and the unary ways to receive.

use prost::Message as _;

use crate::client::*;

const SECOND: i64 = 1_000_000_000;

#[test]
fn a_message_arrives_whole_with_every_attribute() {
    let (mut weir, client) = start(&[]);
    let sent = QueueMessage {
        message_id: "id".into(),
        metadata: "about".into(),
        tags: [("k".into(), "v".into())].into(),
        attributes: Some(QueueMessageAttributes {
            sequence: 9,
            re_routed: true,
            ..Default::default()
        }),
        ..ruled(
            "é/b:c\u{a0}..d",
            "hello",
            Policy { expiration_seconds: 600, ..attempts(3, "dead") },
        )
    };
    let (before, result) = (unix_nanos(), client.send(sent.clone()));
    assert!((before..unix_nanos()).contains(&result.sent_at));
    let attributes = Some(QueueMessageAttributes {
        timestamp: result.sent_at,
        sequence: 1,
        md5_of_body: "5d41402abc4b2a76b9719d911017c592".into(),
        receive_count: 1,
        expiration_at: result.sent_at + 600 * SECOND,
        ..Default::default()
    });
    assert_eq!(restart(&mut weir).take("é/b:c\u{a0}..d", 1), [QueueMessage { attributes, ..sent }]);
}

#[test]
fn pipelined_batches_keep_their_order() {
    let (_weir, client) = start(&[]);
    let mut upstream = client.open::<QueuesUpstreamResponse>("QueuesUpstream");
    for n in 1..=500 {
        let body = n.to_string();
        let messages = vec![message("a", &body), ruled("b", &body, attempts(n % 2, ""))];
        upstream.send(QueuesUpstreamRequest { request_id: body, messages });
    }
    upstream.half_close();
    assert!((1..=500).all(|n| upstream.reply().ref_request_id == n.to_string()));
    assert_eq!(upstream.end().code, OK);
    let expected: Vec<_> = (1..=500).map(|n| format!("{n} {n} 1")).collect();
    assert_eq!([client.drain("a"), client.drain("b")], [expected.clone(), expected]);
}

#[test]
fn a_receive_returns_when_it_is_full_or_its_wait_ends() {
    let (_weir, client) = start(&[]);
    let mut waiting =
        client.start::<ReceiveQueueMessagesResponse>("ReceiveQueueMessages", receive("q", 2, 600));
    client.await_receivers("q", 1);
    client.fill("q", &["a"]);
    client.fill("q", &["b", "c"]);
    assert_eq!(summary(&waiting.reply().messages), ["a 1 1", "b 2 1"]);
    let (before, rest) = (unix_nanos(), client.receive(receive("q", 2, 1)));
    assert_eq!((rest.messages_received, rest.is_error), (1, false));
    assert!(unix_nanos() - before >= SECOND);
}

#[test]
fn a_cancelled_receive_consumes_nothing() {
    let (weir, client) = start(&[]);
    client.fill("q", &["a"]);
    let vanishing = Client::new(&weir);
    let calls = [&client, &vanishing].map(|from| {
        let mut polling = from.downstream();
        polling.send(QueuesDownstreamRequest { auto_ack: true, ..poll("q", 2) });
        (from.start::<Empty>("ReceiveQueueMessages", receive("q", 2, 600)), polling)
    });
    client.await_receivers("q", 4);
    let [cancelled, _cut] = calls;
    drop((cancelled, vanishing));
    client.await_receivers("q", 0);
    client.fill("q", &["b"]);
    assert_eq!(client.drain("q"), ["a 1 1", "b 2 1"]);
}

#[test]
fn what_was_received_or_auto_acked_stays_gone_after_a_kill() {
    let (mut weir, client) = start(&[]);
    client.fill("q", &["a", "b", "c"]);
    assert_eq!(summary(&client.take("q", 1)), ["a 1 1"]);
    let client = restart(&mut weir);
    let polled =
        client.downstream().ask(QueuesDownstreamRequest { auto_ack: true, ..poll("q", 1) });
    assert_eq!(summary(&polled.messages), ["b 2 1"]);
    assert_eq!(restart(&mut weir).drain("q"), ["c 3 1"]);
}

#[test]
fn a_delayed_message_takes_its_sequence_when_it_is_due() {
    let (mut weir, client) = start(&[]);
    let same_id =
        |body, seconds| QueueMessage { message_id: "1".into(), ..ruled("q", body, delay(seconds)) };
    let sent =
        [same_id("much later", 600), same_id("later", 1), same_id("also", 1), message("q", "now")];
    let due = client.batch(sent.into()).results[1].clone();
    assert_eq!(due.delayed_to, due.sent_at + SECOND);

    let client = restart(&mut weir);
    assert_eq!(summary(&client.take("q", 3)), ["now 1 1", "later 2 1", "also 3 1"]);
    assert!(unix_nanos() >= due.delayed_to);
    client.fill("q", &["next"]);
    assert_eq!(client.drain("q"), ["next 4 1"]);
    assert_eq!(client.list("queues", "")[0]["incoming"]["delayed"], 1);
}

#[test]
fn an_expired_message_is_counted_and_not_dead_lettered() {
    let (_weir, client) = start(&[]);
    let ends =
        client.send(ruled("q", "brief", Policy { expiration_seconds: 1, ..attempts(1, "dead") }));
    client.fill("q", &["lasting"]);
    wait_until("it has expired", || unix_nanos() > ends.expiration_at);
    assert_eq!(client.peek("q"), ["lasting 2 1"]);
    let reply = client.receive(receive("q", 1, 0));
    assert_eq!((summary(&reply.messages), reply.messages_expired), (vec!["lasting 2 1".into()], 1));
    assert_eq!(client.drain("dead").len(), 0);
}

#[test]
fn the_last_failed_attempt_moves_a_message_to_its_dead_letter_queue_or_drops_it() {
    let (mut weir, client) = start(&[]);
    let id = client.send(ruled("q", "buried", attempts(2, "dead"))).message_id;
    client.send(ruled("q", "dropped", attempts(2, "")));
    client.fill("q", &["endless"]);
    let mut stream = client.downstream();
    for _ in 0..2 {
        let polled = stream.ask(poll("q", 3));
        stream.send(settle(Down::NAckAll, &polled, &[]));
    }
    wait_until("it is buried", || client.peek("dead") == ["buried 1 1"]);

    let client = restart(&mut weir);
    assert_eq!(client.drain("q"), ["endless 7 3"]);
    let dead = &client.take("dead", 1)[0];
    assert_eq!((&dead.message_id, &*dead.client_id, &*dead.channel), (&id, "ann", "dead"));
    assert_eq!((attributes(dead).re_routed, &*attributes(dead).re_routed_from_queue), (true, "q"));
    assert_eq!(dead.policy, Some(Policy::default()));
}

#[test]
fn peeking_and_asking_change_nothing() {
    let (_weir, client) = start(&[]);
    assert_eq!(
        (client.peek("q").len(), client.queues("q").len(), client.queues("").len()),
        (0, 0, 0)
    );
    let asked = ReceiveQueueMessagesRequest { is_peak: true, ..receive("q", 2, 600) };
    let mut waiting = client.start::<ReceiveQueueMessagesResponse>("ReceiveQueueMessages", asked);
    client.fill("q", &["a", "b", "c"]);
    assert_eq!(summary(&waiting.reply().messages), ["a 1 1", "b 2 1"]);
    assert_eq!(summary(&client.take("q", 1)), ["a 1 1"]);
    let _held = client.hold("q");
    assert_eq!(client.peek("q"), ["c 3 1"]);

    client.fill("other", &["x"]);
    let QueueInfo { sent, delivered, waiting, last_sequence, subscribers, .. } =
        client.queues("q")[0];
    assert_eq!([sent, delivered, waiting, last_sequence, subscribers], [3, 1, 2, 3, 1]);
    assert_eq!([client.queues("").len(), client.queues("q;other;none").len()], [2, 2]);
}

#[test]
fn ack_all_spares_what_is_held_or_delayed() {
    let (mut weir, client) = start(&[]);
    client.fill("q", &["held", "a", "b"]);
    client.send(ruled("q", "delayed", delay(600)));
    let _held = client.hold("q");
    let reply: AckAllQueueMessagesResponse =
        client.unary("AckAllQueueMessages", ack_all("q")).unwrap();
    assert_eq!(reply.affected_messages, 2);
    let client = restart(&mut weir);
    assert_eq!(client.drain("q"), ["held 1 2"]);
    assert_eq!(client.list("queues", "")[0]["incoming"]["delayed"], 1);

    let asked = AckAllQueueMessagesRequest { wait_time_seconds: 600, ..ack_all("q") };
    let _discarding = client.start::<Empty>("AckAllQueueMessages", asked);
    client.fill("q", &["during the wait"]);
    wait_until("it is discarded", || client.queues("q")[0].waiting == 0);
}

#[test]
fn a_reply_stops_short_of_four_mebibytes_but_carries_one_message() {
    let (_weir, client) = start(&[]);
    let [small, large] = [100 << 10, 5 << 20].map(|size| "x".repeat(size));
    client.fill("q", &[&*small; 90]);
    client.fill("q", &[&large, "last"]);
    let peeked =
        client.receive(ReceiveQueueMessagesRequest { is_peak: true, ..receive("q", 1024, 600) });
    let mut stream = client.downstream();
    let polled = stream.ask(poll("q", 0));
    let received = client.receive(receive("q", 1024, 600));
    assert!(
        [peeked.encoded_len(), polled.encoded_len(), received.encoded_len()]
            .iter()
            .all(|&len| len < 4 << 20)
    );
    assert_eq!([peeked.messages.len(), polled.messages.len(), received.messages.len()], [40; 3]);
    for expected in [(10, 81, 1), (1, 91, 1), (1, 92, 1)] {
        let messages = client.receive(receive("q", 1024, 0)).messages;
        let first = attributes(&messages[0]);
        assert_eq!((messages.len(), first.sequence, first.receive_count), expected);
    }
}

#[test]
fn rival_receivers_get_each_message_once() {
    let (weir, client) = start(&[]);
    let mut sequences: Vec<u64> = std::thread::scope(|scope| {
        let receive = |size| {
            let client = Client::new(&weir);
            let taken = (0..120 / size).flat_map(|_| client.take("q", size));
            taken.map(|message| attributes(&message).sequence).collect::<Vec<_>>()
        };
        let rivals = [1, 3, 8, 40].map(|size| scope.spawn(move || receive(size)));
        (0..96).for_each(|_| client.fill("q", &["x"; 5]));
        rivals.into_iter().flat_map(|rival| rival.join().unwrap()).collect()
    });
    sequences.sort();
    assert_eq!(sequences, Vec::from_iter(1..=480));
}
