//! Each error's number, and whether it comes as a status or in-band.

use prost::Message;

use crate::client::*;

const BAD_NAMES: [(&str, u16); 5] =
    [("", 102), ("a.", 119), ("a b", 108), ("a.*", 107), (">", 107)];

#[track_caller]
fn status(client: &Client, method: &str, request: impl Message) -> u16 {
    let status = client.start::<Empty>(method, request).end();
    assert_eq!(status.code, INTERNAL, "{status:?}");
    number(&status.text)
}

#[test]
fn a_bad_event_is_a_status_alone_and_in_band_on_a_stream() {
    let (_weir, client) = start(&[]);
    let mut stream = client.open::<EventResult>("SendEventsStream");
    for make in [event, stored] {
        let mut cases: Vec<_> = BAD_NAMES.map(|(name, error)| (make(name, "x"), error)).into();
        cases.push((Event { client_id: String::new(), ..make("", "") }, 101));
        cases.extend([(make("a", ""), 110), (make(&"n".repeat(1025), "x"), 102)]);
        for (event, error) in cases {
            assert_eq!(status(&client, "SendEvent", event.clone()), error);
            let result = stream.ask(Event { event_id: "id".into(), ..event });
            assert_eq!(
                (&*result.event_id, result.sent, number(&result.error)),
                ("id", false, error)
            );
        }
    }
    assert!(stream.ask(stored("a", "x")).sent);
    client.emit(Event { tags: [("only".into(), "tags".into())].into(), ..event("a", "") });
}

#[test]
fn a_bad_subscription_is_a_status() {
    let (_weir, client) = start(&[]);
    let live = |channel| subscription(SubscribeType::Events, channel, "");
    for (asked, error) in [
        (Subscribe { client_id: String::new(), ..live("") }, 101),
        (Subscribe { group: "g".repeat(1025), ..live("a") }, 101),
        (live(""), 102),
        (live("a."), 119),
        (live("a b"), 108),
        (live("a.>.b"), 107),
        (Subscribe { events_store_type_data: 1, ..live("a") }, 118),
        (replay("a.*", Start::StartNewOnly, 0), 107),
        (replay("a", Start::Undefined, 0), 111),
        (replay("a", Start::StartAtSequence, 0), 112),
        (replay("a", Start::StartAtTime, -1), 113),
        (replay("a", Start::StartAtTimeDelta, 0), 114),
        (subscription(SubscribeType::Undefined, "a", ""), 207),
        (subscription(SubscribeType::Commands, "a", ""), 207),
    ] {
        assert_eq!(status(&client, "SubscribeToEvents", asked), error);
    }
    assert_eq!(status(&client, "SubscribeToRequests", live("a")), 207);
    assert_eq!(client.list("events_store", "").len(), 0);
}

#[test]
fn a_bad_request_or_response_is_a_status() {
    let (_weir, client) = start(&[]);
    let good = || query("a", "x");
    let others = [
        (Request { client_id: String::new(), ..good() }, 101),
        (Request { timeout: 0, ..good() }, 109),
        (query("a", ""), 115),
        (Request { cache_key: "k".into(), ..good() }, 116),
        (Request { request_type_data: 0, ..good() }, 206),
    ];
    for (request, error) in
        BAD_NAMES.map(|(name, n)| (query(name, "x"), n)).into_iter().chain(others)
    {
        assert_eq!(status(&client, "SendRequest", request), error);
    }
    let good =
        || response(&Request { request_id: "1".into(), reply_channel: "r".into(), ..good() }, "");
    for (response, error) in [
        (Response { client_id: String::new(), ..good() }, 101),
        (Response { reply_channel: String::new(), ..good() }, 102),
        (Response { request_id: String::new(), ..good() }, 117),
    ] {
        assert_eq!(status(&client, "SendResponse", response), error);
    }
}

#[test]
fn a_bad_queue_message_fails_alone_and_in_band() {
    let (_weir, client) = start(&[]);
    let mut cases: Vec<_> = BAD_NAMES.map(|(name, _)| (message(name, "x"), 120)).into();
    cases.extend([
        (QueueMessage { client_id: String::new(), ..message("", "") }, 101),
        (message("q", ""), 110),
        (message(&"n".repeat(256), "x"), 120),
        (ruled("q", "x", attempts(1, "a b")), 120),
    ]);
    for value in [-1, 43_201] {
        let policies = [(expiry(value), 133), (attempts(value, ""), 134), (delay(value), 135)];
        cases.extend(policies.map(|(policy, error)| (ruled("q", "x", policy), error)));
    }
    let mut upstream = client.open::<QueuesUpstreamResponse>("QueuesUpstream");
    for (bad, error) in cases {
        assert_eq!(number(&client.try_send(bad.clone()).error), error);
        let messages = vec![message("q", "before"), bad, message("q", "after")];
        let batch = client.batch(messages.clone());
        let streamed = upstream.ask(QueuesUpstreamRequest { request_id: "r".into(), messages });
        assert!(batch.have_errors && !streamed.is_error);
        for results in [batch.results, streamed.results] {
            assert!(results.iter().map(|result| result.is_error).eq([false, true, false]));
            assert_eq!(number(&results[1].error), error);
        }
        assert_eq!(client.drain("q").len(), 4);
    }
    let empty = client.unary::<Empty>("SendQueueMessagesBatch", Empty {});
    assert_eq!(empty, Err(Status { code: UNKNOWN, text: "empty messages batch".into() }));
}

#[test]
fn a_bad_receive_is_in_band() {
    let (_weir, client) = start(&[]);
    for (asked, error) in [
        (ReceiveQueueMessagesRequest::default(), 101),
        (receive("a.*", 1, 1), 120),
        (receive("q", 0, 1), 122),
        (receive("q", 1025, 1), 122),
        (receive("q", 1, -1), 136),
        (receive("q", 1, 3601), 136),
    ] {
        let reply = client.receive(asked);
        assert_eq!((reply.is_error, number(&reply.error)), (true, error));
    }
    let long = AckAllQueueMessagesRequest { wait_time_seconds: 3601, ..ack_all("q") };
    for (asked, error) in [(Default::default(), 101), (ack_all(""), 120), (long, 136)] {
        let reply: AckAllQueueMessagesResponse =
            client.unary("AckAllQueueMessages", asked).unwrap();
        assert_eq!((reply.is_error, number(&reply.error)), (true, error));
    }
    let nameless = QueuesDownstreamRequest { client_id: String::new(), ..poll("q", 1) };
    for (asked, error) in [(nameless, 101), (poll("a b", 1), 120)] {
        let reply = client.downstream().ask(asked);
        assert_eq!((reply.is_error, number(&reply.error)), (true, error));
    }
    assert_eq!(client.queues(""), []);
}

#[test]
fn a_bad_step_is_in_band_and_leaves_the_message_held() {
    type Asked = StreamQueueMessagesRequest;
    let (_weir, client) = start(&[]);
    client.fill("q", &["a"]);
    let mut call = client.open::<StreamQueueMessagesResponse>("StreamQueueMessage");
    let mut ask = |asked: Asked| {
        let reply = call.ask(Asked { request_id: "id".into(), ..asked.clone() });
        assert_eq!(reply.request_id, "id");
        assert_eq!(reply.stream_request_type_data, asked.stream_request_type_data);
        reply.is_error.then(|| number(&reply.error))
    };
    let get = || step(Step::ReceiveMessage, "q", 0);
    let modified = |message| Asked {
        modified_message: Some(message),
        ..step(Step::SendModifiedMessage, "", 0)
    };
    for (asked, error) in [
        (Asked { client_id: String::new(), ..get() }, Some(101)),
        (step(Step::Unknown, "q", 0), Some(132)),
        (step(Step::ReceiveMessage, "a b", 0), Some(120)),
        (Asked { visibility_seconds: 43_201, ..get() }, Some(127)),
        (Asked { wait_time_seconds: -1, ..get() }, Some(136)),
        (step(Step::AckMessage, "", 1), Some(124)),
        (step(Step::RejectMessage, "", 1), Some(137)),
        (step(Step::ResendMessage, "q", 0), Some(126)),
        (modified(message("q", "x")), Some(124)),
        (step(Step::ModifyVisibility, "", 0), None),
        (get(), None),
        (get(), Some(128)),
        (step(Step::AckMessage, "", 0), Some(125)),
        (step(Step::AckMessage, "", 2), Some(125)),
        (step(Step::RejectMessage, "", 2), Some(125)),
        (Asked { visibility_seconds: -1, ..step(Step::ModifyVisibility, "", 0) }, Some(127)),
        (step(Step::ResendMessage, "new Queue", 0), Some(120)),
        (step(Step::SendModifiedMessage, "", 0), Some(131)),
        (modified(message("q", "")), Some(110)),
        (step(Step::AckMessage, "", 1), None),
    ] {
        assert_eq!(ask(asked.clone()), error, "{asked:?}");
    }
    assert_eq!((call.end().code, client.drain("q").len()), (OK, 0));
}

#[test]
fn an_oversized_message_or_an_unknown_method_ends_only_its_call() {
    let (_weir, client) = start(&["--kubemq-max-message-size=4KiB"]);
    let large = stored("a", &"x".repeat(4096));
    let refused = client.unary::<EventResult>("SendEvent", large.clone()).unwrap_err();
    assert_eq!(refused.code, RESOURCE_EXHAUSTED);
    assert!(refused.text.contains("--kubemq-max-message-size"), "{refused:?}");

    let mut stream = client.open::<EventResult>("SendEventsStream");
    assert!(stream.send(stored("a", "x")).ask(large).sent);
    assert_eq!(stream.end(), refused);
    for method in ["Nothing", "other.Service/Ping"] {
        assert_eq!(client.unary::<Empty>(method, Empty {}).unwrap_err().code, UNIMPLEMENTED);
    }
    assert_eq!(client.unary::<PingResult>("Ping", Empty {}).unwrap().version, "2.5.0");
}
