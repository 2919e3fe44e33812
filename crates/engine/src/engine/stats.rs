//! What the engine can tell an operator. Counts start from 0 with the process.

use std::ops::{Bound, Range};
use std::sync::Arc;

use super::Engine;
use crate::ids::{ChannelId, ConsumerId, Offset, ROOT, TopicId};
use crate::record::Lifetime;
use crate::state::Topic;

#[derive(Clone, Debug)]
pub struct TopicStats {
    pub id: TopicId,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub lifetime: Lifetime,
    pub is_stream: bool,
    /// The offsets that can be read, whatever its channels have done with them.
    pub kept: Range<Offset>,
    /// When the first message of its own backlog was published, in Unix nanoseconds. If that is on
    /// disk, it takes [`Broker::learn_ages`](crate::Broker::learn_ages).
    pub oldest: Option<u64>,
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
    pub lifetime: Lifetime,
    /// As a topic's, for its first unfinished message that no publisher's delay holds back.
    pub oldest: Option<u64>,
    /// The most deliveries that one of its first unfinished messages has had.
    pub most_attempts: u32,
    /// The depth of the queues that its dead letters have gone to.
    pub dead: u64,
    pub paused: bool,
    /// Ready messages: neither in flight nor delayed.
    pub depth: u64,
    /// The part of `depth` that is not in memory.
    pub stored_depth: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub message_count: u64,
    pub delivered_count: u64,
    pub finished_count: u64,
    /// Messages that died and went on as dead letters.
    pub dead_count: u64,
    /// Messages that failed or overflowed, and had nowhere to go.
    pub dropped_count: u64,
    pub requeue_count: u64,
    pub timeout_count: u64,
    pub expired_count: u64,
    pub consumers: Vec<ConsumerStats>,
}

#[derive(Clone, Debug)]
pub struct ConsumerStats {
    pub id: ConsumerId,
    pub channel: ChannelId,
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

    /// Every namespace's topics, in order.
    pub fn survey(&self) -> Vec<TopicStats> {
        self.state.topic_ids().filter_map(|id| self.topic_stats(id, None)).collect()
    }

    /// Its namespace and name.
    pub fn topic_name(&self, id: TopicId) -> Option<(&Arc<str>, &Arc<str>)> {
        self.state.topics.get(&id).map(|topic| (&topic.namespace, &topic.name))
    }

    pub fn channel_name(&self, id: ChannelId) -> Option<&Arc<str>> {
        Some(&self.state.channel(id)?.name)
    }

    pub fn consumer_stats(&self, id: ConsumerId) -> Option<ConsumerStats> {
        let consumer = self.consumers.get(&id)?;
        let (channel, window) = (consumer.channel, consumer.window);
        Some(ConsumerStats { id, channel, window, in_flight: consumer.leases.count() })
    }

    pub fn topic_count(&self, namespace: &str) -> usize {
        self.state.names(namespace).len()
    }

    /// All that a channel has yet to finish, wherever it stands.
    pub fn unfinished(&self, id: ChannelId) -> u64 {
        let all =
            self.state.channel(id).into_iter().flat_map(|c| c.progress.unfinished(0..Offset::MAX));
        all.map(|(offsets, _)| offsets.end - offsets.start).sum()
    }

    /// What would be lost with the node, apart from what streams keep.
    pub fn undelivered(&self) -> u64 {
        let of_topic = |(&id, topic): (&TopicId, &Topic)| {
            let channels = topic.channels.iter().filter(|(_, c)| c.lifetime == Lifetime::Durable);
            let own = if topic.retention.is_some() { 0..0 } else { topic.held() };
            let unfinished =
                channels.map(|(&number, _)| self.unfinished(ChannelId { topic: id, number }));
            own.end - own.start + unfinished.sum::<u64>()
        };
        self.state
            .topics
            .iter()
            .filter(|(_, topic)| topic.lifetime == Lifetime::Durable)
            .map(of_topic)
            .sum()
    }

    pub fn free_disk(&self) -> u64 {
        self.housekeeping.free_disk
    }

    /// With a `channel`, it leaves the others out.
    pub fn topic_stats(&self, id: TopicId, channel: Option<&str>) -> Option<TopicStats> {
        let (topic, live) = (self.state.topics.get(&id)?, self.topics.get(&id)?);
        let channels = topic.channel_names.range::<str, _>(only(channel));
        let channels = channels.map(|(_, &number)| ChannelId { topic: id, number });
        Some(TopicStats {
            id,
            namespace: topic.namespace.clone(),
            name: topic.name.clone(),
            lifetime: topic.lifetime,
            is_stream: topic.retention.is_some(),
            kept: topic.kept_from().min(live.committed)..live.committed,
            oldest: self.oldest_held(topic, id),
            paused: topic.paused,
            depth: topic.held_below(live.committed),
            stored_depth: topic.held_below(topic.messages.stored_end()),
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
        let consumers: Vec<_> =
            queue.consumers.iter().filter_map(|&id| self.consumer_stats(id)).collect();
        let finished =
            queue.consumers.iter().filter_map(|id| Some(self.consumers.get(id)?.finished_count));
        let dead =
            self.dead_letter_queues(id).into_iter().map(|queue| self.listening_and_ready(queue).1);
        Some(ChannelStats {
            id,
            name: channel.name.clone(),
            lifetime: channel.lifetime,
            oldest: self.oldest_in(topic, id),
            most_attempts: self.most_attempts(id),
            dead: dead.sum(),
            paused: channel.paused,
            depth: queue.ready(),
            stored_depth: queue.ready_below(topic.messages.stored_end()),
            in_flight: consumers.iter().map(|consumer| consumer.in_flight).sum(),
            delayed: queue.delayed(),
            message_count: queue.message_count,
            delivered_count: queue.delivered_count,
            finished_count: queue.finished_count + finished.sum::<u64>(),
            dead_count: queue.dead_count,
            dropped_count: queue.dropped_count,
            requeue_count: queue.requeue_count,
            timeout_count: queue.timeout_count,
            expired_count: queue.expired_count,
            consumers,
        })
    }
}
