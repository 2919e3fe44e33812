//! Messages that leave their place: retried at the tail, resent, dead, expired or come due.
//!
//! A move appends a copy and finishes the original in one turn, so a crash keeps exactly one of the
//! two. The copy is made from a [`Delivery`], because the engine reads no bodies itself.

use std::collections::BTreeSet;
use std::time::Duration;

use super::timers::Timer;
use super::{Engine, Gone, Urgency};
use crate::delivery::Parcel;
use crate::ids::{ChannelId, ConsumerId, TopicId};
use crate::queue::Span;
use crate::record::{Lifetime, Mark, Record};
use crate::rules::Label;
use crate::time::Due;
use crate::{Deliveries, Delivery, Now, Signal};

/// The work of the task that moves messages which have come due.
#[derive(Default)]
pub(crate) struct Porter {
    channels: BTreeSet<ChannelId>,
    /// The channel served last, so that they take turns.
    last: Option<ChannelId>,
    pub signal: Signal,
}

impl Porter {
    pub(super) fn call(&mut self, channel: ChannelId) {
        self.channels.insert(channel);
        self.signal.raise();
    }

    fn next(&mut self) -> Option<ChannelId> {
        let later = self.last.and_then(|last| self.channels.range(last..).find(|&&c| c != last));
        self.last = later.or(self.channels.first()).copied();
        self.channels.take(&self.last?)
    }
}

impl Engine {
    /// Takes out of `deliveries` the messages that have expired or are past their attempts, and
    /// disposes of them. Returns how many had expired.
    pub fn screen(&mut self, id: ConsumerId, deliveries: &mut Deliveries, now: Now) -> u64 {
        let (mut expired, count) = (0, deliveries.parcels.len());
        deliveries.parcels.retain(|parcel| {
            let Parcel::InHand(delivery) = parcel else { return true };
            let label = delivery.label();
            if label.has_expired(now) {
                _ = self.dispose(id, delivery, |engine, channel, part| {
                    expired += part.run.count();
                    engine.queues.entry(channel).or_default().expired_count += part.run.count();
                    engine.finish(channel, part.span());
                });
            } else if label.rules.max_attempts.is_some_and(|most| delivery.attempts > most) {
                _ = self
                    .dispose(id, delivery, |engine, channel, part| engine.bury(channel, part, now));
            } else {
                return true;
            }
            false
        });
        if deliveries.parcels.len() < count {
            self.signal_consumer(id);
        }
        expired
    }

    /// These deliveries have failed. They go to the end of their line with their count, or are dead
    /// if that was their last attempt.
    pub fn retry(&mut self, id: ConsumerId, delivery: &Delivery, now: Now) -> Result<(), Gone> {
        self.dispose(id, delivery, |engine, channel, part| {
            let label = part.label();
            if label.rules.max_attempts.is_some_and(|most| part.attempts >= most) {
                engine.bury(channel, part, now);
            } else if engine.state.topics[&channel.topic].is_holding() {
                // A copy would wait with the topic's own backlog, and then reach every channel.
                engine.requeue(channel, part.span(), Duration::ZERO, now);
            } else {
                engine.queues.entry(channel).or_default().requeue_count += part.run.count();
                engine.carry(channel, channel.topic, part.attempts, part, label, now);
            }
        })
    }

    /// Sends these messages to a topic that was found in this turn, as new ones with the same rules.
    pub fn resend(
        &mut self,
        id: ConsumerId,
        delivery: &Delivery,
        to: TopicId,
        now: Now,
    ) -> Result<(), Gone> {
        self.dispose(id, delivery, |engine, channel, part| {
            let label = Label::new(part.label().rules, Duration::ZERO, now);
            engine.carry(channel, to, 0, part, label, now);
        })
    }

    /// Ends the consumer's leases on `delivery`, and hands `fate` each part that it did hold.
    fn dispose(
        &mut self,
        id: ConsumerId,
        delivery: &Delivery,
        mut fate: impl FnMut(&mut Self, ChannelId, Delivery),
    ) -> Result<(), Gone> {
        let channel = self.consumers.get(&id).ok_or(Gone)?.channel;
        let (mut left, base) =
            (delivery.span().offsets(), delivery.first_id - delivery.first_offset);
        while let Some(lease) =
            self.consumers.get_mut(&id).and_then(|c| c.leases.take_first(left.clone()))
            && let Some(part) = delivery.part(&(base + lease.span.start..base + lease.span.end))
        {
            left.start = lease.span.end;
            fate(self, channel, part);
        }
        Ok(())
    }

    fn finish(&mut self, channel: ChannelId, span: Span) {
        self.decide(Record::Finish { channel, offsets: span.offsets() }, Urgency::Soon);
    }

    /// Sends messages to their dead-letter queue, where only their expiry still applies.
    fn bury(&mut self, channel: ChannelId, dead: Delivery, now: Now) {
        let Label { rules, expires_at, .. } = dead.label();
        let Some(name) = rules.dead_letter else { return self.finish(channel, dead.span()) };
        let from = &self.state.topics[&channel.topic];
        let (namespace, dead_from) = (from.namespace.clone(), Some(from.name.clone()));
        let to = self.create_topic_in(&namespace, &name, Lifetime::of_topic(&name), now);
        self.create_queue(to, now);
        self.carry(channel, to, 0, dead, Label { expires_at, dead_from, ..Label::default() }, now);
    }

    /// Moves messages to the end of a topic. If that is their own, no other channel sees the copy.
    fn carry(
        &mut self,
        from: ChannelId,
        to: TopicId,
        attempts: u32,
        moved: Delivery,
        label: Label,
        now: Now,
    ) {
        self.finish(from, moved.span());
        let (count, size) = (moved.run.count(), moved.run.size());
        let offsets = self.push(to, [moved.run], Due::AT_ONCE, label, now);
        if to != from.topic || self.state.topics[&to].is_holding() {
            let live = self.topics.entry(to).or_default();
            live.message_count += count;
            live.message_bytes += size;
        } else {
            for channel in self.channels_of(to) {
                let (offsets, mark) = (offsets.clone(), Mark { attempts, due: Due::AT_ONCE });
                if channel != from {
                    self.decide(Record::Finish { channel, offsets }, Urgency::Soon);
                } else if attempts > 0 {
                    self.decide(Record::Mark { channel, offsets, mark }, Urgency::Soon);
                }
            }
        }
        if !offsets.is_empty() {
            self.announce(to, now);
        }
    }

    /// Gives some of one channel's messages that have come due, to be loaded and handed to
    /// [`Self::move_due`]. After `None`, the porter's signal is raised when there are more.
    pub fn take_due(&mut self, mut budget: u64, out: &mut Deliveries) -> Option<ChannelId> {
        if self.porter.channels.is_empty() || self.hold_back(&self.porter.signal.clone()) {
            return None;
        }
        loop {
            let channel = self.porter.next()?;
            let topic = self.state.topics.get(&channel.topic).filter(|topic| !topic.paused);
            let Some((topic, queue)) = topic.zip(self.queues.get_mut(&channel)) else { continue };
            while budget > 0
                && let Some(span) = queue.due.front_mut()
            {
                span.start =
                    out.pack(topic, *span, &mut budget, &self.housekeeping.segments_in_use);
                queue.due.pop_front_if(|span| span.count() == 0);
            }
            match queue.due.is_empty() {
                true => queue.due.shrink_to(64),
                false => self.porter.call(channel),
            }
            if !out.is_empty() {
                return Some(channel);
            }
        }
    }

    /// Moves them to the tail. Those that could not be read are tried again after `retry`.
    pub fn move_due(
        &mut self,
        channel: ChannelId,
        due: Deliveries,
        retry: Duration,
        now: Now,
    ) -> Option<()> {
        for parcel in due.parcels {
            let span = match &parcel {
                Parcel::InHand(delivery) => delivery.span(),
                Parcel::Stored { span, .. } => *span,
            };
            let topic = self.state.topics.get(&channel.topic)?;
            // The channel may have been emptied meanwhile.
            if !topic.channels.get(&channel.number)?.progress.needs(&span.offsets()) {
                continue;
            }
            let queue = self.queues.get_mut(&channel)?;
            match parcel {
                _ if topic.paused => queue.due.push_back(span),
                Parcel::InHand(delivery) => {
                    queue.end_delay(span);
                    let label = delivery.label();
                    self.carry(channel, channel.topic, 0, delivery, label, now);
                }
                Parcel::Stored { .. } => {
                    queue.end_delay(span);
                    queue.delay(span, now.instant().after(retry));
                    let next_due = queue.next_due();
                    self.timers.arm(Timer::Delays(channel), &mut queue.timer, next_due);
                }
            }
        }
        Some(())
    }
}
