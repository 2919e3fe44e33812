//! Asking for a batch, and looking without taking. A poll leases nothing while it waits, so one
//! that is given up has had no effect, and what it waits for stays open to others.

use super::{Engine, Gone};
use crate::ids::{ChannelId, ConsumerId, QUEUE_CHANNEL, TopicId};
use crate::queue::{Span, Want};
use crate::{Deliveries, Now};

impl Engine {
    /// Whether the consumer's channel has what it wants. If not, its signal is raised when it may.
    pub fn has_enough(&mut self, id: ConsumerId, want: Want) -> Result<bool, Gone> {
        let channel = self.consumers.get(&id).ok_or(Gone)?.channel;
        self.queues.get_mut(&channel).ok_or(Gone)?.polls.insert(id, want);
        let has = self.on_offer(channel).is_some_and(|(ready, size)| enough(want, size) <= ready);
        if !has {
            // It may have been called in others' stead, for messages of which some have gone.
            self.call_polls(channel);
        }
        Ok(has)
    }

    /// Leases the consumer what is ready, up to about what it wants, whatever its window.
    pub fn fetch(
        &mut self,
        id: ConsumerId,
        want: Want,
        out: &mut Deliveries,
        now: Now,
    ) -> Result<(), Gone> {
        let channel = self.consumers.get(&id).ok_or(Gone)?.channel;
        self.queues.get_mut(&channel).ok_or(Gone)?.polls.remove(&id);
        self.renew(channel, now);
        if self.on_offer(channel).is_some() {
            self.lease(id, want.count, &mut { want.bytes }, out, now);
            self.line_changed(channel);
        }
        Ok(())
    }

    /// How many messages can be delivered, if any, and about how large the first are.
    fn on_offer(&self, id: ChannelId) -> Option<(u64, u64)> {
        let (queue, topic) = (self.queues.get(&id)?, self.state.topics.get(&id.topic)?);
        let first = queue.ready_spans().next().filter(|_| !topic.channels[&id.number].paused)?;
        Some((queue.ready(), topic.messages.places(first.start).next()?.average_size()))
    }

    /// Signals the oldest polls that the ready messages can satisfy.
    pub(super) fn call_polls(&self, channel: ChannelId) -> Option<()> {
        let polls = Some(&self.queues.get(&channel)?.polls).filter(|polls| !polls.is_empty())?;
        let (mut ready, size) = self.on_offer(channel)?;
        for (&id, &want) in polls {
            if let Some(left) = ready.checked_sub(enough(want, size)) {
                self.signal_consumer(id);
                ready = Some(left).filter(|&left| left > 0)?;
            }
        }
        Some(())
    }

    /// Shows what a poll of the topic's queue would get, after the first `skip` messages. If it has
    /// no queue, that is the topic's own backlog.
    pub fn peek(
        &self,
        id: TopicId,
        mut skip: u64,
        mut want: Want,
        out: &mut Deliveries,
        now: Now,
    ) -> Option<()> {
        let topic = self.state.topics.get(&id)?;
        let spans: Box<dyn Iterator<Item = Span>> = match self.channel(id, QUEUE_CHANNEL) {
            Some(channel) => Box::new(self.queues.get(&channel)?.ready_spans()),
            None => {
                let (mut start, end) = (topic.held_from, self.topics.get(&id)?.committed);
                let delays =
                    topic.held_delays.iter().filter(|(_, due)| due.deadline(now).is_some());
                let gaps =
                    delays.map(|(offsets, _)| offsets.clone()).chain(std::iter::once(end..end));
                Box::new(gaps.flat_map(move |gap| {
                    let start = std::mem::replace(&mut start, gap.end);
                    let due = topic.lost.gaps(start..gap.start.min(end).max(start));
                    due.map(|offsets| Span::new(offsets, 0))
                }))
            }
        };
        for span in spans {
            let start = span.start + skip.min(span.count());
            skip -= start - span.start;
            let end = span.end.min(start.saturating_add(want.count));
            if start < end {
                let span = Span::new(start..end, span.attempts.saturating_add(1));
                let segments = &self.housekeeping.segments_in_use;
                want.count -= out.pack(topic, span, &mut want.bytes, segments) - start;
            }
            if want.count == 0 || want.bytes == 0 {
                break;
            }
        }
        Some(())
    }
}

/// How many messages of this size satisfy a poll.
fn enough(want: Want, size: u64) -> u64 {
    want.count.min(want.bytes.div_ceil(size)).max(1)
}
