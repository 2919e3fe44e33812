//! Timers: one for each consumer and each channel with delays, never one a message.
//! A timer is not moved when what it waited for ends early; it fires, finds nothing and is set again.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Engine;
use crate::ids::{ChannelId, ConsumerId};
use crate::time::Deadline;
use crate::{Now, Signal};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// The end of a lease or of a rest.
    Consumer(ConsumerId),
    Delays(ChannelId),
    /// The expiry of a line's first message.
    Head(ChannelId),
    Unused(ChannelId),
}

#[derive(Default)]
pub(crate) struct Timers {
    set: BTreeSet<(Deadline, Timer)>,
    /// Raised when the earliest deadline becomes earlier.
    pub signal: Signal,
}

impl Timers {
    /// Makes sure that `timer`, now set for `armed`, fires no later than `wanted`.
    pub(super) fn arm(
        &mut self,
        timer: Timer,
        armed: &mut Option<Deadline>,
        wanted: Option<Deadline>,
    ) {
        let Some(wanted) = wanted.filter(|&wanted| wanted < armed.unwrap_or(Deadline::NEVER))
        else {
            return;
        };
        if self.set.first().is_none_or(|&(first, _)| wanted < first) {
            self.signal.raise();
        }
        self.cancel(timer, armed.replace(wanted));
        self.set.insert((wanted, timer));
    }

    pub(super) fn cancel(&mut self, timer: Timer, armed: Option<Deadline>) {
        if let Some(armed) = armed {
            self.set.remove(&(armed, timer));
        }
    }
}

impl Engine {
    /// Expires leases and ends delays. Returns when, on the steady clock, to call again.
    pub fn fire_timers(&mut self, now: Now) -> Option<Duration> {
        // A million delays may end at once. Others get a turn between parts of that.
        const MOST_FIRED: usize = 256;
        for _ in 0..MOST_FIRED {
            let &(deadline, timer) = self.timers.set.first()?;
            if deadline > now.instant() {
                return Some(deadline.steady());
            }
            self.timers.set.pop_first();
            match timer {
                Timer::Consumer(consumer) => self.expire_leases(consumer, now),
                Timer::Delays(channel) => self.end_delays(channel, now),
                Timer::Head(channel) => self.look_at_head(channel, now),
                Timer::Unused(channel) => self.delete_if_unused(channel, now),
            };
        }
        Some(now.steady)
    }

    fn expire_leases(&mut self, id: ConsumerId, now: Now) -> Option<()> {
        let consumer = self.consumers.get_mut(&id)?;
        let (channel, queue) = (consumer.channel, self.queues.get_mut(&consumer.channel)?);
        let expired: Vec<_> =
            std::iter::from_fn(|| consumer.leases.pop_expired(now.instant())).collect();
        queue.timeout_count += expired.iter().map(|span| span.count()).sum::<u64>();
        consumer.timer = None;
        self.timers.arm(Timer::Consumer(id), &mut consumer.timer, consumer.leases.next_deadline());
        if !expired.is_empty() || consumer.rests_until.is_some() {
            // It may take more now, but those who were waiting are called first.
            let signal = consumer.signal.clone();
            expired.into_iter().for_each(|span| _ = self.take_back(channel, span));
            self.line_changed(channel);
            signal.raise();
        }
        Some(())
    }

    fn end_delays(&mut self, channel: ChannelId, now: Now) -> Option<()> {
        let queue = self.queues.get_mut(&channel)?;
        // A stream's readers would see both the message and its copy.
        let is_stream = self.state.topics.get(&channel.topic)?.retention.is_some();
        let to_tail = self.state.channel(channel)?.rules.due_to_tail && !is_stream;
        queue.release_due(now.instant(), to_tail);
        queue.dead.extend(std::mem::take(&mut queue.unread_dead));
        if !queue.due.is_empty() || !queue.dead.is_empty() {
            self.porter.call(channel);
        }
        let next_due = queue.next_due();
        queue.timer = None;
        self.timers.arm(Timer::Delays(channel), &mut queue.timer, next_due);
        self.line_changed(channel);
        Some(())
    }
}
