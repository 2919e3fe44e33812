//! Who gets which message, and when.

use std::time::Duration;

use weirmq_engine::Settlement::{Finish, Requeue, Touch};
use weirmq_engine::{Deliveries, Gone, Settings};

use crate::node::{Node, TIMEOUT, bodies, settings};

const SECOND: Duration = Duration::from_secs(1);
const INSTANT: Duration = Duration::from_nanos(1);

fn numbers(range: std::ops::Range<u32>) -> impl Iterator<Item = String> {
    range.map(|n| n.to_string())
}

#[test]
fn a_message_is_not_seen_until_it_is_committed() {
    let mut node = Node::new();
    let ann = node.subscribe("orders", "billing", 1);
    node.send("orders", ["tea"], Duration::ZERO);
    assert_eq!(node.receive(&ann), []);
    assert!(!ann.signal.take());
    node.commit();
    assert!(ann.signal.take());
    assert_eq!(bodies(&node.receive(&ann)), ["tea"]);
}

#[test]
fn delays_attempts_and_unfinished_work_survive_a_power_cut() {
    for checkpoint in [false, true] {
        let mut node = Node::new();
        let ann = node.subscribe("orders", "billing", 3);
        node.publish("orders", ["tea", "rice", "salt"]);
        node.send("orders", ["late"], 20 * SECOND);
        let [tea, rice, salt] = &node.receive(&ann)[..] else { panic!() };
        node.settle(&ann, tea, Finish);
        node.settle(&ann, salt, Requeue(10 * SECOND));
        if checkpoint {
            node.checkpoint()
        } else {
            node.commit()
        }
        node.cut_power_and_restart();

        let [again] = &node.drain("orders", "billing")[..] else { panic!() };
        assert_eq!((again.id, &again.body, again.attempts), (rice.id, &rice.body, 2));
        for body in ["salt", "late"] {
            node.pass(10 * SECOND - INSTANT);
            assert_eq!(node.drain("orders", "billing"), []);
            node.pass(INSTANT);
            assert_eq!(bodies(&node.drain("orders", "billing")), [body]);
        }
    }
}

#[test]
fn a_lease_ends_on_time_and_a_late_finish_settles_nothing() {
    let mut node = Node::new();
    let (ann, bob) =
        (node.subscribe("orders", "billing", 1), node.subscribe("orders", "billing", 1));
    node.publish("orders", ["tea"]);
    let first = node.receive(&ann).remove(0);
    node.pass(TIMEOUT - INSTANT);
    assert_eq!(node.receive(&bob), []);
    node.pass(INSTANT);
    assert!(bob.signal.take());
    assert_eq!(node.receive(&bob)[0].attempts, 2);
    assert!(!node.settle(&ann, &first, Finish));
    let stats = node.stats("orders", "billing");
    assert_eq!((stats.in_flight, stats.timeout_count, stats.requeue_count), (1, 1, 0));
}

#[test]
fn touching_extends_one_message_up_to_the_limit() {
    let mut node = Node::new();
    let ann = node.subscribe("orders", "billing", 3);
    node.publish("orders", ["tea", "rice", "salt"]);
    let rice = node.receive(&ann).remove(1);
    for _ in 0..5 {
        node.pass(TIMEOUT / 2);
        assert!(node.settle(&ann, &rice, Touch));
    }
    assert_eq!(node.stats("orders", "billing").in_flight, 1);
    node.pass(TIMEOUT / 2);
    assert!(!node.settle(&ann, &rice, Touch));
}

#[test]
fn setting_the_wall_clock_moves_no_timer() {
    let mut node = Node::new();
    let ann = node.subscribe("orders", "billing", 9);
    node.send("orders", ["late"], 10 * SECOND);
    node.publish("orders", ["tea"]);
    assert_eq!(bodies(&node.receive(&ann)), ["tea"]);
    node.now.wall += 1000 * SECOND;
    node.pass(SECOND);
    assert_eq!(node.receive(&ann), []);
}

#[test]
fn waiting_consumers_share_a_batch_and_take_turns_at_single_messages() {
    let mut node = Node::new();
    let consumers = [(); 4].map(|()| node.subscribe("orders", "billing", 100));
    consumers.iter().for_each(|consumer| assert_eq!(node.receive(consumer), []));
    node.publish("orders", numbers(0..100));
    assert_eq!(
        consumers.each_ref().map(|c| c.signal.take().then(|| node.receive(c).len())),
        [Some(25); 4]
    );
    for consumer in consumers.iter().cycle().take(8) {
        node.publish("orders", ["tea"]);
        assert!(consumer.signal.take());
        assert_eq!(node.receive(consumer).len(), 1);
    }
}

#[test]
fn a_consumer_that_cannot_write_passes_its_turn_on() {
    let mut node = Node::new();
    let (ann, bob) =
        (node.subscribe("orders", "billing", 9), node.subscribe("orders", "billing", 9));
    assert_eq!((node.receive(&ann), node.receive(&bob)), (vec![], vec![]));
    node.publish("orders", ["tea"]);
    assert_eq!(node.engine.take(ann.id, 0, &mut Deliveries::default(), node.now), Ok(true));
    assert!(bob.signal.take());
    assert_eq!(bodies(&node.receive(&bob)), ["tea"]);
}

#[test]
fn a_message_that_always_fails_starves_nothing_and_is_not_starved() {
    let mut node = Node::new();
    let ann = node.subscribe("orders", "billing", 1);
    node.publish("orders", ["poison", "a", "b", "c"]);
    let mut seen = Vec::new();
    for _ in 0..6 {
        let message = node.receive(&ann).remove(0);
        node.settle(
            &ann,
            &message,
            if message.body == "poison" { Requeue(Duration::ZERO) } else { Finish },
        );
        seen.push(message);
    }
    assert_eq!(bodies(&seen), ["poison", "a", "poison", "b", "poison", "c"]);
}

#[test]
fn the_first_channel_takes_the_backlog_but_a_watcher_only_looks() {
    let mut node = Node::new();
    node.publish("orders", ["tea"]);
    let watcher = node.subscribe("orders", "watcher", 9);
    node.publish("orders", ["rice"]);
    let seen = node.receive(&watcher);
    assert_eq!(bodies(&seen), ["tea", "rice"]);
    seen.iter().for_each(|message| assert!(node.settle(&watcher, message, Finish)));
    node.checkpoint();

    assert_eq!(bodies(&node.drain("orders", "billing")), ["tea", "rice"]);
    assert_eq!(node.drain("orders", "audit"), []);
    node.publish("orders", ["salt"]);
    assert_eq!(bodies(&node.receive(&watcher)), ["salt"]);
}

#[test]
fn ephemeral_names_drop_the_newest_and_leave_with_their_last_user() {
    let mut node = Node::with(Settings { ephemeral_depth: 3, ..settings() });
    let written = node.disk.files();
    node.publish("ephemeral", numbers(0..5));
    assert_eq!(bodies(&node.drain("ephemeral", "ephemeral")), ["0", "1", "2"]);
    assert_eq!(node.engine.topic("ephemeral"), None);
    assert!(node.disk.files() == written);

    node.channel("orders", "billing");
    let ann = node.subscribe("orders", "ephemeral", 1);
    node.publish("orders", numbers(0..9));
    node.engine.set_window(ann.id, 9);
    assert_eq!(bodies(&node.receive(&ann)), ["0", "1", "2", "3"]);
    node.cut_power_and_restart();
    assert_eq!(node.engine.names(), [("orders".into(), vec!["billing".into()])]);
    assert_eq!(node.drain("orders", "billing").len(), 9);
}

#[test]
fn a_topic_made_anew_repeats_no_id_even_if_the_clock_goes_back() {
    let mut node = Node::new();
    node.publish("orders", numbers(0..100));
    let last = node.drain("orders", "billing").pop().unwrap();
    let ann = node.subscribe("orders", "billing", 1);
    node.engine.delete_topic(node.engine.topic("orders").unwrap());
    assert_eq!(node.engine.take(ann.id, 1, &mut Deliveries::default(), node.now), Err(Gone));
    node.checkpoint();
    node.now.wall -= 1000 * SECOND;
    node.cut_power_and_restart();
    node.publish("orders", ["tea"]);
    assert!(node.drain("orders", "billing")[0].id > last.id);
}

#[test]
fn only_a_crowd_of_consumers_rests_between_small_deliveries() {
    for (channels, window, rests) in [(4, 100, false), (20, 2, false), (20, 100, true)] {
        let mut node = Node::new();
        let crowd: Vec<_> =
            numbers(0..channels).map(|name| node.subscribe("orders", &name, window)).collect();
        let ann = &crowd[0];
        node.publish("orders", ["tea"]);
        assert_eq!(bodies(&node.receive(ann)), ["tea"], "a first message never waits");
        node.publish("orders", ["rice"]);
        if rests {
            assert_eq!(node.receive(ann), []);
            ann.signal.take();
            node.pass(Duration::from_millis(2));
            assert!(ann.signal.take(), "the end of a rest is signalled");
        }
        assert_eq!(bodies(&node.receive(ann)), ["rice"]);
    }
}

#[test]
fn a_resting_consumer_leaves_its_turn_to_another() {
    let mut node = Node::new();
    let _crowd: Vec<_> = numbers(0..20).map(|name| node.subscribe("orders", &name, 1)).collect();
    let ann = node.subscribe("orders", "billing", 100);
    node.publish("orders", ["tea"]);
    assert_eq!(bodies(&node.receive(&ann)), ["tea"]);
    let bob = node.subscribe("orders", "billing", 100);
    assert_eq!(node.receive(&bob), []);
    node.publish("orders", ["rice"]);
    assert_eq!(node.receive(&ann), []);
    assert!(bob.signal.take());
    assert_eq!(bodies(&node.receive(&bob)), ["rice"]);
}

#[test]
fn a_flood_of_delays_ends_over_several_turns() {
    let mut node = Node::new();
    let channel = node.channel("ephemeral", "billing");
    let topic = node.engine.topic("ephemeral").unwrap();
    let ann = node.subscribe("ephemeral", "billing", u64::MAX);
    node.engine
        .publish_to(topic, &mut numbers(0..20_000).collect(), Duration::ZERO, &ann.signal, node.now)
        .unwrap();
    node.receive(&ann).iter().for_each(|message| _ = node.settle(&ann, message, Requeue(SECOND)));
    assert!(node.engine.fire_timers(node.now.after(SECOND)).is_some());
    assert!((1..20_000).contains(&node.engine.listening_and_ready(channel).1));
    node.pass(SECOND);
    assert_eq!(node.receive(&ann).len(), 20_000);
}
