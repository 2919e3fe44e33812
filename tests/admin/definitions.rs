//! Export and import.

use serde_json::{Value, json};

use crate::support::Weir;

fn rabbitmqs() -> Value {
    json!({
        "rabbit_version": "4.1.0",
        "users": [{"name": "ann", "password_hash": "x", "tags": ["administrator"]}],
        "parameters": [],
        "vhosts": [{"name": "/"}, {"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
        "queues": [
            {"vhost": "shop", "name": "orders", "durable": true, "auto_delete": false,
             "arguments": {"x-queue-type": "quorum", "x-message-ttl": 60000}},
            {"vhost": "shop", "name": "log", "durable": true, "type": "stream", "arguments": {"x-max-age": "7D"}},
        ],
        "exchanges": [
            {"vhost": "shop", "name": "events", "type": "topic", "arguments": {"alternate-exchange": "amq.fanout"}},
            {"vhost": "shop", "name": "later", "type": "x-delayed-message"},
        ],
        "bindings": [
            {"vhost": "shop", "source": "events", "destination": "orders", "destination_type": "queue", "routing_key": "order.*"},
            {"vhost": "shop", "source": "amq.fanout", "destination": "log", "destination_type": "queue"},
            {"vhost": "shop", "source": "later", "destination": "orders", "destination_type": "queue"},
        ],
        "policies": [
            {"vhost": "shop", "name": "cap", "pattern": "^ord", "apply-to": "queues", "priority": 2,
             "definition": {"max-length": 100, "delivery-limit": 2, "dead-letter-exchange": "events", "ha-mode": "all"}},
        ],
    })
}

#[test]
fn rabbitmqs_file_is_imported_and_what_is_left_out_is_named() {
    let (weir, file) = (Weir::start(), rabbitmqs().to_string());
    let created = "bindings 2, exchanges 1, namespaces 1, policies 1, topics 2; 1 already there\n";
    let trial =
        weir.operate_with_input("definitions import - --dry-run", file.as_bytes()).succeeds();
    assert_eq!(
        (trial, weir.listed("namespaces", "name").len()),
        (format!("would create {created}"), 1)
    );
    let mut import = weir.operate_with_input("definitions import -", file.as_bytes());
    assert_eq!(import.succeeds(), format!("created {created}"));
    for left_out in [
        "\"users\" is not imported",
        "\"later\" and its bindings",
        "\"ha-mode\" is left out",
        "classic, not quorum",
    ] {
        assert!(import.read("stderr").contains(left_out), "{left_out}");
    }

    let rules = json!({"ttl_ms": 60000, "max_length": 100, "overflow": "drop-oldest", "max_attempts": 3, "dead_letter_exchange": "events"});
    assert_eq!(
        weir.api("GET channel?namespace=shop&topic=orders&channel=default", "")["rules"],
        rules
    );
    for key in ["order.new", "other"] {
        weir.api(
            &format!("POST messages?namespace=shop&exchange=events&key={key}"),
            json!({"body": key}),
        );
    }
    assert_eq!(
        weir.listed("messages?namespace=shop&topic=orders&channel=default", "body"),
        ["order.new"]
    );
    assert_eq!(weir.listed("messages?namespace=shop&topic=log", "body"), ["other"]);
}

#[test]
fn an_export_makes_another_node_the_same_however_it_was_saved() {
    let first = Weir::start();
    first.api("POST definitions", rabbitmqs());
    for request in [
        "POST channel?topic=t&channel=c",
        "POST pause?topic=t&channel=c",
        "POST topic?namespace=events-store&topic=é",
    ] {
        first.api(request, "");
    }
    first.operate("policy set keep --topic t* --retain 1h --max-attempts 2").succeeds();
    let _passing = first.subscribe("t", "watch#ephemeral", 0);
    let export = first.operate("definitions export").succeeds();
    assert!(!export.contains("ephemeral"));

    let (second, file) = (Weir::start(), format!("\u{feff}{}", export.replace('\n', "\r\n")));
    second.operate_with_input("definitions import -", file.as_bytes()).succeeds();
    assert_eq!(second.operate("definitions export").succeeds(), export);
    let again = second.operate_with_input("definitions import -", file.as_bytes()).succeeds();
    assert!(again.starts_with("created nothing"));
}

#[test]
fn a_waiting_backlog_reaches_every_imported_channel() {
    let weir = Weir::start();
    weir.publish("t", "x");
    let topic = json!({"name": "t", "channels": [{"name": "a"}, {"name": "b"}]});
    weir.api("POST definitions", json!({"weir_definitions": 1, "topics": [topic]}));
    assert_eq!([weir.owed("t", "a"), weir.owed("t", "b")], [Some(1); 2]);
}

#[test]
fn a_file_with_one_fault_changes_nothing() {
    let weir = Weir::start();
    weir.api("POST exchange?exchange=events", json!({"kind": "fanout"}));
    let before = weir.api("GET definitions", "");
    for (place, value, cause) in [
        ("/queues/0/arguments/x-message-ttl", json!("1m"), "topic \"orders\": "),
        ("/queues/0/durable", json!("yes"), "expected a boolean at line 1 column"),
        ("/queues/1/name", json!("orders"), "has it twice"),
        ("/queues/1/vhost", json!("nowhere"), "there is no namespace"),
        ("/exchanges/0/vhost", json!("/"), "is not the same"),
        ("/bindings/0/destination", json!("nowhere"), "there is no topic \"nowhere\""),
        ("/policies/0/pattern", json!("(?!a)"), "policy \"cap\": "),
        ("/policies/0/definition/max-length", json!(-1), "not a value for max-length"),
        ("", json!({"topics": []}), "weir_definitions"),
        ("", json!({"weir_definitions": 2}), "format 2"),
        ("", json!([]), "not RabbitMQ's"),
    ] {
        let mut file = rabbitmqs();
        *file.pointer_mut(place).unwrap() = value;
        weir.operate_with_input("definitions import -", file.to_string().as_bytes())
            .fails_with(cause);
    }
    weir.operate("definitions import absent.json").fails_with("cannot read absent.json");
    assert_eq!(weir.api("GET definitions", ""), before);
}

#[test]
fn an_import_drops_nothing_under_a_setting_that_the_same_file_overrides() {
    let weir = Weir::start();
    weir.api("POST channel?topic=old&channel=default", "");
    ["old", "new"]
        .into_iter()
        .for_each(|topic| _ = weir.post(&format!("/mpub?topic={topic}"), "a\nb"));
    let file = json!({
        "queues": [{"name": "new", "arguments": {"x-overflow": "reject-publish"}}],
        "policies": [
            {"name": "all", "pattern": ".*", "definition": {"max-length": 1}},
            {"name": "big", "pattern": "^old$", "priority": 1, "definition": {"max-length": 9}},
        ],
    });
    weir.api("POST definitions", file);
    assert_eq!([weir.owed("old", "default"), weir.owed("new", "default")], [Some(2); 2]);
}

#[test]
fn a_policy_that_only_shields_queues_from_another_gets_a_warning() {
    let file = json!({"policies": [
        {"name": "all", "pattern": ".*", "definition": {"message-ttl": 1}},
        {"name": "keep", "pattern": "^keep", "priority": 1, "definition": {"queue-mode": "lazy"}},
    ]});
    let report = Weir::start().api("POST definitions?dry_run=true", file);
    assert!(report["warnings"].to_string().contains("where policies overlap"));
}
