//! The client's KubeMQ patterns against the real broker.
//!
//! The harness blocks, so the runtimes have worker threads on which the client keeps running.

#![allow(clippy::unwrap_used)]

mod support;

use std::time::{Duration, SystemTime};

use support::{Certs, PATIENCE, Weir};
use tokio::time::timeout;
use weirmq_client::kubemq::{
    Client, Event, EventSubscription, Message, Options, Pattern, Policy, Queue, Start,
};
use weirmq_client::{Error, TlsOptions};

const SECOND: Duration = Duration::from_secs(1);

fn options(weir: &Weir) -> Options {
    Options { client_id: "ann".into(), tls: None, timeout: PATIENCE, ..weir.kubemq.as_str().into() }
}

fn connect(weir: &Weir) -> Client {
    Client::with_options(options(weir)).unwrap()
}

fn text(message: &Message) -> String {
    String::from_utf8_lossy(&message.body).into()
}

async fn next(events: &mut EventSubscription) -> Event {
    timeout(PATIENCE, events.next()).await.expect("no event came").unwrap()
}

async fn take(queue: &Queue, count: u32) -> Vec<String> {
    queue.receive(count, PATIENCE).await.unwrap().iter().map(|message| text(message)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn events_reach_wildcards_whole_and_each_group_once() {
    let weir = Weir::start();
    let client = connect(&weir);
    let mut all = client.events("a.*").subscribe().await.unwrap();
    let channel = client.events("a.b");
    let (mut one, mut other) = (channel.join("g").await.unwrap(), channel.join("g").await.unwrap());
    let first = Message::new("tea").with_id("7").with_metadata("v2").with_tag("size", "large");
    channel.send(first).await.unwrap();
    channel.send_all((1..=50).map(|n| n.to_string())).await.unwrap();

    let event = next(&mut all).await;
    let seen = [&*event.channel, &event.id, &event.metadata, &event.tags["size"], &text(&event)];
    assert_eq!((seen, event.sender()), (["a.b", "7", "v2", "large", "tea"], Some("ann")));
    for n in 1..=50 {
        assert_eq!(text(&next(&mut all).await.message), n.to_string());
    }
    let mut shared = std::collections::BTreeSet::new();
    while shared.len() < 51 {
        let event = tokio::select! { e = next(&mut one) => e, e = next(&mut other) => e };
        assert!(shared.insert(text(&event)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_is_read_from_every_kind_of_start() {
    let weir = Weir::start();
    let store = connect(&weir).store("s");
    store.send_all(["one", "two"]).await.unwrap();
    let second = next(&mut store.subscribe(Start::Last).await.unwrap()).await;
    let later = second.stored_at.unwrap() + Duration::from_millis(2);
    while SystemTime::now() <= later + Duration::from_millis(2) {
        tokio::task::yield_now().await;
    }
    store.send("three").await.unwrap();
    let mut subscriptions = Vec::new();
    for (start, sequence) in [
        (Start::First, 1),
        (Start::Last, 3),
        (Start::New, 4),
        (Start::Sequence(2), 2),
        (Start::Time(later), 3),
        (Start::Time(SystemTime::UNIX_EPOCH + SECOND), 1),
        (Start::Ago(Duration::from_hours(1)), 1),
    ] {
        subscriptions.push((start, sequence, store.subscribe(start).await.unwrap()));
    }
    store.send("four").await.unwrap();
    for (start, sequence, mut events) in subscriptions {
        assert_eq!(next(&mut events).await.sequence, sequence, "{start:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_id_and_a_group_each_keep_a_position() {
    let mut weir = Weir::start();
    let store = connect(&weir).store("s");
    for body in ["one", "two"] {
        store.send(body).await.unwrap();
        assert_eq!(text(&next(&mut store.resume(Start::First).await.unwrap()).await.message), body);
        assert_eq!(
            text(&next(&mut store.join("g", Start::First).await.unwrap()).await.message),
            body
        );
        assert!(weir.terminate().success());
        weir.restart();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_outlasts_a_kill_with_no_gap_or_repeat() {
    let mut weir = Weir::start();
    let store = connect(&weir).store("s");
    // More than can be on its way at once.
    store.send_all(vec![vec![b'x'; 8192]; 1500]).await.unwrap();
    let mut events = store.subscribe(Start::First).await.unwrap();
    for sequence in 1..=1501 {
        assert_eq!(next(&mut events).await.sequence, sequence);
        if sequence == 10 {
            weir.restart();
            store.send("last").await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_are_answered_failed_cached_or_timed_out() {
    let weir = Weir::start();
    let client = connect(&weir);
    let (prices, door) = (client.queries("prices"), client.commands("door"));
    let (mut queries, mut commands) =
        (prices.join("g").await.unwrap(), door.subscribe().await.unwrap());
    tokio::spawn(async move {
        // It answers one query only.
        let query = queries.next().await.unwrap();
        assert_eq!((&*query.sender, &*text(&query), query.timeout), ("ann", "tea", PATIENCE));
        query.reply(Message::new("350").with_tag("unit", "cents")).await.unwrap();
        commands.next().await.unwrap().done().await.unwrap();
        commands.next().await.unwrap().fail("it is stuck").await.unwrap();
    });
    for cached in [false, true] {
        let reply = prices.send_cached("tea", PATIENCE, "tea", PATIENCE).await.unwrap();
        assert_eq!((&*text(&reply), &*reply.tags["unit"], reply.cached), ("350", "cents", cached));
    }
    assert_eq!(door.send("open", PATIENCE).await.unwrap().responder, "ann");
    let stuck = door.send("close", PATIENCE).await.unwrap_err();
    assert!(matches!(stuck, Error::NotExecuted(why) if why == "it is stuck"));
    assert_eq!(prices.send("rice", SECOND / 20).await.unwrap_err().number(), Some(301));
}

#[tokio::test(flavor = "multi_thread")]
async fn polled_messages_are_settled_one_by_one_or_together() {
    let weir = Weir::start();
    let client = connect(&weir);
    let (jobs, other) = (client.queue("jobs"), client.queue("other"));
    let sent = jobs.send_batch(["a", "b", "", "c", "d", "e"]).await.unwrap();
    assert_eq!(
        sent.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [true, true, false, true, true, true]
    );

    let batch = jobs.poll(5, PATIENCE).await.unwrap();
    batch[0].ack().await.unwrap();
    assert!(batch[0].ack().await.is_err());
    batch[1].nack().await.unwrap();
    assert!(batch[2].requeue("no such name").await.is_err());
    batch[2].requeue("other").await.unwrap();
    batch.requeue_all("other").await.unwrap();
    assert_eq!(take(&other, 3).await, ["c", "d", "e"]);

    for count in [2, 3] {
        let batch = jobs.poll(1, PATIENCE).await.unwrap();
        assert_eq!((&*text(&batch[0]), batch[0].receive_count), ("b", count));
        if count == 2 { batch.nack_all().await } else { batch.ack_all().await }.unwrap();
    }
    assert_eq!(weir.owed("jobs", "default"), Some(0));
    let nothing = jobs.poll(1, Duration::ZERO).await.unwrap();
    assert!(nothing.is_empty() && nothing.ack_all().await.is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_batch_or_poll_loses_nothing() {
    let weir = Weir::start();
    let jobs = connect(&weir).queue("jobs");
    jobs.send_batch(["a", "b"]).await.unwrap();
    jobs.poll(2, PATIENCE).await.unwrap()[0].ack().await.unwrap();
    assert!(
        timeout(SECOND / 20, async {
            loop {
                jobs.poll(100, PATIENCE).await.unwrap();
            }
        })
        .await
        .is_err()
    );
    assert_eq!(take(&jobs, 1).await, ["b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_delays_expires_and_makes_dead_letters() {
    let weir = Weir::start();
    let client = connect(&weir);
    let jobs = client.queue("jobs").with_policy(Policy {
        delay: SECOND / 2,
        expiration: Duration::from_hours(1),
        max_receive_count: 1,
        dead_letter_queue: Some("dead".into()),
    });
    let sent = jobs.send(Message::new("tea").with_id("7")).await.unwrap();
    let due = sent.delayed_to.unwrap();
    assert_eq!(sent.expires_at, Some(due + Duration::from_hours(1)));
    let batch = jobs.poll(1, PATIENCE).await.unwrap();
    assert!(SystemTime::now() >= due);
    batch.nack_all().await.unwrap();
    let letters = client.queue("dead").receive(1, PATIENCE).await.unwrap();
    assert_eq!((&*letters[0].id, letters[0].rerouted_from.as_deref()), ("7", Some("jobs")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_is_peeked_counted_and_purged() {
    let weir = Weir::start();
    let jobs = connect(&weir).queue("jobs");
    assert_eq!(jobs.info().await.unwrap(), None);
    jobs.send_batch(["a", "b", "c"]).await.unwrap();
    let front = jobs.peek(2, PATIENCE).await.unwrap();
    assert_eq!((&*text(&front[1]), front[1].sequence, &*front[1].sender), ("b", 2, "ann"));
    assert_eq!(jobs.info().await.unwrap().unwrap().waiting, 3);
    assert_eq!(jobs.purge().await.unwrap(), 3);
    assert_eq!(jobs.info().await.unwrap().unwrap().waiting, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn channels_are_created_listed_and_deleted() {
    let weir = Weir::start();
    let client = connect(&weir);
    for pattern in
        [Pattern::Events, Pattern::Store, Pattern::Commands, Pattern::Queries, Pattern::Queue]
    {
        client.create_channel(pattern, "orders").await.unwrap();
        client.create_channel(pattern, "bills").await.unwrap();
        let found = client.list_channels(pattern, "der").await.unwrap();
        assert_eq!(found.iter().map(|channel| &channel.name).collect::<Vec<_>>(), ["orders"]);
        client.delete_channel(pattern, "orders").await.unwrap();
        assert!(client.list_channels(pattern, "der").await.unwrap().is_empty(), "{pattern:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn refusals_carry_their_numbers_however_they_arrive() {
    let weir = Weir::start();
    let client = connect(&weir);
    let errors = [
        client.events("a b").send("x").await.err(),
        client.events("a").send_all(["x", ""]).await.err(),
        client.store("a.*").send_all(["x"]).await.err(),
        client.store("a.*").subscribe(Start::New).await.err(),
        client.queue("a b").send("x").await.err(),
        client.queue("a").peek(5000, SECOND).await.err(),
    ];
    assert_eq!(
        errors.map(|error| error.unwrap().number().unwrap()),
        [108, 110, 107, 107, 120, 122]
    );
    assert!(matches!(client.queue("a").poll(0, SECOND).await, Err(Error::Invalid(_))));
    assert!(matches!(client.queue("a").poll(1, Duration::MAX).await, Err(Error::Invalid(_))));
    assert!(matches!(Client::new("nowhere"), Err(Error::Invalid(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_waits_for_a_broker_that_is_down_but_not_for_ever() {
    let mut weir = Weir::start();
    weir.kill();
    let hasty = Client::with_options(Options { timeout: SECOND / 10, ..options(&weir) }).unwrap();
    assert!(hasty.ping().await.unwrap_err().to_string().contains("refused"));
    let jobs = connect(&weir).queue("jobs");
    let sending = tokio::spawn(async move { jobs.send("tea").await });
    weir.restart();
    sending.await.unwrap().unwrap();
    assert_eq!(weir.owed("jobs", "default"), Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_and_a_token_are_needed_where_the_broker_asks_for_them() {
    // No claims, signed with HS256 and the key below.
    const TOKEN: &str = "eyJhbGciOiJIUzI1NiJ9.e30.D-JuJSoGMr3dmuQ4CuZB_CDymlOkQLb9TYLcee4YThM";
    let certs = Certs::generate();
    std::fs::write(certs.path("jwt"), "a secret that only these tests use").unwrap();
    let weir = certs.serve(&["--kubemq-jwt-key", &certs.path("jwt")]);
    let trusting = TlsOptions {
        root_ca_file: Some(certs.path("ca.pem").into()),
        server_name: Some("localhost".into()),
        ..TlsOptions::default()
    };
    let client = |tls: &TlsOptions, token: &str| {
        let (tls, token) = (Some(tls.clone()), Some(token.into()));
        Client::with_options(Options { tls, token, ..options(&weir) }).unwrap()
    };
    client(&trusting, TOKEN).queue("q").send("tea").await.unwrap();

    let stranger = client(&trusting, "wrong");
    stranger.ping().await.unwrap();
    assert!(matches!(stranger.queue("q").send("tea").await, Err(Error::Denied { .. })));
    assert!(matches!(stranger.events("e").subscribe().await, Err(Error::Denied { .. })));
    let doubting = TlsOptions { server_name: Some("other".into()), ..trusting };
    assert!(client(&doubting, TOKEN).ping().await.unwrap_err().is_rejection());

    let peek = |variable: &str| {
        let mut peek = support::command("weir peek q -n 1 --timeout 5s");
        peek.env("KubeMQServerAddress", &weir.kubemq).env("WEIR_AUTH_SECRET", TOKEN);
        peek.env("KubeMQCertificateFile", variable).output().unwrap()
    };
    let refusal = |file: &str| String::from_utf8(peek(file).stderr).unwrap();
    // The authority is trusted, so the handshake gets as far as the name.
    assert!(refusal(&certs.path("ca.pem")).contains("not valid for name"));
    assert!(refusal("absent.pem").contains("cannot use absent.pem"));
}

#[tokio::test(flavor = "multi_thread")]
async fn another_protocols_port_is_named_as_such() {
    let weir = Weir::start();
    for address in [&weir.http, &weir.tcp] {
        let client = Client::with_options(Options {
            address: address.clone(),
            timeout: SECOND,
            ..options(&weir)
        });
        let error = client.unwrap().ping().await.unwrap_err().to_string();
        assert!(error.contains("gRPC"), "{error}");
    }
}
