//! Messages that leave their place: retried at the tail, resent, dead, expired or come due.
//!
//! A move appends a copy and finishes the original in one turn, so a crash keeps exactly one of the
//! two. The copy is made from a [`Delivery`], because the engine reads no bodies itself.

use std::ops::Range;
use std::time::Duration;

use weirmq_wire::amqp::Reason;

use super::{Engine, Gone, Urgency};
use crate::delivery::Parcel;
use crate::ids::{ChannelId, ConsumerId, Offset, TopicId};
use crate::queue::Span;
use crate::record::{Mark, Record};
use crate::rules::Label;
use crate::time::Due;
use crate::{Deliveries, Delivery, Now};

impl Engine {
    /// Takes out of `deliveries` the messages that have expired or are past their attempts, and
    /// disposes of them. Returns how many had expired.
    pub fn screen(&mut self, id: ConsumerId, deliveries: &mut Deliveries, now: Now) -> u64 {
        let rules = self.consumers.get(&id).and_then(|consumer| self.rules(consumer.channel));
        let (rules, awaited) = (rules.cloned().unwrap_or_default(), deliveries.awaited);
        let (mut expired, count) = (0, deliveries.parcels.len());
        deliveries.ruled = false;
        deliveries.parcels.retain(|parcel| {
            let Parcel::InHand(delivery) = parcel else { return true };
            let label = delivery.label();
            let now_or_never = [rules.ttl, label.rules.ttl].contains(&Some(Duration::ZERO));
            let has_expired = Self::expiry(&rules, &delivery.run, &label)
                .is_some_and(|at| at <= now.unix_nanos());
            let reason = if has_expired && !(now_or_never && awaited && delivery.attempts == 1) {
                Reason::Expired
            } else if [rules.max_attempts, label.rules.max_attempts]
                .into_iter()
                .flatten()
                .any(|most| delivery.attempts > most)
            {
                Reason::TooManyDeliveries
            } else {
                return true;
            };
            _ = self.dispose(id, delivery, |engine, channel, part| {
                expired += if reason == Reason::Expired { part.run.count() } else { 0 };
                // This delivery was never made.
                engine.bury(channel, Delivery { attempts: part.attempts - 1, ..part }, reason, now);
            });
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
            let limits =
                [label.rules.max_attempts, engine.rules(channel).and_then(|r| r.max_attempts)];
            if limits.into_iter().flatten().any(|most| part.attempts >= most) {
                engine.bury(channel, part, Reason::TooManyDeliveries, now);
            } else if engine.state.topics[&channel.topic].is_holding() {
                // A copy would wait with the topic's own backlog, and then reach every channel.
                engine.requeue(channel, part.span(), Duration::ZERO, now);
                engine.line_changed(channel);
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
        let mut left = delivery.span().offsets();
        while let Some(lease) =
            self.consumers.get_mut(&id).and_then(|c| c.leases.take_first(left.clone()))
            && let Some(part) = delivery.at(lease.span.offsets())
        {
            left.start = lease.span.end;
            fate(self, channel, part);
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, channel: ChannelId, span: Span) {
        self.decide(Record::Finish { channel, offsets: span.offsets() }, Urgency::Soon);
    }

    /// Moves messages to the end of a topic. If that is their own, no other channel sees the copy.
    pub(super) fn carry(
        &mut self,
        from: ChannelId,
        to: TopicId,
        attempts: u32,
        moved: Delivery,
        label: Label,
        now: Now,
    ) {
        self.finish(from, moved.span());
        if to != from.topic || self.state.topics[&to].is_holding() {
            self.put(Some(from), to, moved.run, &label, 0, now);
            return;
        }
        let offsets = self.push(to, [moved.run], Due::AT_ONCE, label, now);
        self.hide_from_others(from, &offsets, true);
        if attempts > 0 {
            let mark = Mark { attempts, ..Mark::FRESH };
            self.decide(Record::Mark { channel: from, offsets, mark }, Urgency::Soon);
        }
        self.announce(to, now);
    }

    /// Finishes these new messages on every other channel that has been given them.
    pub(super) fn hide_from_others(
        &mut self,
        own: ChannelId,
        offsets: &Range<Offset>,
        are_copies: bool,
    ) {
        if self.state.topics[&own.topic].history.is_some() {
            let record = Record::Private { channel: own, offsets: offsets.clone(), are_copies };
            self.decide(record, Urgency::Soon);
        }
        for channel in self.channels_of(own.topic).into_iter().filter(|&channel| channel != own) {
            if self.state.channel(channel).is_some_and(|other| other.progress.needs(offsets)) {
                self.finish(channel, Span::new(offsets.clone(), 0));
            }
        }
    }
}
