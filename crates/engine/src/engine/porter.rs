//! Moves that no consumer is there to make: messages that have come due, been condemned or expired
//! at the head. The porter's task takes a load of them, reads it from disk, and hands it back.

use std::collections::BTreeSet;
use std::time::Duration;

use weirmq_wire::amqp::Reason;

use super::timers::Timer;
use super::{Engine, Urgency};
use crate::delivery::Parcel;
use crate::ids::ChannelId;
use crate::queue::Span;
use crate::record::{Mark, Record};
use crate::{Deliveries, Delivery, Now, Signal};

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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Job {
    Bury(Reason),
    /// These are still in the line, at its head.
    Expire,
    MoveToTail,
}

/// Some of one channel's messages, all with the same fate.
pub struct Load {
    channel: ChannelId,
    job: Job,
    /// How often the channel had been emptied.
    emptied: u64,
    pub messages: Deliveries,
}

impl Engine {
    /// These messages, which are in no line or lease, are dead. If they have anywhere to go, that
    /// they are dead is stored until the porter has taken them there.
    pub(super) fn condemn(&mut self, channel: ChannelId, span: Span, reason: Reason) -> Option<()> {
        if !self.may_go_on(channel, reason)? {
            self.queues.get_mut(&channel)?.dropped_count += span.count();
            self.finish(channel, span);
            return Some(());
        }
        let mark = Mark { dead: Some(reason), ..span.mark() };
        self.decide(Record::Mark { channel, offsets: span.offsets(), mark }, Urgency::Soon);
        self.queues.get_mut(&channel)?.push_dead(span, reason);
        self.porter.call(channel);
        Some(())
    }

    /// Whether messages that die in this way may have somewhere to go: the channel's place for dead
    /// letters, or one of their own.
    fn may_go_on(&self, channel: ChannelId, reason: Reason) -> Option<bool> {
        let may_have_own =
            self.state.topics.get(&channel.topic)?.has_rules && reason != Reason::TooLong;
        Some(may_have_own || self.state.channel(channel)?.keeps_dead_letters())
    }

    /// Their place for dead letters went while they waited for the porter. They go back in line,
    /// where the rules that now hold decide again.
    fn reprieve(&mut self, channel: ChannelId, span: Span) -> Option<()> {
        let record = Record::Mark { channel, offsets: span.offsets(), mark: span.mark() };
        self.decide(record, Urgency::Soon);
        self.queues.get_mut(&channel)?.restore(span);
        self.line_changed(channel);
        Some(())
    }

    /// Gives about `budget` bytes of messages, to be loaded and handed to [`Self::carry_load`].
    /// After `None`, the porter's signal is raised when there are more.
    pub fn take_load(&mut self, budget: u64) -> Option<Load> {
        if self.porter.channels.is_empty() || self.hold_back(&self.porter.signal.clone()) {
            return None;
        }
        loop {
            let channel = self.porter.next()?;
            if let Some(load) = self.load_from(channel, budget) {
                self.porter.channels.insert(channel);
                return Some(load);
            }
        }
    }

    fn load_from(&mut self, channel: ChannelId, mut budget: u64) -> Option<Load> {
        let (topic, queue) =
            (self.state.topics.get(&channel.topic)?, self.queues.get_mut(&channel)?);
        let mut messages = Deliveries::default();
        let mut pack = |span: &mut Span| {
            if budget > 0 {
                span.start =
                    messages.pack(topic, *span, &mut budget, &self.housekeeping.segments_in_use);
            }
            span.count() == 0
        };
        let job = if let Some(&(_, reason)) = queue.dead.front() {
            while queue.dead.pop_front_if(|(span, same)| *same == reason && pack(span)).is_some() {}
            Job::Bury(reason)
        } else if std::mem::take(&mut queue.wants_look) && queue.ready() > 0 {
            queue.ready_spans().all(|mut span| pack(&mut span));
            Job::Expire
        } else {
            // In a paused topic, a copy would wait with its own backlog and reach every channel.
            while !topic.paused && queue.due.pop_front_if(&mut pack).is_some() {}
            Job::MoveToTail
        };
        if messages.is_empty() {
            queue.due.shrink_to(64);
            queue.dead.shrink_to(64);
            return None;
        }
        Some(Load { channel, job, emptied: queue.emptied, messages })
    }

    /// Messages that could not be read are tried again after `retry`.
    pub fn carry_load(
        &mut self,
        Load { channel, job, emptied, messages }: Load,
        retry: Duration,
        now: Now,
    ) -> Option<()> {
        if job == Job::Expire {
            return self.expire_head(channel, messages, retry, now);
        }
        let is_reprieved = matches!(job, Job::Bury(reason) if !self.may_go_on(channel, reason)?);
        for parcel in messages.parcels {
            let (span, topic) = (parcel.span(), self.state.topics.get(&channel.topic)?);
            let queue = self.queues.get_mut(&channel).filter(|queue| queue.emptied == emptied)?;
            if job == Job::MoveToTail {
                if topic.paused {
                    queue.due.push_back(span);
                    continue;
                }
                queue.end_delay(span);
            }
            match (parcel, job) {
                _ if is_reprieved => self.reprieve(channel, span)?,
                (Parcel::InHand(dead), Job::Bury(reason)) => self.bury(channel, dead, reason, now),
                (Parcel::InHand(due), _) => {
                    let label = due.label();
                    self.carry(channel, channel.topic, 0, due, label, now);
                }
                (Parcel::Stored { .. }, _) => {
                    let again = now.instant().after(retry);
                    match job {
                        Job::Bury(reason) => queue.unread_dead.push((span, reason)),
                        _ => queue.delay(span, again),
                    }
                    self.timers.arm(Timer::Delays(channel), &mut queue.timer, Some(again));
                }
            }
        }
        Some(())
    }

    fn expire_head(
        &mut self,
        channel: ChannelId,
        messages: Deliveries,
        retry: Duration,
        now: Now,
    ) -> Option<()> {
        for parcel in messages.parcels {
            let queue = self.queues.get_mut(&channel)?;
            let Parcel::InHand(head) = parcel else {
                self.timers.arm(
                    Timer::Head(channel),
                    &mut queue.head_timer,
                    Some(now.instant().after(retry)),
                );
                return None;
            };
            // A consumer may have taken them meanwhile.
            if queue.ready_spans().next()?.start != head.first_offset {
                return self.enforce(channel);
            }
            if self.await_expiry(channel, head.first_offset, &head.run, now)? {
                return Some(());
            }
            let bodies = &self.state.topics.get(&channel.topic)?.messages;
            let count = self.queues.get_mut(&channel)?.pop_first(bodies, head.run.count())?.count();
            let expired: Delivery = head.part(&(head.first_id..head.first_id + count))?;
            self.bury(channel, expired, Reason::Expired, now);
        }
        self.queues.get_mut(&channel)?.wants_look = true;
        self.porter.call(channel);
        Some(())
    }
}
