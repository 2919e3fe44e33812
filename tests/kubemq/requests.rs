//! Commands and queries.

use std::time::{Duration, Instant};

use crate::client::*;

#[test]
fn a_request_and_its_first_response_pass_through_unchanged() {
    let (weir, client) = start(&[]);
    let responder = Client::new(&weir);
    let kinds = [
        (SubscribeType::Commands, command("a.b", "do")),
        (SubscribeType::Queries, query("a.b", "ask")),
    ];
    for (mut requests, request) in
        kinds.map(|(kind, request)| (responder.serve(kind, "a.*", ""), request))
    {
        let (span, tags) = ("span".into(), [("k".into(), "v".into())].into());
        let sent = Request { request_id: "id".into(), metadata: "m".into(), span, tags, ..request };
        let mut call = client.request(sent.clone());
        let got = requests.reply();
        assert_eq!(Request { reply_channel: String::new(), ..got.clone() }, sent);

        let (span, tags, error) = (sent.span, sent.tags, "no".into());
        let failure =
            Response { executed: false, error, timestamp: 7, span, tags, ..response(&got, "why") };
        responder.respond(failure.clone());
        responder.respond(response(&got, "second"));
        assert_eq!(call.reply(), Response { reply_channel: String::new(), ..failure });
    }
}

#[test]
fn an_unanswered_request_waits_out_its_timeout() {
    let (_weir, client) = start(&[]);
    let mut requests = client.serve(SubscribeType::Queries, "slow", "");
    for channel in ["nobody", "slow"] {
        let started = Instant::now();
        let status = client.request(Request { timeout: 150, ..query(channel, "x") }).end();
        assert_eq!(
            (status.code, &*status.text),
            (INTERNAL, "Error 301: timeout for request message")
        );
        assert!(started.elapsed() >= Duration::from_millis(150));
    }
    client.respond(response(&requests.reply(), "late"));
}

#[test]
fn a_group_shares_requests_and_equal_ids_are_not_confused() {
    let (_weir, client) = start(&[]);
    let mut members = [(); 2].map(|()| client.serve(SubscribeType::Queries, "a", "g"));
    let ask =
        |n: u8| client.request(Request { request_id: "1".into(), ..query("a", &n.to_string()) });
    let calls: Vec<_> = (0..20).map(ask).collect();
    for request in members.iter_mut().flat_map(|member| member.take(10)).rev() {
        client.respond(response(&request, text(&request.body)));
    }
    for (n, mut call) in calls.into_iter().enumerate() {
        assert_eq!(call.reply().body, n.to_string());
    }
}

fn cached(channel: &str, key: &str, cache_ttl: i32) -> Request {
    Request { cache_key: key.into(), cache_ttl, ..query(channel, "x") }
}

/// Nobody must be responding.
fn hit(client: &Client, channel: &str, key: &str) -> Option<Response> {
    client
        .request(Request { request_id: "again".into(), timeout: 1, ..cached(channel, key, 1) })
        .next()
        .ok()
}

fn answer(client: &Client, request: Request, body: &str, executed: bool) {
    let mut requests = client.serve(SubscribeType::Queries, &request.channel, "");
    let mut call = client.request(request);
    client.respond(Response { executed, ..response(&requests.reply(), body) });
    assert!(!call.reply().cache_hit);
}

#[test]
fn the_cache_keeps_executed_responses_by_channel_and_key_for_their_ttl() {
    let (_weir, client) = start(&[]);
    answer(&client, cached("a", "k", 600), "kept", true);
    answer(&client, cached("a", "failed", 600), "x", false);
    answer(&client, cached("a", "brief", 1), "x", true);
    let again = hit(&client, "a", "k").unwrap();
    assert_eq!((again.cache_hit, &*again.request_id, text(&again.body)), (true, "again", "kept"));
    assert_eq!([hit(&client, "b", "k"), hit(&client, "a", "failed")], [None, None]);
    wait_until("it has expired", || hit(&client, "a", "brief").is_none());
    client.manage("delete-channel", "queries", "a");
    assert_eq!(hit(&client, "a", "k"), None);
}

#[test]
fn a_full_cache_drops_its_oldest() {
    let (_weir, client) = start(&["--kubemq-cache-size=100KiB"]);
    let sizes = [("1", 40), ("2", 40), ("3", 40), ("too large", 101)];
    for (key, size) in sizes {
        answer(&client, cached("a", key, 600), &"x".repeat(size << 10), true);
    }
    assert_eq!(sizes.map(|(key, _)| hit(&client, "a", key).is_some()), [false, true, true, false]);
}
