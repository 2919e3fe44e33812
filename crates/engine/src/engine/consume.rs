//! Consumers. They pull: one is signalled when there is something for it, and takes only what it
//! can write. So a consumer that has stopped reading is given nothing and holds up nobody.

use std::ops::Range;
use std::time::Duration;

use weirmq_wire::amqp::Reason;

use super::timers::Timer;
use super::{Engine, Urgency};
use crate::delivery::Deliveries;
use crate::ids::{ChannelId, ConsumerId, MessageId};
use crate::leases::{Lease, Leases};
use crate::queue::Span;
use crate::record::{Lifetime, Mark, Record};
use crate::time::{Deadline, Due};
use crate::{Now, Signal};

/// The consumer's channel has been deleted.
#[derive(Debug, PartialEq, Eq)]
pub struct Gone;

#[derive(Clone, Copy, Debug)]
pub struct LeaseTerms {
    /// From delivery or from the last touch.
    pub timeout: Duration,
    /// From delivery, however often the message is touched.
    pub max_timeout: Duration,
    /// Whether, on a busy node, deliveries may wait a few milliseconds to be written together.
    pub may_rest: bool,
    /// It gets messages only while none of higher rank has room.
    pub rank: i32,
}

impl LeaseTerms {
    /// A message is held until it is settled or its consumer leaves.
    pub const ENDLESS: Self =
        Self { timeout: Duration::MAX, max_timeout: Duration::MAX, may_rest: false, rank: 0 };
}

/// What a consumer does with a message that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Finish,
    /// Give it back, to be delivered again after this long.
    Requeue(Duration),
    /// Give it back as if it had not been delivered: to its old place, with its old count.
    Release,
    /// Give it back to its old place, unless that was its last attempt.
    Restore,
    /// It is dead.
    Reject,
    /// It could not be read. Try again after this long, and count no attempt.
    Unread(Duration),
    /// Keep it for another timeout.
    Touch,
}

pub(super) struct Consumer {
    pub channel: ChannelId,
    pub signal: Signal,
    terms: LeaseTerms,
    /// The most messages that it may hold.
    pub window: u64,
    pub leases: Leases,
    pub finished_count: u64,
    pub timer: Option<Deadline>,
    pub rests_until: Option<Deadline>,
    /// It has set a window, and has not been cancelled.
    listening: bool,
    /// It is in its queue's `waiting`.
    waiting: bool,
    /// It is counted in its queue's `called`.
    called: bool,
}

impl Consumer {
    pub fn room(&self) -> u64 {
        self.window.saturating_sub(self.leases.count())
    }
}

#[derive(Clone, Copy)]
enum Turn {
    Only(Option<ConsumerId>),
    FromRank(i32),
}

impl Engine {
    /// Adds a consumer with a window of 0. `signal` is raised when it should call [`Self::take`].
    pub fn subscribe(
        &mut self,
        channel: ChannelId,
        terms: LeaseTerms,
        signal: &Signal,
    ) -> Result<ConsumerId, Gone> {
        self.last_consumer += 1;
        let id = ConsumerId(self.last_consumer);
        let queue = self.queues.get_mut(&channel).ok_or(Gone)?;
        queue.consumers.insert(id);
        queue.ranked += u64::from(terms.rank != 0);
        let consumer = Consumer {
            channel,
            signal: signal.clone(),
            terms,
            window: 0,
            leases: Leases::default(),
            finished_count: 0,
            timer: None,
            rests_until: None,
            listening: false,
            waiting: false,
            called: false,
        };
        self.consumers.insert(id, consumer);
        Ok(id)
    }

    /// Removes a consumer. What it held is ready again at once.
    pub fn unsubscribe(&mut self, id: ConsumerId) {
        let Some(consumer) = self.remove_consumer(id) else { return };
        let channel = consumer.channel;
        let Some(queue) = self.queues.get_mut(&channel) else { return };
        queue.consumers.remove(&id);
        let was_using = queue.polls.remove(&id).is_some() || consumer.listening;
        queue.called -= u64::from(consumer.called);
        queue.listening -= u64::from(consumer.listening);
        queue.ranked -= u64::from(consumer.terms.rank != 0);
        if consumer.waiting {
            queue.waiting.retain(|&waiting| waiting != id);
        }
        queue.finished_count += consumer.finished_count;
        let is_deserted = queue.consumers.is_empty();
        consumer.leases.into_spans().for_each(|span| _ = self.take_back(channel, span));
        let ephemeral =
            self.state.channel(channel).is_some_and(|c| c.lifetime != Lifetime::Durable);
        if ephemeral && is_deserted {
            self.delete_channel(channel);
        } else {
            self.line_changed(channel);
        }
        if was_using {
            self.renew_soon(channel);
        }
    }

    pub(super) fn remove_consumer(&mut self, id: ConsumerId) -> Option<Consumer> {
        let consumer = self.consumers.remove(&id)?;
        self.timers.cancel(Timer::Consumer(id), consumer.timer);
        Some(consumer)
    }

    pub fn consumer_count(&self, channel: ChannelId) -> usize {
        self.queues.get(&channel).map_or(0, |queue| queue.consumers.len())
    }

    /// How many consumers have asked to be sent messages, and how many messages are ready.
    pub fn listening_and_ready(&self, channel: ChannelId) -> (u64, u64) {
        self.queues.get(&channel).map_or((0, 0), |queue| (queue.listening, queue.ready()))
    }

    /// Below this id, a message may have been delivered before a crash that kept no count of it.
    pub fn doubtful_below(&self, channel: ChannelId) -> MessageId {
        let topic = self.state.topics.get(&channel.topic);
        topic
            .zip(self.queues.get(&channel))
            .map_or(0, |(topic, queue)| topic.first_id + queue.recovered)
    }

    /// The consumer gets no more messages, but may still settle those that it holds.
    pub fn cancel(&mut self, id: ConsumerId) -> Option<()> {
        let consumer = self.consumers.get_mut(&id)?;
        let (channel, queue) = (consumer.channel, self.queues.get_mut(&consumer.channel)?);
        consumer.window = 0;
        queue.listening -= u64::from(std::mem::take(&mut consumer.listening));
        queue.called -= u64::from(std::mem::take(&mut consumer.called));
        self.line_changed(channel);
        self.renew_soon(channel);
        Some(())
    }

    pub(crate) fn signal_consumer(&self, id: ConsumerId) {
        self.consumers.get(&id).inspect(|consumer| consumer.signal.raise());
    }

    pub fn in_flight(&self, id: ConsumerId) -> u64 {
        self.consumers.get(&id).map_or(0, |consumer| consumer.leases.count())
    }

    /// Sets the most messages that a consumer may hold. Follow it with [`Self::take`].
    pub fn set_window(&mut self, id: ConsumerId, window: u64) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.window = window;
        if !std::mem::replace(&mut consumer.listening, true) {
            self.queues.entry(consumer.channel).or_default().listening += 1;
        }
    }

    /// Leases a consumer its share of the ready messages, up to about `budget` bytes. Returns
    /// whether the budget stopped it: then the consumer is not signalled, and must come again.
    pub fn take(
        &mut self,
        id: ConsumerId,
        mut budget: u64,
        out: &mut Deliveries,
        now: Now,
    ) -> Result<bool, Gone> {
        let consumer = self.consumers.get_mut(&id).ok_or(Gone)?;
        let channel = consumer.channel;
        let queue = self.queues.get_mut(&channel).ok_or(Gone)?;
        out.awaited = std::mem::take(&mut consumer.called);
        queue.called -= u64::from(out.awaited);
        let mut limit = consumer.room().min(queue.ready().div_ceil(queue.called + 1));
        if limit > 0 && !self.may_take(id, self.turn(channel).ok_or(Gone)?) {
            limit = 0;
        }
        let consumer = self.consumers.get_mut(&id).ok_or(Gone)?;
        consumer.rests_until.take_if(|until| *until <= now.instant());
        let resting = consumer.rests_until.filter(|_| limit > 0);
        let allowed = budget;
        let taken =
            self.lease(id, if resting.is_some() { 0 } else { limit }, &mut budget, out, now);

        let consumer = self.consumers.get_mut(&id).ok_or(Gone)?;
        let queue = self.queues.get_mut(&channel).ok_or(Gone)?;
        self.timers.arm(Timer::Consumer(id), &mut consumer.timer, resting);
        if consumer.terms.may_rest && consumer.rests_until.is_none() {
            consumer.rests_until =
                self.pacing.rest_after(taken, allowed - budget, consumer.window, now);
        }
        let cut_short = budget == 0 && consumer.room() > 0;
        let waits = !cut_short && resting.is_none() && consumer.room() > 0;
        if waits && !std::mem::replace(&mut consumer.waiting, true) {
            queue.waiting.push_back(id);
        }
        if queue.called == 0 && queue.ready() > 0 {
            self.line_changed(channel);
        }
        Ok(cut_short)
    }

    /// Which consumers nothing keeps from taking messages: no pause, and no other's precedence.
    fn turn(&self, channel: ChannelId) -> Option<Turn> {
        let (state, queue) = (self.state.channel(channel)?, self.queues.get(&channel)?);
        let mut all = queue.consumers.iter().filter_map(|id| Some((*id, self.consumers.get(id)?)));
        Some(if state.paused {
            Turn::Only(None)
        } else if state.rules.single_active {
            Turn::Only(all.find(|(_, consumer)| consumer.listening).map(|(id, _)| id))
        } else if queue.ranked == 0 {
            Turn::FromRank(i32::MIN)
        } else {
            let eager = all.filter(|(_, c)| (c.waiting || c.called) && c.room() > 0);
            Turn::FromRank(eager.map(|(_, consumer)| consumer.terms.rank).max().unwrap_or(i32::MIN))
        })
    }

    fn may_take(&self, id: ConsumerId, turn: Turn) -> bool {
        match turn {
            Turn::Only(only) => only == Some(id),
            Turn::FromRank(rank) => self.consumers.get(&id).is_some_and(|c| c.terms.rank >= rank),
        }
    }

    /// Leases a consumer the next messages of its channel, puts them in `out` and counts them.
    pub(super) fn lease(
        &mut self,
        id: ConsumerId,
        limit: u64,
        budget: &mut u64,
        out: &mut Deliveries,
        now: Now,
    ) -> u64 {
        let mut taken = 0;
        while taken < limit
            && *budget > 0
            && let Some(count) = self.lease_span(id, limit - taken, budget, out, now)
        {
            taken += count;
        }
        if let Some(channel) = self.consumers.get(&id).filter(|_| taken > 0).map(|c| c.channel) {
            out.ruled =
                self.rules(channel).is_some_and(|r| r.ttl.is_some() || r.max_attempts.is_some());
        }
        taken
    }

    fn lease_span(
        &mut self,
        id: ConsumerId,
        limit: u64,
        budget: &mut u64,
        out: &mut Deliveries,
        now: Now,
    ) -> Option<u64> {
        let consumer = self.consumers.get_mut(&id)?;
        let topic = self.state.topics.get(&consumer.channel.topic)?;
        let attempt = |span: Span| Span { attempts: span.attempts.saturating_add(1), ..span };
        let queue = self.queues.get_mut(&consumer.channel)?;
        let segments = &self.housekeeping.segments_in_use;
        let pack = |span| out.pack(topic, attempt(span), budget, segments);
        let span = attempt(queue.pop(&topic.messages, limit, pack)?);
        queue.delivered_count += span.count();
        let delivered = now.instant();
        let deadline = delivered.after(consumer.terms.timeout);
        consumer.leases.insert(Lease { span, delivered, deadline });
        self.timers.arm(Timer::Consumer(id), &mut consumer.timer, Some(deadline));
        let (channel, mark) = (consumer.channel, span.mark());
        self.decide(Record::Mark { channel, offsets: span.offsets(), mark }, Urgency::Soon);
        Some(span.count())
    }

    /// Settles those of `ids` that the consumer holds, and tells `not_held` of the others, in
    /// order. Follow it with [`Self::take`].
    pub fn settle(
        &mut self,
        id: ConsumerId,
        ids: Range<MessageId>,
        settlement: Settlement,
        mut not_held: impl FnMut(Range<MessageId>),
        now: Now,
    ) -> Result<(), Gone> {
        let channel = self.consumers.get(&id).ok_or(Gone)?.channel;
        let first_id = self.state.topics.get(&channel.topic).ok_or(Gone)?.first_id;
        let offset = |id: MessageId| id.saturating_sub(first_id);
        let (mut next, mut returned) = (ids.start, false);
        let fails = matches!(settlement, Settlement::Requeue(_) | Settlement::Restore);
        let most = fails.then(|| self.rules(channel)?.max_attempts).flatten();
        let is_last = |span: Span| most.is_some_and(|most| span.attempts >= most);
        while next < ids.end
            && let Some(consumer) = self.consumers.get_mut(&id)
            && let Some(lease) = consumer.leases.take_first(offset(next)..offset(ids.end))
        {
            let span = lease.span;
            if next < first_id + span.start {
                not_held(next..first_id + span.start);
            }
            next = first_id + span.end;
            returned |= !matches!(settlement, Settlement::Finish | Settlement::Touch);
            match settlement {
                Settlement::Finish => {
                    consumer.finished_count += span.count();
                    self.decide(Record::Finish { channel, offsets: span.offsets() }, Urgency::Soon);
                }
                Settlement::Requeue(_) | Settlement::Restore if is_last(span) => {
                    self.condemn(channel, span, Reason::TooManyDeliveries);
                }
                Settlement::Requeue(delay) => _ = self.requeue(channel, span, delay, now),
                Settlement::Release => _ = self.release(channel, span),
                Settlement::Restore => _ = self.restore(channel, span),
                Settlement::Reject => _ = self.condemn(channel, span, Reason::Rejected),
                Settlement::Unread(delay) => {
                    // The wait is not recorded: a restart or another member may read it at once.
                    let span = Span { attempts: span.attempts - 1, ..span };
                    self.put_off(channel, span, span.mark(), delay, now);
                }
                Settlement::Touch => {
                    let LeaseTerms { timeout, max_timeout, .. } = consumer.terms;
                    let latest = lease.delivered.after(max_timeout.max(timeout));
                    let deadline = now.instant().after(timeout).min(latest);
                    consumer.leases.insert(Lease { deadline, ..lease });
                }
            }
        }
        if next < ids.end {
            not_held(next..ids.end);
        }
        if returned {
            self.line_changed(channel);
        }
        Ok(())
    }

    fn release(&mut self, channel: ChannelId, span: Span) -> Option<()> {
        let span = Span { attempts: span.attempts - 1, ..span };
        self.queues.get_mut(&channel)?.restore(span);
        self.decide(
            Record::Mark { channel, offsets: span.offsets(), mark: span.mark() },
            Urgency::Soon,
        );
        Some(())
    }

    /// For messages whose lease has ended unsettled. Follow it with [`Self::line_changed`].
    pub(super) fn take_back(&mut self, channel: ChannelId, span: Span) -> Option<()> {
        if self.rules(channel)?.max_attempts.is_some_and(|most| span.attempts >= most) {
            return self.condemn(channel, span, Reason::TooManyDeliveries);
        }
        self.queues.get_mut(&channel)?.push_returned(span);
        Some(())
    }

    fn restore(&mut self, channel: ChannelId, span: Span) -> Option<()> {
        let queue = self.queues.get_mut(&channel)?;
        queue.requeue_count += span.count();
        queue.restore(span);
        Some(())
    }

    /// Follow it with [`Self::line_changed`].
    pub(super) fn requeue(
        &mut self,
        channel: ChannelId,
        span: Span,
        delay: Duration,
        now: Now,
    ) -> Option<()> {
        let queue = self.queues.get_mut(&channel)?;
        queue.requeue_count += span.count();
        if delay.is_zero() {
            queue.push_returned(span);
            return Some(());
        }
        self.put_off(channel, span, Mark { due: Due::after(now, delay), ..span.mark() }, delay, now)
    }

    fn put_off(
        &mut self,
        channel: ChannelId,
        span: Span,
        mark: Mark,
        delay: Duration,
        now: Now,
    ) -> Option<()> {
        let queue = self.queues.get_mut(&channel)?;
        queue.delay(span, now.instant().after(delay));
        let next_due = queue.next_due();
        self.timers.arm(Timer::Delays(channel), &mut queue.timer, next_due);
        self.decide(Record::Mark { channel, offsets: span.offsets(), mark }, Urgency::Soon);
        Some(())
    }

    pub(super) fn line_changed(&mut self, channel: ChannelId) {
        self.call_consumers(channel);
        self.enforce(channel);
    }

    /// Signals waiting consumers, at most one for each ready message.
    pub(super) fn call_consumers(&mut self, channel: ChannelId) -> Option<()> {
        self.queues.get(&channel).filter(|queue| queue.ready() > 0)?;
        self.state.channel(channel).filter(|state| !state.paused)?;
        self.call_polls(channel);
        self.queues.get(&channel)?.waiting.front()?;
        let turn = self.turn(channel)?;
        loop {
            let queue = self.queues.get(&channel).filter(|queue| queue.called < queue.ready())?;
            let next = queue.waiting.iter().position(|&id| self.may_take(id, turn))?;
            let queue = self.queues.get_mut(&channel)?;
            let consumer = self.consumers.get_mut(&queue.waiting.remove(next)?)?;
            consumer.waiting = false;
            if consumer.room() > 0 {
                consumer.called = true;
                queue.called += 1;
                consumer.signal.raise();
            }
        }
    }
}
