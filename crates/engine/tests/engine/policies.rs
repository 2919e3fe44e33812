//! Policies, and what an operator does about messages.

use std::ops::Range;
use std::time::Duration;

use weirmq_engine::Settlement::{Finish, Requeue};
use weirmq_engine::{
    ChannelId, ChannelRules, DeadLetter, DeadLetterExchange, Declined, Label, Limits, Offset,
    Offsets, Overflow, Pattern, Policy, ROOT, Redrive, Refusal, Retention, Rules, Runs, Standing,
    View, Want,
};

use crate::node::{Node, TIMEOUT, bodies};

pub const EVERYTHING: Want = Want { count: u64::MAX, bytes: u64::MAX };
const SECOND: Duration = Duration::from_secs(1);

pub fn policy(topic: &str, channel: &str, priority: i32, limits: Limits) -> Policy {
    Policy::new(Pattern::new(topic).unwrap(), Pattern::new(channel).unwrap(), priority, limits)
        .unwrap()
}

pub fn only(offsets: Range<Offset>) -> Offsets {
    std::iter::once(offsets).collect()
}

fn attempts(most: u32, to: &str) -> Limits {
    Limits {
        max_attempts: Some(most),
        dead_letter: Some(DeadLetter::Topic(to.into())),
        ..Limits::default()
    }
}

fn length(most: u64) -> Limits {
    Limits { max_length: Some(most), ..Limits::default() }
}

fn keep(count: Option<u64>) -> Limits {
    Limits { retention: Some(Retention { count, ..Retention::default() }), ..Limits::default() }
}

impl Node {
    pub fn set_policy(
        &mut self,
        name: &str,
        topic: &str,
        channel: &str,
        priority: i32,
        limits: Limits,
    ) {
        self.engine.set_policy(
            ROOT,
            name,
            Some(policy(topic, channel, priority, limits)),
            self.now,
        );
    }

    fn shown(&self, channel: ChannelId, view: View) -> Vec<String> {
        let sight =
            self.engine.browse(channel, view, 0..Offset::MAX, EVERYTHING, self.now).unwrap();
        self.unpack(sight.messages).unwrap().into_iter().map(|message| message.body).collect()
    }

    fn redrive(&mut self, from: &str, mut job: Redrive) -> Redrive {
        let from = self.channel(from, "default");
        let mut dead = self
            .engine
            .browse(from, View::Ready, 0..Offset::MAX, EVERYTHING, self.now)
            .unwrap()
            .messages;
        assert!(dead.load(&self.store.segments).is_empty());
        self.engine.redrive(from, &mut dead, &mut job, self.now);
        self.commit();
        job
    }

    fn try_publish(&mut self, topic: &str, bodies: &[&str]) -> Result<(), String> {
        let outcome = self.offer(topic, &mut Runs::from_iter(bodies), Duration::ZERO);
        self.commit();
        outcome.map(drop).map_err(|refusal| {
            Refusal::unless_busy::<()>(Err(refusal)).unwrap().unwrap_err().to_string()
        })
    }
}

#[test]
fn a_last_attempt_ends_at_once_however_it_fails() {
    for failure in ["requeue", "timeout", "disconnect"] {
        let mut node = Node::new();
        node.set_policy("p", "orders", "*", 0, attempts(1, "{topic}.{channel}.dead"));
        let ann = node.subscribe("orders", "billing", 1);
        node.publish("orders", ["poison"]);
        let poison = node.receive(&ann).remove(0);
        match failure {
            "requeue" => assert!(node.settle(&ann, &poison, Requeue(1000 * TIMEOUT))),
            "timeout" => node.pass(TIMEOUT),
            _ => node.engine.unsubscribe(ann.id),
        }
        node.rest(Duration::ZERO);
        assert_eq!(node.waiting("orders.billing.dead"), ["poison"], "{failure}");
        let stats = node.stats("orders", "billing");
        assert_eq!(
            (stats.depth + stats.delayed + stats.in_flight, stats.dead, stats.dead_count),
            (0, 1, 1)
        );
    }
}

#[test]
fn each_setting_comes_from_the_highest_policy_and_a_queues_stricter_limit_stays() {
    let mut node = Node::new();
    let queue = node.channel("orders", "default");
    node.engine.set_rules(
        queue,
        ChannelRules { max_length: Some(5), ..Default::default() },
        node.now,
    );
    node.set_policy("low", "*", "*", 0, Limits { ttl: Some(SECOND), ..length(2) });
    node.set_policy("high", "re:^ord", "*", 1, length(9));
    let later = node.channel("orders", "later");
    let in_force = |node: &Node, channel| {
        node.engine.rules(channel).map(|r| (r.max_length, r.ttl, r.overflow))
    };
    assert_eq!(in_force(&node, queue), Some((Some(5), Some(SECOND), Overflow::DropHead)));
    assert_eq!(in_force(&node, later), Some((Some(9), Some(SECOND), Overflow::Refuse)));

    ["low", "high"].into_iter().for_each(|name| node.engine.set_policy(ROOT, name, None, node.now));
    assert_eq!(in_force(&node, queue), Some((Some(5), None, Overflow::DropHead)));
    assert_eq!(in_force(&node, later), Some((None, None, Overflow::DropHead)));
}

#[test]
fn dead_letters_do_not_die_again_under_a_wildcard() {
    let mut node = Node::new();
    for (name, to) in [("a", "{topic}.dead"), ("b", "dlq-{topic}")] {
        node.set_policy(name, "*", "*", 0, Limits { ttl: Some(SECOND), ..attempts(1, to) });
    }
    node.channel("orders", "billing");
    node.publish("orders", ["tea"]);
    (0..5).for_each(|_| node.rest(2 * SECOND));
    assert_eq!(node.waiting("orders.dead"), ["tea"]);
    assert_eq!(node.engine.survey().len(), 2);
}

#[test]
fn a_cycle_of_full_queues_ends_whether_by_policy_or_exchange() {
    let full = Limits { overflow: Some(Overflow::DropHead), ..length(0) };
    let exchange = DeadLetterExchange { name: "".into(), key: Some(b"a"[..].into()) };
    for back in [DeadLetter::Topic("a".into()), DeadLetter::Exchange(exchange)] {
        let mut node = Node::new();
        for (name, to) in [("a", DeadLetter::Topic("b".into())), ("b", back)] {
            node.set_policy(name, name, "*", 0, Limits { dead_letter: Some(to), ..full.clone() });
        }
        node.channel("a", "default");
        node.publish("a", ["tea"]);
        (0..20).for_each(|_| node.rest(SECOND));
        let dropped = ["a", "b"].map(|topic| node.stats(topic, "default").dropped_count);
        assert_eq!((node.engine.undelivered(), dropped[0] + dropped[1]), (0, 1));
    }
}

#[test]
fn a_cycle_that_a_consumer_has_a_part_in_is_a_retry_with_a_delay() {
    let mut node = Node::new();
    node.set_policy("work", "work", "*", 0, attempts(1, "wait"));
    node.set_policy("wait", "wait", "*", 0, Limits { ttl: Some(SECOND), ..attempts(1, "work") });
    let ann = node.subscribe("work", "default", 1);
    node.publish("work", ["tea"]);
    for _ in 0..3 {
        let tea = node.receive(&ann).remove(0);
        node.settle(&ann, &tea, Requeue(Duration::ZERO));
        node.rest(Duration::ZERO);
        assert_eq!(node.waiting("wait"), ["tea"]);
        node.rest(2 * SECOND);
    }
}

#[test]
fn a_cap_refuses_for_any_channel_or_none_but_not_for_an_ephemeral_one() {
    let mut node = Node::new();
    node.set_policy("p", "*", "*", 0, length(2));
    node.try_publish("orders", &["a", "b"]).unwrap();
    assert!(
        node.try_publish("orders", &["c"]).unwrap_err().starts_with("topic \"orders\" is full")
    );
    node.channel("orders", "billing");
    node.channel("orders", "ephemeral");
    assert!(
        node.try_publish("orders", &["c"]).unwrap_err().starts_with("channel \"billing\" of topic")
    );
    for _ in 0..3 {
        assert_eq!(node.drain("orders", "billing").len(), 2);
        assert!(node.try_publish("orders", &["c", "d", "e"]).is_err());
        node.try_publish("orders", &["c", "d"]).unwrap();
    }
}

#[test]
fn a_topic_with_no_channel_drops_its_oldest_unless_they_have_somewhere_to_go() {
    let mut node = Node::new();
    let cap =
        Limits { max_length: Some(1), overflow: Some(Overflow::DropHead), ..Limits::default() };
    node.set_policy("cap", "*", "*", 0, cap);
    node.set_policy("dead", "kept", "*", 0, attempts(1, "dead"));
    ["dropped", "kept"].into_iter().for_each(|topic| node.publish(topic, ["a", "b"]));
    node.engine.trim_streams();
    assert_eq!((node.waiting("dropped").len(), node.waiting("kept").len()), (1, 2));
    node.channel("kept", "default");
    node.rest(SECOND);
    assert_eq!([node.waiting("dead"), node.waiting("kept")], [["a"], ["b"]]);
}

#[test]
fn a_redrive_reaches_only_the_channel_that_a_message_died_on() {
    let mut node = Node::new();
    node.set_policy("p", "orders", "*", 0, attempts(1, "dead"));
    let [billing, shipping] = ["billing", "shipping"].map(|name| node.channel("orders", name));
    node.publish("orders", ["tea", "rice"]);
    assert_eq!(
        [node.engine.reject(billing, &only(0..2)), node.engine.reject(shipping, &only(1..2))],
        [2, 1]
    );
    node.rest(SECOND);
    node.publish("dead", ["sent by hand"]);
    node.checkpoint();
    node.cut_power_and_restart();

    node.engine.pause_topic(billing.topic(), true, node.now);
    let job = node.redrive("dead", Redrive { origin: Some(billing), ..Redrive::default() });
    assert_eq!((job.redriven, job.left, job.why.unwrap().contains("paused")), (0, 2, true));
    node.engine.pause_topic(billing.topic(), false, node.now);
    node.redrive("dead", Redrive { origin: Some(billing), ..Redrive::default() });
    let again = node.drain("orders", "billing");
    assert_eq!((bodies(&again), again[0].attempts), (vec!["tea", "rice"], 1));
    assert_eq!(node.shown(shipping, View::All), ["tea"]);

    let job = node.redrive("dead", Redrive::default());
    assert_eq!((job.redriven, job.left), (1, 1));
    assert_eq!(node.shown(shipping, View::All), ["tea", "rice"]);
    assert_eq!(node.waiting("dead"), ["sent by hand"]);
}

#[test]
fn a_redriven_message_has_its_publishers_limit_again() {
    let mut node = Node::new();
    let queue = node.channel("jobs", "default");
    let rules = Rules { ttl: None, max_attempts: Some(1), dead_letter: Some("dead".into()) };
    let label = Label::new(rules.clone(), Duration::ZERO, node.now);
    node.engine.append(
        queue.topic(),
        &mut Runs::from_iter(["tea"]),
        Duration::ZERO,
        label,
        node.now,
    );
    node.commit();
    node.engine.reject(queue, &Offsets::all());
    node.rest(SECOND);
    node.redrive("dead", Redrive::default());
    let mut sight = node.engine.browse(queue, View::All, 0..9, EVERYTHING, node.now).unwrap();
    assert_eq!(sight.messages.drain().next().unwrap().label().rules, rules);
}

#[test]
fn a_rewind_replays_in_order_what_is_kept_and_frees_the_rest() {
    let mut node = Node::new();
    let billing = node.channel("orders", "billing");
    node.publish("orders", ["before"]);
    node.drain("orders", "billing");
    node.set_policy("p", "orders", "*", 0, keep(Some(3)));
    node.publish("orders", ["a", "b", "c", "d"]);
    let ann = node.subscribe("orders", "billing", 9);
    let held = node.receive(&ann);
    [0, 1, 3].into_iter().for_each(|at| assert!(node.settle(&ann, &held[at], Finish)));
    node.engine.trim_streams();
    node.checkpoint();

    assert_eq!(node.engine.rewind(billing, 0), Ok(2));
    assert_eq!(bodies(&node.receive(&ann)), ["b", "d"]);
    let later = node.channel("orders", "later");
    assert_eq!(node.engine.rewind(later, 3), Ok(2));
    assert_eq!(bodies(&node.drain("orders", "later")), ["c", "d"]);

    node.engine.empty_channel(billing);
    node.engine.set_policy(ROOT, "p", None, node.now);
    node.checkpoint();
    assert_eq!(node.bytes_in("weir.segment"), 0);
}

#[test]
fn a_load_from_before_a_purge_leaves_a_rewound_message_alone() {
    let mut node = Node::new();
    node.set_policy(
        "p",
        "orders",
        "*",
        0,
        Limits { retention: keep(None).retention, ..attempts(1, "dead") },
    );
    let billing = node.channel("orders", "billing");
    node.publish("orders", ["tea"]);
    node.engine.reject(billing, &Offsets::all());
    let load = node.engine.take_load(1000).unwrap();
    node.engine.empty_channel(billing);
    assert_eq!(node.engine.rewind(billing, 0), Ok(1));
    node.engine.carry_load(load, SECOND, node.now);
    assert_eq!((node.shown(billing, View::Ready).len(), node.engine.topic("dead")), (1, None));
}

#[test]
fn browsing_tells_where_each_message_stands_and_discarding_finds_it_there() {
    let mut node = Node::new();
    let (billing, ann) =
        (node.channel("orders", "billing"), node.subscribe("orders", "billing", 3));
    node.publish("orders", ["held", "poison", "put off", "fresh"]);
    let held = node.receive(&ann);
    node.settle(&ann, &held[2], Requeue(SECOND));
    node.settle(&ann, &held[1], Requeue(Duration::ZERO));
    let again = node.receive(&ann);
    again.iter().for_each(|message| _ = node.settle(&ann, message, Requeue(Duration::ZERO)));

    assert_eq!(node.shown(billing, View::InFlight), ["held"]);
    assert_eq!(node.shown(billing, View::Ready), ["poison", "fresh"]);
    assert_eq!(node.shown(billing, View::Delayed), ["put off"]);
    assert_eq!(node.shown(billing, View::Retried)[0], "poison");
    let sight = node
        .engine
        .browse(billing, View::All, 0..9, Want { count: 2, bytes: 999 }, node.now)
        .unwrap();
    assert_eq!((sight.standing(0), sight.next), (Some(Standing::InFlight(ann.id)), Some(2)));

    assert_eq!(node.engine.discard(billing, &only(0..3)), 3);
    assert!(!node.settle(&ann, &held[0], Finish));
    node.pass(SECOND);
    assert_eq!(bodies(&node.receive(&ann)), ["fresh"]);
    assert_eq!(node.stats("orders", "billing").delayed, 0);
}

#[test]
fn the_oldest_age_leaves_out_a_publishers_delay_and_is_read_from_disk_once() {
    let mut node = Node::new();
    node.channel("orders", "billing");
    node.send("orders", ["next year"], 1000 * TIMEOUT);
    node.pass(SECOND);
    node.publish("orders", ["tea"]);
    let published = Some(node.now.unix_nanos());
    assert_eq!(node.stats("orders", "billing").oldest, published);
    node.checkpoint();
    for mut undated in node.engine.undated(9) {
        undated.message.load(&node.store.segments);
        node.engine.date(undated);
    }
    assert_eq!(
        (node.stats("orders", "billing").oldest, node.engine.undated(9).len()),
        (published, 0)
    );
}

#[test]
fn an_unused_channel_goes_alone() {
    let mut node = Node::new();
    node.set_policy(
        "p",
        "orders",
        "audit",
        0,
        Limits { unused_ttl: Some(SECOND), ..Limits::default() },
    );
    let [queue, audit] = ["default", "audit"].map(|name| node.channel("orders", name));
    node.pass(SECOND);
    assert_eq!([queue, audit].map(|channel| node.engine.has_channel(channel)), [true, false]);
}

#[test]
fn a_draining_node_refuses_messages_and_counts_those_that_are_left() {
    let mut node = Node::new();
    node.channel("orders", "billing");
    node.publish("orders", ["tea"]);
    node.send("later", ["rice"], TIMEOUT);
    node.engine.set_draining(true);
    assert_eq!(node.try_publish("orders", &["salt"]), Err(Declined::Draining.to_string()));
    assert_eq!(node.engine.undelivered(), 2);
    node.drain("orders", "billing");
    assert_eq!(node.engine.undelivered(), 1);
}

#[test]
fn a_cap_that_refuses_drops_nothing_from_a_queue_whose_own_cap_does() {
    let bytes = |most| Limits { max_bytes: Some(most), ..Limits::default() };
    for (max_length, max_bytes, cap) in
        [(Some(9), None, length(2)), (None, Some(9), length(2)), (Some(9), None, bytes(2))]
    {
        let mut node = Node::new();
        let queue = node.channel("q", "default");
        let own = ChannelRules { max_length, max_bytes, ..Default::default() };
        node.engine.set_rules(queue, own, node.now);
        node.publish("q", ["a", "b", "c"]);
        node.set_policy("p", "*", "*", 0, cap);
        node.checkpoint();
        node.cut_power_and_restart();
        assert!(node.try_publish("q", &["d"]).unwrap_err().contains("is full"));

        // The queue's own is now the stricter, and goes on dropping.
        node.set_policy("p", "*", "*", 0, Limits { max_length: Some(99), ..bytes(99) });
        assert_eq!(node.shown(queue, View::All), ["a", "b", "c"]);
        node.try_publish("q", &["d"; 7]).unwrap();
        assert_eq!(node.shown(queue, View::All)[..2], ["b", "c"]);
    }
}

#[test]
fn a_redrive_pushes_nothing_out_of_a_channel_that_drops_its_oldest() {
    let mut node = Node::new();
    let overflow = Some(Overflow::DropHead);
    node.set_policy(
        "p",
        "q",
        "*",
        0,
        Limits { max_length: Some(2), overflow, ..attempts(1, "dead") },
    );
    let queue = node.channel("q", "default");
    node.publish("q", ["a", "b"]);
    node.engine.reject(queue, &only(0..2));
    node.rest(SECOND);
    node.publish("q", ["new"]);
    let job = node.redrive("dead", Redrive::default());
    assert_eq!((job.redriven, job.left), (1, 1));
    assert_eq!(node.shown(queue, View::All), ["new", "a"]);
}

#[test]
fn a_search_by_age_drops_nothing_once_its_limit_has_changed() {
    let mut node = Node::new();
    let retention = Some(Retention { age: Some(SECOND), ..Retention::default() });
    node.set_policy("p", "t", "*", 0, Limits { retention, ..Limits::default() });
    node.publish("t", ["a"]);
    let (topic, age) = node.engine.trim_streams()[0];
    for (limits, left) in [(length(9), 1), (Limits { ttl: Some(age), ..length(9) }, 0)] {
        node.set_policy("p", "t", "*", 0, limits);
        node.engine.trim_aged(topic, 1, age);
        assert_eq!(node.waiting("t").len(), left);
    }
}

#[test]
fn discarding_takes_just_what_is_named_however_the_line_is_cut_up() {
    let (mut node, mut rng) = (Node::new(), fastrand::Rng::with_seed(1));
    let queue = node.channel("q", "default");
    node.publish("q", ["x"; 300]);
    let mut left: Vec<Offset> = (0..300).collect();
    for _ in 0..25 {
        let mut range = |_| {
            let start = rng.u64(..300);
            start..start + rng.u64(..6)
        };
        let (ranges, before): (Vec<_>, _) = ((0..3).map(&mut range).collect(), left.len());
        left.retain(|offset| !ranges.iter().any(|range| range.contains(offset)));
        assert_eq!(node.engine.discard(queue, &Offsets::new(ranges)), (before - left.len()) as u64);
    }
    node.commit();
    assert_eq!(node.drain("q", "default").len(), left.len());
    assert_eq!(node.engine.unfinished(queue), 0);
}

#[test]
fn deleting_a_policy_spares_the_messages_on_their_way_to_its_dead_letters() {
    for restarts in [false, true] {
        let mut node = Node::new();
        let queue = node.channel("q", "default");
        node.publish("q", ["a", "b", "c"]);
        let (max_length, overflow) = (Some(1), Some(Overflow::DropHead));
        node.set_policy("p", "q", "*", 0, Limits { max_length, overflow, ..attempts(1, "dead") });
        assert_eq!(node.engine.reject(queue, &only(0..3)), 1);
        node.engine.set_policy(ROOT, "p", None, node.now);
        if restarts {
            node.commit();
            node.cut_power_and_restart();
        }
        node.rest(SECOND);
        assert_eq!(bodies(&node.drain("q", "default")), ["a", "b", "c"]);
    }
}
