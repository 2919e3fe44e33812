//! What the engine can tell an operator. Counts start from 0 with the process.

use std::ops::Bound;
use std::sync::Arc;

use super::Engine;
use crate::ids::{ChannelId, ConsumerId, ROOT, TopicId};
use crate::state::Topic;

#[derive(Clone, Debug)]
pub struct TopicStats {
    pub id: TopicId,
    pub name: Arc<str>,
    pub paused: bool,
    /// The topic's own backlog.
    pub depth: u64,
    /// The part of `depth` that is not in memory.
    pub stored_depth: u64,
    pub message_count: u64,
    pub message_bytes: u64,
    /// These three last across restarts: the latest sequence number given, the bytes of all
    /// messages ever, and the latest publish, in Unix nanoseconds.
    pub last_sequence: u64,
    pub total_bytes: u64,
    pub last_published: u64,
    pub channels: Vec<ChannelStats>,
}

#[derive(Clone, Debug)]
pub struct ChannelStats {
    pub id: ChannelId,
    pub name: Arc<str>,
    pub paused: bool,
    /// Ready messages: neither in flight nor delayed.
    pub depth: u64,
    /// The part of `depth` that is not in memory.
    pub stored_depth: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub message_count: u64,
    pub requeue_count: u64,
    pub timeout_count: u64,
    pub expired_count: u64,
    pub consumers: Vec<ConsumerStats>,
}

#[derive(Clone, Debug)]
pub struct ConsumerStats {
    pub id: ConsumerId,
    pub window: u64,
    pub in_flight: u64,
}

/// One name, or all.
fn only(name: Option<&str>) -> (Bound<&str>, Bound<&str>) {
    let bound = name.map_or(Bound::Unbounded, Bound::Included);
    (bound, bound)
}

impl Engine {
    /// In the root namespace.
    pub fn stats(&self, topic: Option<&str>, channel: Option<&str>) -> Vec<TopicStats> {
        self.stats_in(ROOT, topic, channel)
    }

    /// Topics and their channels in order of name, narrowed to the names given.
    pub fn stats_in(
        &self,
        namespace: &str,
        topic: Option<&str>,
        channel: Option<&str>,
    ) -> Vec<TopicStats> {
        let ids = self.state.names(namespace).range::<str, _>(only(topic)).map(|(_, &id)| id);
        ids.filter_map(|id| self.topic_stats(id, channel)).collect()
    }

    fn topic_stats(&self, id: TopicId, channel: Option<&str>) -> Option<TopicStats> {
        let (topic, live) = (self.state.topics.get(&id)?, self.topics.get(&id)?);
        let channels = topic.channel_names.range::<str, _>(only(channel));
        let channels = channels.map(|(_, &number)| ChannelId { topic: id, number });
        Some(TopicStats {
            id,
            name: topic.name.clone(),
            paused: topic.paused,
            depth: live.committed.saturating_sub(topic.held_from),
            stored_depth: topic.messages.stored_end().saturating_sub(topic.held_from),
            message_count: live.message_count,
            message_bytes: live.message_bytes,
            last_sequence: topic.messages.end() - topic.unnumbered,
            total_bytes: topic.messages.total_bytes,
            last_published: topic.messages.latest,
            channels: channels.filter_map(|id| self.channel_stats(topic, id)).collect(),
        })
    }

    fn channel_stats(&self, topic: &Topic, id: ChannelId) -> Option<ChannelStats> {
        let (channel, queue) = (topic.channels.get(&id.number)?, self.queues.get(&id)?);
        let consumer = |&id| {
            let consumer = self.consumers.get(&id)?;
            Some(ConsumerStats { id, window: consumer.window, in_flight: consumer.leases.count() })
        };
        let consumers: Vec<_> = queue.consumers.iter().filter_map(consumer).collect();
        Some(ChannelStats {
            id,
            name: channel.name.clone(),
            paused: channel.paused,
            depth: queue.ready(),
            stored_depth: queue.ready_below(topic.messages.stored_end()),
            in_flight: consumers.iter().map(|consumer| consumer.in_flight).sum(),
            delayed: queue.delayed(),
            message_count: queue.message_count,
            requeue_count: queue.requeue_count,
            timeout_count: queue.timeout_count,
            expired_count: queue.expired_count,
            consumers,
        })
    }
}
