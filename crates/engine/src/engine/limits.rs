//! A channel's own rules: its length, how long its messages last, and how long it may go unused.

use std::sync::Arc;
use std::time::Duration;

use weirmq_store::Run;
use weirmq_wire::amqp::Reason;

use super::timers::Timer;
use super::{Engine, Urgency};
use crate::Now;
use crate::ids::{ChannelId, Offset};
use crate::queue::{Queue, Want};
use crate::record::Record;
use crate::rules::{Caps, ChannelRules, Label, Overflow};
use crate::state::Place;
use crate::time::Deadline;

/// The least time between two looks at the head of a line.
const LOOK_PAUSE: Duration = Duration::from_millis(5);

impl Engine {
    /// What is in force: the channel's own rules, under its policies.
    pub fn rules(&self, channel: ChannelId) -> Option<&Arc<ChannelRules>> {
        Some(&self.state.channel(channel)?.rules)
    }

    /// The topic that the channel's policies send its dead letters to.
    pub fn dead_letter_topic(&self, channel: ChannelId) -> Option<&Arc<str>> {
        self.state.channel(channel)?.dead_letter_topic()
    }

    /// Sets the channel's own rules.
    pub fn set_rules(&mut self, channel: ChannelId, rules: ChannelRules, now: Now) {
        if self.state.channel(channel).is_some_and(|old| *old.own_rules != rules) {
            self.decide(Record::RuleChannel { channel, rules: rules.into() }, Urgency::Now);
            self.start_rules(channel, now);
        }
    }

    pub(super) fn start_rules(&mut self, channel: ChannelId, now: Now) {
        if let Some(queue) = self.queues.get_mut(&channel) {
            queue.head_seen = None;
            queue.forget_weight();
        }
        self.renew(channel, now);
        self.line_changed(channel);
    }

    /// Call it when bodies have moved to disk, where their sizes may be known only on average.
    pub(crate) fn forget_weights(&mut self) {
        self.queues.values_mut().for_each(Queue::forget_weight);
    }

    /// Call it when the line has grown, or its head has changed.
    pub(super) fn enforce(&mut self, channel: ChannelId) -> Option<()> {
        let queue = self.queues.get_mut(&channel).filter(|queue| queue.ready() > 0)?;
        let state = self.state.channel(channel)?;
        let rules = &state.rules;
        if state.caps().bytes.is_some() {
            queue.weigh(&self.state.topics[&channel.topic].messages);
        }
        let watches = rules.ttl.is_some()
            || (rules.prompt_expiry && self.state.topics[&channel.topic].has_rules);
        if rules.overflow == Overflow::DropHead && rules.max_length.or(rules.max_bytes).is_some() {
            self.drop_head(channel);
        }
        let queue = self.queues.get_mut(&channel).filter(|_| watches)?;
        if queue.head_seen != Some(queue.ready_spans().next()?.start) {
            self.timers.arm(Timer::Head(channel), &mut queue.head_timer, Some(queue.next_look));
        }
        Some(())
    }

    /// How many messages wait, those not yet committed included, and if need be their bytes.
    fn length(&self, id: ChannelId, uncommitted: bool) -> Option<Want> {
        let (topic, queue) = (self.state.topics.get(&id.topic)?, self.queues.get(&id)?);
        let coming = queue.admitted..topic.messages.end();
        let coming = Some(coming).filter(|coming| uncommitted && !coming.is_empty());
        let count = queue.ready() + coming.as_ref().map_or(0, |coming| coming.end - coming.start);
        let bytes = topic.channels[&id.number].caps().bytes.map_or(0, |_| {
            let messages = &topic.messages;
            queue.weight(messages) + coming.map_or(0, |coming| messages.body_bytes(coming))
        });
        Some(Want { count, bytes })
    }

    pub(super) fn room(&self, channel: ChannelId, caps: Caps) -> Option<Want> {
        let length = self.length(channel, true)?;
        // What waiting consumers have room for will never be ready.
        let waiting = self.queues.get(&channel).filter(|queue| queue.ready() == 0).into_iter();
        let rooms =
            waiting.flat_map(|queue| &queue.waiting).filter_map(|id| self.consumers.get(id));
        let awaited = rooms.fold(0u64, |sum, consumer| sum.saturating_add(consumer.room()));
        Some(length.left_of(caps.length.map(|most| most.saturating_add(awaited)), caps.bytes))
    }

    fn drop_head(&mut self, channel: ChannelId) -> Option<()> {
        // What consumers are on their way to take is not waiting. They bring this back here.
        self.queues.get(&channel).filter(|queue| queue.called == 0)?;
        let (rules, length) = (self.rules(channel)?, self.length(channel, false)?);
        let over = |most: Option<u64>, used: u64| most.map_or(0, |most| used.saturating_sub(most));
        let (mut count, mut bytes) =
            (over(rules.max_length, length.count), over(rules.max_bytes, length.bytes));
        while count > 0 || bytes > 0 {
            let messages = &self.state.topics.get(&channel.topic)?.messages;
            let span = self.queues.get_mut(&channel)?.pop(messages, u64::MAX, |span| {
                let is_enough = |end: Offset| {
                    end - span.start >= count
                        && (bytes == 0 || messages.body_bytes(span.start..end) >= bytes)
                };
                let (mut low, mut high) = (span.start + 1, span.end);
                while low < high {
                    let middle = low.midpoint(high);
                    if is_enough(middle) { high = middle } else { low = middle + 1 }
                }
                high
            })?;
            count = count.saturating_sub(span.count());
            bytes = bytes.saturating_sub(messages.body_bytes(span.offsets()));
            self.condemn(channel, span, Reason::TooLong);
        }
        Some(())
    }

    /// When these messages expire on this channel, in Unix nanoseconds.
    pub(super) fn expiry(rules: &ChannelRules, run: &Run, label: &Label) -> Option<u64> {
        let by_channel = rules
            .ttl
            .map(|ttl| run.timestamp.saturating_add(ttl.as_nanos().try_into().unwrap_or(u64::MAX)));
        by_channel.into_iter().chain(label.expires_at).min()
    }

    /// The head's timer has fired. What has expired, or is on disk, is the porter's to see to.
    pub(super) fn look_at_head(&mut self, channel: ChannelId, now: Now) -> Option<()> {
        let queue = self.queues.get_mut(&channel)?;
        (queue.head_timer, queue.head_seen, queue.next_look) =
            (None, None, now.instant().after(LOOK_PAUSE));
        let start = queue.ready_spans().next()?.start;
        // Consumers that are on their way come first: a TTL of 0 is for them.
        if queue.called > 0 {
            return self.enforce(channel);
        }
        let in_memory =
            match self.state.topics.get(&channel.topic)?.messages.places(start).next()? {
                Place::Memory(_, run) => Some(run.clone()),
                Place::Stored(_) => None,
            };
        if let Some(run) = in_memory
            && self.await_expiry(channel, start, &run, now)?
        {
            return Some(());
        }
        self.queues.get_mut(&channel)?.wants_look = true;
        self.porter.call(channel);
        Some(())
    }

    /// Says whether the run at the head has yet to expire. If so, sets the timer for it.
    pub(super) fn await_expiry(
        &mut self,
        channel: ChannelId,
        start: Offset,
        run: &Run,
        now: Now,
    ) -> Option<bool> {
        let expiry = Self::expiry(self.rules(channel)?, run, &Label::of(run));
        let left = expiry.map(|at| Duration::from_nanos(at.saturating_sub(now.unix_nanos())));
        if left == Some(Duration::ZERO) {
            return Some(false);
        }
        let queue = self.queues.get_mut(&channel)?;
        queue.head_seen = Some(start);
        self.timers.arm(
            Timer::Head(channel),
            &mut queue.head_timer,
            left.map(|left| now.instant().after(left)),
        );
        Some(true)
    }

    /// The queue has been used, so the time that it may go unused starts again.
    pub fn renew(&mut self, channel: ChannelId, now: Now) -> Option<()> {
        let (time, queue) = (self.rules(channel)?.unused_ttl?, self.queues.get_mut(&channel)?);
        queue.used_until = Some(now.instant().after(time));
        self.timers.arm(Timer::Unused(channel), &mut queue.unused_timer, queue.used_until);
        Some(())
    }

    /// The same, for callers that are not told the time: the timer does it at once.
    pub(super) fn renew_soon(&mut self, channel: ChannelId) -> Option<()> {
        self.rules(channel)?.unused_ttl?;
        let (queue, at_once) = (self.queues.get_mut(&channel)?, Some(Deadline::default()));
        queue.used_until = None;
        self.timers.arm(Timer::Unused(channel), &mut queue.unused_timer, at_once);
        Some(())
    }

    pub(super) fn delete_if_unused(&mut self, channel: ChannelId, now: Now) -> Option<()> {
        self.queues.get_mut(&channel)?.unused_timer = None;
        self.rules(channel)?.unused_ttl?;
        // While it is in use there is no timer. Whoever leaves sets one.
        let queue =
            self.queues.get_mut(&channel).filter(|q| q.listening == 0 && q.polls.is_empty())?;
        match queue.used_until {
            None => return self.renew(channel, now),
            Some(until) if until <= now.instant() => match self.queue_of(channel.topic) {
                Some(queue) if queue == channel => self.delete_queue(channel.topic),
                _ => self.delete_channel(channel),
            },
            until => self.timers.arm(Timer::Unused(channel), &mut queue.unused_timer, until),
        }
        Some(())
    }
}
