//! Lists, changes and refusals.

use serde_json::json;

use crate::support::{Weir, wait_until};

#[test]
fn lists_are_searched_sorted_and_paged() {
    let weir = Weir::start();
    for (topic, depth) in [("a", 1), ("Big-b", 3), ("big-c", 2)] {
        weir.api(&format!("POST channel?topic={topic}&channel=work"), "");
        (0..depth).for_each(|_| weir.publish(topic, "x"));
    }
    assert_eq!(weir.listed("topics?sort=-depth", "name"), ["Big-b", "big-c", "a"]);
    assert_eq!(weir.listed("channels?q=BIG&sort=depth", "topic"), ["big-c", "Big-b"]);
    let page = weir.api("GET channels?sort=depth&offset=1&limit=1", "");
    assert_eq!(json!([page["total"], page["items"][0]["topic"]]), json!([3, "big-c"]));
    let totals = weir.api("GET overview", "");
    assert_eq!(json!([totals["topics"], totals["depth"], totals["health"]]), json!([3, 6, "OK"]));
    assert!(totals["oldest_age_ms"].is_u64());
}

#[test]
fn any_name_is_taken_as_it_is() {
    let weir = Weir::start();
    let (name, query) = ("../<b>é & ?", "topic=..%2F%3Cb%3E%C3%A9+%26+%3F");
    weir.api(&format!("POST channel?{query}&channel=default"), "");
    weir.api(&format!("POST pause?{query}&channel=default"), "");
    let channel = weir.api(&format!("GET channel?{query}&channel=default"), "");
    assert_eq!(json!([channel["topic"], channel["paused"]]), json!([name, true]));
    weir.api(&format!("DELETE topic?{query}"), "");
    assert!(weir.listed("topics", "name").is_empty());
}

#[test]
fn bad_input_is_refused_with_its_cause_and_changes_nothing() {
    let weir = Weir::start();
    weir.api("POST channel?topic=t&channel=c", "");
    weir.publish("t", "x");
    let before = weir.api("GET definitions", "");
    let policy = "PUT policy?name=p";
    for (request, body, status, cause) in [
        ("POST purge?topic=t&chanel=c", "", 400, "\"chanel\" is not a parameter"),
        ("POST purge?topic=t&topic=u", "", 400, "given twice"),
        ("DELETE channel?topic=t", "", 400, "channel is required"),
        ("DELETE namespace", "", 400, "namespace is required"),
        ("GET topic?topic=u", "", 404, "there is no topic \"u\""),
        ("POST purge?topic=t&channel=d", "", 404, "try \"c\""),
        ("POST topic?topic=u&namespace=v", "", 404, "there is no namespace"),
        ("POST topic?topic=", "", 400, "is not a name"),
        ("POST channel?topic=u&channel=a+b", "", 400, "not a channel's name"),
        ("GET topics?sort=size", "", 400, "only by name"),
        ("GET topics?limit=-1", "", 400, "whole number"),
        ("GET messages?topic=t&channel=c&limit=1001", "", 400, "from 1 to 1000"),
        ("GET messages?topic=t&channel=c&state=lost", "", 400, "must be one of"),
        ("GET messages?topic=t&state=ready", "", 400, "takes the parameter channel"),
        ("POST messages?topic=t", "hello", 400, "not JSON"),
        ("POST messages?topic=t", r#"[{"body":"a"},{}]"#, 400, "either body or"),
        (
            "POST messages?topic=t",
            r#"{"body":"a","raw":{"attributes":"Aw==","label":""}}"#,
            400,
            "raw is not",
        ),
        ("POST discard?topic=t&channel=c&offsets=3-1", "", 400, "such as 7,9-12"),
        ("POST bury?topic=t&channel=c&offsets=0", "", 409, "nowhere to go"),
        ("POST rewind?topic=t&channel=c&offset=0", "", 409, "keeps no finished messages"),
        ("POST redrive?topic=t&channel=c&offsets=0", "", 400, "takes from"),
        ("POST exchange?exchange=x", r#"{"kind":"random"}"#, 400, "kind must be"),
        ("DELETE exchange?exchange=amq.topic", "", 409, "every vhost"),
        ("POST binding", r#"{"source":"x","destination":"t"}"#, 404, "no exchange"),
        ("DELETE client?id=9", "", 404, "no client 9"),
        (policy, r#"{"topic":"t"}"#, 400, "sets nothing"),
        (policy, r#"{"max_length":1}"#, 400, "needs topic"),
        (policy, r#"{"topic":"t","max_lenght":1}"#, 400, "unknown field `max_lenght`"),
        (policy, r#"{"topic":"re:(","max_length":1}"#, 400, "unclosed group"),
        (policy, r#"{"topic":"t","max_attempts":0}"#, 400, "at least 1"),
        (policy, r#"{"topic":"t","dead_letter":"t"}"#, 400, "that they died in"),
        (policy, r#"{"topic":"*","dead_letter":"{topic}"}"#, 400, "text of its own"),
        (policy, r#"{"topic":"t","dead_letter":"{queue}.dead"}"#, 400, "only placeholders"),
        (policy, r#"{"topic":"t","channel":"c","retention":{}}"#, 400, "cannot name channels"),
        (policy, r#"{"name":"q","topic":"t","max_length":1}"#, 400, "not the query's"),
    ] {
        let reply = weir.ask(request, body);
        let detail = reply.json()["detail"].as_str().unwrap().to_owned();
        assert!(reply.status == status && detail.contains(cause), "{request} {body}: {reply:?}");
    }
    assert_eq!((weir.api("GET definitions", ""), weir.owed("t", "c")), (before, Some(1)));
}

#[test]
fn exchanges_and_bindings_are_made_listed_and_removed() {
    let weir = Weir::start();
    weir.api("POST channel?topic=q&channel=default", "");
    weir.api("POST exchange?exchange=x", json!({"kind": "headers"}));
    weir.api("POST binding", json!({"source": "x", "destination": "q", "arguments": {"n": 1}}));
    let messages = json!([{"body": "a", "headers": {"n": 1}}, {"body": "b", "headers": {"n": 2}}]);
    assert_eq!(weir.api("POST messages?exchange=x", messages)["published"], 1);
    assert_eq!(weir.listed("exchanges?q=x&sort=-bindings&limit=1", "name"), ["x"]);
    weir.api("DELETE binding", &weir.api("GET bindings?topic=q", "")["items"][0]);
    assert!(weir.listed("bindings", "source").is_empty());
    weir.api("DELETE exchange?exchange=x", "");
}

#[test]
fn a_client_is_found_by_what_it_holds_and_disconnected() {
    let weir = Weir::start();
    let mut worker = weir.connect().identify(r#"{"client_id":"worker-1"}"#).subscribe("t", "c", 1);
    let _idle = weir.subscribe("other", "c", 1);
    weir.publish("t", "x");
    worker.message();
    let id = weir.listed("messages?topic=t&channel=c&state=in_flight", "client").remove(0);
    assert_eq!(weir.listed("clients?topic=t&channel=c", "id"), std::slice::from_ref(&id));
    let client = weir.api(&format!("GET client?id={id}"), "");
    assert_eq!(
        json!([client["name"], client["protocol"], client["in_flight"]]),
        json!(["worker-1", "nsq", 1])
    );
    weir.operate(&format!("disconnect {id}")).succeeds();
    wait_until("it is ready again", || {
        weir.listed("messages?topic=t&channel=c", "state") == ["ready"]
    });
}
