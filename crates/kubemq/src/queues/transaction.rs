//! Messages that one client holds, until each is settled or the transaction is dropped.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::Instant;
use weirmq_engine::{
    ChannelId, ConsumerId, Deliveries, Delivery, Engine, Gone, LeaseTerms, Message, MessageId, Now,
    Runs, Settlement, Signal, TopicId, Want,
};
use weirmq_wire::attributes;
use weirmq_wire::kubemq::QueueMessage;

use super::reply::{Reply, push_hex};
use crate::names::Pattern;
use crate::view::View;

pub(super) const ALL: Range<u64> = 0..u64::MAX;

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Ack,
    /// To the end of the queue, or to its dead-letter queue.
    Reject,
    Resend(TopicId),
}

pub(super) struct Transaction {
    node: Arc<View>,
    pub channel: ChannelId,
    consumer: ConsumerId,
    signal: Signal,
    /// By first sequence.
    held: BTreeMap<u64, Delivery>,
}

impl Transaction {
    /// Creates the queue if need be.
    pub async fn open(node: &Arc<View>, queue: &str) -> Self {
        let signal = Signal::default();
        let subscribed = node.broker.until(|engine, retry, now| {
            let (_, channel) = node.queue(queue, engine, retry, now)?;
            Some((channel, engine.subscribe(channel, LeaseTerms::ENDLESS, &signal).ok()?))
        });
        let (channel, consumer) = subscribed.await;
        node.client.details.lock().consumers.insert(consumer);
        Self { node: node.clone(), channel, consumer, signal, held: BTreeMap::new() }
    }

    /// Takes messages into `reply` until it is full or the wait is over.
    pub async fn receive(node: &Arc<View>, queue: &str, wait: Duration, reply: &mut Reply) -> Self {
        /// How long past its wait it may go on looking behind expired messages.
        const OVERTIME: Duration = Duration::from_millis(100);
        let deadline = Instant::now() + wait;
        let mut this = Self::open(node, queue).await;
        let (broker, mut taken, mut patient) = (&node.broker, Deliveries::default(), true);
        while patient && let Some(want) = reply.want() {
            let Ok(enough) = this.wait_for(want, deadline).await else { break };
            patient = enough && Instant::now() < deadline + OVERTIME;
            if broker.with(|engine, now| engine.fetch(this.consumer, want, &mut taken, now)).is_ok()
            {
                reply.expired += broker.prepare(this.consumer, &mut taken).await;
                this.keep(&mut taken, reply);
            }
        }
        node.activity.note(Pattern::Queues, queue, broker.now(), |counts| {
            counts.outgoing.add(reply.count, if reply.count > 0 { reply.size() } else { 0 });
        });
        this
    }

    /// Says whether the queue came to have enough before the deadline, or the server's end.
    pub async fn wait_for(&self, want: Want, deadline: Instant) -> Result<bool, Gone> {
        tokio::task::coop::consume_budget().await;
        while !self.node.broker.with(|engine, _| engine.has_enough(self.consumer, want))? {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline) => return Ok(false),
                () = self.signal.wait() => {}
                () = self.node.stopping.cancelled() => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Holds what fits in `reply`, and gives the rest back.
    fn keep(&mut self, taken: &mut Deliveries, reply: &mut Reply) {
        let (count, size) = taken.measure();
        reply.reserve(count, size);
        let mut spare = Vec::new();
        for delivery in taken.drain() {
            let ids = delivery.ids();
            let end = ids.start + reply.add(&delivery);
            delivery.part(&(ids.start..end)).into_iter().for_each(|part| self.hold(part));
            spare.extend(Some(end..ids.end).filter(|ids| !ids.is_empty()));
        }
        if !spare.is_empty() {
            self.node.broker.with(|engine, now| {
                spare.into_iter().for_each(|ids| self.release(ids, engine, now))
            });
        }
    }

    fn hold(&mut self, delivery: Delivery) {
        self.held.insert(delivery.sequences(&delivery.label()).start, delivery);
    }

    fn release(&self, ids: Range<MessageId>, engine: &mut Engine, now: Now) {
        _ = engine.settle(self.consumer, ids, Settlement::Release, |_| {}, now);
    }

    pub fn is_settled(&self) -> bool {
        self.held.is_empty()
    }

    pub fn sequences(&self) -> impl Iterator<Item = u64> {
        self.held.iter().flat_map(|(&first, delivery)| first..first + delivery.run.count())
    }

    /// The first of `sequences` that is not held, or else their end.
    pub fn held_until(&self, sequences: Range<u64>) -> u64 {
        let mut next = sequences.start;
        while next < sequences.end
            && let Some((first, delivery)) = self.held.range(..=next).next_back()
            && next < first + delivery.run.count()
        {
            next = first + delivery.run.count();
        }
        next.min(sequences.end)
    }

    /// Settles those of `sequences` that are held. If their queue has been emptied or deleted,
    /// they are gone already.
    pub fn settle(&mut self, sequences: Range<u64>, fate: Fate, engine: &mut Engine, now: Now) {
        let from = self.held.range(..=sequences.start).next_back().map_or(0, |(&first, _)| first);
        let touched: Vec<_> = self.held.extract_if(from..sequences.end, |_, _| true).collect();
        for (first, delivery) in touched {
            let id = |sequence: u64| {
                delivery.first_id + sequence.saturating_sub(first).min(delivery.run.count())
            };
            let ids = id(sequences.start)..id(sequences.end);
            let others = [0..ids.start, ids.end..MessageId::MAX];
            others.iter().filter_map(|ids| delivery.part(ids)).for_each(|part| self.hold(part));
            let mut moved =
                std::iter::once(&ids).filter_map(|ids| delivery.part(ids)).flat_map(with_ids);
            _ = match fate {
                Fate::Ack => {
                    engine.settle(self.consumer, ids.clone(), Settlement::Finish, |_| {}, now)
                }
                Fate::Reject => moved.try_for_each(|part| engine.retry(self.consumer, &part, now)),
                Fate::Resend(to) => {
                    moved.try_for_each(|part| engine.resend(self.consumer, &part, to, now))
                }
            };
        }
    }

    /// Settles everything, and waits until that is synced.
    pub async fn commit(&mut self, fate: Fate) {
        if !self.is_settled() {
            let broker = self.node.broker.clone();
            let index = broker.with(|engine, now| {
                self.settle(ALL, fate, engine, now);
                engine.sync_point()
            });
            broker.wait_for(index).await;
        }
    }
}

/// A copy gets a new id from the engine, so a message that goes by that id takes it along.
fn with_ids(delivery: Delivery) -> Vec<Delivery> {
    if delivery.run.messages().all(|message| !message.attributes.is_empty()) {
        return vec![delivery];
    }
    let mut runs = Runs::default();
    for (id, message) in delivery.ids().zip(delivery.run.messages()) {
        let (mut named, mut own) = (QueueMessage::default(), BytesMut::new());
        push_hex(&mut named.message_id, id);
        attributes::put_queue(&mut own, &named);
        let attributes = if message.attributes.is_empty() { &own } else { message.attributes };
        runs.push_message(Message { attributes, ..message }, 0);
    }
    delivery.rewritten(&mut runs).collect()
}

impl Drop for Transaction {
    /// What is unsettled goes back to where it was, as if it had not been delivered.
    fn drop(&mut self) {
        self.node.client.details.lock().consumers.remove(&self.consumer);
        self.node.broker.with(|engine, now| {
            self.release(ALL, engine, now);
            engine.unsubscribe(self.consumer);
        });
    }
}
