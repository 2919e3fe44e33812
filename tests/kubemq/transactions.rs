//! `StreamQueueMessage`: one message at a time, with a visibility timeout.

use crate::client::*;

type Asked = StreamQueueMessagesRequest;

#[test]
fn a_settlement_that_was_answered_survives_a_kill() {
    let modified = Some(message("other", "changed"));
    let cases: [(_, &[_], &[_]); 5] = [
        (step(Step::AckMessage, "", 1), &["b 2 1"], &[]),
        (step(Step::RejectMessage, "", 1), &["b 2 1", "a 3 2"], &[]),
        (step(Step::ResendMessage, "q", 0), &["b 2 1", "a 3 1"], &[]),
        (step(Step::ResendMessage, "other", 0), &["b 2 1"], &["a 1 1"]),
        (
            Asked { modified_message: modified, ..step(Step::SendModifiedMessage, "", 0) },
            &["b 2 1"],
            &["changed 1 1"],
        ),
    ];
    for (asked, left, moved) in cases {
        let (mut weir, client) = start(&[]);
        client.fill("q", &["a", "b"]);
        let (mut call, _) = client.hold("q");
        let reply = call.ask(asked);
        assert_eq!((reply.is_error, reply.message, call.end().code), (false, None, OK));
        let client = restart(&mut weir);
        assert_eq!(client.drain("q"), left);
        assert_eq!(client.drain("other"), moved);
    }
}

#[test]
fn an_empty_wait_ends_the_stream() {
    let (_weir, client) = start(&[]);
    let mut call = client.open::<StreamQueueMessagesResponse>("StreamQueueMessage");
    let reply = call.ask(Asked { wait_time_seconds: 0, ..step(Step::ReceiveMessage, "q", 0) });
    assert_eq!(reply.error, "Error 138: no new message in queue, wait time expired");
    assert_eq!((reply.stream_request_type_data(), call.end().code), (Step::ReceiveMessage, OK));
}

#[test]
fn visibility_is_set_and_not_added_and_runs_out_even_after_a_half_close() {
    let (_weir, client) = start(&[]);
    client.fill("q", &["a"]);
    let (mut call, held) = client.hold("q");
    let shorten = Asked {
        request_id: "latest".into(),
        visibility_seconds: 1,
        ..step(Step::ModifyVisibility, "", 0)
    };
    let before = unix_nanos();
    assert!(!call.ask(shorten).is_error);
    let unprompted = call.half_close().reply();
    assert!(unix_nanos() - before >= 1_000_000_000);
    assert_eq!(unprompted.error, "Error 129: current visibility timer expired");
    assert_eq!(
        (&*unprompted.request_id, unprompted.stream_request_type_data()),
        ("latest", Step::ModifyVisibility)
    );
    assert_eq!(call.end().code, OK);
    let again = client.take("q", 1);
    assert_eq!((&*summary(&again)[0], &again[0].message_id), ("a 2 2", &held.message_id));
}

#[test]
fn an_extension_outlasts_the_first_timeout() {
    let (_weir, client) = start(&["--queue-default-visibility=1s"]);
    client.fill("q", &["a", "b"]);
    let (mut extended, _) = client.hold("q");
    assert!(
        !extended
            .ask(Asked { visibility_seconds: 600, ..step(Step::ModifyVisibility, "", 0) })
            .is_error
    );
    assert_eq!(number(&client.hold("q").0.reply().error), 129);
    assert!(!extended.ask(step(Step::AckMessage, "", 1)).is_error);
    assert_eq!(client.drain("q"), ["b 3 2"]);
}

#[test]
fn a_vanished_client_has_failed_its_message() {
    let (weir, client) = start(&["--kubemq-keepalive=250ms"]);
    client.send(ruled("q", "a", attempts(3, "dead")));
    for (way, attempt) in [("cancel", 1), ("cut", 2), ("silence", 3)] {
        let other = Client::new(&weir);
        let (call, held) = other.hold("q");
        assert_eq!(attributes(&held).receive_count, attempt);
        let _frozen = (way == "silence").then(|| other.freeze());
        match way {
            "cancel" => drop(call),
            "cut" => drop(other),
            _ => {}
        }
        client.await_receivers("q", 0);
    }
    assert_eq!(summary(&client.take("dead", 1)), ["a 1 1"]);
}

#[test]
fn an_ack_counts_even_if_its_client_leaves_at_once() {
    let (_weir, client) = start(&[]);
    client.fill("q", &["a"]);
    let (mut call, _) = client.hold("q");
    call.send(step(Step::AckMessage, "", 1));
    // A reset would discard what the client has not yet written.
    client.queues("q");
    drop(call);
    client.await_receivers("q", 0);
    assert_eq!(client.queues("q")[0].waiting, 0);
}
