//! What policies and rewinding mean to KubeMQ clients.

use serde_json::json;

use crate::client::*;

#[test]
fn a_full_queue_refuses_only_the_messages_that_do_not_fit() {
    let (weir, client) = start(&[]);
    weir.api("PUT policy?name=p", json!({"topic": "small", "max_length": 2}));
    let batch = [("small", "a"), ("other", "b"), ("small", "c"), ("small", "d"), ("other", "e")];
    let results = client.batch(batch.map(|(queue, body)| message(queue, body)).into()).results;
    let refused: Vec<_> = results.iter().map(|result| result.is_error).collect();
    assert_eq!(refused, [false, false, false, true, false]);
    assert!(results[3].error.contains("is full"), "{}", results[3].error);
    assert_eq!(
        [client.drain("small"), client.drain("other")],
        [["a 1 1", "c 2 1"], ["b 1 1", "e 2 1"]]
    );
}

#[test]
fn a_position_is_rewound_while_its_reader_is_connected() {
    let (weir, client) = start(&[]);
    client.store("s", ["a", "b", "c"]);
    for group in ["", "audit"] {
        let mut reader = client
            .subscribe(Subscribe { group: group.into(), ..replay("s", Start::StartFromFirst, 0) });
        assert_eq!(bodies(&reader.take(3)), ["a", "b", "c"]);
        let positions =
            weir.api("GET topic?namespace=events-store&topic=s", "")["positions"].clone();
        let name = positions.as_array().unwrap().last().unwrap()["name"]
            .as_str()
            .unwrap()
            .replace(' ', "+");
        let moved = weir.api(
            &format!("POST rewind?namespace=events-store&topic=s&position={name}&offset=1"),
            "",
        );
        assert_eq!(moved, json!({"offset": 1, "replayed": 2}));
        assert_eq!(bodies(&reader.take(2)), ["b", "c"]);
    }
    weir.operate("rewind s --store --position nobody --to first")
        .fails_with("there is no position");
}

#[test]
fn a_policy_replaces_a_stores_retention() {
    let (weir, client) = start(&[]);
    client.store("s", ["a", "b", "c"]);
    weir.operate("policy set p --store --topic * --retain-count 1").succeeds();
    wait_until("it is trimmed", || {
        weir.listed("messages?namespace=events-store&topic=s", "body") == ["c"]
    });
    weir.operate("policy set p --store --topic * --ttl 1m").fails_with("can set only retention");
}

#[test]
fn subjects_are_listed_with_their_subscribers() {
    let (weir, client) = start(&[]);
    let mut listener = client.listen("a.*", "");
    client.emit(event("a.b", "tea"));
    listener.take(1);
    let facts = |field| weir.listed("subjects", field);
    assert_eq!(
        json!([facts("name"), facts("subscribers"), facts("message_count")]),
        json!([["a.*", "a.b"], [1, 0], [0, 1]])
    );
}
