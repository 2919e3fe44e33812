//! A connection's dealings with the engine: everything that one read asked for in one turn, then
//! the replies and messages that are due.
//!
//! Invariant: replies go out in the order of their commands, each only once what it tells of is
//! committed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;
use weirmq_access::{Details, Listed, Output};
use weirmq_engine::{
    ConsumerId, Declined, Deliveries, Engine, Gone, Index, Label, LeaseTerms, Lifetime, MessageId,
    Now, Refusal, Settlement,
};
use weirmq_wire::nsq::{
    MESSAGE_OVERHEAD, Message, format_id, put_error, put_message_head, put_response,
};

use super::command::{Fatal, settle_verb, shown};
use super::reader::Action;
use crate::node::{Node, channel_lifetime};
use crate::stats::Stopwatch;

enum Reply {
    /// This many times.
    Ok(u32),
    Response(Vec<u8>),
    NotHeld(Settlement, Range<MessageId>),
    Error(String),
}

pub(super) struct Session {
    pub node: Arc<Node>,
    pub client: Listed,
    subscription: Option<Subscription>,
    deliveries: Deliveries,
    /// Each with the index that it waits for.
    replies: VecDeque<(Index, Reply)>,
    /// How many of those need wait no longer.
    due: usize,
    /// The index at which the engine has been asked to signal.
    awaited: Index,
    /// Nothing more will be carried out.
    pub closed: bool,
    /// There is more to take, and the engine will not signal for it.
    pub wants_turn: bool,
}

struct Subscription {
    consumer: ConsumerId,
    /// No message may go out before SUB's reply, which waits for this.
    confirmed_at: Index,
    sample_rate: u8,
    /// Left out of the sample, and yet to be finished.
    unsampled: Vec<Range<MessageId>>,
    stopwatch: Option<Stopwatch>,
}

impl Session {
    pub fn new(node: Arc<Node>, client: Listed) -> Self {
        Self {
            node,
            client,
            subscription: None,
            deliveries: Deliveries::default(),
            replies: VecDeque::new(),
            due: 0,
            awaited: Index::default(),
            closed: false,
            wants_turn: false,
        }
    }

    pub fn waiting_replies(&self) -> usize {
        self.replies.len()
    }

    /// Carries out `actions`, but for those behind one that has to wait, and takes up to
    /// about `budget` bytes of messages.
    pub fn turn(&mut self, actions: &mut VecDeque<Action>, budget: u64) {
        if actions.is_empty() && self.replies.is_empty() && self.subscription.is_none() {
            return;
        }
        let (node, client) = (self.node.clone(), Arc::clone(&self.client));
        let details = &mut *client.details.lock();
        node.broker.with(|engine, now| {
            while !self.closed
                && let Some(action) = actions.pop_front()
            {
                if let Some(refused) = self.act(action, engine, details, now) {
                    actions.push_front(refused);
                    break;
                }
            }
            if self.take(budget, engine, now).is_err() {
                self.close(None, engine);
            }
            if self.closed {
                actions.clear();
            }
            self.due =
                self.replies.iter().take_while(|(index, _)| engine.is_committed(*index)).count();
            if let Some(&(index, _)) = self.replies.get(self.due)
                && std::mem::replace(&mut self.awaited, index) != index
            {
                engine.signal_at(index, &client.signal);
            }
        });
    }

    /// Gives the action back if it has to wait.
    fn act(
        &mut self,
        mut action: Action,
        engine: &mut Engine,
        details: &mut Details,
        now: Now,
    ) -> Option<Action> {
        match action {
            Action::Publish { ref topic, how, ref mut runs, commands } => {
                let (count, signal) = (runs.count(), &self.client.signal);
                let Some(id) = self.node.discovery.topic(topic, engine, signal, now) else {
                    return Some(action);
                };
                match engine.publish_to(id, runs, how.delay(), signal, now) {
                    Ok(index) => {
                        details.count_published(topic, count, engine);
                        self.replies.push_back((index, Reply::Ok(commands)));
                    }
                    Err(Refusal::Busy) => return Some(action),
                    Err(Refusal::Declined(why)) => {
                        if commands > 1 && matches!(why, Declined::Full { .. }) {
                            let (taken, index) = engine.append_fitting(
                                id,
                                runs,
                                how.delay(),
                                &Label::default(),
                                now,
                            );
                            details.count_published(topic, taken, engine);
                            self.replies.push_back((index, Reply::Ok(taken as _)));
                        }
                        let verb = how.verb();
                        self.close(
                            Some(Fatal(format!("E_{verb}_FAILED {verb} failed: {why}"))),
                            engine,
                        );
                    }
                }
            }
            Action::Subscribe { ref topic, ref channel, terms, sample_rate } => {
                if self.node.discovery.topic(topic, engine, &self.client.signal, now).is_none() {
                    return Some(action);
                }
                match self.subscribe((topic, channel), terms, sample_rate, engine, now) {
                    Ok(subscription) => {
                        details.consumers.insert(subscription.consumer);
                        self.replies.push_back((subscription.confirmed_at, Reply::Ok(1)));
                        self.subscription = Some(subscription);
                    }
                    Err(fatal) => self.close(Some(fatal), engine),
                }
            }
            Action::Window(count) => engine.set_window(self.subscription.as_ref()?.consumer, count),
            Action::Settle { ids, settlement } => {
                self.settle(ids, settlement, engine, details, now)?
            }
            Action::SettleUnknown { id, settlement } => {
                self.reply(Reply::Error(not_held(settlement, &id)))
            }
            Action::Respond(response) => self.reply(Reply::Response(response)),
            Action::Close(error) => self.close(error, engine),
        }
        None
    }

    fn reply(&mut self, reply: Reply) {
        self.replies.push_back((Index::default(), reply));
    }

    fn subscribe(
        &self,
        (topic, channel): (&str, &str),
        terms: LeaseTerms,
        sample_rate: u8,
        engine: &mut Engine,
        now: Now,
    ) -> Result<Subscription, Fatal> {
        let gone = || Fatal::new("E_SUB_FAILED", "the channel is being deleted");
        let lifetimes = [Lifetime::of_topic(topic), channel_lifetime(channel)];
        let topic = engine.create_topic(topic, lifetimes[0], now);
        let channel = engine.create_channel(topic, channel, lifetimes[1], now).ok_or_else(gone)?;
        let most = self.node.options.max_channel_consumers;
        if most > 0 && engine.consumer_count(channel) >= most {
            let why =
                format_args!("the channel has {most} consumers, which is --max-channel-consumers");
            return Err(Fatal::new("E_SUB_FAILED", why));
        }
        let durable = lifetimes == [Lifetime::Durable; 2];
        let own = if durable { engine.confirm_point() } else { Index::default() };
        Ok(Subscription {
            consumer: engine
                .subscribe(channel, terms, &self.client.signal)
                .map_err(|Gone| gone())?,
            confirmed_at: self.replies.iter().map(|&(index, _)| index).fold(own, Ord::max),
            sample_rate,
            unsampled: Vec::new(),
            stopwatch: self.node.latencies.stopwatch(channel, engine),
        })
    }

    fn settle(
        &mut self,
        ids: Range<MessageId>,
        settlement: Settlement,
        engine: &mut Engine,
        details: &mut Details,
        now: Now,
    ) -> Option<()> {
        let Subscription { consumer, stopwatch, .. } = self.subscription.as_mut()?;
        let mut settled = ids.end - ids.start;
        let not_held = |ids: Range<MessageId>| {
            settled -= ids.end - ids.start;
            stopwatch.iter_mut().for_each(|stopwatch| stopwatch.forget(ids.clone()));
            self.replies.push_back((Index::default(), Reply::NotHeld(settlement, ids)));
        };
        engine.settle(*consumer, ids.clone(), settlement, not_held, now).ok()?;
        match settlement {
            Settlement::Finish => {
                details.finish_count += settled;
                stopwatch.as_mut()?.finished(ids, now);
            }
            Settlement::Requeue(_) => {
                details.requeue_count += settled;
                stopwatch.as_mut()?.forget(ids);
            }
            _ => {}
        }
        Some(())
    }

    fn take(&mut self, budget: u64, engine: &mut Engine, now: Now) -> Result<(), Gone> {
        self.wants_turn = false;
        let Some(subscription) = &mut self.subscription else { return Ok(()) };
        let consumer = subscription.consumer;
        for ids in subscription.unsampled.drain(..) {
            engine.settle(consumer, ids, Settlement::Finish, |_| {}, now)?;
        }
        if let Some(stopwatch) = &mut subscription.stopwatch
            && engine.in_flight(consumer) == 0
        {
            stopwatch.forget(0..MessageId::MAX);
        }
        if engine.is_committed(subscription.confirmed_at) {
            self.wants_turn = engine.take(consumer, budget, &mut self.deliveries, now)?;
        }
        Ok(())
    }

    /// Gives back the messages in flight. Replies already earned are still sent.
    fn close(&mut self, error: Option<Fatal>, engine: &mut Engine) {
        if let Some(subscription) = self.subscription.take() {
            engine.unsubscribe(subscription.consumer);
        }
        if let Some(Fatal(text)) = error {
            self.reply(Reply::Error(text));
        }
        (self.closed, self.wants_turn) = (true, false);
    }

    /// Makes what the last turn took ready to send.
    pub async fn prepare(&mut self) {
        if let Some(subscription) =
            self.subscription.as_ref().filter(|_| !self.deliveries.are_plain())
        {
            Box::pin(self.node.broker.prepare(subscription.consumer, &mut self.deliveries)).await;
        }
    }

    pub fn write_replies(&mut self, out: &mut BytesMut) {
        for (_, reply) in self.replies.drain(..std::mem::take(&mut self.due)) {
            match reply {
                Reply::Ok(count) => (0..count).for_each(|_| put_response(out, b"OK")),
                Reply::Response(response) => put_response(out, &response),
                Reply::NotHeld(settlement, ids) => {
                    ids.for_each(|id| {
                        put_error(out, not_held(settlement, &format_id(id)).as_bytes())
                    });
                }
                Reply::Error(text) => {
                    if self.closed {
                        tracing::warn!("closing {}: {}", self.client.peer, text.escape_debug());
                    }
                    put_error(out, text.as_bytes());
                }
            }
        }
    }

    pub fn write_messages(&mut self, out: &mut Output) {
        let Some(subscription) = self.subscription.as_mut().filter(|_| !self.deliveries.is_empty())
        else {
            return;
        };
        let (count, size) = self.deliveries.measure();
        out.frames.reserve(Output::room_for(count, size, MESSAGE_OVERHEAD));
        let mut sent = 0;
        for delivery in self.deliveries.drain() {
            let (run, attempts) = (&delivery.run, delivery.attempts.try_into().unwrap_or(u16::MAX));
            for (id, body) in (delivery.first_id..).zip(run.bodies()) {
                if subscription.sample_rate > 0 && fastrand::u8(..100) >= subscription.sample_rate {
                    match subscription.unsampled.last_mut() {
                        Some(last) if last.end == id => last.end += 1,
                        _ => subscription.unsampled.push(id..id + 1),
                    }
                    continue;
                }
                let (timestamp, id) = (run.timestamp, format_id(id));
                put_message_head(&mut out.frames, &Message { timestamp, attempts, id, body });
                match body.len() {
                    ..Output::LARGE => out.frames.extend_from_slice(body),
                    _ => out.share(run.share(body)),
                }
                sent += 1;
            }
            subscription.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.delivered(&delivery));
        }
        self.wants_turn |= !subscription.unsampled.is_empty();
        self.client.details.lock().message_count += sent;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(subscription) = &self.subscription {
            self.node.broker.with(|engine, _| engine.unsubscribe(subscription.consumer));
        }
    }
}

fn not_held(settlement: Settlement, id: &[u8]) -> String {
    let (verb, id) = (settle_verb(settlement), shown(id));
    format!("E_{verb}_FAILED {verb} {id} failed ID not in flight on this connection")
}
