//! Every call, in any order, on every kind of topic and channel. Nothing may panic or fail to
//! replay, no consumer may be left waiting beside a ready message, and in the end all must drain.

use std::time::Duration;

use fastrand::Rng;
use weirmq_engine::Settlement::{Finish, Reject, Release, Requeue, Restore, Touch, Unread};
use weirmq_engine::{
    Binding, ChannelId, ChannelRules, ChannelStats, ConsumerId, DeadLetter, DeadLetterExchange,
    Deliveries, Delivery, Destination, ExchangeKind, ExchangeSpec, Label, LeaseTerms, Lifetime,
    Limits, Load, Offset, Overflow, ROOT, Redrive, Retention, Rules, Runs, Settings, Share, Signal,
    Snapshot, Terms, TopicId, View, Want,
};
use weirmq_wire::amqp::Table;

use crate::node::{Node, lifetime, settings};
use crate::policies::{only, policy};
use crate::sim::seeds;

const TOPICS: [&str; 3] = ["a", "b", "c#ephemeral"];
const CHANNELS: [&str; 6] = ["default", "default", "default", "audit", "ephemeral", "watcher"];
const EXCHANGES: [&str; 3] = ["", "x", "y"];
const POLICIES: [&str; 2] = ["p", "q"];
const SECOND: Duration = Duration::from_secs(1);

struct Client {
    id: ConsumerId,
    channel: ChannelId,
    signal: Signal,
    window: u64,
    /// Its budget stopped it, so it has to come again.
    cut_short: bool,
    poll: Option<Want>,
    held: Vec<Delivery>,
}

struct Game {
    rng: Rng,
    node: Node,
    clients: Vec<Client>,
    load: Option<Load>,
    snapshot: Option<Snapshot>,
}

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..3) == 0).then(|| make(rng))
}

fn time(rng: &mut Rng) -> Duration {
    Duration::from_millis(pick(rng, &[0, 0, 1, 20, 1000, 5000]))
}

fn want(rng: &mut Rng) -> Want {
    Want { count: rng.u64(1..9), bytes: pick(rng, &[1, 200, u64::MAX]) }
}

fn runs(rng: &mut Rng) -> Runs {
    (0..rng.usize(1..7)).map(|_| "x".repeat(rng.usize(..90))).collect()
}

fn channel_rules(rng: &mut Rng) -> ChannelRules {
    use Overflow::*;
    ChannelRules {
        due_to_tail: true,
        prompt_expiry: rng.bool(),
        single_active: rng.u8(..5) == 0,
        ttl: maybe(rng, time),
        unused_ttl: maybe(rng, time).filter(|_| rng.bool()),
        max_length: maybe(rng, |rng| rng.u64(..20)),
        max_bytes: maybe(rng, |rng| rng.u64(..900)),
        overflow: pick(rng, &[DropHead, Refuse, RefuseAndDeadLetter]),
        max_attempts: maybe(rng, |rng| rng.u32(1..3)),
        dead_letter: rng.bool().then(|| DeadLetterExchange {
            name: pick(rng, &EXCHANGES).into(),
            key: rng.bool().then(|| pick(rng, &TOPICS).as_bytes().into()),
        }),
        priorities: (rng.u8(..3), 1),
    }
}

fn limits(rng: &mut Rng) -> Limits {
    let own = channel_rules(rng);
    let topic = DeadLetter::Topic(pick(rng, &["{topic}.dead", "b"]).into());
    Limits {
        max_attempts: Some(rng.u32(1..4)),
        dead_letter: rng.bool().then_some(topic).or(own.dead_letter.map(DeadLetter::Exchange)),
        ttl: own.ttl,
        unused_ttl: own.unused_ttl.map(|ttl| ttl + SECOND),
        max_length: own.max_length,
        max_bytes: own.max_bytes,
        overflow: rng.bool().then_some(own.overflow),
        retention: rng.bool().then_some(Retention {
            age: None,
            bytes: own.max_bytes,
            count: own.max_length,
        }),
    }
}

impl Game {
    fn topic(&mut self) -> TopicId {
        let name = pick(&mut self.rng, &TOPICS);
        let transient = self.rng.u8(..5) == 0;
        let lifetime = if transient { Lifetime::Transient } else { Lifetime::of_topic(name) };
        self.node.engine.create_topic(name, lifetime, self.node.now)
    }

    fn channel(&mut self) -> ChannelId {
        let (topic, Node { engine, now, .. }) = (self.topic(), &mut self.node);
        match pick(&mut self.rng, &CHANNELS) {
            "default" => engine.create_queue(topic, *now).unwrap(),
            name => engine.create_channel(topic, name, lifetime(name), *now).unwrap(),
        }
    }

    fn channels(&self) -> Vec<ChannelStats> {
        self.node.engine.stats(None, None).into_iter().flat_map(|topic| topic.channels).collect()
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..18 => self.publish(),
            18..22 => self.operate(),
            22..32 => self.manage(),
            32..38 => self.subscribe(),
            38..68 if !self.clients.is_empty() => self.act(),
            68..76 => self.node.commit(),
            76..82 => self.node.pass(time(&mut self.rng)),
            82..90 => _ = self.carry(),
            90..93 => self.checkpoint(),
            93..96 => self.look(),
            96..99 => self.settle_down(),
            99 => self.restart(),
            _ => {}
        }
    }

    fn publish(&mut self) {
        let (topic, rng, Node { engine, now, .. }) = (self.topic(), &mut self.rng, &mut self.node);
        let mut runs = runs(rng);
        match rng.u8(..9) {
            0..4 => {
                let keys = [pick(rng, &TOPICS).as_bytes(), pick(rng, &TOPICS).as_bytes()];
                let route = engine.route(ROOT, pick(rng, &EXCHANGES), &keys, Table::default());
                let terms = Terms { ttl: maybe(rng, time), priority: rng.u8(..3) };
                engine.enqueue(&route, &mut runs, terms, |_| {}, *now);
            }
            4 if engine.lifetime(topic) == Some(Lifetime::Durable) => {
                let messages = &[(0..1, rng.u32(..2))];
                let share =
                    engine.channel(topic, "audit").map(|channel| Share { channel, messages });
                let runs: Vec<_> = runs.take().collect();
                _ = engine.import(topic, &runs, share.as_slice(), &Signal::default(), *now);
            }
            _ => {
                let rules = maybe(rng, |rng| Rules {
                    ttl: maybe(rng, time),
                    max_attempts: maybe(rng, |rng| rng.u32(1..3)),
                    dead_letter: maybe(rng, |rng| pick(rng, &TOPICS).into()),
                });
                let delay = time(rng);
                let label = Label::new(rules.unwrap_or_default(), delay, *now);
                engine.append(topic, &mut runs, delay, label, *now);
            }
        }
    }

    fn manage(&mut self) {
        let (channel, topic) = (self.channel(), self.topic());
        let (rng, Node { engine, now, .. }) = (&mut self.rng, &mut self.node);
        let exchange = pick(rng, &EXCHANGES[1..]);
        match rng.u8(..26) {
            0..3 => engine.pause_topic(topic, rng.u8(..3) == 0, *now),
            3..6 => engine.pause_channel(channel, rng.u8(..3) == 0),
            6 => engine.empty_topic(topic),
            7 => engine.empty_channel(channel),
            8 => _ = engine.purge(channel),
            9 => engine.delete_topic(topic),
            10 => engine.delete_channel(channel),
            11 => engine.delete_queue(topic),
            12 => {
                let (bytes, count) = (maybe(rng, |r| r.u64(..900)), maybe(rng, |r| r.u64(..20)));
                engine.retain(topic, Retention { age: None, bytes, count });
            }
            13 => engine.delete_exchange(ROOT, exchange),
            14..19 => {
                let spec = ExchangeSpec {
                    kind: pick(rng, &[ExchangeKind::Fanout, ExchangeKind::Topic]),
                    durable: true,
                    auto_delete: rng.bool(),
                    internal: false,
                    alternate: maybe(rng, |rng| pick(rng, &EXCHANGES).into()),
                };
                engine.create_exchange(ROOT, exchange, spec);
                let other = maybe(rng, |rng| pick(rng, &EXCHANGES))
                    .filter(|name| engine.exchange(ROOT, name).is_some());
                let destination =
                    other.map_or(Destination::Queue(topic), |to| Destination::Exchange(to.into()));
                let (source, key, arguments) = (exchange.into(), b"#"[..].into(), [].into());
                let binding = Binding { source, destination, key, arguments };
                engine.set_binding(ROOT, binding, rng.u8(..4) > 0);
            }
            _ => {
                let queue = engine.create_queue(topic, *now).unwrap();
                engine.declare(topic, b"declared");
                engine.set_rules(queue, channel_rules(rng), *now);
            }
        }
    }

    fn operate(&mut self) {
        let (channel, rng, Node { engine, now, store, .. }) =
            (self.channel(), &mut self.rng, &mut self.node);
        let first = rng.u64(..40);
        let offsets = only(first..first + rng.u64(1..9));
        match rng.u8(..9) {
            0..3 => {
                let new = (rng.u8(..4) > 0)
                    .then(|| policy(pick(rng, &["a", "*"]), "*", rng.i32(0..2), limits(rng)));
                engine.set_policy(ROOT, pick(rng, &POLICIES), new, *now);
            }
            3 => _ = engine.discard(channel, &offsets),
            4 => _ = engine.reject(channel, &offsets),
            5 | 6 => _ = engine.rewind(channel, first),
            7 if engine.check_private(channel).is_ok() => {
                engine.append_for(channel, &mut runs(rng), time(rng), Label::default(), *now);
            }
            _ => {
                for from in engine.dead_letter_queues(channel) {
                    // The look may show what has since been taken, so any will do.
                    let Ok(mut sight) =
                        engine.browse(from, View::All, 0..Offset::MAX, want(rng), *now)
                    else {
                        continue;
                    };
                    assert!(sight.messages.load(&store.segments).is_empty());
                    engine.redrive(from, &mut sight.messages, &mut Redrive::default(), *now);
                }
            }
        }
    }

    fn subscribe(&mut self) {
        let (channel, signal, rng) = (self.channel(), Signal::default(), &mut self.rng);
        let terms = pick(rng, &[SECOND, Duration::MAX]);
        let rank = pick(rng, &[-1, 0, 0, 0, 1]);
        let terms = LeaseTerms { timeout: terms, max_timeout: terms, may_rest: true, rank };
        let id = self.node.engine.subscribe(channel, terms, &signal).unwrap();
        let poll = maybe(rng, want);
        let window = if poll.is_some() { 0 } else { rng.u64(1..9) };
        if poll.is_none() {
            self.node.engine.set_window(id, window);
        }
        let held = Vec::new();
        self.clients.push(Client { id, channel, signal, window, cut_short: false, poll, held });
        self.serve(self.clients.len() - 1);
    }

    /// What a connection does when it wakes.
    fn serve(&mut self, at: usize) {
        let (client, Node { engine, now, store, .. }) = (&mut self.clients[at], &mut self.node);
        let mut taken = Deliveries::default();
        client.signal.take();
        if let Some(want) = client.poll {
            if engine.has_enough(client.id, want) == Ok(true) {
                engine.fetch(client.id, want, &mut taken, *now).unwrap();
                client.poll = None;
            }
        } else {
            let budget = pick(&mut self.rng, &[0, 100, u64::MAX, u64::MAX]);
            client.cut_short = engine.take(client.id, budget, &mut taken, *now) == Ok(true);
        }
        assert!(taken.load(&store.segments).is_empty());
        engine.screen(client.id, &mut taken, *now);
        client.held.extend(taken.drain());
    }

    fn act(&mut self) {
        let (at, to) = (self.rng.usize(..self.clients.len()), self.topic());
        let (client, rng, Node { engine, now, .. }) =
            (&mut self.clients[at], &mut self.rng, &mut self.node);
        match rng.u8(..20) {
            0..3 => return engine.unsubscribe(self.clients.remove(at).id),
            3 => {
                engine.cancel(client.id);
                client.window = 0;
            }
            4 if client.poll.is_none() => {
                client.window = rng.u64(..9);
                engine.set_window(client.id, client.window);
            }
            _ if client.held.is_empty() => {}
            choice => {
                let whole = client.held.swap_remove(rng.usize(..client.held.len()));
                let first = rng.u64(whole.ids());
                let part = whole.part(&(first..first + rng.u64(1..4))).unwrap();
                client.held.extend(whole.part(&(0..first)));
                client.held.extend(whole.part(&(part.ids().end..u64::MAX)));
                let (requeue, unread) = (Requeue(time(rng)), Unread(SECOND));
                let how = pick(rng, &[Finish, requeue, Release, Restore, Reject, unread, Touch]);
                _ = match choice {
                    5..8 => engine.retry(client.id, &part, *now),
                    8 => engine.resend(client.id, &part, to, *now),
                    _ => engine.settle(client.id, part.ids(), how, |_| {}, *now),
                };
            }
        }
        self.serve(at);
    }

    /// Half of the porter's round. Says whether there was anything to do.
    fn carry(&mut self) -> bool {
        let Node { engine, now, store, .. } = &mut self.node;
        if let Some(load) = self.load.take() {
            engine.carry_load(load, SECOND, *now);
            return true;
        }
        self.load = engine.take_load(pick(&mut self.rng, &[1, 500]));
        let Some(load) = &mut self.load else { return false };
        // Now and then the disk cannot be read.
        assert!(self.rng.u8(..9) == 0 || load.messages.load(&store.segments).is_empty());
        true
    }

    /// Half of a checkpoint.
    fn checkpoint(&mut self) {
        match self.snapshot.take() {
            Some(snapshot) => self.node.finish_checkpoint(snapshot),
            None => self.snapshot = Some(self.node.engine.snapshot()),
        }
    }

    fn look(&mut self) {
        let (topic, rng, engine) = (self.topic(), &mut self.rng, &mut self.node.engine);
        let mut shown = Deliveries::default();
        engine.trim_streams();
        for mut undated in engine.undated(2) {
            assert!(undated.message.load(&self.node.store.segments).is_empty());
            engine.date(undated);
        }
        engine.peek(topic, rng.u64(..4), want(rng), &mut shown, self.node.now);
        let next = engine.read(topic, rng.u64(..40), want(rng), &mut shown).unwrap();
        engine.set_position(topic, &"reader".into(), next);
        self.node.unpack(shown).unwrap();
    }

    /// Does all that has been signalled for.
    fn follow_signals(&mut self) {
        for round in 0.. {
            assert!(round < 5000, "it never comes to rest");
            self.node.commit();
            if self.node.engine.needs_checkpoint() {
                self.checkpoint();
            } else if let Some(at) =
                self.clients.iter().position(|c| c.signal.take() || c.cut_short)
            {
                self.serve(at);
            } else if !self.carry() {
                break;
            }
        }
    }

    /// Once consumers have had their rest, none may be waiting in vain.
    fn settle_down(&mut self) {
        self.follow_signals();
        self.node.pass(Duration::from_millis(10));
        self.follow_signals();
        for channel in self.channels().into_iter().filter(|channel| !channel.paused) {
            let engine = &self.node.engine;
            for client in self.clients.iter().filter(|client| client.channel == channel.id) {
                let has_room = client.window > engine.in_flight(client.id)
                    && !engine.rules(channel.id).unwrap().single_active;
                let wanted = client.poll.map(|want| want.count).or(has_room.then_some(1));
                assert!(wanted.is_none_or(|wanted| channel.depth < wanted), "{channel:?}");
            }
        }
    }

    fn restart(&mut self) {
        let kept = |game: &Self| -> Vec<_> {
            let topics = game.node.engine.stats(None, Some("audit")).into_iter();
            let durable =
                topics.filter(|t| game.node.engine.lifetime(t.id) == Some(Lifetime::Durable));
            let audits = durable.flat_map(|topic| topic.channels);
            // What was in flight comes back, and may overflow a cap.
            let rules = |channel: &ChannelStats| game.node.engine.rules(channel.id).unwrap();
            let uncapped = audits.filter(|c| rules(c).max_length.or(rules(c).max_bytes).is_none());
            uncapped.map(|c| (c.id, game.node.engine.unfinished(c.id))).collect()
        };
        let before = self.rng.bool().then(|| {
            self.node.commit();
            kept(self)
        });
        (self.clients, self.load, self.snapshot) = Default::default();
        self.node.cut_power_and_restart();
        assert!(before.is_none_or(|before| before == kept(self)));
    }

    fn drain(&mut self) {
        self.clients.drain(..).for_each(|client| self.node.engine.unsubscribe(client.id));
        POLICIES
            .into_iter()
            .for_each(|name| self.node.engine.set_policy(ROOT, name, None, self.node.now));
        for _ in 0..6 {
            for topic in self.node.engine.stats(None, None) {
                self.node.engine.pause_topic(topic.id, false, self.node.now);
                self.node.engine.empty_topic(topic.id);
                for channel in topic.channels {
                    self.node.engine.pause_channel(channel.id, false);
                    self.node.engine.set_rules(channel.id, ChannelRules::default(), self.node.now);
                    self.node.drain(&topic.name, &channel.name);
                }
            }
            self.node.pass(9 * SECOND);
            self.settle_down();
        }
        assert!(self.channels().iter().all(|c| c.depth + c.in_flight + c.delayed == 0));
        // A message that is in no line and yet unfinished would be written to a segment.
        self.snapshot = None;
        self.node.checkpoint();
        assert_eq!(self.node.bytes_in("weir.segment"), 0);
    }
}

#[test]
fn any_calls_in_any_order_leave_everything_deliverable() {
    for seed in seeds(150) {
        println!("seed {seed}");
        let node = Node::with(Settings { ephemeral_depth: 12, ..settings() });
        let rng = Rng::with_seed(seed);
        let mut game = Game { rng, node, clients: Vec::new(), load: None, snapshot: None };
        (0..600).for_each(|_| game.step());
        game.drain();
    }
}
