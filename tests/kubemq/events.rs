//! Live events.

use crate::client::*;

#[test]
fn an_event_arrives_whole_and_names_its_sender() {
    let (_weir, client) = start(&[]);
    client.emit(event("news", "nobody is listening"));
    let mut listener = client.listen("news", "");
    client.emit(stored("news", "another pattern"));
    let (event_id, metadata) = ("id".to_owned(), "about".to_owned());
    let mut tags: std::collections::BTreeMap<_, _> = [("k".into(), "v".into())].into();
    let sent = Event { event_id, metadata, tags: tags.clone(), ..event("news", "hello") };
    client.emit(sent.clone());
    tags.insert("x-kubemq-client-id".into(), "ann".into());
    let Event { event_id, channel, metadata, body, .. } = sent;
    let expected =
        EventReceive { event_id, channel, metadata, body, tags, timestamp: 0, sequence: 0 };
    assert_eq!(listener.reply(), expected);

    let named: EventResult = client.unary("SendEvent", event("news", "x")).unwrap();
    assert!(!named.event_id.is_empty() && listener.reply().event_id == named.event_id);
}

#[test]
fn wildcards_match_whole_tokens() {
    let (_weir, client) = start(&[]);
    let cases: [(_, &[_]); 4] = [
        ("a.*", &["a.b", "a.end"]),
        ("a.>", &["a.b", "a.b.c", "a.end"]),
        ("*.end", &["b.end", "a.end"]),
        (">", &["a", "a.b", "A.b", "a.b.c", "b.end", "a.end"]),
    ];
    let listeners = cases.map(|(pattern, expected)| (client.listen(pattern, ""), expected));
    cases[3].1.iter().for_each(|name| client.emit(event(name, "x")));
    for (mut listener, expected) in listeners {
        let names: Vec<_> = listener.take(expected.len()).into_iter().map(|e| e.channel).collect();
        assert_eq!(names, expected);
    }
}

#[test]
fn each_group_gets_one_copy_and_a_member_that_has_gone_gets_none() {
    let (weir, client) = start(&[]);
    let [mut alone, mut one, mut two] = ["", "g", "g"].map(|group| client.listen("a", group));
    let all = ["0", "1", "2", "3"];
    all.iter().for_each(|body| client.emit(event("a", body)));
    assert_eq!(bodies(&alone.take(4)), all);
    assert_eq!([bodies(&one.take(2)), bodies(&two.take(2))], [["0", "2"], ["1", "3"]]);

    let vanishing = Client::new(&weir);
    let _cut = vanishing.listen("a", "g");
    drop((alone, two, vanishing));
    let delivered = || client.list("events", "")[0]["outgoing"]["messages"].as_u64().unwrap();
    let mut other = client.listen("a", "other");
    drop(one);
    wait_until("only one subscriber is left", || {
        let before = delivered();
        client.emit(event("a", "x"));
        other.reply();
        delivered() == before + 1
    });
}

#[test]
fn a_stream_keeps_its_order_and_answers_only_stored_events() {
    let (_weir, client) = start(&[]);
    let mut listener = client.listen("*", "");
    let mut stream = client.open::<EventResult>("SendEventsStream");
    let sent: Vec<_> = (0..2000).map(|n| n.to_string()).collect();
    for (n, body) in sent.iter().enumerate() {
        stream.send(event(["a", "b", "c"][n % 3], body));
    }
    stream.send(Event { event_id: "kept".into(), ..stored("a", "x") }).half_close();
    assert_eq!((&*stream.reply().event_id, stream.end().code), ("kept", OK));
    assert_eq!(bodies(&listener.take(2000)), sent);
}

#[test]
fn a_slow_subscriber_misses_events_which_are_counted_and_logged() {
    let (weir, client) = start(&["--kubemq-subscriber-buffer=256KiB"]);
    let (mut slow, mut quick) = (client.listen("a", ""), client.listen("a", ""));
    let body = "x".repeat(32 << 10);
    for _ in 0..100 {
        client.emit(event("a", &body));
        assert_eq!(quick.reply().body, body);
    }
    let dropped = client.list("events", "")[0]["outgoing"]["dropped"].as_u64().unwrap();
    assert!((50..100).contains(&dropped), "{dropped}");
    assert_eq!(weir.log().matches("a slow subscriber to events \"a\"").count(), 1);

    slow.take(100 - dropped as usize);
    client.emit(event("a", "caught up"));
    assert_eq!(slow.reply().body, "caught up");
    wait_until("it is logged", || weir.log().contains(&format!("missed {dropped} messages")));
}

#[test]
fn a_slow_subscriber_holds_only_the_memory_of_its_own_events() {
    let (weir, client) = start(&[]);
    let resident =
        || weir.get("/stats?format=json").json()["memory"]["heap_in_use_bytes"].as_u64().unwrap();
    let (_slow, before) = (client.listen("a", ""), resident());
    let (mut stream, body) = (client.open::<EventResult>("SendEventsStream"), "x".repeat(200));
    // It comes to about 10 MiB.
    (0..40_000).for_each(|_| _ = stream.send(event("a", &body)));
    assert_eq!(stream.half_close().end().code, OK);
    let grown = resident().saturating_sub(before) >> 20;
    assert!(grown < 48, "it grew by {grown} MiB");
}
