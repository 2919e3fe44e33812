//! The crash simulation for everything that moves a message or routes one. Every dead letter here
//! has somewhere to go, so whatever is retried, resent, expired or pushed out, the copies of each
//! message must add up to those published less those acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weirmq_engine::{
    Binding, ChannelRules, DeadLetterExchange, Deliveries, Delivery, Destination, Durability,
    ExchangeKind, ExchangeSpec, Label, Lifetime, Load, ROOT, Retention, Rules, Runs, Settlement,
    Signal, Terms, TopicId, Want,
};
use weirmq_store::disk::SimDisk;
use weirmq_wire::amqp::Table;

use crate::node::{Consumer, Node, TIMEOUT};
use crate::sim::{Background, Outcome, World, body, ensure, keep_house, number_in, seeds};

const QUEUES: [&str; 4] = ["work", "short", "brief", "dead"];
const EVERYTHING: Want = Want { count: u64::MAX, bytes: u64::MAX };

#[derive(Clone, Default)]
struct Model {
    last_number: u64,
    /// Of each message, over all the queues.
    copies: BTreeMap<u64, u32>,
    /// What a second channel of `work` is owed: each message sent there, once.
    audit: Vec<u64>,
    /// The queues that are bound to the exchange, which goes with the last of them.
    bound: BTreeSet<&'static str>,
    stream: Vec<u64>,
    position: Option<u64>,
}

struct Life<'a> {
    world: &'a mut World<Model>,
    node: Node,
    model: Model,
    background: Background,
    consumers: Vec<Consumer>,
    /// Each one message, with its queue's place in `QUEUES` and when its lease ends.
    held: Vec<(usize, Delivery, Duration)>,
    load: Option<Load>,
}

fn rules(queue: &str) -> ChannelRules {
    let dead_letter = Some(DeadLetterExchange { name: "".into(), key: Some(b"dead"[..].into()) });
    let plain = ChannelRules { due_to_tail: true, dead_letter, ..ChannelRules::default() };
    match queue {
        "short" => {
            ChannelRules { max_length: Some(6), max_bytes: Some(6000), priorities: (3, 1), ..plain }
        }
        "brief" => {
            ChannelRules { ttl: Some(Duration::from_secs(20)), max_attempts: Some(2), ..plain }
        }
        _ => plain,
    }
}

impl<'a> Life<'a> {
    fn begin(world: &'a mut World<Model>, mut node: Node, model: Model) -> Outcome<Self> {
        ensure!(
            node.engine.topic("passing").is_none(),
            "a transient queue has outlasted a restart"
        );
        let mut consumers = Vec::new();
        for queue in QUEUES {
            let channel = node.channel(queue, "default");
            node.engine.set_rules(channel, rules(queue), node.now);
            consumers.push(node.subscribe(queue, "default", 0));
        }
        node.channel("work", "audit");
        let stream = node.engine.create_topic("stream", Lifetime::Durable, node.now);
        node.engine.retain(stream, Retention::default());
        let (background, held) = (Background::default(), Vec::new());
        let life = Self { world, node, model, background, consumers, held, load: None };
        life.compare_routes()?;
        Ok(life)
    }

    fn topic(&self, name: &str) -> TopicId {
        self.node.engine.topic(name).unwrap()
    }

    fn step(&mut self) -> Outcome {
        let (queue, held) = (self.world.rng.usize(..4), self.world.rng.choice(0..self.held.len()));
        match (self.world.rng.u8(..100), held) {
            (..12, _) => self.publish(queue),
            (12..26, _) => self.receive(queue)?,
            (26..44, Some(held)) => self.settle(held, queue)?,
            (44..47, _) => self.bind(queue)?,
            (47..50, _) => self.use_stream(),
            (50..53, _) => self.pass_time(5),
            (53..63, _) => _ = self.carry(),
            (63..88, _) => _ = self.background.journal(self.world, &mut self.node, &self.model)?,
            (88..96, _) => self.background.checkpoint(self.world, &mut self.node, &self.model)?,
            (96..99, _) => keep_house(&mut self.node, &mut self.world.rng)?,
            (99, _) => self.compare()?,
            _ => {}
        }
        Ok(())
    }

    fn pass_time(&mut self, most_seconds: u64) {
        self.node.pass(Duration::from_secs(self.world.rng.u64(most_seconds / 2..=most_seconds)));
        self.world.now = self.node.now;
        self.held.retain(|&(.., deadline)| deadline > self.node.now.wall);
    }

    fn new_numbers(&mut self) -> std::ops::Range<u64> {
        let first = self.model.last_number;
        self.model.last_number += self.world.rng.u64(1..4);
        first..self.model.last_number
    }

    /// Straight to a queue with rules of the sender's own, or through the exchange.
    fn publish(&mut self, queue: usize) {
        if self.node.engine.check_room(0, &Signal::default()).is_err() {
            return;
        }
        let (numbers, now, topic) = (self.new_numbers(), self.node.now, self.topic(QUEUES[queue]));
        let (mut runs, rng) = (Runs::from_iter(numbers.clone().map(body)), &mut self.world.rng);
        let reached = if rng.bool() {
            let delay = Duration::from_secs([0, 0, 3, 300][rng.usize(..4)]);
            let own = Rules { ttl: None, max_attempts: Some(2), dead_letter: Some("dead".into()) };
            let label = Label::new(if queue == 0 { own } else { Rules::default() }, delay, now);
            self.node.engine.append(topic, &mut runs, delay, label, now);
            [QUEUES[queue]].into()
        } else {
            let route = self.node.engine.route(ROOT, "events", &[b""], Table::default());
            let terms = Terms { ttl: None, priority: rng.u8(..5) };
            self.node.engine.enqueue(&route, &mut runs, terms, |_| panic!("refused"), now);
            self.model.bound.clone()
        };
        for number in numbers {
            self.model.copies.insert(number, reached.len() as u32);
            self.model.audit.extend(reached.contains("work").then_some(number));
        }
    }

    fn receive(&mut self, queue: usize) -> Outcome {
        let (id, mut taken) = (self.consumers[queue].id, Deliveries::default());
        let want = Want { count: self.world.rng.u64(1..5), bytes: 20_000 };
        self.node
            .engine
            .fetch(id, want, &mut taken, self.node.now)
            .map_err(|_| "the queue is gone")?;
        taken.load(&self.node.store.segments).pop().map_or(Ok(()), |(_, error)| Err(error))?;
        self.node.engine.screen(id, &mut taken, self.node.now);
        let deadline = self.node.now.wall + TIMEOUT;
        for delivery in taken.drain() {
            let parts = delivery.ids().filter_map(|id| delivery.part(&(id..id + 1)));
            self.held.extend(parts.map(|part| (queue, part, deadline)));
        }
        Ok(())
    }

    fn settle(&mut self, at: usize, other: usize) -> Outcome {
        let (queue, delivery, _) = self.held.swap_remove(at);
        let number = number_in(str::from_utf8(delivery.run.bodies().next().unwrap())?)?;
        let (id, now, to) = (self.consumers[queue].id, self.node.now, self.topic(QUEUES[other]));
        let how = match self.world.rng.u8(..8) {
            0 => return Ok(self.node.engine.retry(id, &delivery, now).map_err(|_| "gone")?),
            1 => {
                self.model.audit.extend((other == 0 && queue != 0).then_some(number));
                return Ok(self.node.engine.resend(id, &delivery, to, now).map_err(|_| "gone")?);
            }
            2 => Settlement::Release,
            3 => Settlement::Restore,
            // From there it would have nowhere to go.
            4 if QUEUES[queue] != "dead" => Settlement::Reject,
            _ => Settlement::Finish,
        };
        self.node
            .engine
            .settle(id, delivery.ids(), how, |_| panic!("not held"), now)
            .map_err(|_| "gone")?;
        if how == Settlement::Finish {
            let copies =
                self.model.copies.get_mut(&number).ok_or("delivered what was never published")?;
            *copies = copies.checked_sub(1).ok_or("delivered what was acknowledged")?;
            // With a publish in the same turn, it is a transaction.
            if self.world.rng.u8(..4) == 0 {
                self.publish(other);
            }
        }
        Ok(())
    }

    /// Binds or unbinds a queue. A transient one keeps it company, and never outlasts it.
    fn bind(&mut self, queue: usize) -> Outcome {
        let present =
            self.model.bound.insert(QUEUES[queue]) || !self.model.bound.remove(QUEUES[queue]);
        let (topic, engine, now) =
            (self.topic(QUEUES[queue]), &mut self.node.engine, self.node.now);
        let binding = |to| Binding {
            source: "events".into(),
            destination: Destination::Queue(to),
            key: [].into(),
            arguments: [].into(),
        };
        let spec = ExchangeSpec {
            kind: ExchangeKind::Fanout,
            durable: true,
            auto_delete: true,
            internal: false,
            alternate: None,
        };
        engine.create_exchange(ROOT, "events", spec);
        let passing = engine.create_topic("passing", Lifetime::Transient, now);
        engine.create_queue(passing, now);
        engine.set_binding(ROOT, binding(passing), true);
        engine.set_binding(ROOT, binding(topic), present);
        if self.model.bound.is_empty() {
            engine.delete_queue(passing);
        }
        self.compare_routes()
    }

    fn use_stream(&mut self) {
        let (numbers, topic, now) = (self.new_numbers(), self.topic("stream"), self.node.now);
        let mut runs = Runs::from_iter(numbers.clone().map(body));
        self.node.engine.append(topic, &mut runs, Duration::ZERO, Label::default(), now);
        self.model.stream.extend(numbers);
        let position = self.world.rng.u64(..=self.node.engine.kept(topic).unwrap().end);
        self.node.engine.set_position(topic, &"ann".into(), position);
        self.model.position = Some(position);
    }

    /// Taking a load and carrying it are two steps. Says whether there was anything to do.
    fn carry(&mut self) -> bool {
        let Some(mut load) = self.load.take() else {
            self.load = self.node.engine.take_load(self.world.rng.u64(1..10_000));
            return self.load.is_some();
        };
        load.messages.load(&self.node.store.segments);
        self.node.engine.carry_load(load, Duration::from_secs(1), self.node.now);
        true
    }

    fn compare_routes(&self) -> Outcome {
        let (engine, bound) = (&self.node.engine, &self.model.bound);
        let route = engine.route(ROOT, "events", &[b""], Table::default());
        let found: BTreeSet<_> =
            QUEUES.into_iter().filter(|queue| route.queues.contains(&self.topic(queue))).collect();
        ensure!(found == *bound, "{found:?} are bound, not {bound:?}");
        ensure!(
            engine.exchange(ROOT, "events").is_some() != bound.is_empty(),
            "the exchange is wrongly there or gone"
        );
        Ok(())
    }

    fn numbers(&self, shown: Deliveries) -> Outcome<Vec<u64>> {
        self.node.unpack(shown)?.iter().map(|message| number_in(&message.body)).collect()
    }

    /// Brings everything to rest, and counts it.
    fn compare(&mut self) -> Outcome {
        for (queue, delivery, _) in std::mem::take(&mut self.held) {
            _ = self.node.engine.settle(
                self.consumers[queue].id,
                delivery.ids(),
                Settlement::Release,
                |_| {},
                self.node.now,
            );
        }
        for _ in 0..3 {
            self.pass_time(1000);
            while self.background.journal(self.world, &mut self.node, &self.model)? | self.carry()
                || self.node.engine.needs_checkpoint()
            {
                self.background.checkpoint(self.world, &mut self.node, &self.model)?;
            }
        }
        let mut found = BTreeMap::new();
        for queue in QUEUES {
            let (mut shown, mut sequences) = (Deliveries::default(), BTreeSet::new());
            self.node.engine.peek(self.topic(queue), 0, EVERYTHING, &mut shown, self.node.now);
            shown.load(&self.node.store.segments).pop().map_or(Ok(()), |(_, error)| Err(error))?;
            for delivery in shown.drain() {
                for (sequence, text) in
                    delivery.sequences(&delivery.label()).zip(delivery.run.bodies())
                {
                    ensure!(sequences.insert(sequence), "{queue} has sequence {sequence} twice");
                    *found.entry(number_in(str::from_utf8(text)?)?).or_default() += 1;
                }
            }
            ensure!(
                sequences.len()
                    <= [usize::MAX, 6, 0, usize::MAX]
                        [QUEUES.iter().position(|q| *q == queue).unwrap()],
                "{queue} is too long"
            );
        }
        self.model.copies.retain(|_, copies| *copies > 0);
        ensure!(found == self.model.copies, "holds {found:?}, not {:?}", self.model.copies);
        let audit = self.node.stats("work", "audit");
        ensure!(audit.depth == self.model.audit.len() as u64, "another channel has seen a move");

        let (topic, mut shown) = (self.topic("stream"), Deliveries::default());
        self.node
            .engine
            .read(topic, 0, EVERYTHING, &mut shown)
            .map_err(|_| "the stream is gone")?;
        ensure!(self.numbers(shown)? == self.model.stream, "the stream has changed");
        ensure!(
            self.node.engine.position(topic, "ann") == self.model.position,
            "a position has moved"
        );
        Ok(())
    }
}

fn simulate(seed: u64, disk: SimDisk) -> Outcome {
    let mut world = World::new(seed, Durability::Sync, disk);
    for _ in 0..10 {
        world.live_and_crash(|world, node, model| {
            let mut life = Life::begin(world, node, model)?;
            loop {
                life.step()?;
            }
        })?;
    }
    let (node, model) = world.recover()?;
    Life::begin(&mut world, node, model)?.compare()
}

#[test]
fn moves_transactions_and_topology_are_atomic_wherever_the_power_is_cut() {
    for seed in seeds(100) {
        simulate(seed, SimDisk::new(seed)).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
}

#[test]
fn it_notices_when_the_journal_is_not_synced() {
    let fails = |seed| {
        let disk = SimDisk::new(seed);
        disk.ignore_syncs("weir.journal");
        simulate(seed, disk).is_err()
    };
    assert!((0..10).any(fails));
}
