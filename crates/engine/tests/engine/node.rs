//! An engine driven by hand: nothing is written, fired or checkpointed until a test says so.

use std::sync::Arc;
use std::time::Duration;

use weirmq_engine::{
    ChannelId, ChannelStats, ConsumerId, Deliveries, Engine, Index, Label, LeaseTerms, Lifetime,
    MessageId, Now, Refusal, Runs, Settings, Settlement, Signal, Snapshot,
};
use weirmq_store::disk::SimDisk;
use weirmq_store::{Result, Sizes, Store};

pub const UNIT: u64 = 32 << 10;
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const START: Now = Now { wall: Duration::from_secs(1_800_000_000), steady: Duration::ZERO };

pub fn settings() -> Settings {
    Settings::new(Sizes::with_unit(UNIT))
}

pub fn lifetime(name: &str) -> Lifetime {
    match name {
        "watcher" => Lifetime::Watcher,
        _ if name.starts_with("ephemeral") => Lifetime::Ephemeral,
        _ => Lifetime::Durable,
    }
}

pub struct Node {
    pub disk: SimDisk,
    pub settings: Settings,
    pub engine: Engine,
    pub store: Store,
    pub now: Now,
}

pub struct Consumer {
    pub id: ConsumerId,
    pub signal: Signal,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: MessageId,
    pub attempts: u32,
    pub body: String,
}

pub fn bodies(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| &*message.body).collect()
}

impl Node {
    pub fn new() -> Self {
        Self::with(settings())
    }

    pub fn with(settings: Settings) -> Self {
        Self::open(SimDisk::new(1), settings, START).unwrap()
    }

    pub fn open(disk: SimDisk, settings: Settings, now: Now) -> Result<Self> {
        let (engine, store) = Engine::open(Arc::new(disk.clone()), settings, now)?;
        Ok(Self { disk, settings, engine, store, now })
    }

    pub fn cut_power_and_restart(&mut self) {
        self.disk.cut_power();
        *self = Self::open(self.disk.clone(), self.settings, self.now).unwrap();
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = Now { wall: self.now.wall + time, steady: self.now.steady + time };
        while self.engine.fire_timers(self.now).is_some_and(|next| next <= self.now.steady) {}
    }

    pub fn commit(&mut self) {
        while let Some(entry) = self.engine.next_entry() {
            self.store.journal.append(|out| entry.encode(out)).unwrap();
            self.engine.committed(entry.index, self.now);
            self.store.journal_files.prepare_spare().unwrap();
        }
    }

    pub fn checkpoint(&mut self) {
        let snapshot = self.engine.snapshot();
        self.finish_checkpoint(snapshot);
    }

    pub fn finish_checkpoint(&mut self, snapshot: Snapshot) {
        self.commit();
        let written = snapshot.write(&mut self.store.checkpoints, &self.store.segments).unwrap();
        self.engine.install(&written);
        self.store.journal_files.release(written.index);
        written.unused.iter().for_each(|&id| self.store.checkpoints.remove(id).unwrap());
    }

    pub fn channel(&mut self, topic: &str, channel: &str) -> ChannelId {
        let topic = self.engine.create_topic(topic, lifetime(topic), self.now);
        self.engine.create_channel(topic, channel, lifetime(channel), self.now).unwrap()
    }

    pub fn subscribe(&mut self, topic: &str, channel: &str, window: u64) -> Consumer {
        let (channel, signal) = (self.channel(topic, channel), Signal::default());
        let terms =
            LeaseTerms { timeout: TIMEOUT, max_timeout: 3 * TIMEOUT, may_rest: true, rank: 0 };
        let id = self.engine.subscribe(channel, terms, &signal).unwrap();
        self.engine.set_window(id, window);
        Consumer { id, signal }
    }

    pub fn send(
        &mut self,
        topic: &str,
        bodies: impl IntoIterator<Item: AsRef<[u8]>>,
        delay: Duration,
    ) {
        self.offer(topic, &mut Runs::from_iter(bodies), delay).unwrap();
    }

    /// A topic is created only for messages that the disk has room for.
    pub fn offer(
        &mut self,
        topic: &str,
        runs: &mut Runs,
        delay: Duration,
    ) -> Result<Index, Refusal> {
        let (engine, signal) = (&mut self.engine, Signal::default());
        if let Some(topic) = engine.topic(topic) {
            return engine.publish_to(topic, runs, delay, &signal, self.now);
        }
        if lifetime(topic) == Lifetime::Durable {
            engine.check_room(runs.size(), &signal)?;
        }
        let topic = engine.create_topic(topic, lifetime(topic), self.now);
        Ok(engine.append(topic, runs, delay, Label::default(), self.now))
    }

    /// Publishes, commits, and checkpoints if that is due.
    pub fn publish(&mut self, topic: &str, bodies: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.send(topic, bodies, Duration::ZERO);
        self.commit();
        if self.engine.needs_checkpoint() {
            self.checkpoint();
        }
    }

    pub fn receive(&mut self, consumer: &Consumer) -> Vec<Message> {
        let mut deliveries = Deliveries::default();
        self.engine.take(consumer.id, u64::MAX, &mut deliveries, self.now).unwrap();
        self.unpack(deliveries).unwrap()
    }

    pub fn unpack(&self, mut deliveries: Deliveries) -> Result<Vec<Message>> {
        if let Some((_, error)) = deliveries.load(&self.store.segments).pop() {
            return Err(error);
        }
        let mut messages = Vec::new();
        for delivery in deliveries.drain() {
            messages.extend((delivery.first_id..).zip(delivery.run.bodies()).map(|(id, body)| {
                Message {
                    id,
                    attempts: delivery.attempts,
                    body: String::from_utf8_lossy(body).into(),
                }
            }));
        }
        Ok(messages)
    }

    /// Says whether the consumer held the message.
    pub fn settle(&mut self, consumer: &Consumer, message: &Message, how: Settlement) -> bool {
        let (mut held, ids) = (true, message.id..message.id + 1);
        self.engine.settle(consumer.id, ids, how, |_| held = false, self.now).unwrap();
        held
    }

    /// Receives and finishes whatever is ready.
    pub fn drain(&mut self, topic: &str, channel: &str) -> Vec<Message> {
        let consumer = self.subscribe(topic, channel, u64::MAX);
        let messages = self.receive(&consumer);
        messages
            .iter()
            .for_each(|message| assert!(self.settle(&consumer, message, Settlement::Finish)));
        self.engine.unsubscribe(consumer.id);
        messages
    }

    pub fn stats(&self, topic: &str, channel: &str) -> ChannelStats {
        self.engine.stats(Some(topic), Some(channel)).remove(0).channels.remove(0)
    }

    /// The size of the files whose names start with `prefix`.
    pub fn bytes_in(&self, prefix: &str) -> u64 {
        let files = self.disk.files().into_iter().filter(|(name, _)| name.starts_with(prefix));
        files.map(|(_, bytes)| bytes.len() as u64).sum()
    }
}
