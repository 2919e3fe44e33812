//! What an operator does about messages: drops or buries them, brings dead ones back, and has
//! finished ones delivered again. A reply to any of these waits for [`Engine::sync_point`].

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use weirmq_store::Runs;
use weirmq_wire::amqp::{Envelope, Reason};

use super::{Declined, Engine, Gone, Urgency};
use crate::ids::{ChannelId, Offset, TopicId};
use crate::offsets::Offsets;
use crate::queue::Span;
use crate::record::{Mark, Record};
use crate::rules::{Label, Rules};
use crate::time::Due;
use crate::{Deliveries, Delivery, Now};

/// Which dead letters are to go back, and how that has gone so far.
#[derive(Clone, Debug)]
pub struct Redrive {
    /// Only those that died on this channel.
    pub origin: Option<ChannelId>,
    /// The topics that they may go to, unless all.
    pub allowed: Option<HashSet<TopicId>>,
    pub offsets: Offsets,
    pub limit: u64,
    pub redriven: u64,
    /// Those that could not go back, and why the first could not.
    pub left: u64,
    pub why: Option<String>,
}

impl Default for Redrive {
    fn default() -> Self {
        let offsets = Offsets::all();
        Self {
            origin: None,
            allowed: None,
            offsets,
            limit: u64::MAX,
            redriven: 0,
            left: 0,
            why: None,
        }
    }
}

impl Redrive {
    fn leave(&mut self, count: u64, why: impl ToString) {
        if count > 0 {
            self.left += count;
            self.why.get_or_insert_with(|| why.to_string());
        }
    }
}

/// Why messages cannot be given to one channel alone.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("topic {0:?} is paused, and what it holds would reach every channel")]
pub struct Paused(Arc<str>);

impl Engine {
    /// Drops these of a channel's messages, wherever they stand, and counts them.
    pub fn discard(&mut self, channel: ChannelId, offsets: &Offsets) -> u64 {
        self.withdraw(channel, offsets, Self::finish)
    }

    /// Whether the channel's dead letters have somewhere to go: a topic, or an exchange that is
    /// there and leads somewhere.
    pub fn keeps_dead_letters(&self, id: ChannelId) -> bool {
        let Some(channel) = self.state.channel(id) else { return false };
        let Some(to) = &channel.rules.dead_letter else { return channel.keeps_dead_letters() };
        let namespace = &self.state.topics[&id.topic].namespace;
        to.name.is_empty()
            || self.is_exchange_used(namespace, &to.name)
            || self.exchange(namespace, &to.name).is_some_and(|spec| spec.alternate.is_some())
    }

    /// Treats these messages as if a consumer had rejected them, and counts them.
    pub fn reject(&mut self, channel: ChannelId, offsets: &Offsets) -> u64 {
        self.withdraw(channel, offsets, |engine, channel, span| {
            engine.condemn(channel, span, Reason::Rejected);
        })
    }

    /// Takes messages out of the line, the delays and the leases, and hands them to `fate`.
    fn withdraw(
        &mut self,
        channel: ChannelId,
        offsets: &Offsets,
        fate: impl Fn(&mut Self, ChannelId, Span),
    ) -> u64 {
        let Some(queue) = self.queues.get_mut(&channel) else { return 0 };
        let mut spans = queue.remove_ready(offsets);
        spans.extend(queue.remove_delayed(offsets));
        for id in &queue.consumers {
            let Some(consumer) = self.consumers.get_mut(id) else { continue };
            let held: Vec<_> =
                consumer.leases.spans().flat_map(|span| offsets.within(span.offsets())).collect();
            for part in held {
                spans.extend(consumer.leases.take_first(part).map(|lease| lease.span));
                consumer.signal.raise();
            }
        }
        spans.iter().for_each(|&span| fate(self, channel, span));
        self.line_changed(channel);
        spans.iter().map(|span| span.count()).sum()
    }

    /// The queues that the channel's dead letters have gone to.
    pub fn dead_letter_queues(&self, channel: ChannelId) -> Vec<ChannelId> {
        let topics = self.state.channel(channel).into_iter().flat_map(|channel| &*channel.dead_in);
        topics.filter_map(|&topic| self.queue_of(topic)).collect()
    }

    /// The channel that a dead letter in this topic died on, if that is still there.
    pub fn origin(&self, topic: TopicId, label: &Label) -> Option<ChannelId> {
        let namespace = &self.state.topics.get(&topic)?.namespace;
        let origin = self.topic_in(namespace, label.dead_from.as_deref()?)?;
        self.channel(origin, &label.cause.as_ref()?.channel)
    }

    /// Moves those of `dead`, which were seen in the queue `from` and are still ready there, to the
    /// channels that they died on. No other channel sees them, and their attempts start again.
    pub fn redrive(&mut self, from: ChannelId, dead: &mut Deliveries, job: &mut Redrive, now: Now) {
        for delivery in dead.drain() {
            let (label, offsets) = (delivery.label(), delivery.span().offsets());
            let origin = self.origin(from.topic, &label);
            if job.origin.is_some_and(|wanted| origin != Some(wanted)) {
                continue;
            }
            for offsets in job.offsets.within(offsets).collect::<Vec<_>>() {
                let count = (offsets.end - offsets.start).min(job.limit - job.redriven);
                let Some(part) = delivery.at(offsets.start..offsets.start + count) else {
                    continue;
                };
                match origin {
                    Some(to)
                        if job.allowed.as_ref().is_some_and(|all| !all.contains(&to.topic)) =>
                    {
                        job.leave(
                            count,
                            "it takes the right to write to the topic that some came from",
                        )
                    }
                    Some(to) => _ = self.return_dead(from, to, &part, job, now),
                    None if label.cause.is_none() => {
                        job.leave(count, "some messages are not dead letters")
                    }
                    None => job.leave(count, "the channel that some came from has been deleted"),
                }
            }
        }
        self.line_changed(from);
    }

    fn return_dead(
        &mut self,
        from: ChannelId,
        to: ChannelId,
        dead: &Delivery,
        job: &mut Redrive,
        now: Now,
    ) -> Option<()> {
        if let Err(paused) = self.check_private(to) {
            job.leave(dead.run.count(), paused);
            return None;
        }
        // Under a cap that drops, they would push out messages that have never failed.
        let fitting = self.room(to, self.state.channel(to)?.caps())?.fitting(&dead.run);
        job.leave(dead.run.count() - fitting, self.full(to.topic, Some(to)));

        // The rules that it had from its publisher hold again.
        let own = dead.label().cause.and_then(|cause| cause.own_limit);
        let dead_letter = own.and(Some(self.state.topics.get(&from.topic)?.name.clone()));
        let label = Label {
            rules: Rules { ttl: None, max_attempts: own, dead_letter },
            ..Label::default()
        };
        let offsets = std::iter::once(dead.first_offset..dead.first_offset + fitting).collect();
        let has_priorities = self.rules(to)?.priorities.0 > 0;
        for span in self.queues.get_mut(&from)?.remove_ready(&offsets) {
            self.finish(from, span);
            job.redriven += span.count();
            let run = dead.at(span.offsets())?.run;
            if !has_priorities {
                self.put(Some(to), to.topic, run, &label, 0, now);
                continue;
            }
            for (place, message) in (0..).zip(run.messages()) {
                let priority = Envelope::of(message.attributes, "").properties().priority();
                self.put(
                    Some(to),
                    to.topic,
                    run.within(0, &(place..place + 1))?.1,
                    &label,
                    priority,
                    now,
                );
            }
        }
        Some(())
    }

    pub fn check_private(&self, channel: ChannelId) -> Result<(), Paused> {
        let paused = self.state.topics.get(&channel.topic).filter(|topic| topic.paused);
        paused.map_or(Ok(()), |topic| Err(Paused(topic.name.clone())))
    }

    /// Appends messages that no other channel of the topic gets. It follows [`Self::check_room`] and
    /// [`Self::check_private`], for a channel that was found in this turn.
    pub fn append_for(
        &mut self,
        channel: ChannelId,
        runs: &mut Runs,
        delay: Duration,
        label: Label,
        now: Now,
    ) {
        // Dead letters from another node can then be found from their channel here.
        if let Some(origin) = self.origin(channel.topic, &label) {
            self.note_dead_in(origin, channel.topic);
        }
        self.topics.entry(channel.topic).or_default().count_all(runs);
        let offsets = self.push(channel.topic, runs.take(), Due::after(now, delay), label, now);
        if !offsets.is_empty() {
            self.hide_from_others(channel, &offsets, false);
            self.announce(channel.topic, now);
        }
    }

    /// Whether the channel's own cap leaves room for them.
    pub fn check_cap(&self, channel: ChannelId, count: u64, bytes: u64) -> Result<(), Declined> {
        let fits = self.refusal_room(channel).is_none_or(|room| room.holds(count, bytes));
        if fits { Ok(()) } else { Err(self.full(channel.topic, Some(channel))) }
    }

    /// Makes the messages that a channel has finished, from this offset on, ready again, as far as
    /// they are [kept](Self::kept). Returns how many they are.
    pub fn rewind(&mut self, channel: ChannelId, from: Offset) -> Result<u64, Gone> {
        let start = self.kept(channel.topic)?.start.max(from);
        let offsets = start..self.queues.get(&channel).ok_or(Gone)?.admitted.max(start);
        let topic = &self.state.topics[&channel.topic];
        let unfinished = topic.channels[&channel.number].progress.unfinished(offsets.clone());
        let private = topic.history.iter().flat_map(|history| history.not_for(channel.number));
        let gone = private.chain(topic.lost.within(offsets.clone()));
        let left_alone: Offsets = unfinished.map(|(offsets, _)| offsets).chain(gone).collect();
        let mut count = 0;
        for offsets in left_alone.gaps(offsets) {
            count += offsets.end - offsets.start;
            self.queues.get_mut(&channel).ok_or(Gone)?.restore(Span::new(offsets.clone(), 0));
            self.decide(Record::Mark { channel, offsets, mark: Mark::FRESH }, Urgency::Now);
        }
        self.line_changed(channel);
        Ok(count)
    }
}
