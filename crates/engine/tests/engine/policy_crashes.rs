//! The crash simulation for what operators do. Two channels share a dead-letter topic, so whatever
//! dies, is redriven or is rewound, each channel's messages and its dead letters must add up to
//! what it is owed. Policies, vhosts, draining and what retention keeps must come back as they were.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weirmq_engine::{
    ChannelId, DeadLetter, Deliveries, Delivery, Durability, Label, Limits, Load, Offset, Overflow,
    ROOT, Redrive, Retention, Runs, Settlement, Signal, View, Want,
};
use weirmq_store::disk::SimDisk;

use crate::node::{Consumer, Node};
use crate::policies::{EVERYTHING, only, policy};
use crate::sim::{Background, Outcome, World, body, ensure, keep_house, number_in, seeds};

const CHANNELS: [&str; 2] = ["billing", "shipping"];

#[derive(Clone, Default)]
struct Model {
    last_number: u64,
    /// By channel, the copies of each message that it or its dead letters have.
    owed: [BTreeMap<u64, u32>; 2],
    /// What was published at each offset, and the one channel that it was for, if only one.
    published: BTreeMap<Offset, (u64, Option<usize>)>,
    limits: Option<Limits>,
    retention: Option<Retention>,
    /// Where the history starts, while there is one.
    kept_from: Offset,
    has_died: [bool; 2],
    has_vhost: bool,
    draining: bool,
}

struct Life<'a> {
    world: &'a mut World<Model>,
    node: Node,
    model: Model,
    background: Background,
    channels: [ChannelId; 2],
    dead: ChannelId,
    consumers: [Consumer; 2],
    held: Vec<(usize, Delivery)>,
    load: Option<Load>,
    /// Dead letters that a redrive has read, and has yet to move.
    redriving: Option<Deliveries>,
}

fn number_of(delivery: &Delivery) -> Outcome<u64> {
    number_in(str::from_utf8(delivery.run.bodies().next().unwrap())?)
}

impl<'a> Life<'a> {
    fn begin(world: &'a mut World<Model>, mut node: Node, model: Model) -> Outcome<Self> {
        let dead_letter = Some(DeadLetter::Topic("dead".into()));
        node.set_policy("dead", "*", "*", 0, Limits { dead_letter, ..Limits::default() });
        let channels = CHANNELS.map(|name| node.channel("orders", name));
        let dead = node.channel("dead", "default");
        let consumers = CHANNELS.map(|name| node.subscribe("orders", name, 0));
        let (background, held, load, redriving) = Default::default();
        let life = Self {
            world,
            node,
            model,
            background,
            channels,
            dead,
            consumers,
            held,
            load,
            redriving,
        };
        life.compare_settings()?;
        Ok(life)
    }

    fn step(&mut self) -> Outcome {
        let (channel, held) =
            (self.world.rng.usize(..2), self.world.rng.choice(0..self.held.len()));
        match (self.world.rng.u8(..100), held) {
            (..10, _) => self.publish(channel),
            (10..22, _) => self.receive(channel)?,
            (22..38, Some(held)) => self.settle(held)?,
            (38..42, _) => self.change_settings()?,
            (42..45, _) => self.withdraw(channel)?,
            (45..51, _) => self.redrive(channel)?,
            (51..54, _) => self.rewind(channel)?,
            (54..57, _) => self.pass_time(),
            (57..65, _) => _ = self.carry(),
            (65..88, _) => _ = self.background.journal(self.world, &mut self.node, &self.model)?,
            (88..96, _) => self.background.checkpoint(self.world, &mut self.node, &self.model)?,
            (96..99, _) => keep_house(&mut self.node, &mut self.world.rng)?,
            (99, _) => self.compare()?,
            _ => {}
        }
        Ok(())
    }

    fn kept(&self) -> std::ops::Range<Offset> {
        self.node.engine.kept(self.channels[0].topic()).unwrap()
    }

    /// Where the next message will be, whether or not those before it are committed.
    fn end(&self) -> Offset {
        self.node.engine.topic_stats(self.channels[0].topic(), None).unwrap().last_sequence
    }

    fn pass_time(&mut self) {
        self.node.pass(Duration::from_secs(self.world.rng.u64(..40)));
        self.world.now = self.node.now;
        self.node.engine.trim_streams();
        self.model.kept_from = self.model.kept_from.max(self.kept().start);
    }

    fn publish(&mut self, channel: usize) {
        if self.node.engine.check_room(0, &Signal::default()).is_err() {
            return;
        }
        let numbers = self.model.last_number..self.model.last_number + self.world.rng.u64(1..4);
        let (mut runs, first) = (Runs::from_iter(numbers.clone().map(body)), self.end());
        let (id, Node { engine, now, .. }) = (self.channels[channel], &mut self.node);
        let owner = Some(channel).filter(|_| self.world.rng.u8(..4) == 0);
        match owner {
            Some(_) => engine.append_for(id, &mut runs, Duration::ZERO, Label::default(), *now),
            None => {
                _ = engine.append(id.topic(), &mut runs, Duration::ZERO, Label::default(), *now)
            }
        }
        self.model.last_number = numbers.end;
        for (offset, number) in (first..).zip(numbers) {
            self.model.published.insert(offset, (number, owner));
            for channel in (0..2).filter(|&channel| owner.is_none_or(|owner| owner == channel)) {
                self.model.owed[channel].insert(number, 1);
            }
        }
    }

    /// Each one message.
    fn loaded(&self, mut shown: Deliveries) -> Outcome<Vec<Delivery>> {
        shown.load(&self.node.store.segments).pop().map_or(Ok(()), |(_, error)| Err(error))?;
        let apart = |whole: Delivery| whole.ids().filter_map(move |id| whole.part(&(id..id + 1)));
        Ok(shown.drain().flat_map(apart).collect())
    }

    fn unfinished(&self, channel: ChannelId) -> Outcome<Vec<Delivery>> {
        let sight =
            self.node.engine.browse(channel, View::All, 0..Offset::MAX, EVERYTHING, self.node.now);
        self.loaded(sight.map_err(|_| "the channel is gone")?.messages)
    }

    fn receive(&mut self, channel: usize) -> Outcome {
        let (id, mut taken) = (self.consumers[channel].id, Deliveries::default());
        let want = Want { count: self.world.rng.u64(1..5), bytes: 20_000 };
        self.node.engine.fetch(id, want, &mut taken, self.node.now).map_err(|_| "gone")?;
        taken.load(&self.node.store.segments).pop().map_or(Ok(()), |(_, error)| Err(error))?;
        self.node.engine.screen(id, &mut taken, self.node.now);
        let taken = self.loaded(taken)?;
        self.held.extend(taken.into_iter().map(|delivery| (channel, delivery)));
        Ok(())
    }

    fn pay(&mut self, channel: usize, delivery: &Delivery) -> Outcome {
        let copies =
            self.model.owed[channel].get_mut(&number_of(delivery)?).ok_or("it was not owed")?;
        *copies = copies.checked_sub(1).ok_or("it was delivered once too often")?;
        Ok(())
    }

    fn settle(&mut self, at: usize) -> Outcome {
        let ((channel, delivery), mut was_held) = (self.held.swap_remove(at), true);
        let how = match self.world.rng.u64(..5) {
            0..2 => Settlement::Finish,
            seconds => Settlement::Requeue(Duration::from_secs(10 * (seconds - 2))),
        };
        let (id, now) = (self.consumers[channel].id, self.node.now);
        self.node
            .engine
            .settle(id, delivery.ids(), how, |_| was_held = false, now)
            .map_err(|_| "gone")?;
        if was_held && how == Settlement::Finish { self.pay(channel, &delivery) } else { Ok(()) }
    }

    fn change_settings(&mut self) -> Outcome {
        let (rng, model, Node { engine, now, .. }) =
            (&mut self.world.rng, &mut self.model, &mut self.node);
        match rng.u8(..8) {
            0..3 => {
                model.limits = (rng.u8(..4) > 0).then(|| Limits {
                    max_attempts: Some(rng.u32(1..3)),
                    ttl: rng.bool().then_some(Duration::from_secs(60)),
                    max_length: rng.bool().then_some(8),
                    overflow: Some(Overflow::DropHead),
                    ..Limits::default()
                });
                let limits = model.limits.clone().map(|limits| policy("ord*", "bill*", 1, limits));
                engine.set_policy(ROOT, "limits", limits, *now);
            }
            3..6 => {
                let had = model.retention.is_some();
                model.retention = (rng.u8(..5) > 0)
                    .then(|| Retention { count: rng.bool().then_some(25), ..Retention::default() });
                let limits = Limits { retention: model.retention, ..Limits::default() };
                engine.set_policy(
                    ROOT,
                    "keep",
                    model.retention.map(|_| policy("orders", "*", 0, limits)),
                    *now,
                );
                if !had {
                    // It may start beyond what is committed, which is all that the engine shows.
                    model.kept_from = engine.kept(self.channels[0].topic()).unwrap().start;
                }
            }
            6 => {
                model.has_vhost = !model.has_vhost;
                if model.has_vhost {
                    engine.create_vhost("shop")
                } else {
                    engine.delete_vhost("shop", *now)
                }
            }
            _ => {
                model.draining = rng.u8(..4) == 0;
                engine.set_draining(model.draining);
            }
        }
        self.compare_settings()
    }

    fn withdraw(&mut self, channel: usize) -> Outcome {
        let Some(one) = self.world.rng.clone().choice(self.unfinished(self.channels[channel])?)
        else {
            return Ok(());
        };
        let (id, offsets) = (self.channels[channel], only(one.first_offset..one.first_offset + 1));
        match self.world.rng.bool() {
            true if self.node.engine.discard(id, &offsets) == 1 => self.pay(channel, &one)?,
            true => {}
            false => _ = self.node.engine.reject(id, &offsets),
        }
        Ok(())
    }

    /// Reading dead letters and moving them are two steps.
    fn redrive(&mut self, channel: usize) -> Outcome {
        let Node { engine, now, store, .. } = &mut self.node;
        if let Some(mut dead) = self.redriving.take() {
            let origin = self.world.rng.bool().then_some(self.channels[channel]);
            let mut job = Redrive { origin, limit: self.world.rng.u64(1..9), ..Redrive::default() };
            engine.redrive(self.dead, &mut dead, &mut job, *now);
            let is_capped = self.model.limits.as_ref().is_some_and(|l| l.max_length.is_some());
            let is_full = is_capped && job.why.as_ref().is_some_and(|why| why.contains("is full"));
            ensure!(job.left == 0 || is_full, "{:?}", job.why);
            return Ok(());
        }
        let want = Want { count: 8, bytes: 20_000 };
        let sight = engine
            .browse(self.dead, View::Ready, 0..Offset::MAX, want, *now)
            .map_err(|_| "gone")?;
        let dead = self.redriving.insert(sight.messages);
        Ok(dead.load(&store.segments).pop().map_or(Ok(()), |(_, error)| Err(error))?)
    }

    fn rewind(&mut self, channel: usize) -> Outcome {
        let (id, kept) = (self.channels[channel], self.kept());
        let from = self.world.rng.u64(kept.end.saturating_sub(12)..=kept.end);
        let unfinished: BTreeSet<_> =
            self.unfinished(id)?.iter().map(|one| one.first_offset).collect();
        let mut expected = 0;
        for (offset, &(number, owner)) in self.model.published.range(from.max(kept.start)..kept.end)
        {
            if !unfinished.contains(offset) && owner.is_none_or(|owner| owner == channel) {
                *self.model.owed[channel].entry(number).or_default() += 1;
                expected += 1;
            }
        }
        let replayed = self.node.engine.rewind(id, from).map_err(|_| "gone")?;
        ensure!(replayed == expected, "{replayed} were replayed, not {expected}");
        Ok(())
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

    fn compare_settings(&self) -> Outcome {
        let (engine, model) = (&self.node.engine, &self.model);
        let limits = engine.policy(ROOT, "limits").map(|policy| policy.limits());
        ensure!(
            limits == model.limits.as_ref(),
            "the policy is {limits:?}, not {:?}",
            model.limits
        );
        let attempts = self.channels.map(|channel| engine.rules(channel).unwrap().max_attempts);
        ensure!(
            attempts == [limits.and_then(|l| l.max_attempts), None],
            "the limits in force are {attempts:?}"
        );
        ensure!(
            engine.retention(self.channels[0].topic()) == model.retention,
            "retention has changed"
        );
        let has_vhost = [engine.has_vhost("shop"), engine.exchange("shop", "amq.topic").is_some()];
        ensure!(has_vhost == [model.has_vhost; 2], "the vhost is wrongly there or gone");
        ensure!(engine.is_draining() == model.draining, "draining has changed");
        for channel in (0..2).filter(|&channel| model.has_died[channel]) {
            let queues = engine.dead_letter_queues(self.channels[channel]);
            ensure!(queues == [self.dead], "it is forgotten where dead letters went");
        }
        Ok(())
    }

    /// Brings everything to rest, and counts it.
    fn compare(&mut self) -> Outcome {
        while self.background.journal(self.world, &mut self.node, &self.model)? | self.carry()
            || self.node.engine.needs_checkpoint()
        {
            self.background.checkpoint(self.world, &mut self.node, &self.model)?;
        }
        let dead = self.unfinished(self.dead)?;
        for (channel, id) in self.channels.into_iter().enumerate() {
            let is_own = |one: &&Delivery| {
                self.node.engine.origin(self.dead.topic(), &one.label()) == Some(id)
            };
            self.model.has_died[channel] |= dead.iter().any(|one| is_own(&one));
            let mut found = BTreeMap::new();
            for one in self.unfinished(id)?.iter().chain(dead.iter().filter(is_own)) {
                *found.entry(number_of(one)?).or_default() += 1;
            }
            let owed = &mut self.model.owed[channel];
            owed.retain(|_, copies| *copies > 0);
            ensure!(found == *owed, "{} holds {found:?}, not {owed:?}", CHANNELS[channel]);
        }
        let (kept, mut shown) = (self.kept(), Deliveries::default());
        if self.model.retention.is_some() {
            ensure!(kept.start >= self.model.kept_from.min(kept.end), "what was forgotten is back");
            self.node
                .engine
                .read(self.channels[0].topic(), 0, EVERYTHING, &mut shown)
                .map_err(|_| "gone")?;
            let shown = self.loaded(shown)?;
            ensure!(shown.iter().map(|one| one.first_offset).eq(kept), "the history has a gap");
            for one in shown {
                let published = self.model.published.get(&one.first_offset);
                ensure!(
                    published.is_none_or(|p| Some(p.0) == number_of(&one).ok()),
                    "the history has changed"
                );
            }
        }
        self.compare_settings()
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
fn policies_redrives_and_rewinds_are_atomic_wherever_the_power_is_cut() {
    for seed in seeds(60) {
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
