//! Messages that leave their place: retried at the tail, resent, dead, expired or come due.
//!
//! A move appends a copy and finishes the original in one turn, so a crash keeps exactly one of the
//! two. The copy is made from a [`Delivery`], because the engine reads no bodies itself.

use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use weirmq_store::{Message, Run, Runs};
use weirmq_wire::amqp::{Death, Envelope, Reason};

use super::{Engine, Gone, Urgency};
use crate::delivery::Parcel;
use crate::ids::{ChannelId, ConsumerId, Offset, TopicId};
use crate::queue::Span;
use crate::record::{Lifetime, Mark, Record};
use crate::rules::{DeadLetterExchange, Label};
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
                engine.bury(channel, part, reason, now);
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

    pub(super) fn finish(&mut self, channel: ChannelId, span: Span) {
        self.decide(Record::Finish { channel, offsets: span.offsets() }, Urgency::Soon);
    }

    /// Sends dead messages on. Those that failed go to their own dead-letter queue if they name
    /// one, where only their expiry still applies. All others go by their channel's rules.
    pub(super) fn bury(&mut self, channel: ChannelId, dead: Delivery, reason: Reason, now: Now) {
        if reason == Reason::Expired {
            self.queues.entry(channel).or_default().expired_count += dead.run.count();
        }
        let Label { rules, expires_at, .. } = dead.label();
        let failed = matches!(reason, Reason::Rejected | Reason::TooManyDeliveries);
        let Some(name) = rules.dead_letter.filter(|_| failed) else {
            self.finish(channel, dead.span());
            self.dead_letter(channel, &dead.run, reason, now);
            return;
        };
        let from = &self.state.topics[&channel.topic];
        let (namespace, dead_from) = (from.namespace.clone(), Some(from.name.clone()));
        let to = self.create_topic_in(&namespace, &name, Lifetime::of_topic(&name), now);
        self.create_queue(to, now);
        self.carry(channel, to, 0, dead, Label { expires_at, dead_from, ..Label::default() }, now);
    }

    /// Sends copies through the channel's dead-letter exchange, if it has one.
    pub(super) fn dead_letter(
        &mut self,
        channel: ChannelId,
        run: &Run,
        reason: Reason,
        now: Now,
    ) -> Option<()> {
        let DeadLetterExchange { name: exchange, key } =
            self.rules(channel)?.dead_letter.clone()?;
        let from = self.state.topics.get(&channel.topic)?;
        let (namespace, queue) = (from.namespace.clone(), from.name.clone());
        let death = Death {
            queue: &queue,
            reason,
            unix_seconds: now.wall.as_secs(),
            exchange: &exchange,
            routing_key: key.as_deref(),
        };
        let label = Label { dead_from: Some(queue.clone()), ..Label::default() };

        // Neighbours that go the same way stay together.
        let (mut batches, mut attributes) =
            (Vec::<(Vec<TopicId>, u8, Runs)>::new(), BytesMut::new());
        for message in run.messages() {
            attributes.clear();
            Envelope::of(message.attributes, &queue).put_dead(&death, &mut attributes);
            let dead = Envelope::of(&attributes, &queue);
            let (headers, priority) = (dead.properties().headers(), dead.properties().priority());
            let mut queues =
                self.route(&namespace, &exchange, &dead.keys(), headers).queues.to_vec();
            queues.retain(|to| !dead.would_cycle(&self.state.topics[to].name));
            if batches.last().is_none_or(|last| (&last.0, last.1) != (&queues, priority)) {
                batches.push((queues, priority, Runs::default()));
            }
            batches.last_mut()?.2.push_message(Message { attributes: &attributes, ..message }, 0);
        }
        for (queues, priority, mut runs) in batches {
            for run in runs.take() {
                for &to in &queues {
                    self.put(Some(channel), to, run.clone(), &label, priority, now);
                }
            }
        }
        Some(())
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
        self.hide_from_others(from, &offsets);
        if attempts > 0 {
            let mark = Mark { attempts, ..Mark::FRESH };
            self.decide(Record::Mark { channel: from, offsets, mark }, Urgency::Soon);
        }
        self.announce(to, now);
    }

    /// Finishes these new messages on every other channel that has been given them.
    pub(super) fn hide_from_others(&mut self, own: ChannelId, offsets: &Range<Offset>) {
        for channel in self.channels_of(own.topic).into_iter().filter(|&channel| channel != own) {
            if self.state.channel(channel).is_some_and(|other| other.progress.needs(offsets)) {
                self.finish(channel, Span::new(offsets.clone(), 0));
            }
        }
    }
}
