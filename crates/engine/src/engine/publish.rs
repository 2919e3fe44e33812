//! Taking messages in, and letting them into each channel's line.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use weirmq_store::{Index, Run, Runs};

use super::timers::Timer;
use super::{Engine, Urgency};
use crate::ids::{ChannelId, Offset, TopicId};
use crate::queue::Span;
use crate::record::{Lifetime, Record};
use crate::rules::Label;
use crate::time::Due;
use crate::{Now, Signal};

/// Why messages were not taken. They are left with the caller.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The disk is behind. The caller's signal is raised when it is worth trying again.
    Busy,
    Declined(Declined),
}

impl Refusal {
    /// `None` if it is only a matter of waiting.
    pub fn unless_busy<T>(outcome: Result<T, Self>) -> Option<Result<T, Declined>> {
        match outcome {
            Ok(value) => Some(Ok(value)),
            Err(Self::Declined(why)) => Some(Err(why)),
            Err(Self::Busy) => None,
        }
    }
}

/// A refusal that the publisher is to be told of.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    #[error(transparent)]
    LowDisk(#[from] LowDisk),
    #[error("this node is draining, and takes no new messages")]
    Draining,
    #[error(
        "{}topic {topic:?} is full; publishing resumes once it is below its cap",
        channel.as_ref().map(|name| format!("channel {name:?} of ")).unwrap_or_default()
    )]
    Full { topic: Arc<str>, channel: Option<Arc<str>> },
}

impl Declined {
    /// What HTTP replies call it.
    pub fn code(&self) -> &'static str {
        match self {
            Self::LowDisk(_) => "LOW_DISK_SPACE",
            Self::Draining => "DRAINING",
            Self::Full { .. } => "TOPIC_FULL",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "low disk space: {} MiB free, {} MiB needed; publishing resumes once there is room",
    free >> 20,
    needed.div_ceil(1 << 20)
)]
pub struct LowDisk {
    free: u64,
    needed: u64,
}

/// How messages come to a channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    Published,
    /// The topic's own backlog, handed over whole.
    Backlog,
    Recovered,
}

impl Engine {
    /// Appends `runs` to a topic that was found or created in this turn: all of them or none. They
    /// may be confirmed once the returned index is committed.
    pub fn publish_to(
        &mut self,
        topic: TopicId,
        runs: &mut Runs,
        delay: Duration,
        signal: &Signal,
        now: Now,
    ) -> Result<Index, Refusal> {
        let state = &self.state.topics[&topic];
        let may_refuse = state.may_refuse;
        if !state.lifetime.is_ephemeral() {
            self.check_room(runs.size(), signal)?;
        }
        if may_refuse {
            self.check_caps(topic, runs.count(), runs.body_bytes()).map_err(Refusal::Declined)?;
        }
        Ok(self.append(topic, runs, delay, Label::default(), now))
    }

    /// The same, after [`Self::check_room`] and [`Self::check_caps`]: so one check can cover several topics.
    pub fn append(
        &mut self,
        topic: TopicId,
        runs: &mut Runs,
        delay: Duration,
        label: Label,
        now: Now,
    ) -> Index {
        self.topics.entry(topic).or_default().count_all(runs);
        if !self.push(topic, runs.take(), Due::after(now, delay), label, now).is_empty() {
            self.announce(topic, now);
        }
        let durable = self.state.topics[&topic].lifetime == Lifetime::Durable;
        if durable { self.confirm_point() } else { Index::default() }
    }

    /// Puts runs at the end of a topic, and returns their offsets. Follow it with `announce`.
    pub(super) fn push(
        &mut self,
        topic: TopicId,
        runs: impl IntoIterator<Item = Run>,
        due: Due,
        label: Label,
        now: Now,
    ) -> Range<Offset> {
        let state = &self.state.topics[&topic];
        let mut room = if state.lifetime.is_ephemeral() && state.is_holding() {
            self.settings.ephemeral_depth.saturating_sub(state.held().end - state.held().start)
        } else {
            u64::MAX
        };
        // What has retention is searched by time, so its times never go back.
        let is_searched = state.retention.is_some() || state.limits.is_some();
        let timestamp = now.unix_nanos().max(if is_searched { state.messages.latest } else { 0 });
        let label = Label { unnumbered: state.unnumbered, ..label }.encoded();
        let mut offsets = state.messages.end()..state.messages.end();
        for mut run in runs {
            (run.timestamp, run.label) = (timestamp, label.clone());
            if run.count() > room {
                let Some((_, fitting)) = run.within(0, &(0..room)) else { continue };
                run = fitting;
            }
            room -= run.count();
            let first = offsets.end;
            offsets.end += run.count();
            self.decide(Record::Publish { topic, first, due, run }, Urgency::Now);
        }
        offsets
    }

    /// Lets a topic's new messages flow: once they are committed, or at once if it is not durable.
    pub(super) fn announce(&mut self, topic: TopicId, now: Now) {
        let state = &self.state.topics[&topic];
        match state.lifetime {
            Lifetime::Durable => self.outbox.published(topic, state.messages.end()),
            _ => _ = self.reveal(topic, state.messages.end(), now),
        }
    }

    /// Shows the messages below `end` to readers and channels. Returns how many consumers they reach.
    pub(super) fn reveal(&mut self, topic: TopicId, end: Offset, now: Now) -> u64 {
        let Some(live) = self.topics.get_mut(&topic) else { return 0 };
        live.committed = end;
        live.call_readers();
        self.admit_to_all(topic, Arrival::Published, now)
    }

    /// Whether `size` more bytes of messages can be taken now.
    pub fn check_room(&mut self, size: u64, signal: &Signal) -> Result<(), Refusal> {
        if self.state.draining {
            return Err(Refusal::Declined(Declined::Draining));
        }
        self.check_disk(size).map_err(|low| Refusal::Declined(low.into()))?;
        if self.hold_back(signal) { Err(Refusal::Busy) } else { Ok(()) }
    }

    /// Whether the disk is behind. If so, `signal` is raised when it is worth asking again.
    pub(crate) fn hold_back(&mut self, signal: &Signal) -> bool {
        let busy = self.is_busy();
        self.held_back.extend(busy.then(|| signal.clone()));
        busy
    }

    /// Whether there is disk for `size` more bytes of messages, in the journal and in a segment.
    pub fn check_disk(&self, size: u64) -> Result<(), LowDisk> {
        let needed = self.disk_floor() + 2 * size;
        let free = self.housekeeping.free_disk;
        if free < needed { Err(LowDisk { free, needed }) } else { Ok(()) }
    }

    /// Publishes are refused below this much free disk.
    pub fn disk_floor(&self) -> u64 {
        self.settings.sizes.headroom().max(self.settings.min_free_disk)
    }

    fn is_busy(&self) -> bool {
        self.outbox.uncommitted() >= self.settings.sizes.unsynced() || self.checkpoint_lag() >= 2
    }

    pub(crate) fn resume_publishers(&mut self) {
        if !self.held_back.is_empty() && (!self.is_busy() || self.check_disk(0).is_err()) {
            self.held_back.drain(..).for_each(|signal| signal.raise());
        }
    }

    /// Returns how many consumers the messages can reach.
    pub(super) fn admit_to_all(&mut self, topic: TopicId, arrival: Arrival, now: Now) -> u64 {
        let (mut from, mut reached) = (0, 0);
        while let Some(state) = self.state.topics.get(&topic)
            && let Some((&number, _)) = state.channels.range(from..).next()
        {
            reached += self.admit(ChannelId { topic, number }, arrival, now).unwrap_or(0);
            from = number + 1;
        }
        reached
    }

    /// Lets a channel's committed messages into its line. If it is ephemeral, those newly
    /// published that do not fit are dropped. Returns how many consumers they can reach.
    pub(super) fn admit(&mut self, id: ChannelId, arrival: Arrival, now: Now) -> Option<u64> {
        let topic = self.state.topics.get(&id.topic)?;
        let (channel, queue) = (topic.channels.get(&id.number)?, self.queues.get_mut(&id)?);
        let end = channel.progress.end().min(self.topics.get(&id.topic)?.committed);
        if end <= queue.admitted {
            return None;
        }
        let offsets = std::mem::replace(&mut queue.admitted, end)..end;
        let reached = (end - offsets.start).min(queue.consumers.len() as u64);

        let (mut ready_room, mut delayed_room) = (u64::MAX, u64::MAX);
        let ephemeral = topic.lifetime.is_ephemeral() || channel.lifetime.is_ephemeral();
        if arrival == Arrival::Published && ephemeral {
            let mut depth = self.settings.ephemeral_depth;
            delayed_room = depth.saturating_sub(queue.delayed());
            if queue.ready() + (end - offsets.start) > depth && !channel.paused {
                // What consumers have room for is as good as delivered.
                let consumers = queue.consumers.iter().filter_map(|id| self.consumers.get(id));
                depth = consumers.fold(depth, |sum, consumer| sum.saturating_add(consumer.room()));
            }
            ready_room = depth.saturating_sub(queue.ready());
        }

        let mut dropped = Vec::new();
        for (offsets, mark) in channel.progress.unfinished(offsets) {
            let count = offsets.end - offsets.start;
            queue.message_count += if arrival == Arrival::Recovered { 0 } else { count };
            // One that is overdue still has to go to the tail.
            let moves = channel.rules.due_to_tail && mark.attempts == 0 && mark.due != Due::AT_ONCE;
            let deadline = mark.due.deadline(now).or(moves.then(|| now.instant()));
            let room = if deadline.is_some() { &mut delayed_room } else { &mut ready_room };
            let kept = count.min(*room);
            *room -= kept;
            let span = Span {
                priority: mark.priority,
                ..Span::new(offsets.start..offsets.start + kept, mark.attempts)
            };
            match (mark.dead, deadline) {
                _ if kept == 0 => {}
                (Some(reason), _) => {
                    queue.push_dead(span, reason);
                    self.porter.call(id);
                }
                (None, Some(deadline)) => queue.delay(span, deadline),
                (None, None) => queue.push_fresh(span),
            }
            if kept < count {
                queue.dropped_count += count - kept;
                dropped.push(span.end..offsets.end);
            }
        }
        let next_due = queue.next_due();
        self.timers.arm(Timer::Delays(id), &mut queue.timer, next_due);
        for offsets in dropped {
            self.decide(Record::Finish { channel: id, offsets }, Urgency::Soon);
        }
        self.line_changed(id);
        Some(reached)
    }
}
