//! Caps at which publishes are refused, whatever protocol they come by.

use std::time::Duration;

use weirmq_store::{Index, Run, Runs};

use super::{Declined, Engine};
use crate::Now;
use crate::ids::{ChannelId, TopicId};
use crate::queue::Want;
use crate::rules::Label;

impl Want {
    pub(super) fn holds(self, count: u64, bytes: u64) -> bool {
        count <= self.count && bytes <= self.bytes
    }

    /// How many of the run's messages, from the first, there is room for.
    pub(super) fn fitting(self, run: &Run) -> u64 {
        let left = run.bodies().scan(self.bytes, |left, body| {
            left.checked_sub(body.len() as u64).map(|rest| *left = rest)
        });
        self.count.min(left.count() as u64)
    }

    /// What caps leave when this much is used.
    pub(super) fn left_of(self, count: Option<u64>, bytes: Option<u64>) -> Self {
        let left =
            |most: Option<u64>, used| most.map_or(u64::MAX, |most| most.saturating_sub(used));
        Self { count: left(count, self.count), bytes: left(bytes, self.bytes) }
    }
}

impl Engine {
    /// Whether the topic, or one of its channels, refuses messages when it is full.
    pub(super) fn may_refuse(&self, topic: TopicId) -> bool {
        self.state.topics.get(&topic).is_some_and(|topic| topic.may_refuse)
    }

    /// `None` unless the channel refuses messages when it is full.
    pub(super) fn refusal_room(&self, channel: ChannelId) -> Option<Want> {
        self.room(channel, self.state.channel(channel)?.refusing_caps()?)
    }

    /// The room under each cap that a publish meets: a channel's, or the topic's own backlog's.
    fn rooms(&self, id: TopicId) -> impl Iterator<Item = (Option<ChannelId>, Want)> {
        let topic = self.state.topics.get(&id).filter(|topic| topic.may_refuse);
        let channels = topic.into_iter().flat_map(|topic| topic.channels.keys());
        let channels = channels.map(move |&number| ChannelId { topic: id, number });
        let own = topic.filter(|topic| topic.is_holding() && topic.retention.is_none()).and_then(
            |topic| {
                let (limits, held) =
                    (topic.limits.as_ref().filter(|limits| limits.refuses())?, topic.held());
                let bytes = limits.max_bytes.map_or(0, |_| topic.messages.body_bytes(held.clone()));
                let used = Want { count: topic.held_below(held.end), bytes };
                Some((None, used.left_of(limits.max_length, limits.max_bytes)))
            },
        );
        channels.filter_map(|channel| Some((Some(channel), self.refusal_room(channel)?))).chain(own)
    }

    /// Whether a topic would take this many more messages, with this many bytes of bodies.
    pub fn check_caps(&self, topic: TopicId, count: u64, bytes: u64) -> Result<(), Declined> {
        let full = self.rooms(topic).find(|(_, room)| !room.holds(count, bytes));
        full.map_or(Ok(()), |(channel, _)| Err(self.full(topic, channel)))
    }

    pub(super) fn full(&self, topic: TopicId, channel: Option<ChannelId>) -> Declined {
        Declined::Full {
            topic: self
                .state
                .topics
                .get(&topic)
                .map(|topic| topic.name.clone())
                .unwrap_or_default(),
            channel: channel
                .and_then(|id| self.state.channel(id))
                .map(|channel| channel.name.clone()),
        }
    }

    /// How many of the run's messages, from the first, the topic has room for.
    pub(super) fn fitting(&self, topic: TopicId, run: &Run) -> u64 {
        self.rooms(topic).map(|(_, room)| room.fitting(run)).fold(run.count(), Ord::min)
    }

    /// After [`Declined::Full`], for messages that were sent one by one and merged on their way:
    /// appends those that fit, from the first, and counts them.
    pub fn append_fitting(
        &mut self,
        topic: TopicId,
        runs: &mut Runs,
        delay: Duration,
        label: &Label,
        now: Now,
    ) -> (u64, Index) {
        let mut taken = (0, Index::default());
        for run in runs.take() {
            let (fitting, mut part) = (self.fitting(topic, &run), Runs::default());
            run.messages().take(fitting as usize).for_each(|message| part.push_message(message, 0));
            taken = (taken.0 + fitting, self.append(topic, &mut part, delay, label.clone(), now));
            if fitting < run.count() {
                break;
            }
        }
        taken
    }
}
