//! Expiry, attempt limits, length limits, priorities and precedence among consumers.

use std::time::Duration;

use weirmq_engine::Settlement::{Finish, Reject, Release, Requeue, Restore, Unread};
use weirmq_engine::{
    ChannelRules, DeadLetterExchange, Deliveries, Label, LeaseTerms, Lifetime, Overflow, ROOT,
    Retention, Rules, Runs, Signal, Terms, Want,
};
use weirmq_wire::amqp::Table;

use crate::node::{Consumer, Node, bodies};

const SECOND: Duration = Duration::from_secs(1);

fn to(queue: &str) -> Option<DeadLetterExchange> {
    Some(DeadLetterExchange { name: "".into(), key: Some(queue.as_bytes().into()) })
}

impl Node {
    fn queue(&mut self, name: &str, rules: ChannelRules) {
        let channel = self.channel(name, "default");
        self.engine.set_rules(channel, rules, self.now);
    }

    /// Returns the places of the messages that were refused.
    fn enqueue(&mut self, queues: &[&str], bodies: &[&str], terms: Terms) -> Vec<u64> {
        let keys: Vec<_> = queues.iter().map(|queue| queue.as_bytes()).collect();
        let (route, mut refused) =
            (self.engine.route(ROOT, "", &keys, Table::default()), Vec::new());
        self.engine.enqueue(
            &route,
            &mut Runs::from_iter(bodies),
            terms,
            |at| refused.extend(at),
            self.now,
        );
        refused
    }

    /// Lets timers, the journal and the porter finish what they have to do.
    pub fn rest(&mut self, time: Duration) {
        self.commit();
        self.pass(time);
        while let Some(mut load) = self.engine.take_load(1000) {
            assert!(load.messages.load(&self.store.segments).is_empty());
            self.engine.carry_load(load, SECOND, self.now);
        }
        self.commit();
    }

    pub fn waiting(&self, queue: &str) -> Vec<String> {
        let (mut shown, all) = (Deliveries::default(), Want { count: u64::MAX, bytes: u64::MAX });
        self.engine.peek(self.engine.topic(queue).unwrap(), 0, all, &mut shown, self.now);
        self.unpack(shown).unwrap().into_iter().map(|message| message.body).collect()
    }

    fn ranked(&mut self, queue: &str, rank: i32, window: u64) -> Consumer {
        let (channel, signal) = (self.channel(queue, "default"), Signal::default());
        let id = self
            .engine
            .subscribe(channel, LeaseTerms { rank, ..LeaseTerms::ENDLESS }, &signal)
            .unwrap();
        self.engine.set_window(id, window);
        let consumer = Consumer { id, signal };
        assert_eq!(self.receive(&consumer), []);
        consumer
    }
}

#[test]
fn the_head_expires_on_time_with_no_consumer_from_memory_or_disk() {
    for on_disk in [false, true] {
        let mut node = Node::new();
        node.queue("dead", ChannelRules::default());
        node.queue(
            "q",
            ChannelRules { ttl: Some(10 * SECOND), dead_letter: to("dead"), ..Default::default() },
        );
        node.enqueue(&["q"], &["old"], Terms::default());
        node.rest(5 * SECOND);
        node.enqueue(&["q"], &["new"], Terms::default());
        if on_disk {
            node.checkpoint();
            node.cut_power_and_restart();
        }
        node.rest(5 * SECOND - Duration::from_nanos(1));
        assert_eq!(node.waiting("q"), ["old", "new"]);
        node.rest(Duration::from_millis(5));
        assert_eq!(
            (node.waiting("q"), node.waiting("dead")),
            (vec!["new".into()], vec!["old".into()])
        );
    }
}

#[test]
fn a_rejection_is_kept_across_a_crash_before_the_porter_has_come() {
    let mut node = Node::new();
    node.queue("dead", ChannelRules::default());
    node.queue("q", ChannelRules { dead_letter: to("dead"), ..Default::default() });
    node.publish("q", ["tea"]);
    let ann = node.subscribe("q", "default", 1);
    let tea = node.receive(&ann).remove(0);
    node.settle(&ann, &tea, Reject);
    node.commit();
    node.cut_power_and_restart();
    assert_eq!(node.waiting("q"), [""; 0]);
    node.rest(Duration::ZERO);
    assert_eq!(node.waiting("dead"), ["tea"]);
}

#[test]
fn a_cycle_that_no_consumer_has_a_part_in_ends() {
    let mut node = Node::new();
    for (name, next) in [("a", "b"), ("b", "a")] {
        node.queue(
            name,
            ChannelRules { max_length: Some(0), dead_letter: to(next), ..Default::default() },
        );
    }
    node.enqueue(&["a"], &["tea"], Terms::default());
    (0..4).for_each(|_| node.rest(SECOND));
    assert_eq!(
        [node.stats("a", "default").message_count, node.stats("b", "default").message_count],
        [1, 1]
    );
}

#[test]
fn a_full_queue_drops_its_head_or_refuses_by_count_or_bytes() {
    for (max_length, max_bytes) in [(Some(2), None), (None, Some(9))] {
        let mut node = Node::new();
        for (name, overflow) in [("drops", Overflow::DropHead), ("refuses", Overflow::Refuse)] {
            node.queue(
                name,
                ChannelRules { max_length, max_bytes, overflow, ..Default::default() },
            );
        }
        assert_eq!(node.enqueue(&["drops", "refuses"], &["tea"], Terms::default()), [0u64; 0]);
        assert_eq!(
            node.enqueue(&["drops", "refuses"], &["rice", "salt", "milk"], Terms::default()),
            [1, 2]
        );
        node.rest(Duration::ZERO);
        assert_eq!(
            [node.waiting("drops"), node.waiting("refuses")],
            [["salt", "milk"], ["tea", "rice"]]
        );
    }
}

#[test]
fn priorities_survive_requeues_and_restarts() {
    let mut node = Node::new();
    node.queue("q", ChannelRules { priorities: (2, 1), ..Default::default() });
    for (body, priority) in [("low", 0), ("high", 2), ("middle", 1), ("higher", 9)] {
        node.enqueue(&["q"], &[body], Terms { priority, ttl: None });
    }
    node.commit();
    let ann = node.subscribe("q", "default", 3);
    for message in node.receive(&ann).iter().rev() {
        node.settle(&ann, message, Restore);
    }
    assert_eq!(node.waiting("q"), ["high", "higher", "middle", "low"]);
    node.checkpoint();
    node.cut_power_and_restart();
    assert_eq!(node.waiting("q"), ["high", "higher", "middle", "low"]);
}

#[test]
fn a_release_counts_no_attempt_and_a_restore_does() {
    let mut node = Node::new();
    node.queue("q", ChannelRules { max_attempts: Some(2), ..Default::default() });
    node.publish("q", ["tea", "rice"]);
    let ann = node.subscribe("q", "default", 1);
    for (attempts, how) in [(1, Release), (1, Restore), (2, Restore)] {
        let tea = node.receive(&ann).remove(0);
        assert_eq!((&*tea.body, tea.attempts), ("tea", attempts));
        node.settle(&ann, &tea, how);
    }
    assert_eq!(node.waiting("q"), ["rice"]);
}

#[test]
fn a_higher_rank_is_served_until_it_is_full() {
    let mut node = Node::new();
    let (low, high) = (node.ranked("q", -1, 9), node.ranked("q", 0, 2));
    node.publish("q", ["tea", "rice", "salt"]);
    assert!(high.signal.take() && !low.signal.take());
    assert_eq!(node.receive(&low), []);
    assert_eq!(bodies(&node.receive(&high)), ["tea", "rice"]);
    assert!(low.signal.take());
    assert_eq!(bodies(&node.receive(&low)), ["salt"]);
}

#[test]
fn a_single_active_consumer_is_followed_by_the_next() {
    let mut node = Node::new();
    node.queue("q", ChannelRules { single_active: true, ..Default::default() });
    let (ann, bob) = (node.ranked("q", 0, 1), node.ranked("q", 0, 9));
    node.publish("q", ["tea", "rice"]);
    let tea = node.receive(&ann).remove(0);
    assert_eq!(node.receive(&bob), []);
    node.engine.cancel(ann.id);
    assert!(bob.signal.take());
    assert_eq!(bodies(&node.receive(&bob)), ["rice"]);
    assert!(node.settle(&ann, &tea, Finish));
}

#[test]
fn a_queue_goes_once_it_has_been_unused_for_its_time() {
    let mut node = Node::new();
    node.queue("q", ChannelRules { unused_ttl: Some(SECOND), ..Default::default() });
    let (channel, ann) = (node.channel("q", "default"), node.ranked("q", 0, 1));
    node.pass(9 * SECOND);
    node.engine.unsubscribe(ann.id);
    node.pass(SECOND / 2);
    node.engine.renew(channel, node.now);
    node.pass(SECOND * 3 / 4);
    assert!(node.engine.topic("q").is_some());
    node.pass(SECOND / 4);
    assert_eq!(node.engine.topic("q"), None);
}

#[test]
fn a_delayed_message_joins_the_tail_and_leaves_no_gap_in_the_sequence() {
    let mut node = Node::new();
    node.queue("q", ChannelRules { due_to_tail: true, ..Default::default() });
    node.channel("q", "audit");
    node.send("q", ["late"], SECOND);
    node.publish("q", ["tea"]);
    node.rest(SECOND);
    node.publish("q", ["rice"]);
    let (ann, mut taken) = (node.subscribe("q", "default", 9), Deliveries::default());
    node.engine.take(ann.id, u64::MAX, &mut taken, node.now).unwrap();
    assert!(taken.drain().flat_map(|delivery| delivery.sequences(&delivery.label())).eq(1..=3));
    assert_eq!(node.drain("q", "audit").len(), 3);
}

#[test]
fn a_message_past_its_own_attempts_goes_to_its_own_dead_letter_queue_on_any_channel() {
    let mut node = Node::new();
    let ann = node.subscribe("orders", "billing", 1);
    let rules = Rules { ttl: None, max_attempts: Some(1), dead_letter: Some("dead".into()) };
    let (topic, label) =
        (node.engine.topic("orders").unwrap(), Label::new(rules, Duration::ZERO, node.now));
    node.engine.append(topic, &mut Runs::from_iter(["tea"]), Duration::ZERO, label, node.now);
    node.commit();
    assert_eq!(node.receive(&ann).len(), 1);
    node.pass(crate::node::TIMEOUT);
    let mut taken = Deliveries::default();
    node.engine.take(ann.id, u64::MAX, &mut taken, node.now).unwrap();
    node.engine.screen(ann.id, &mut taken, node.now);
    node.commit();
    assert_eq!((taken.is_empty(), node.waiting("dead")), (true, vec!["tea".into()]));
}

#[test]
fn a_publish_to_many_queues_is_journalled_once() {
    let (mut node, queues) = (Node::new(), ["a", "b", "c", "d"]);
    queues.iter().for_each(|queue| node.queue(queue, ChannelRules::default()));
    node.commit();
    let body = "x".repeat(3000);
    node.enqueue(&queues, &[&body], Terms::default());
    let (entry, mut encoded) = (node.engine.next_entry().unwrap(), Vec::new());
    entry.encode(&mut encoded);
    assert!(encoded.len() < 3200 && entry.size() < 3200);
    node.store.journal.append(|out| entry.encode(out)).unwrap();
    node.cut_power_and_restart();
    assert!(queues.iter().all(|queue| node.waiting(queue) == [&*body]));
}

#[test]
fn a_transient_queue_waits_for_no_sync_drops_nothing_and_ends_with_the_process() {
    let mut node = Node::new();
    let topic = node.engine.create_topic("q", Lifetime::Transient, node.now);
    node.engine.create_queue(topic, node.now);
    node.enqueue(&["q"], &["x"; 11_000], Terms::default());
    assert_eq!(node.stats("q", "default").depth, 11_000);
    node.checkpoint();
    assert_eq!(node.stats("q", "default").stored_depth, 11_000);
    node.cut_power_and_restart();
    assert_eq!(node.engine.topic("q"), None);
}

#[test]
fn a_stream_keeps_its_last_events_by_count_or_size() {
    for (count, bytes) in [(Some(30), None), (None, Some(30 * 104))] {
        let mut node = Node::new();
        let topic = node.engine.create_topic("s", Lifetime::Durable, node.now);
        node.engine.retain(topic, Retention { age: None, bytes, count });
        for end in (20..=100).step_by(20) {
            node.publish("s", [[b'x'; 100]; 20]);
            node.engine.trim_streams();
            assert_eq!(node.engine.kept(topic), Ok(u64::saturating_sub(end, 30)..end));
        }
    }
}

#[test]
fn a_limit_of_bytes_is_exact_for_messages_on_disk() {
    let mut node = Node::new();
    node.queue("q", ChannelRules { max_bytes: Some(1010), ..Default::default() });
    let large = "x".repeat(1000);
    node.enqueue(&["q"], &["gone", &large, "a", "b", "cc"], Terms::default());
    node.commit();
    let ann = node.subscribe("q", "default", 3);
    let held = node.receive(&ann);
    for (message, how) in held.iter().zip([Restore, Restore, Finish]) {
        node.settle(&ann, message, how);
    }
    node.checkpoint();
    node.cut_power_and_restart();
    for (sent, waiting) in [("ddd", 5), ("e", 5), ("ffff", 5)] {
        node.enqueue(&["q"], &[sent], Terms::default());
        node.rest(Duration::ZERO);
        assert_eq!(node.waiting("q").len(), waiting, "after {sent}");
    }
    assert_eq!(node.waiting("q"), ["b", "cc", "ddd", "e", "ffff"]);
}

#[test]
fn a_queue_that_refuses_still_takes_what_a_consumer_is_waiting_for() {
    let mut node = Node::new();
    node.queue(
        "q",
        ChannelRules { max_length: Some(1), overflow: Overflow::Refuse, ..Default::default() },
    );
    let _ann = node.ranked("q", 0, 2);
    assert_eq!(node.enqueue(&["q"], &["a", "b", "c", "d"], Terms::default()), [3]);
}

#[test]
fn a_channel_that_lags_takes_nothing_from_what_a_stream_keeps() {
    let mut node = Node::new();
    node.channel("s", "audit");
    let topic = node.engine.topic("s").unwrap();
    node.engine.retain(topic, Retention { bytes: Some(30 * 104), ..Retention::default() });
    for end in (20..=100).step_by(20) {
        node.publish("s", [[b'x'; 100]; 20]);
        node.engine.trim_streams();
        assert_eq!(node.engine.kept(topic), Ok(u64::saturating_sub(end, 30)..end));
    }
    assert_eq!(node.drain("s", "audit").len(), 100);
}

#[test]
fn a_delay_that_ends_on_a_stream_repeats_nothing() {
    let mut node = Node::new();
    node.queue("s", ChannelRules { due_to_tail: true, ..Default::default() });
    node.channel("s", "audit");
    let topic = node.engine.topic("s").unwrap();
    node.engine.retain(topic, Retention::default());
    node.send("s", ["late"], SECOND);
    node.rest(SECOND);
    assert_eq!(node.engine.kept(topic), Ok(0..1));
    assert_eq!([node.drain("s", "default").len(), node.drain("s", "audit").len()], [1, 1]);
}

#[test]
fn a_dead_letter_that_returns_to_its_queue_shows_on_no_other_channel() {
    let mut node = Node::new();
    node.queue("q", ChannelRules { dead_letter: to("q"), ..Default::default() });
    node.channel("q", "audit");
    node.publish("q", ["tea"]);
    let ann = node.subscribe("q", "default", 1);
    let tea = node.receive(&ann).remove(0);
    node.settle(&ann, &tea, Reject);
    node.rest(Duration::ZERO);
    assert_eq!(node.waiting("q"), ["tea"]);
    assert_eq!(bodies(&node.drain("q", "audit")), ["tea"]);
}

#[test]
fn a_priority_outlasts_a_delay() {
    for (how, restart) in
        [(Requeue(SECOND), false), (Requeue(SECOND), true), (Unread(SECOND), false)]
    {
        let mut node = Node::new();
        node.queue(
            "q",
            ChannelRules { due_to_tail: true, priorities: (1, 1), ..Default::default() },
        );
        node.enqueue(&["q"], &["low"], Terms::default());
        node.enqueue(&["q"], &["high"], Terms { priority: 1, ttl: None });
        node.commit();
        let ann = node.subscribe("q", "default", 1);
        let high = node.receive(&ann).remove(0);
        node.settle(&ann, &high, how);
        node.commit();
        if restart {
            node.cut_power_and_restart();
        }
        node.rest(SECOND);
        assert_eq!(node.waiting("q"), ["high", "low"]);
    }
}

#[test]
fn a_queue_is_in_use_until_a_consumer_of_any_kind_leaves() {
    for polls in [false, true] {
        let mut node = Node::new();
        node.queue("q", ChannelRules { unused_ttl: Some(SECOND), ..Default::default() });
        node.pass(SECOND * 3 / 4);
        let queue = node.channel("q", "default");
        let id = node.engine.subscribe(queue, LeaseTerms::ENDLESS, &Signal::default()).unwrap();
        if polls {
            let want = Want { count: 1, bytes: 1 };
            node.engine.fetch(id, want, &mut Deliveries::default(), node.now).unwrap();
        } else {
            node.engine.set_window(id, 1);
        }
        node.engine.unsubscribe(id);
        node.pass(Duration::ZERO);
        node.pass(SECOND * 3 / 4);
        assert!(node.engine.topic("q").is_some());
        node.pass(SECOND / 4);
        assert_eq!(node.engine.topic("q"), None);
    }
}

#[test]
fn a_queue_that_is_in_use_keeps_no_timer_busy() {
    let mut node = Node::new();
    node.ranked("q", 0, 1);
    node.queue("q", ChannelRules { unused_ttl: Some(SECOND / 1000), ..Default::default() });
    node.pass(SECOND);
    assert_eq!(node.engine.fire_timers(node.now), None);
}

#[test]
fn a_poll_that_finds_too_little_passes_its_turn_on() {
    let mut node = Node::new();
    node.queue("q", ChannelRules { max_length: Some(2), ..Default::default() });
    let [(ann, three), (bob, one)] = [3, 1].map(|count| {
        let (poller, want) = (node.subscribe("q", "default", 0), Want { count, bytes: u64::MAX });
        assert_eq!(node.engine.has_enough(poller.id, want), Ok(false));
        (poller, want)
    });
    node.publish("q", ["tea", "rice", "salt"]);
    assert_eq!(node.engine.has_enough(ann.id, three), Ok(false));
    assert!(bob.signal.take());
    assert_eq!(node.engine.has_enough(bob.id, one), Ok(true));
}

#[test]
fn a_dead_letter_that_cannot_be_read_stays_dead() {
    let mut node = Node::new();
    node.queue("dead", ChannelRules::default());
    node.queue("q", ChannelRules { dead_letter: to("dead"), ..Default::default() });
    node.publish("q", ["tea"]);
    node.checkpoint();
    let ann = node.subscribe("q", "default", 1);
    let tea = node.receive(&ann).remove(0);
    node.settle(&ann, &tea, Reject);
    let unread = node.engine.take_load(1000).unwrap();
    node.engine.carry_load(unread, SECOND, node.now);
    assert!(node.engine.take_load(1000).is_none());
    node.rest(SECOND);
    assert_eq!((node.waiting("q"), node.waiting("dead")), (vec![], vec!["tea".into()]));
}

#[test]
fn a_limit_of_bytes_is_exact_on_a_line_in_many_pieces() {
    const COUNT: u64 = 4000;
    let (mut node, max_bytes) = (Node::new(), Some(3 * COUNT));
    let rules = ChannelRules { max_bytes, priorities: (1, 1), ..Default::default() };
    node.queue("q", ChannelRules { overflow: Overflow::Refuse, ..rules });
    for number in 0..COUNT {
        let terms = Terms { priority: (number % 2) as u8, ttl: None };
        assert!(node.enqueue(&["q"], &["tea"], terms).is_empty());
        if number % 100 == 99 {
            node.commit();
        }
    }
    let (topic, ann) = (node.engine.topic("q").unwrap(), node.subscribe("q", "default", 5));
    for (how, room) in [(Restore, 0), (Requeue(Duration::ZERO), 0), (Finish, 15)] {
        node.receive(&ann).iter().for_each(|message| assert!(node.settle(&ann, message, how)));
        let fits = |bytes| node.engine.check_caps(topic, 1, bytes).is_ok();
        assert!(fits(room) && !fits(room + 1));
    }
}
