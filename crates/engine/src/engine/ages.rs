//! How old the oldest waiting message is. Only a run in memory shows its time, so the time of one
//! on disk is read when somebody asks, and remembered.

use super::Engine;
use crate::Deliveries;
use crate::ids::{ChannelId, Offset, TopicId};
use crate::queue::Span;
use crate::state::{Place, Topic};
use crate::time::Due;

/// How many pieces of a channel's progress are looked at. A million delays may come first.
const LOOK: usize = 256;

/// A message's offset and time, in Unix nanoseconds.
pub(crate) type Dated = Option<(Offset, u64)>;

/// The first message of a channel, or of a topic's own backlog, when that is on disk.
pub struct Undated {
    topic: TopicId,
    channel: Option<ChannelId>,
    pub message: Deliveries,
}

fn time_of(topic: &Topic, offset: Offset, known: Dated) -> Option<u64> {
    match topic.messages.places(offset).next()? {
        Place::Memory(_, run) => Some(run.timestamp),
        // That of an earlier one is near enough for a line that is moving.
        Place::Stored(_) => known.filter(|&(at, _)| at <= offset).map(|(_, time)| time),
    }
}

impl Engine {
    /// A channel's first unfinished message that is not waiting for its publisher's delay.
    fn first_of(&self, id: ChannelId) -> Option<Offset> {
        let (channel, queue) = (self.state.channel(id)?, self.queues.get(&id)?);
        let mut first = channel.progress.unfinished(0..queue.admitted).take(LOOK);
        let undelayed = first.find(|(_, mark)| mark.attempts > 0 || mark.due == Due::AT_ONCE);
        let ready = queue.ready_spans().take(LOOK).map(|span| span.start);
        undelayed.map(|(offsets, _)| offsets.start).into_iter().chain(ready).min()
    }

    fn first_held(&self, id: TopicId) -> Option<Offset> {
        let topic = self.state.topics.get(&id)?;
        let first = topic.first_stretch(topic.held()).start;
        (first < self.topics.get(&id)?.committed).then_some(first)
    }

    pub(super) fn oldest_in(&self, topic: &Topic, channel: ChannelId) -> Option<u64> {
        time_of(topic, self.first_of(channel)?, self.queues.get(&channel)?.dated)
    }

    pub(super) fn oldest_held(&self, topic: &Topic, id: TopicId) -> Option<u64> {
        time_of(topic, self.first_held(id)?, self.topics.get(&id)?.dated)
    }

    /// The most deliveries that one of the channel's first unfinished messages has had.
    pub(super) fn most_attempts(&self, id: ChannelId) -> u32 {
        let first =
            self.state.channel(id).into_iter().flat_map(|c| c.progress.unfinished(0..Offset::MAX));
        first.take(LOOK).map(|(_, mark)| mark.attempts).max().unwrap_or(0)
    }

    /// At most `most` messages, to be loaded and handed to [`Self::date`]. Those of lines that have
    /// never been dated come first.
    pub fn undated(&self, most: usize) -> Vec<Undated> {
        let held = self.topics.iter().map(|(&id, live)| (id, None, live.dated));
        let lines = self.queues.iter().map(|(&id, queue)| (id.topic, Some(id), queue.dated));
        let stale = held.chain(lines).filter_map(|(id, channel, dated)| {
            let topic =
                self.state.topics.get(&id).filter(|topic| !topic.messages.stored.is_empty())?;
            let first =
                channel.map_or_else(|| self.first_held(id), |channel| self.first_of(channel))?;
            let is_stale =
                first < topic.messages.stored_end() && dated.is_none_or(|(at, _)| at != first);
            is_stale.then_some((dated.is_some(), id, channel, first))
        });
        let mut stale: Vec<_> = stale.collect();
        stale.sort_by_key(|&(was_dated, ..)| was_dated);
        let ask = |(_, topic, channel, first): (bool, TopicId, Option<ChannelId>, Offset)| {
            let (mut message, segments) =
                (Deliveries::default(), &self.housekeeping.segments_in_use);
            message.pack(
                &self.state.topics[&topic],
                Span::new(first..first + 1, 0),
                &mut 1,
                segments,
            );
            Undated { topic, channel, message }
        };
        stale.into_iter().take(most).map(ask).collect()
    }

    pub fn date(&mut self, Undated { topic, channel, mut message }: Undated) -> Option<()> {
        let dated =
            message.drain().next().map(|first| (first.first_offset, first.run.timestamp))?;
        match channel {
            Some(channel) => self.queues.get_mut(&channel)?.dated = Some(dated),
            None => self.topics.get_mut(&topic)?.dated = Some(dated),
        }
        Some(())
    }
}
