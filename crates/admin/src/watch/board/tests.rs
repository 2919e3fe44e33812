use super::*;
use crate::watch::history::{DEPTH, Range};
use crate::watch::sample::NodeSample;

/// A board, sampled every two seconds.
#[derive(Default)]
struct Rig {
    board: Board,
    ticks: u64,
}

fn node(address: &str, topics: Vec<TopicReading>) -> NodeSample {
    let facts = NodeFacts { address: address.into(), reachable: true, ..NodeFacts::default() };
    NodeSample { facts, topics }
}

/// A topic with the channel `c`.
fn topic(name: &str, levels: Levels, [received, finished, retried]: [i64; 3]) -> TopicReading {
    let own = Counts { received, ..Counts::default() };
    let counts = Counts { received, finished, retried };
    TopicReading {
        namespace: ROOT.into(),
        kind: Kind::Topic,
        own: Reading { name: name.into(), counts: own, ..Reading::default() },
        channels: vec![Reading { name: "c".into(), levels, counts }],
    }
}

fn levels(depth: u64, consumers: u64) -> Levels {
    Levels { depth, consumers, ..Levels::default() }
}

impl Rig {
    fn now(&self) -> u64 {
        1_800_000_000_000 + self.ticks * 2_000
    }

    fn sample(&mut self, nodes: Vec<NodeSample>, warnings: &[&str]) {
        self.ticks += 1;
        let warnings = warnings.iter().map(ToString::to_string).collect();
        self.board.update(Sample { nodes, warnings, names: Vec::new() });
        self.board.tick(self.now(), 2_000);
    }

    fn channel(&self) -> &Queue {
        self.board.find(ROOT, "t", Some("c")).unwrap().queue
    }
}

/// The verdicts on a channel after 10 seconds and after two minutes of `state`, by tick.
fn verdicts(state: impl Fn(i64) -> (Levels, [i64; 3])) -> [Status; 2] {
    let mut rig = Rig::default();
    [0..5, 5..60].map(|ticks| {
        for (levels, counts) in ticks.map(&state) {
            rig.sample(vec![node("a", vec![topic("t", levels, counts)])], &[]);
        }
        let status = rig.channel().status;
        let of_topic = rig.board.find(ROOT, "t", None).unwrap().queue.status;
        assert!(!status.is_problem() || of_topic == status);
        status
    })
}

#[test]
fn each_kind_of_trouble_gets_its_verdict() {
    use Status::*;
    assert_eq!(verdicts(|_| (levels(0, 1), [7, 7, 0])), [Idle, Idle]);
    assert_eq!(verdicts(|n| (levels(3, 1), [n * 9, n * 9, 0])), [Ok, Ok]);
    assert_eq!(verdicts(|_| (levels(5, 1), [5, 0, 0])), [Waiting, Stuck]);
    assert_eq!(verdicts(|_| (levels(5, 0), [5, 0, 0])), [Waiting, Unattended]);
    assert_eq!(verdicts(|n| (levels(n as u64 * 90, 1), [n * 100, n * 10, 0])), [Ok, Behind]);
    assert_eq!(verdicts(|_| (Levels { paused: true, ..levels(0, 1) }, [0; 3])), [Paused, Paused]);
    assert_eq!(verdicts(|_| (Levels { paused: true, ..levels(5, 1) }, [0; 3])), [Held, Held]);
    assert_eq!(verdicts(|_| (Levels { dead: 1, ..levels(0, 1) }, [0; 3]))[0], DeadLetters);
    let poisoned = Levels { most_attempts: 5, ..levels(1, 1) };
    assert_eq!(verdicts(|n| (poisoned, [n, n, n])), [Poison, Poison]);
    // All that nsqd shows of a poison message.
    assert_eq!(verdicts(|n| (Levels { delayed: 1, ..levels(0, 1) }, [1, 0, n])), [Idle, Stuck]);
}

#[test]
fn slow_work_and_a_shrinking_backlog_are_no_trouble() {
    let one_long_job = Levels { in_flight: 1, ..levels(0, 1) };
    assert_eq!(verdicts(|_| (one_long_job, [1, 0, 0])), [Status::Ok; 2]);
    let polled = |n| (levels(4, 0), [n, n, 0]);
    assert_eq!(verdicts(polled), [Status::Ok; 2]);
    let catching_up = |n| (levels(900_000 - n as u64 * 100, 1), [0, n * 100, 0]);
    assert_eq!(verdicts(catching_up), [Status::Ok; 2]);
}

#[test]
fn nodes_that_come_go_and_restart_make_no_spike() {
    let mut rig = Rig::default();
    let at = |address, count| node(address, vec![topic("t", levels(1, 1), [count, count, 0])]);
    rig.sample(vec![at("a", 1_000_000)], &[]);
    rig.sample(vec![at("a", 1_000_200), at("b", 5_000_000)], &[]);
    rig.sample(vec![at("a", 1_000_400)], &["b is down"]);
    rig.sample(vec![at("a", 1_000_600), at("b", 9_000_000)], &[]);
    rig.sample(vec![at("a", 3), at("b", 9_000_200)], &[]);
    let rates = rig.board.totals.read(Range::Minutes, rig.now()).flatten().map(|point| point[0]);
    assert_eq!(rates.collect::<Vec<_>>(), [0.0, 100.0, 100.0, 100.0, 100.0]);
    assert_eq!(rig.channel().figures.levels.depth, 2);
}

#[test]
fn history_outlasts_an_outage_and_not_a_deletion() {
    let mut rig = Rig::default();
    let whole = || vec![node("a", vec![topic("t", levels(4, 1), [0; 3])])];
    let depths = |rig: &Rig| {
        let points = rig.channel().history.as_ref().unwrap().read(Range::Minutes, rig.now());
        points.flatten().filter(|point| point[DEPTH] > 0.0).count()
    };
    rig.sample(whole(), &[]);
    rig.sample(Vec::new(), &["a is down"]);
    assert_eq!(rig.board.topics().count(), 0);
    rig.sample(whole(), &[]);
    assert_eq!(depths(&rig), 3);
    rig.sample(vec![node("a", Vec::new())], &[]);
    rig.sample(whole(), &[]);
    assert_eq!(depths(&rig), 1);
}

#[test]
fn histories_are_bounded_and_trouble_still_gets_one() {
    let mut rig = Rig::default();
    let busy = || (0..3000).map(|n| topic(&format!("busy{n}"), levels(1, 1), [0; 3]));
    rig.sample(vec![node("a", busy().collect())], &[]);
    assert_eq!(rig.board.charted, MOST_CHARTED);
    let poisoned = topic("t", Levels { most_attempts: 9, ..levels(1, 1) }, [0; 3]);
    rig.sample(vec![node("a", busy().chain([poisoned]).collect())], &[]);
    assert!(rig.channel().history.is_some());
}

#[test]
fn work_on_one_node_does_not_hide_a_stall_on_another() {
    let mut rig = Rig::default();
    for n in 0..20 {
        let busy = node("a", vec![topic("t", levels(0, 3), [n * 9, n * 9, 0])]);
        rig.sample(vec![busy, node("b", vec![topic("t", levels(5, 0), [5, 0, 0])])], &[]);
    }
    assert_eq!(rig.channel().status, Status::Unattended);
    assert_eq!(&*rig.channel().slowest().unwrap().node, "b");
}
