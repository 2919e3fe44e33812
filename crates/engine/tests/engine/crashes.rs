//! The crash simulation for topics, channels and leases, against an exact model of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weirmq_engine::{Deliveries, Durability, Index, MessageId, Refusal, Runs, Settlement};
use weirmq_store::disk::SimDisk;

use crate::model::{Model, Summary, Unfinished};
use crate::node::{Consumer, Message, Node, TIMEOUT};
use crate::sim::{Background, Outcome, World, body, ensure, keep_house, number_in, seeds};

const TOPICS: [&str; 3] = ["orders", "mail", "logs"];
const CHANNELS: [&str; 4] = ["billing", "billing", "audit", "ephemeral"];

/// What clients remember across a crash.
#[derive(Default)]
struct Seen {
    /// The index of each message published, by its number.
    published: Vec<Index>,
    ids: BTreeMap<(&'static str, MessageId), u64>,
}

struct Client {
    consumer: Consumer,
    topic: &'static str,
    channel: &'static str,
    /// Taken and not yet read from disk, with when.
    taken: Option<(Deliveries, Duration)>,
    /// Each with its number and deadline.
    held: Vec<(Message, u64, Duration)>,
}

/// One life of the process.
struct Life<'a> {
    world: &'a mut World<Model>,
    seen: &'a mut Seen,
    node: Node,
    model: Model,
    clients: Vec<Client>,
    background: Background,
}

fn simulate(seed: u64, durability: Durability, disk: SimDisk) -> Outcome<BTreeSet<String>> {
    let (mut world, mut seen) = (World::new(seed, durability, disk), Seen::default());
    for _ in 0..12 {
        let lossy = world.live_and_crash(|world, node, model| {
            let mut life = Life::begin(world, &mut seen, node, model)?;
            loop {
                life.step()?;
            }
        })?;
        if lossy {
            seen.ids.clear();
        }
    }
    let (node, model) = world.recover()?;
    Life::begin(&mut world, &mut seen, node, model)?.drain_everything()?;
    Ok(world.crashed_at)
}

impl<'a> Life<'a> {
    fn begin(
        world: &'a mut World<Model>,
        seen: &'a mut Seen,
        node: Node,
        mut model: Model,
    ) -> Outcome<Self> {
        model.0.values_mut().for_each(|topic| _ = topic.channels.remove("ephemeral"));
        let life = Self {
            world,
            seen,
            node,
            model,
            clients: Vec::new(),
            background: Background::default(),
        };
        life.compare()?;
        Ok(life)
    }

    fn compare(&self) -> Outcome {
        let mut found = Summary::new();
        for topic in self.node.engine.stats(None, None) {
            found.push((topic.name.to_string(), None, topic.paused, topic.depth));
            for c in topic.channels {
                let count = c.depth + c.delayed + c.in_flight;
                found.push((topic.name.to_string(), Some(c.name.to_string()), c.paused, count));
            }
        }
        ensure!(found == self.model.summary(), "holds {found:?}, not {:?}", self.model.summary());
        Ok(())
    }

    fn step(&mut self) -> Outcome {
        let rng = &mut self.world.rng;
        let (topic, channel) = (TOPICS[rng.usize(..3)], CHANNELS[rng.usize(..4)]);
        let client = rng.choice(0..self.clients.len());
        match (rng.u8(..100), client) {
            (..18, _) => self.publish(topic)?,
            (18..21, _) => self.subscribe(topic, channel),
            (21..36, Some(client)) => self.receive(client)?,
            (36..52, Some(client)) => self.settle(client)?,
            (52, Some(client)) => self.leave(client)?,
            (53..55, _) => self.manage(topic, channel)?,
            (55..58, _) => self.pass_time()?,
            (58..88, _) => self.advance_journal()?,
            (88..96, _) => self.advance_checkpoint()?,
            (96.., _) => keep_house(&mut self.node, &mut self.world.rng)?,
            _ => {}
        }
        Ok(())
    }

    /// A delay, or more often none.
    fn delay(&mut self) -> Duration {
        Duration::from_secs([0, 0, 0, 0, 5, 500][self.world.rng.usize(..6)])
    }

    fn publish(&mut self, topic: &'static str) -> Outcome {
        let (first, delay) = (self.seen.published.len() as u64, self.delay());
        let numbers = first..first + self.world.rng.u64(1..8);
        let (mut runs, now) = (Runs::from_iter(numbers.clone().map(body)), self.node.now);
        let index = match self.node.offer(topic, &mut runs, delay) {
            Err(Refusal::Busy) => return Ok(()),
            taken => taken.map_err(|refusal| format!("{refusal:?}"))?,
        };
        self.seen.published.extend(numbers.clone().map(|_| index));
        let topic = self.model.topic(topic);
        topic
            .own
            .messages
            .extend(numbers.map(|n| (n, Unfinished { attempts: 0, due: now.wall + delay })));
        topic.pass_on();
        Ok(())
    }

    fn subscribe(&mut self, topic: &'static str, channel: &'static str) {
        let consumer = self.node.subscribe(topic, channel, self.world.rng.u64(1..40));
        self.model.channel(topic, channel);
        self.clients.push(Client { consumer, topic, channel, taken: None, held: Vec::new() });
    }

    /// Takes messages, and may leave reading them until after a checkpoint.
    fn receive(&mut self, at: usize) -> Outcome {
        self.load(at)?;
        let (mut deliveries, now) = (Deliveries::default(), self.node.now);
        let (id, budget) = (self.clients[at].consumer.id, self.world.rng.u64(..20_000));
        self.node
            .engine
            .take(id, budget, &mut deliveries, now)
            .map_err(|_| "the channel is gone")?;
        self.clients[at].taken = Some((deliveries, now.wall));
        Ok(())
    }

    fn load(&mut self, at: usize) -> Outcome {
        let Some((deliveries, when)) = self.clients[at].taken.take() else { return Ok(()) };
        let Client { topic, channel, .. } = self.clients[at];
        for message in self.node.unpack(deliveries)? {
            let number = number_in(&message.body)?;
            let queue = self.model.channel(topic, channel);
            ensure!(!queue.paused, "a paused channel delivered");
            let known =
                queue.messages.get_mut(&number).ok_or("delivered what is finished or unknown")?;
            known.attempts += 1;
            ensure!(known.attempts == message.attempts, "message {number} has the wrong attempts");
            ensure!(known.due <= when, "message {number} is early");
            let index = self.seen.published[number as usize];
            ensure!(self.node.engine.is_committed(index), "message {number} is not yet confirmed");
            ensure!(
                *self.seen.ids.entry((topic, message.id)).or_insert(number) == number,
                "an id is reused"
            );
            let mut sharing =
                self.clients.iter().filter(|c| (c.topic, c.channel) == (topic, channel));
            ensure!(
                !sharing.any(|c| c.held.iter().any(|h| h.1 == number)),
                "message {number} is held twice"
            );
            self.clients[at].held.push((message, number, when + TIMEOUT));
        }
        Ok(())
    }

    /// The model learns of a delivery only when it is read, so that must precede most changes.
    fn load_all(&mut self) -> Outcome {
        (0..self.clients.len()).try_for_each(|at| self.load(at))
    }

    fn settle(&mut self, at: usize) -> Outcome {
        self.load(at)?;
        for _ in 0..self.world.rng.usize(..=self.clients[at].held.len()) {
            let requeue = (self.world.rng.u8(..5) == 0).then(|| self.delay());
            let client = &mut self.clients[at];
            let (message, number, _) =
                client.held.swap_remove(self.world.rng.usize(..client.held.len()));
            let how = requeue.map_or(Settlement::Finish, Settlement::Requeue);
            ensure!(
                self.node.settle(&client.consumer, &message, how),
                "a held message is not in flight"
            );
            ensure!(
                !self.node.settle(&client.consumer, &message, how),
                "a message was settled twice"
            );
            let messages = &mut self.model.channel(client.topic, client.channel).messages;
            match requeue {
                Some(delay) => messages.get_mut(&number).unwrap().due = self.node.now.wall + delay,
                None => _ = messages.remove(&number),
            }
        }
        Ok(())
    }

    fn leave(&mut self, at: usize) -> Outcome {
        self.load(at)?;
        let Client { consumer, topic, channel, .. } = self.clients.swap_remove(at);
        self.node.engine.unsubscribe(consumer.id);
        if channel == "ephemeral"
            && !self.clients.iter().any(|c| (c.topic, c.channel) == (topic, channel))
        {
            self.model.topic(topic).channels.remove(channel);
        }
        Ok(())
    }

    fn manage(&mut self, topic: &'static str, channel: &'static str) -> Outcome {
        self.load_all()?;
        let (engine, now, paused) =
            (&mut self.node.engine, self.node.now, self.world.rng.u8(..3) == 0);
        let Some(topic_id) = engine.topic(topic) else { return Ok(()) };
        let (model, here) =
            (self.model.topic(topic), |c: &Client| (c.topic, c.channel) == (topic, channel));
        match (self.world.rng.u8(..10), engine.channel(topic_id, channel)) {
            (0, _) => {
                engine.delete_topic(topic_id);
                self.model.0.remove(topic);
                self.clients.retain(|client| client.topic != topic);
            }
            (1, _) => {
                engine.empty_topic(topic_id);
                model.own.messages.clear();
            }
            (2..5, _) => {
                engine.pause_topic(topic_id, paused, now);
                model.own.paused = paused;
                model.pass_on();
            }
            (5, Some(id)) => {
                engine.delete_channel(id);
                model.channels.remove(channel);
                self.clients.retain(|client| !here(client));
            }
            (6, Some(id)) => {
                engine.empty_channel(id);
                self.model.channel(topic, channel).messages.clear();
                self.clients
                    .iter_mut()
                    .filter(|client| here(client))
                    .for_each(|client| client.held.clear());
            }
            (_, Some(id)) => {
                engine.pause_channel(id, paused);
                self.model.channel(topic, channel).paused = paused;
            }
            (_, None) => {}
        }
        Ok(())
    }

    fn pass_time(&mut self) -> Outcome {
        self.load_all()?;
        self.node.pass(Duration::from_secs(self.world.rng.u64(..30)));
        self.world.now = self.node.now;
        let now = self.node.now.wall;
        self.clients
            .iter_mut()
            .for_each(|client| client.held.retain(|&(.., deadline)| deadline > now));
        Ok(())
    }

    fn advance_journal(&mut self) -> Outcome {
        if self.background.journal_is_idle() {
            self.load_all()?;
        }
        if self.background.journal(self.world, &mut self.node, &self.model)? {
            Ok(())
        } else {
            self.compare()
        }
    }

    fn advance_checkpoint(&mut self) -> Outcome {
        if self.background.checkpoint_is_idle() {
            self.load_all()?;
        }
        self.background.checkpoint(self.world, &mut self.node, &self.model)
    }

    fn drain_everything(mut self) -> Outcome {
        self.node.pass(Duration::from_secs(1000));
        for (topic, channel) in
            TOPICS.into_iter().flat_map(|topic| CHANNELS.map(|channel| (topic, channel)))
        {
            self.subscribe(topic, channel);
            let (at, id) = (self.clients.len() - 1, self.node.channel(topic, channel));
            let engine = &mut self.node.engine;
            engine.pause_topic(engine.topic(topic).unwrap(), false, self.node.now);
            engine.pause_channel(id, false);
            self.model.topic(topic).own.paused = false;
            self.model.channel(topic, channel).paused = false;
            while self.node.stats(topic, channel).depth > 0 {
                self.receive(at)?;
                self.settle(at)?;
                self.clients[at].held.clear();
                self.node.pass(Duration::from_secs(500));
            }
            ensure!(self.model.channel(topic, channel).messages.is_empty(), "messages are missing");
        }
        Ok(())
    }
}

fn survives(seed: u64, durability: Durability) -> BTreeSet<String> {
    simulate(seed, durability, SimDisk::new(seed))
        .unwrap_or_else(|why| panic!("seed {seed}: {why}"))
}

#[test]
fn nothing_confirmed_is_lost_wherever_the_power_is_cut() {
    let steps: BTreeSet<_> = seeds(200).flat_map(|seed| survives(seed, Durability::Sync)).collect();
    for step in [
        "create weir.journal",
        "write weir.journal",
        "sync weir.journal",
        "remove weir.journal",
        "create weir.segment",
        "write weir.segment",
        "sync weir.segment",
        "remove weir.segment",
        "write weir.new",
        "sync weir.new",
        "rename weir.new",
        "sync",
        "recovery: sync weir.journal",
        "recovery: write weir.cut",
        "recovery: rename weir.new",
        "recovery: remove weir.segment",
    ] {
        assert!(steps.contains(step), "no seed crashed at {step:?}, only at {steps:?}");
    }
}

#[test]
fn without_syncs_a_kill_loses_nothing_and_a_power_cut_only_the_end() {
    seeds(60).for_each(|seed| _ = survives(seed, Durability::Write));
}

#[test]
fn the_simulation_notices_each_sync_that_is_taken_away() {
    for files in ["weir.journal", "weir.segment", "weir.new", "."] {
        let fails = |seed| {
            let disk = SimDisk::new(seed);
            disk.ignore_syncs(files);
            simulate(seed, Durability::Sync, disk).is_err()
        };
        assert!((0..20).any(fails), "nothing went wrong without syncs of {files}");
    }
}
