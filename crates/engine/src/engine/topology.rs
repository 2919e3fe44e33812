//! Creating, pausing, emptying and deleting topics and channels. A reply to any of these waits
//! for [`Engine::confirm_point`]. An id that is no longer there is ignored.

use std::sync::Arc;

use super::names::is_public;
use super::publish::Arrival;
use super::timers::Timer;
use super::{Engine, LiveTopic, Urgency};
use crate::Now;
use crate::exchanges::Destination;
use crate::ids::{self, ChannelId, QUEUE_CHANNEL, ROOT, TopicId};
use crate::leases::Leases;
use crate::queue::Queue;
use crate::record::{Lifetime, Record};
use crate::rules::ChannelRules;

impl Engine {
    /// In the root namespace.
    pub fn topic(&self, name: &str) -> Option<TopicId> {
        self.topic_in(ROOT, name)
    }

    pub fn topic_in(&self, namespace: &str, name: &str) -> Option<TopicId> {
        self.state.names(namespace).get(name).copied()
    }

    pub fn lifetime(&self, topic: TopicId) -> Option<Lifetime> {
        Some(self.state.topics.get(&topic)?.lifetime)
    }

    pub fn channel(&self, topic: TopicId, name: &str) -> Option<ChannelId> {
        let &number = self.state.topics.get(&topic)?.channel_names.get(name)?;
        Some(ChannelId { topic, number })
    }

    /// The topic's queue, which is its channel `default`.
    pub fn queue_of(&self, topic: TopicId) -> Option<ChannelId> {
        self.channel(topic, QUEUE_CHANNEL)
    }

    pub fn has_channel(&self, channel: ChannelId) -> bool {
        self.queues.contains_key(&channel)
    }

    /// Every public topic's name with its channels' names, in order.
    pub fn names(&self) -> Vec<(Arc<str>, Vec<Arc<str>>)> {
        let topics = self.state.names(ROOT).values().map(|id| &self.state.topics[id]);
        topics
            .filter(|topic| is_public(&topic.namespace, topic.lifetime))
            .map(|topic| (topic.name.clone(), topic.channel_names.keys().cloned().collect()))
            .collect()
    }

    fn change_names(&mut self, record: Record, urgency: Urgency) {
        self.note_names(&record);
        let namespace = self
            .state
            .topics
            .get(&record.topic())
            .map(|topic| topic.namespace.clone())
            .unwrap_or_default();
        let sources = self.sources(&namespace, &Destination::Queue(record.topic()));
        self.decide(record, urgency);
        sources.iter().for_each(|source| self.delete_if_spent(&namespace, source));
    }

    /// In the root namespace.
    pub fn create_topic(&mut self, name: &str, lifetime: Lifetime, now: Now) -> TopicId {
        self.create_topic_in(ROOT, name, lifetime, now)
    }

    /// Returns the topic of this name, creating it if there is none.
    pub fn create_topic_in(
        &mut self,
        namespace: &str,
        name: &str,
        lifetime: Lifetime,
        now: Now,
    ) -> TopicId {
        self.topic_in(namespace, name).unwrap_or_else(|| {
            let topic = TopicId(self.state.last_number + 1);
            let serial = ids::serial_at(now.unix_nanos()).max(self.state.retired_serial);
            let first_id = u64::from(self.settings.node_id) << ids::NODE_SHIFT | serial;
            let (namespace, name) = (namespace.into(), name.into());
            let record = Record::CreateTopic { topic, namespace, name, lifetime, first_id };
            self.change_names(record, Urgency::Now);
            self.topics.insert(topic, LiveTopic::default());
            self.govern_topic(topic);
            topic
        })
    }

    /// Returns the channel of this name, creating it if there is none. Unless the topic is paused,
    /// a new channel takes the topic's own backlog.
    pub fn create_channel(
        &mut self,
        topic: TopicId,
        name: &str,
        lifetime: Lifetime,
        now: Now,
    ) -> Option<ChannelId> {
        self.channel(topic, name).or_else(|| {
            self.topics.get(&topic)?;
            let channel = ChannelId { topic, number: self.state.last_number + 1 };
            let record = Record::CreateChannel { channel, name: name.into(), lifetime };
            self.change_names(record, urgency(lifetime));
            self.queues.insert(channel, Queue::default());
            self.govern_channel(channel, now);
            self.admit(channel, Arrival::Backlog, now);
            Some(channel)
        })
    }

    /// Returns the topic's queue, creating it if there is none.
    pub fn create_queue(&mut self, topic: TopicId, now: Now) -> Option<ChannelId> {
        let channel = self.create_channel(topic, QUEUE_CHANNEL, Lifetime::Durable, now)?;
        let rules = &self.state.channel(channel)?.own_rules;
        if !rules.due_to_tail {
            self.set_rules(
                channel,
                ChannelRules { due_to_tail: true, ..ChannelRules::clone(rules) },
                now,
            );
        }
        Some(channel)
    }

    /// How a client declared the topic as a queue or stream. Empty if none has.
    pub fn declaration(&self, topic: TopicId) -> &[u8] {
        self.state.topics.get(&topic).map_or(&[], |topic| &topic.declaration)
    }

    /// It is kept until the queue is deleted, and means nothing to the engine.
    pub fn declare(&mut self, topic: TopicId, declaration: &[u8]) {
        if self.topics.contains_key(&topic) {
            self.decide(Record::Declare { topic, declaration: declaration.into() }, Urgency::Now);
        }
    }

    /// Deletes the topic's queue, and the topic too unless it has other channels.
    pub fn delete_queue(&mut self, topic: TopicId) {
        if let Some(channel) = self.channel(topic, QUEUE_CHANNEL) {
            self.delete_channel(channel);
            if self.channels_of(topic).is_empty() {
                self.delete_topic(topic);
            }
        }
    }

    /// A paused topic keeps new messages to itself.
    pub fn pause_topic(&mut self, topic: TopicId, paused: bool, now: Now) {
        if self.topics.contains_key(&topic) {
            self.decide(Record::PauseTopic { topic, paused }, Urgency::Now);
            self.admit_to_all(topic, Arrival::Backlog, now);
            self.channel(topic, QUEUE_CHANNEL).inspect(|&channel| self.porter.call(channel));
        }
    }

    /// A paused channel goes on filling and delivers nothing.
    pub fn pause_channel(&mut self, channel: ChannelId, paused: bool) {
        if self.queues.contains_key(&channel) {
            self.decide(Record::PauseChannel { channel, paused }, Urgency::Now);
            self.call_consumers(channel);
        }
    }

    /// Drops the topic's own backlog, and nothing that its channels have.
    pub fn empty_topic(&mut self, topic: TopicId) {
        if let Some(state) = self.state.topics.get(&topic) {
            self.decide(Record::Trim { topic, below: state.messages.end() }, Urgency::Now);
        }
    }

    /// Drops a channel's ready, delayed and in-flight messages.
    pub fn empty_channel(&mut self, channel: ChannelId) {
        let (Some(queue), Some(state)) =
            (self.queues.get_mut(&channel), self.state.channel(channel))
        else {
            return;
        };
        queue.clear();
        for id in &queue.consumers {
            if let Some(consumer) = self.consumers.get_mut(id) {
                consumer.leases = Leases::default();
                consumer.signal.raise();
            }
        }
        let offsets = 0..state.progress.end();
        if !offsets.is_empty() {
            self.decide(Record::Finish { channel, offsets }, Urgency::Now);
        }
    }

    /// Drops a channel's ready messages, and counts them.
    pub fn purge(&mut self, channel: ChannelId) -> u64 {
        let Some(queue) = self.queues.get_mut(&channel) else { return 0 };
        let count = queue.ready();
        for span in queue.take_ready() {
            self.decide(Record::Finish { channel, offsets: span.offsets() }, Urgency::Now);
        }
        count
    }

    pub fn delete_topic(&mut self, topic: TopicId) {
        if let Some(mut live) = self.topics.remove(&topic) {
            live.call_readers();
            self.channels_of(topic).into_iter().for_each(|channel| self.close_queue(channel));
            self.change_names(Record::DeleteTopic { topic }, Urgency::Now);
        }
    }

    /// An ephemeral topic goes with its last channel, unless that only watched its backlog.
    pub fn delete_channel(&mut self, channel: ChannelId) {
        let Some(lifetime) = self.state.channel(channel).map(|state| state.lifetime) else {
            return;
        };
        self.close_queue(channel);
        self.change_names(Record::DeleteChannel { channel }, urgency(lifetime));
        let topic = &self.state.topics[&channel.topic];
        if topic.lifetime.is_ephemeral()
            && topic.channels.is_empty()
            && (lifetime != Lifetime::Watcher || topic.held().is_empty())
        {
            self.delete_topic(channel.topic);
        }
    }

    /// Its consumers are signalled, and find it gone.
    fn close_queue(&mut self, channel: ChannelId) {
        let Some(queue) = self.queues.remove(&channel) else { return };
        self.timers.cancel(Timer::Delays(channel), queue.timer);
        self.timers.cancel(Timer::Head(channel), queue.head_timer);
        self.timers.cancel(Timer::Unused(channel), queue.unused_timer);
        for id in queue.consumers {
            self.remove_consumer(id).inspect(|consumer| consumer.signal.raise());
        }
    }
}

/// Nobody waits for the sync of a channel that a restart would delete.
fn urgency(lifetime: Lifetime) -> Urgency {
    if lifetime == Lifetime::Durable { Urgency::Now } else { Urgency::Soon }
}
