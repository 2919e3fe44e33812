//! Where dead messages go: to the queue that their publisher named, through their channel's
//! exchange, or to its policies' topic. Each copy says where it died, so that it can go back.

use bytes::BytesMut;
use weirmq_store::{Message, Run, Runs};
use weirmq_wire::amqp::{Death, Envelope, Reason};

use super::{Engine, Urgency};
use crate::ids::{ChannelId, TopicId};
use crate::record::{Lifetime, Record};
use crate::rules::{Cause, DeadLetterExchange, Label};
use crate::{Delivery, Now};

impl Engine {
    /// Finishes dead messages and sends them on.
    pub(super) fn bury(&mut self, channel: ChannelId, dead: Delivery, reason: Reason, now: Now) {
        self.finish(channel, dead.span());
        let count = dead.run.count();
        let kept = self.dead_letter(channel, dead.run, reason, dead.attempts, now).unwrap_or(0);
        let queue = self.queues.entry(channel).or_default();
        queue.dead_count += kept;
        match reason {
            Reason::Expired => queue.expired_count += count,
            _ => queue.dropped_count += count - kept,
        }
    }

    /// Sends copies on, and counts the messages that reached a queue. Those that failed go to their
    /// own dead-letter queue if they name one, where only their expiry still applies. All others go
    /// by their channel's rules.
    pub(super) fn dead_letter(
        &mut self,
        channel: ChannelId,
        run: Run,
        reason: Reason,
        attempts: u32,
        now: Now,
    ) -> Option<u64> {
        let (topic, state) = (self.state.topics.get(&channel.topic)?, self.state.channel(channel)?);
        let Label { rules, expires_at, cause: earlier, .. } = Label::of(&run);
        let failed = matches!(reason, Reason::Rejected | Reason::TooManyDeliveries);
        let mut passed =
            earlier.filter(|_| !failed).map(|earlier| earlier.passed).unwrap_or_default();
        if !failed && !passed.contains(&topic.name) {
            passed.push(topic.name.clone());
        }
        // Two full queues that are each other's dead-letter topic would pass a message round for
        // ever. Exchanges have the same guard, in `x-death`.
        let by_policy = state.dead_letter_topic().filter(|&name| !passed.contains(name));
        let (name, own_limit) = (state.name.clone(), rules.max_attempts);
        let cause = Cause { channel: name, reason, attempts, own_limit, passed };
        let mut label =
            Label { dead_from: Some(topic.name.clone()), cause: Some(cause), ..Label::default() };
        let name = match (rules.dead_letter.filter(|_| failed), state.rules.dead_letter.clone()) {
            (Some(name), _) => {
                label.expires_at = expires_at;
                name
            }
            (None, Some(exchange)) => {
                return self.route_dead(channel, &run, &exchange, &label, now);
            }
            (None, None) => by_policy?.clone(),
        };
        let (namespace, count) = (topic.namespace.clone(), run.count());
        let to = self.create_topic_in(&namespace, &name, Lifetime::of_topic(&name), now);
        self.create_queue(to, now);
        self.put_dead(channel, to, run, &label, 0, now);
        Some(count)
    }

    fn route_dead(
        &mut self,
        channel: ChannelId,
        run: &Run,
        DeadLetterExchange { name: exchange, key }: &DeadLetterExchange,
        label: &Label,
        now: Now,
    ) -> Option<u64> {
        let from = self.state.topics.get(&channel.topic)?;
        let (namespace, queue) = (from.namespace.clone(), from.name.clone());
        let death = Death {
            queue: &queue,
            reason: label.cause.as_ref()?.reason,
            unix_seconds: now.wall.as_secs(),
            exchange,
            routing_key: key.as_deref(),
        };

        // Neighbours that go the same way stay together.
        let (mut batches, mut attributes) =
            (Vec::<(Vec<TopicId>, u8, Runs)>::new(), BytesMut::new());
        for message in run.messages() {
            attributes.clear();
            Envelope::of(message.attributes, &queue).put_dead(&death, &mut attributes);
            let dead = Envelope::of(&attributes, &queue);
            let (headers, priority) = (dead.properties().headers(), dead.properties().priority());
            let mut queues =
                self.route(&namespace, exchange, &dead.keys(), headers).queues.to_vec();
            queues.retain(|to| !dead.would_cycle(&self.state.topics[to].name));
            if batches.last().is_none_or(|last| (&last.0, last.1) != (&queues, priority)) {
                batches.push((queues, priority, Runs::default()));
            }
            batches.last_mut()?.2.push_message(Message { attributes: &attributes, ..message }, 0);
        }
        let mut kept = 0;
        for (queues, priority, mut runs) in batches {
            kept += if queues.is_empty() { 0 } else { runs.count() };
            for run in runs.take() {
                for &to in &queues {
                    self.put_dead(channel, to, run.clone(), label, priority, now);
                }
            }
        }
        Some(kept)
    }

    fn put_dead(
        &mut self,
        channel: ChannelId,
        to: TopicId,
        run: Run,
        label: &Label,
        priority: u8,
        now: Now,
    ) -> Option<()> {
        self.put(Some(channel), to, run, label, priority, now)?;
        self.note_dead_in(channel, to)
    }

    pub(super) fn note_dead_in(&mut self, channel: ChannelId, to: TopicId) -> Option<()> {
        /// An exchange may fan dead letters out to any number. Redrive can still be told of the rest.
        const MOST_REMEMBERED: usize = 16;
        let known = &self.state.channel(channel)?.dead_in;
        if to != channel.topic && !known.contains(&to) {
            let present = known.iter().copied().filter(|id| self.state.topics.contains_key(id));
            let topics: Vec<_> = present.chain([to]).collect();
            if topics.len() <= MOST_REMEMBERED {
                self.decide(Record::DeadIn { channel, topics: topics.into() }, Urgency::Soon);
            }
        }
        Some(())
    }
}
