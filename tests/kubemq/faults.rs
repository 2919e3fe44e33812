//! A low disk, and a shutdown.

use crate::client::*;

/// What `grpc.health.v1` answers with.
#[derive(prost::Message)]
struct Health {
    #[prost(int32, tag = 1)]
    status: i32,
}

#[test]
fn low_disk_refuses_only_what_would_be_stored() {
    const NOT_SERVING: i32 = 2;
    let (mut weir, client) = start(&[]);
    client.fill("q", &["a", "b"]);
    weir.flags.push("--min-free-disk=1000PB".into());
    let client = restart(&mut weir);
    let mut listener = client.listen("e", "");

    let refused = client.try_send(message("new;events:e", "x")).error;
    assert!(refused.starts_with("Error 130: ") && refused.contains("low disk space"), "{refused}");
    assert_eq!(
        number(&client.unary::<Empty>("SendEvent", stored("s", "x")).unwrap_err().text),
        130
    );
    let mut stream = client.open::<EventResult>("SendEventsStream");
    (0..20).for_each(|_| _ = stream.send(stored("s", "x")).send(event("e", "live")));
    assert!(stream.half_close().take(20).iter().all(|result| number(&result.error) == 130));
    assert_eq!((stream.end().code, bodies(&listener.take(20))), (OK, vec!["live"; 20]));
    wait_until("it is reported", || {
        client.unary::<Health>("grpc.health.v1.Health/Check", Empty {}).unwrap().status
            == NOT_SERVING
    });

    assert!(!client.hold("q").0.ask(step(Step::RejectMessage, "", 1)).is_error);
    assert_eq!(client.drain("q"), ["b 2 1", "a 3 2"]);
    assert_eq!((client.queues("").len(), client.list("events_store", "").len()), (1, 0));
}

#[test]
fn shutdown_ends_every_call_and_gives_held_messages_back() {
    let (mut weir, client) = start(&[]);
    client.fill("q", &["a", "b", "c"]);
    let (mut held, _) = client.hold("q");
    let mut polled = client.downstream();
    polled.ask(poll("q", 1));
    let mut receiving = client
        .start::<ReceiveQueueMessagesResponse>("ReceiveQueueMessages", receive("empty", 1, 600));
    let mut responder = client.serve(SubscribeType::Queries, "a", "");
    let mut asking = client.request(query("a", "x"));
    responder.reply();
    let (mut live, mut kept) =
        (client.listen("e", ""), client.subscribe(replay("s", Start::StartNewOnly, 0)));
    let mut sending =
        ["SendEventsStream", "QueuesUpstream"].map(|name| client.open::<Empty>(name).accepted());
    client.await_receivers("empty", 1);

    assert!(weir.terminate().success());
    assert_eq!(receiving.reply().messages, []);
    let ends = [held.end(), polled.end(), responder.end(), asking.end(), live.end(), kept.end()];
    for status in ends.into_iter().chain(sending.iter_mut().map(Call::end)) {
        assert_eq!((status.code, number(&status.text)), (UNAVAILABLE, 409));
    }
    assert_eq!(restart(&mut weir).drain("q"), ["a 1 1", "b 2 1", "c 3 1"]);
}

#[test]
fn a_connection_that_never_finishes_its_greeting_is_closed() {
    use std::io::{Read, Write};
    let (weir, _client) = start(&[]);
    let mut socket = std::net::TcpStream::connect(&weir.kubemq).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    socket.write_all(b"PRI * HTTP").unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}
