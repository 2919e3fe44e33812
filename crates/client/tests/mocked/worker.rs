use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use serde_json::json;
use tokio::sync::Semaphore;
use weirmq_client::worker::{DeadLetter, Stats, steps};
use weirmq_client::{Envelope, Failure, Producer, Worker};

use crate::mock::{MAX_MSG_SIZE, Node, until};

const DEAD: &str = "events.w.dead";

#[tokio::test]
async fn the_steps_run_in_order_and_a_mismatch_is_finished() {
    let node = Node::with("events", &[r#""3""#, r#""4""#]).await;
    let worker = Worker::new("w")
        .discovery(&node.address)
        .state(10)
        .pre(|text: String, _| async move { Ok(text.parse::<u32>()?) })
        .matches(|number, _| number % 2 == 0)
        .job(|number, cx| async move { Ok(number * cx.state()) })
        .finish(steps::publish_to("results"));
    let stats = worker.run_until(node.has_finished(2)).await.unwrap();
    assert_eq!(stats, Stats { finished: 1, skipped: 1, ..Stats::default() });
    assert_eq!(node.waiting("results"), ["40"]);
    assert_eq!(node.state().log[0], "SUB events w");
}

#[tokio::test]
async fn ready_made_steps_pick_events_out_of_a_shared_topic() {
    let event = |source, payload| json!(Envelope::new(source, payload)).to_string();
    let events =
        [event("shop", json!([1, 2])), event("shop", json!("hi")), event("bank", json!([1]))];
    let node = Node::with("events", &events.each_ref().map(String::as_str)).await;
    let worker = Worker::new("w")
        .discovery(&node.address)
        .matches(steps::field_is("/payload/0", 1))
        .pre(steps::parse)
        .matches(steps::from_source("shop"))
        .pre(steps::payload)
        .job(|numbers: Vec<u32>, _| async move { Ok(numbers.iter().sum::<u32>()) })
        .finish(steps::publish_to("sums"));
    assert_eq!(worker.run_until(node.has_finished(3)).await.unwrap().skipped, 2);
    assert_eq!(node.waiting("sums"), ["3"]);
}

#[tokio::test]
async fn the_input_is_finished_only_after_the_output_is_confirmed() {
    let (input, output) = (Node::with("events", &["tea", "skip"]).await, Node::start().await);
    output.change(|state| state.mute = true);
    let worker = Worker::raw("w")
        .discovery(&input.address)
        .writer(Producer::new(&output.address).unwrap())
        .matches(|body, _| body != "skip")
        .job(|body, cx| async move { Ok(cx.publish("out", body)?) });
    let script = async {
        until("the output", || !output.waiting("out").is_empty()).await;
        input.has_finished(1).await;
        assert_eq!(input.state().finished, ["skip"]);
        output.change(|state| state.mute = false);
        input.has_finished(2).await;
    };
    worker.run_until(script).await.unwrap();
}

#[tokio::test]
async fn failures_and_panics_are_retried_later_and_later_and_then_set_aside() {
    let node = Node::with("events", &["tea"]).await;
    let worker =
        Worker::raw("w").discovery(&node.address).max_attempts(4).job(|_, cx| async move {
            cx.publish("out", "never")?;
            assert_ne!(cx.attempts(), 2, "a panic on purpose");
            Err::<(), _>("no luck".into())
        });
    let stats = worker.run_until(node.has_finished(1)).await.unwrap();
    assert_eq!(stats, Stats { requeued: 3, dead_lettered: 1, ..Stats::default() });
    assert_eq!(node.saw("REQ"), ["1000", "2000", "4000"]);
    assert_eq!(node.waiting(DEAD), ["tea"]);
    assert!(node.waiting("out").is_empty());
}

#[tokio::test]
async fn what_cannot_be_parsed_is_set_aside_at_once_with_the_reason_if_it_fits() {
    let big = "x".repeat(MAX_MSG_SIZE);
    let node = Node::with("events", &["{oops", &big]).await;
    node.change(|state| state.topics.get_mut("events").unwrap().push_back((vec![0xff], 0)));
    let worker = Worker::new("w")
        .discovery(&node.address)
        .concurrency(1)
        .configure(|options| options.dead_letter_reasons = true)
        .job(|_: Envelope, _| async { Ok(()) });
    assert_eq!(worker.run_until(node.has_finished(3)).await.unwrap().dead_lettered, 3);

    let dead = node.waiting(DEAD);
    let letter = |n: usize| serde_json::from_str::<Envelope<DeadLetter>>(&dead[n]).unwrap().payload;
    assert!(letter(0).reason.starts_with("cannot parse"));
    assert_eq!(letter(0).body.unwrap(), "{oops");
    assert_eq!(dead[1], big);
    assert_eq!(letter(2).body_base64.unwrap(), "/w==");
}

#[tokio::test]
async fn a_message_whose_dead_letter_is_refused_is_kept() {
    let node = Node::with("events", &["tea"]).await;
    node.change(|state| state.publish_error = Some("E_UNAUTHORIZED"));
    let worker = Worker::raw("w").discovery(&node.address);
    let worker = worker.job(|_, _| async { Err::<(), _>(Failure::permanent("no")) });
    worker.run_until(until("a REQ", || !node.saw("REQ").is_empty())).await.unwrap();
    assert_eq!(node.waiting("events"), ["tea"]);
}

#[tokio::test]
async fn an_outage_uses_up_no_attempts() {
    let node = Node::with("events", &["tea"]).await;
    let worker = Worker::raw("w").discovery(&node.address).max_attempts(1).state(AtomicU32::new(0));
    let worker = worker.job(|_, cx| async move {
        let down = cx.state().fetch_add(1, SeqCst) < 3;
        if down { Err(Failure::unavailable("the database is down")) } else { Ok(()) }
    });
    let stats = worker.run_until(node.has_finished(1)).await.unwrap();
    assert_eq!(stats, Stats { finished: 1, ..Stats::default() });
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrency_is_reached_never_passed_and_slow_work_is_not_hoarded() {
    let node = Node::with("events", &["tea"; 3000]).await;
    let shared = Arc::new((Semaphore::new(0), AtomicUsize::new(0), AtomicUsize::new(0)));
    let worker = Worker::raw("w").discovery(&node.address).concurrency(3).state(shared.clone());
    let worker = worker.job(|_, cx| async move {
        let (gate, running, most) = &**cx.state();
        most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        gate.acquire().await?.forget();
        running.fetch_sub(1, SeqCst);
        Ok(())
    });
    let (gate, running, most) = &*shared;
    let script = async {
        until("three jobs", || running.load(SeqCst) == 3).await;
        assert_eq!(node.waiting("events").len(), 2997);
        gate.add_permits(3000);
        node.has_finished(3000).await;
    };
    assert_eq!(worker.run_until(script).await.unwrap().finished, 3000);
    assert_eq!(most.load(SeqCst), 3);
}

#[tokio::test]
async fn shutdown_lets_a_job_end_and_gives_back_one_that_will_not() {
    let node = Node::with("events", &["slow", "stuck"]).await;
    let worker = Worker::raw("w")
        .discovery(&node.address)
        .configure(|options| options.consumer.drain_timeout = Duration::from_millis(300))
        .job(|body, cx| async move {
            if body == "stuck" {
                cx.reader().stop();
                pending::<()>().await;
            }
            cx.reader().stopped().await;
            Ok(cx.publish("out", body)?)
        });
    worker.run_until(pending::<()>()).await.unwrap();
    assert_eq!(node.state().finished, ["slow"]);
    assert_eq!(node.waiting("out"), ["slow"]);
    assert_eq!(node.waiting("events"), ["stuck"]);
}

#[tokio::test]
async fn a_job_that_takes_too_long_fails() {
    let node = Node::with("events", &["tea"]).await;
    let worker = Worker::raw("w")
        .discovery(&node.address)
        .max_attempts(1)
        .configure(|options| options.job_timeout = Some(Duration::from_millis(10)))
        .job(|_, _| pending::<Result<(), Failure>>());
    worker.run_until(node.has_finished(1)).await.unwrap();
    assert_eq!(node.waiting(DEAD), ["tea"]);
}

#[tokio::test]
async fn a_dead_letter_topic_that_would_lose_or_loop_messages_is_refused() {
    let node = Node::start().await;
    for topic in ["events", "dead#ephemeral", "no spaces"] {
        let worker = Worker::raw("w").discovery(&node.address).dead_letter_topic(topic);
        let error = worker.job(|_, _| async { Ok(()) }).run_until(async {}).await.unwrap_err();
        assert!(error.to_string().contains("dead_letter_topic"), "{error}");
    }
}

#[tokio::test]
async fn with_finish_on_receipt_a_failure_is_dead_lettered_at_once() {
    let node = Node::with("events", &["tea"]).await;
    let gate = Arc::new(Semaphore::new(0));
    let worker = Worker::raw("w")
        .discovery(&node.address)
        .configure(|options| options.finish_on_receipt = true)
        .state(gate.clone())
        .job(|_, cx| async move {
            _ = cx.state().acquire().await;
            Err::<(), _>("no luck".into())
        });
    let script = async {
        node.has_finished(1).await;
        gate.add_permits(1);
    };
    assert_eq!(worker.run_until(script).await.unwrap().dead_lettered, 1);
    assert_eq!(node.waiting(DEAD), ["tea"]);
    assert!(node.saw("REQ").is_empty());
}

#[tokio::test]
async fn a_paused_worker_asks_for_nothing_until_the_pause_ends() {
    let node = Node::with("events", &["tea"]).await;
    let gate = Arc::new(Semaphore::new(0));
    let worker =
        Worker::raw("w").discovery(&node.address).state(gate.clone()).job(|_, cx| async move {
            let _pause = cx.pause();
            _ = cx.state().acquire().await;
            Ok(())
        });
    let script = async {
        until("the pause", || node.saw("RDY").last().is_some_and(|line| line == "0")).await;
        node.put("events", &["rice"]);
        gate.add_permits(1);
        node.has_finished(2).await;
    };
    assert_eq!(worker.run_until(script).await.unwrap().finished, 2);
}
