//! `QueuesDownstream`: polls and how they are settled.

use crate::client::*;

#[test]
fn each_message_of_a_poll_can_meet_its_own_fate() {
    let (_weir, client) = start(&[]);
    client.fill("q", &["a", "b", "c", "d", "e"]);
    let mut stream = client.downstream();
    let polled = stream.ask(QueuesDownstreamRequest { request_id: "id".into(), ..poll("q", 5) });
    assert_eq!((&*polled.ref_request_id, polled.transaction_complete), ("id", false));
    let requeue = |kind, queue: &str| QueuesDownstreamRequest {
        re_queue_channel: queue.into(),
        ..settle(kind, &polled, &[4])
    };
    stream.send(settle(Down::NAckRange, &polled, &[2])).send(requeue(Down::ReQueueRange, "other"));
    assert_eq!(number(&stream.ask(requeue(Down::ReQueueAll, "a b")).error), 120);
    // Those before an unknown sequence stay settled.
    assert!(stream.ask(settle(Down::AckRange, &polled, &[1, 2, 3])).is_error);
    for kind in [Down::AckRange, Down::NAckRange] {
        assert!(stream.ask(settle(kind, &polled, &[])).is_error);
    }
    for sequence in [-1, 0, i64::MAX, i64::MIN] {
        assert!(stream.ask(settle(Down::AckRange, &polled, &[sequence])).is_error);
    }
    assert_eq!(stream.ask(settle(Down::ActiveOffsets, &polled, &[])).active_offsets, [3, 5]);
    stream.send(requeue(Down::ReQueueAll, "other")).assert_quiet();

    let late = stream.ask(settle(Down::AckAll, &polled, &[]));
    assert_eq!(late.error, "transaction is completed or transaction id not found");
    assert_eq!(summary(&client.take("other", 3)), ["d 1 1", "c 2 1", "e 3 1"]);
    assert_eq!(client.drain("q"), ["b 6 2"]);
}

#[test]
fn unsettled_messages_return_to_the_head_as_they_were() {
    let (weir, client) = start(&["--kubemq-keepalive=250ms"]);
    client.fill("q", &["a", "b", "c"]);
    for way in ["close", "close all", "half-close", "cancel", "cut", "silence"] {
        let other = Client::new(&weir);
        let mut stream = other.downstream();
        let polled = stream.ask(poll("q", 2));
        assert_eq!(client.peek("q"), ["c 3 1"]);
        let _frozen = (way == "silence").then(|| other.freeze());
        match way {
            "close" => stream.send(settle(Down::CloseByClient, &polled, &[])).assert_quiet(),
            "close all" => {
                stream.send(settle(Down::CloseByClient, &Default::default(), &[])).assert_quiet()
            }
            "half-close" => assert_eq!(stream.half_close().end().code, OK),
            "cancel" => drop(stream),
            "cut" => drop(other),
            _ => {}
        }
        client.await_receivers("q", 0);
        assert_eq!(client.peek("q"), ["a 1 1", "b 2 1", "c 3 1"], "{way}");
    }
}

#[test]
fn a_transaction_can_be_settled_on_another_stream() {
    let (_weir, client) = start(&[]);
    client.fill("q", &["a"]);
    let mut stream = client.downstream();
    let polled = stream.ask(poll("q", 1));
    assert_eq!(
        client.downstream().send(settle(Down::AckAll, &polled, &[])).half_close().end().code,
        OK
    );
    assert_eq!(stream.half_close().end().code, OK);
    assert_eq!(client.queues("q")[0].waiting, 0);
}

#[test]
fn a_waiting_poll_holds_up_nothing_behind_it() {
    let (_weir, client) = start(&[]);
    client.fill("q", &["a"]);
    let mut stream = client.downstream();
    let polled = stream.send(poll("empty", 1)).ask(poll("q", 1));
    let again = stream.send(settle(Down::NAckAll, &polled, &[])).ask(poll("q", 1));
    assert_eq!(summary(&again.messages), ["a 2 2"]);
    let brief = stream.ask(QueuesDownstreamRequest { wait_timeout: 20, ..poll("q", 1) });
    assert!(brief.messages.is_empty() && !brief.is_error);
    client.fill("empty", &["b"]);
    assert_eq!(summary(&stream.reply().messages), ["b 1 1"]);
}

#[test]
fn a_client_that_does_not_read_holds_up_no_other() {
    let (weir, client) = start(&[]);
    let stuck = Client::new(&weir);
    let mut stream = stuck.downstream();
    stream.send(poll("q", 1));
    client.await_receivers("q", 1);
    // More replies than fit between the server and the client.
    client.fill("bulk", &[&*"x".repeat(1 << 20); 8]);
    (0..8).for_each(|_| _ = stream.send(poll("bulk", 1)));
    wait_until("it is behind", || {
        client.list("queues", "bulk")[0]["outgoing"]["messages"].as_u64() >= Some(3)
    });

    let mut other = client.downstream();
    other.send(poll("q", 1)).assert_quiet();
    client.await_receivers("q", 2);
    client.fill("q", &["a", "b"]);
    assert_eq!(summary(&other.reply().messages), ["a 1 1"]);
    assert_eq!(stream.take(9).iter().map(|polled| polled.messages.len()).sum::<usize>(), 9);
}

#[test]
fn a_poll_waits_no_longer_than_the_limit() {
    let (_weir, client) = start(&["--queue-max-wait=50ms"]);
    assert_eq!(client.downstream().ask(poll("q", 1)).messages, []);
}

#[test]
fn rivals_that_fail_and_vanish_finish_every_message_once() {
    const COUNT: usize = 1000;
    let (weir, client) = start(&["--threads=3"]);
    let all: Vec<_> = (0..COUNT).map(|n| format!("{n:04}")).collect();
    let finished = std::sync::Mutex::new(Vec::new());
    let work = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let until = std::time::Instant::now() + crate::support::PATIENCE;
        while finished.lock().unwrap().len() < COUNT && std::time::Instant::now() < until {
            let client = Client::new(&weir);
            let mut stream = client.downstream();
            let polled = stream
                .ask(QueuesDownstreamRequest { wait_timeout: 5, ..poll("q", random.i32(1..30)) });
            for message in &polled.messages {
                let kinds = [Down::AckRange, Down::AckRange, Down::NAckRange, Down::ReQueueRange];
                let Some(&kind) = kinds.get(random.usize(..5)) else { continue };
                let asked = settle(kind, &polled, &[attributes(message).sequence as i64]);
                stream.send(QueuesDownstreamRequest { re_queue_channel: "q".into(), ..asked });
                if kind == Down::AckRange {
                    finished.lock().unwrap().push(text(&message.body).to_owned());
                }
            }
            stream.assert_quiet();
        }
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|seed| _ = scope.spawn(move || work(seed)));
        for bodies in all.chunks(50) {
            client.fill("q", &Vec::from_iter(bodies.iter().map(String::as_str)));
        }
    });
    let mut finished = finished.into_inner().unwrap();
    finished.sort();
    assert_eq!((finished, client.queues("q")[0].waiting), (all, 0));
}

#[test]
fn what_one_stream_has_out_is_bounded_however_it_polls() {
    let (_weir, client) = start(&[]);
    let mut stream = client.downstream();
    (0..40).for_each(|_| _ = stream.send(poll("idle", 1)));
    client.fill("q", &[&*"x".repeat(10 << 10); 100]);
    assert_eq!(stream.ask(poll("q", 100)).messages.len(), 12);

    let (mut stream, body) = (client.downstream(), "x".repeat(65 << 20));
    for _ in 0..4 {
        client.fill("big", &[&body]);
        assert_eq!(stream.ask(poll("big", 1)).messages.len(), 1);
    }
    assert_eq!(number(&stream.ask(poll("big", 1)).error), 122);
}
