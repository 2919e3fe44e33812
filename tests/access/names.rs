//! A right on some names reaches no others, however a protocol can name them.

use serde_json::{Value, json};

use crate::amqp::{self, Closed, DURABLE, EXCLUSIVE, NO_PROPERTIES, Property, Put};
use crate::kubemq::*;
use crate::support::http_as;
use crate::{add_user, amqp_as, api, kubemq_as, nsq_as};

fn guarded() -> (Weir, String) {
    let weir = Weir::guarded(&["--queue-default-wait=0", "--amqp-vhost=other"]);
    amqp_as(&weir, &weir.secret).unwrap().fill("own.q", &["a"]).fill("hidden", &["b"]);
    let ann = add_user(&weir, "ann", "admin:own.*");
    (weir, ann)
}

#[test]
fn lists_show_only_what_may_be_read() {
    let (weir, ann) = guarded();
    let mut other = nsq_as(&weir, &weir.secret);
    other.send_with("PUB hidden", "x").ok().send_with("PUB own.q", "x").ok();
    let _other = other.subscribe("hidden", "c", 0);
    wait_until("the lookupd knows both", || {
        http_as(&weir.secret, &weir.lookupd_http, "GET", "/topics", b"").body.contains("hidden")
    });
    for (port, paths) in [
        (&weir.http, "/stats /stats?format=json /metrics"),
        (&weir.lookupd_http, "/topics /nodes"),
        (
            &weir.admin,
            "/metrics /api/v1/topics /api/v1/channels /api/topics /api/nodes /api/counter",
        ),
    ] {
        for path in paths.split(' ') {
            let body = http_as(&ann, port, "GET", path, b"").body;
            assert!(body.contains("own.q") && !body.contains("hidden"), "{path}: {body}");
        }
    }
    let client = kubemq_as(&weir, &ann);
    assert_eq!((client.queues("").len(), client.list("queues", "").len()), (1, 1));
    for (method, path) in
        [("POST", "/topic/empty?topic=hidden&topic=own.q"), ("GET", "/config/bind")]
    {
        assert_eq!(http_as(&ann, &weir.http, method, path, b"").status, 403, "{path}");
    }
    assert_eq!(http_as(&ann, &weir.lookupd_http, "GET", "/lookup?topic=hidden", b"").status, 403);
}

#[test]
fn kubemq_checks_routes_dead_letters_resends_and_wildcards() {
    let (weir, ann) = guarded();
    let client = kubemq_as(&weir, &ann);
    for refused in [
        message("own.q;hidden", "x"),
        message("own.q;events:hidden", "x"),
        ruled("own.q", "x", attempts(1, "hidden")),
    ] {
        assert_eq!(number(&client.try_send(refused).error), 412);
    }
    let (mut held, _) = client.hold("own.q");
    assert_eq!(number(&held.ask(step(Step::ResendMessage, "hidden", 0)).error), 412);
    for (name, allowed) in
        [("own.*", true), ("own.a.>", true), ("*.q", false), (">", false), ("own*", false)]
    {
        let asked = subscription(SubscribeType::Events, name, "");
        assert_eq!(
            client.start::<Empty>("SubscribeToEvents", asked).refusal().is_none(),
            allowed,
            "{name}"
        );
    }
    assert_eq!(weir.owed("hidden", "default"), Some(1));
}

#[test]
fn amqp_checks_copies_dead_letters_and_vhosts() {
    let (weir, ann) = guarded();
    let connect = || amqp_as(&weir, &ann).unwrap();
    let mut keys = amqp::BytesMut::from(&b"S"[..]);
    keys.put_long("hidden");
    let headers = amqp::table(&[("CC", amqp::Value { kind: b'A', bytes: &keys })]);
    let mut client = connect();
    client.raw(client.message("", "own.q", NO_PROPERTIES, "x")).assert_quiet();
    let copied = client.message("", "own.q", &amqp::property(Property::Headers, &headers), "x");
    assert_eq!(client.raw(copied).closed(), Closed::Channel(403));

    let text = amqp::Value::text;
    let to_hidden =
        [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("hidden"))];
    for (name, flags) in [("own.new", DURABLE), ("", EXCLUSIVE)] {
        assert_eq!(connect().declare(name, flags, &to_hidden), Err(Closed::Channel(403)));
    }
    assert_eq!(connect().declare("hidden", amqp::PASSIVE, &[]), Err(Closed::Channel(403)));
    // A queue of one's own takes no right, and the empty name is the last one declared.
    let mut own = connect();
    own.declare("", EXCLUSIVE, &[]).unwrap();
    own.consume("");

    let confined =
        json!({"password": "pw", "grants": [{"right": "admin", "pattern": "*", "vhost": "other"}]});
    assert_eq!(api(&weir, "PUT", "/user?name=bob", confined).status, 200);
    let hello = |vhost| amqp::Hello { response: "\0bob\0pw", vhost, ..amqp::HELLO }.to(&weir);
    hello("other").unwrap().fill("hidden", &["x"]);
    assert_eq!(hello("/").err(), Some(Closed::Connection(530)));
    assert_eq!(http_as("bob:pw", &weir.admin, "GET", "/api/v1/users", b"").status, 403);
    assert_eq!(
        api(&weir, "GET", "/channel?topic=hidden&channel=default", Value::Null).json()["depth"],
        1
    );
}
