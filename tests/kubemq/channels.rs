//! Creating, listing and deleting channels.

use crate::client::*;

const KINDS: [&str; 5] = ["events", "events_store", "commands", "queries", "queues"];

fn names(client: &Client, kind: &str, search: &str) -> Vec<String> {
    client.list(kind, search).iter().map(|item| item["name"].as_str().unwrap().into()).collect()
}

#[test]
fn each_pattern_has_its_own_channels_and_stored_ones_last() {
    let (mut weir, client) = start(&[]);
    for kind in KINDS {
        assert_eq!(client.manage("list-channels", kind, "").body, "[]");
        for (action, name) in
            [("create", "a.one"), ("create", "a.two"), ("create", "b"), ("delete", "a.two")]
        {
            let reply = client.manage(&format!("{action}-channel"), kind, name);
            assert!(reply.executed && reply.error.is_empty());
        }
        assert_eq!(names(&client, kind, ""), ["a.one", "b"]);
        assert_eq!(names(&client, kind, ".on"), ["a.one"]);
    }
    let client = restart(&mut weir);
    assert_eq!(KINDS.map(|kind| names(&client, kind, "").len()), [0, 2, 0, 0, 2]);
    for (action, kind, name) in
        [("purge", "queues", "b"), ("create-channel", "x", "b"), ("create-channel", "queues", "")]
    {
        let reply = client.manage(action, kind, name);
        assert!(!reply.executed && !reply.error.is_empty());
    }
}

#[test]
fn deleting_drops_messages_and_ends_what_waits() {
    let (_weir, client) = start(&[]);
    client.fill("q", &["a", "b"]);
    client.store("s", ["a"]);
    let (mut held, _) = client.hold("q");
    let mut polling = client.downstream();
    polling.send(poll("q", 5));
    client.await_receivers("q", 2);
    let mut reader = client.subscribe(replay("s", Start::StartNewOnly, 0));
    client.manage("delete-channel", "queues", "q");
    client.manage("delete-channel", "events_store", "s");
    assert_eq!((polling.reply().messages.len(), reader.end().code), (0, UNAVAILABLE));

    client.fill("q", &["new"]);
    held.ask(step(Step::RejectMessage, "", 1));
    assert_eq!(client.drain("q"), ["new 1 1"]);
}
