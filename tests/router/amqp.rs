//! Weir as the AMQP source. RabbitMQ is in `interop/`.

use crate::amqp_client::connect;
use crate::harness::*;
use crate::support::Certs;

const ECHO: &str = r#"event_route("E_Q", function(event)
  if event.body == "bad" then error("no luck") end
  if event.body == "words" then event:json("a") end
  publish("out", event.queue .. " " .. #event.body .. " " .. event.attempts)
end)"#;

fn consumer(uri: &str, options: &str) -> String {
    format!(
        "[rabbitmq_consumer]\nretry_timeout = 20\nretry_delay = 10\nmax_attempts = 3\n\
         connection_id = ['uri = {uri}; queue = q; event = E_Q; {options}']\n"
    )
}

fn holds(weir: &Weir, queue: &str, count: u32) {
    wait_until(queue, || connect(weir).counts(queue).is_some_and(|(ready, _)| ready == count));
}

#[test]
fn a_message_raises_its_event_and_failures_go_to_a_dead_letter_queue() {
    let weir = Weir::start();
    let large = "x".repeat(100_000);
    connect(&weir).fill("q", &["one", "", &large, "bad", "words"]);
    let config = consumer(
        &format!("amqp://{}", weir.amqp),
        "ack; exclusive; frame_max = 4096; heartbeat = 1",
    );
    let mut router = Setup::new(&config, ECHO).start();
    holds(&weir, "out", 3);
    holds(&weir, "q.dead", 2);
    assert_eq!(connect(&weir).drain("out"), ["q 3 1", "q 0 1", "q 100000 1"]);
    assert_eq!(connect(&weir).drain("q.dead"), ["words", "bad"]);
    router.process.stops();
    assert!(router.log().contains(r#"attempts=3 reason="routes.lua:2: no luck""#));
    assert_eq!(connect(&weir).counts("q"), Some((0, 0)));
}

#[test]
fn it_waits_for_its_queue_and_outlasts_the_broker() {
    let mut weir = Weir::start();
    let router =
        Setup::new(&consumer(&format!("amqp://guest:guest@{}/%2f", weir.amqp), ""), ECHO).start();
    router.logs("404");
    connect(&weir).fill("q", &["one"]);
    holds(&weir, "out", 1);
    weir.kill();
    weir.restart();
    connect(&weir).fill("q", &["three"]);
    let mut told = Vec::new();
    wait_until("the second has been routed", || {
        told.extend(connect(&weir).drain("out"));
        told.contains(&"q 5 1".into())
    });
    assert_eq!(told[0], "q 3 1");
    assert!(!router.log().contains("guest"));
}

#[test]
fn with_an_nsq_section_publish_goes_there() {
    let (certs, other) = (Certs::generate(), Weir::start());
    let weir = certs.serve(&[]);
    connect(&weir).fill("q", &["one"]);
    let domain = format!(
        "[tls_domain.ours]\nca_list = '{}'\nserver_name = 'localhost'\n",
        certs.path("ca.pem")
    );
    let config =
        consumer(&format!("amqps://{}", weir.amqps), "tls_domain = ours") + &domain + &nsq(&other);
    let _router = Setup::new(&config, ECHO).start();
    assert_eq!(take(&other, "out", 1), ["q 3 1"]);

    let untrusting = Setup::new(&consumer(&format!("amqps://{}", weir.amqps), ""), ECHO).start();
    untrusting.logs("invalid peer certificate");
}

#[test]
fn killing_the_router_loses_no_update_and_keeps_their_order() {
    let weir = Weir::start();
    let script = "event_route('E_Q', function(event) nsq_pua_publish(event.body) end)";
    let setup = Setup::new(&(consumer(&format!("amqp://{}", weir.amqp), "") + SQLITE), script);
    let mut database = setup.database();
    let users = || (1000..1300).map(|n| n.to_string());
    let all = |state| users().map(move |user| dialog(&user, "c", state).to_string());
    let messages: Vec<_> = ["trying", "early", "confirmed"].into_iter().flat_map(all).collect();
    connect(&weir).fill("q", &messages.iter().map(String::as_str).collect::<Vec<_>>());
    database.query("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE");
    setup.start().reaches("received_total", 400);
    database.query("COMMIT");
    holds(&weir, "q", 900);
    let router = setup.start();
    router.reaches("events_total", 900);
    assert_eq!(
        database.dialogs(),
        users().map(|user| format!("{user} c confirmed")).collect::<Vec<_>>()
    );
}
