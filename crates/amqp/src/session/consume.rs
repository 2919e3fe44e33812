//! Consumers: starting them, limiting them and ending them.

use std::task::Waker;
use std::time::Duration;

use weirmq_access::Right;
use weirmq_engine::{
    ChannelId, ConsumerId, Engine, LeaseTerms, MessageId, Now, Offset, Settlement, Signal,
    Subscriber, TopicId,
};
use weirmq_wire::amqp::{self, Put, Table, Value, method};

use super::publish::{REPLY_TO, reply_token};
use super::queues::{Queue, not_for_streams};
use super::{Call, Session};
use crate::declaration::{Declaration, Kind, LONGEST_TTL};
use crate::fault::{Code, Result, precondition};
use crate::node::generated;

/// Direct replies that a requester may leave unread before it misses some.
const REPLY_BUFFER: usize = 32 << 20;

/// A `basic.get` is one too, which never runs and lasts until its message is settled.
pub(super) struct Consumer {
    pub channel: u16,
    pub tag: Box<[u8]>,
    pub queue: String,
    pub source: Source,
    pub running: bool,
    pub no_ack: bool,
    /// 0 is no limit.
    pub prefetch: u16,
    pub held: u64,
    pub timeout: Option<Duration>,
    /// It is in the session's `listed`.
    pub listed: bool,
    pub signal: Signal,
    /// Knocks for this consumer.
    pub waker: Waker,
}

pub(super) enum Source {
    Queue {
        topic: TopicId,
        channel: ChannelId,
        id: ConsumerId,
        exclusive: bool,
        auto_delete: bool,
        /// Redeliveries say how many deliveries went before.
        counted: bool,
        /// Messages below this count as redelivered.
        doubtful_below: MessageId,
    },
    Stream {
        topic: TopicId,
        from: Start,
        /// The engine will signal when there is more.
        waiting: bool,
    },
    Replies(Subscriber),
}

#[derive(Clone, Copy)]
pub(super) enum Start {
    Offset(Offset),
    /// In Unix nanoseconds. It has yet to be looked up.
    Time(u64),
}

fn stream_start(
    asked: Option<Value<'_>>,
    kept: std::ops::Range<Offset>,
    now: Now,
) -> Result<Start> {
    let Some(asked) = asked else { return Ok(Start::Offset(kept.end)) };
    let ago = asked.as_str().and_then(amqp::age).map(|age| now.wall.saturating_sub(age).as_secs());
    Ok(match (asked.as_str(), asked.as_integer(), asked.as_timestamp().or(ago)) {
        (Some("first"), ..) => Start::Offset(kept.start),
        (Some("last"), ..) => Start::Offset(kept.end.saturating_sub(1)),
        (Some("next"), ..) => Start::Offset(kept.end),
        (_, Some(offset @ 0..), _) => Start::Offset(offset as u64),
        (.., Some(seconds)) => Start::Time(seconds.saturating_mul(1_000_000_000)),
        _ => {
            return precondition(
                "invalid arg 'x-stream-offset': it must be first, last, next, an offset, a timestamp or an age",
            );
        }
    })
}

fn integer(arguments: Table<'_>, key: &str, least: i64, most: i64) -> Result<Option<i64>> {
    match arguments.get(key).map(|value| value.as_integer().filter(|n| (least..=most).contains(n)))
    {
        Some(None) => precondition(format_args!(
            "invalid arg '{key}': it must be an integer from {least} to {most}"
        )),
        found => Ok(found.flatten()),
    }
}

impl Session {
    pub(super) fn qos(&mut self, call: &mut Call<'_>) -> Result {
        let (size, count, [global]) =
            (call.arguments.u32()?, call.arguments.u16()?, call.arguments.flags()?);
        if size != 0 {
            return Err(Code::NotImplemented.because(format_args!("prefetch_size!=0 ({size})")));
        }
        let channel = self.channel(call.channel)?;
        channel.shared_prefetch = if global { count } else { 0 };
        channel.prefetch = if global { channel.prefetch } else { count };
        if !global && self.terms.client.is_py_amqp {
            let own =
                self.consumers.values_mut().filter(|consumer| consumer.channel == call.channel);
            own.for_each(|consumer| consumer.prefetch = count);
        }
        self.list_all(call.channel);
        call.ok(method::BASIC_QOS_OK, false);
        Ok(())
    }

    pub(super) fn consume(&mut self, call: &mut Call<'_>) -> Result {
        let fields = &mut call.arguments;
        let (_, given, tag) = (fields.u16()?, fields.name()?, fields.short()?);
        let ([_, no_ack, exclusive, no_wait], arguments) = (fields.flags()?, fields.table()?);
        let tag: Box<[u8]> =
            if tag.is_empty() { generated("amq.ctag-").into_bytes().into() } else { tag.into() };
        if self.channel(call.channel)?.running.contains_key(&tag) {
            return Err(Code::NotAllowed
                .because(format_args!("attempt to reuse consumer tag '{}'", tag.escape_ascii())));
        }
        let (name, signal) = (self.queue_name(call.channel, given)?, Signal::default());
        let prefetch = self.channel(call.channel)?.prefetch;
        let rank =
            integer(arguments, "x-priority", i32::MIN.into(), i32::MAX.into())?.unwrap_or(0) as i32;
        let own_timeout = integer(arguments, "x-consumer-timeout", 1, LONGEST_TTL)?
            .map(|ms| Duration::from_millis(ms as u64));

        let (source, timeout) = if name == REPLY_TO {
            (self.await_replies(call.channel, no_ack)?, None)
        } else {
            self.node.clone().broker.with(|engine, now| {
                self.need_on_queue(Right::Read, &name, engine)?;
                match self.existing_queue(&name, engine)? {
                    Queue { topic, channel: Some(channel) } => {
                        self.claim(&name, channel, exclusive, engine)?;
                        let terms = LeaseTerms { rank, may_rest: true, ..LeaseTerms::ENDLESS };
                        let joined =
                            self.join(&name, (topic, channel), terms, exclusive, &signal, engine)?;
                        if let (Source::Queue { id, .. }, _) = joined {
                            engine.set_window(id, 0);
                        }
                        Ok(joined)
                    }
                    _ if no_ack => Err(not_for_streams("automatic acknowledgement")),
                    _ if prefetch == 0 => precondition(format_args!(
                        "consumer prefetch count is not set for stream {}",
                        self.described(&name)
                    )),
                    _ if arguments.get("x-stream-filter").is_some() => {
                        Err(not_for_streams("x-stream-filter"))
                    }
                    Queue { topic, .. } => {
                        let from = stream_start(
                            arguments.get("x-stream-offset"),
                            engine.kept(topic).unwrap_or_default(),
                            now,
                        )?;
                        Ok((Source::Stream { topic, from, waiting: false }, None))
                    }
                }
            })?
        };
        if !no_wait {
            call.reply(method::BASIC_CONSUME_OK, |out| out.put_short(&tag));
        }
        let (key, consumer) = self.add_consumer(call.channel, name, source, signal, no_ack)?;
        (consumer.tag, consumer.running) = (tag.clone(), true);
        (consumer.prefetch, consumer.timeout) = (prefetch, own_timeout.or(timeout));
        self.channel(call.channel)?.running.insert(tag, key);
        self.list(key);
        Ok(())
    }

    fn claim(&self, name: &str, channel: ChannelId, exclusive: bool, engine: &Engine) -> Result {
        let monopolised = &mut self.node.claims.lock().monopolised;
        let is_shared = engine.listening_and_ready(channel).0 > 0
            || engine.rules(channel).is_some_and(|rules| rules.single_active);
        if monopolised.contains(&channel) || (exclusive && is_shared) {
            return Err(Code::AccessRefused
                .because(format_args!("{} in exclusive use", self.described(name))));
        }
        monopolised.extend(exclusive.then_some(channel));
        Ok(())
    }

    /// Subscribes in the engine. Also gives the queue's `x-consumer-timeout`.
    fn join(
        &self,
        name: &str,
        (topic, channel): (TopicId, ChannelId),
        terms: LeaseTerms,
        exclusive: bool,
        signal: &Signal,
        engine: &mut Engine,
    ) -> Result<(Source, Option<Duration>)> {
        let id = engine.subscribe(channel, terms, signal).map_err(|_| self.no_queue(name))?;
        let declared = Declaration::from_stored(engine.declaration(topic));
        let source = Source::Queue {
            topic,
            channel,
            id,
            exclusive,
            auto_delete: declared.is_some_and(|declared| declared.auto_delete),
            counted: declared.is_some_and(|declared| declared.kind == Kind::Quorum),
            doubtful_below: engine.doubtful_below(channel),
        };
        Ok((source, declared.and_then(|declared| declared.millis("x-consumer-timeout"))))
    }

    fn await_replies(&mut self, channel: u16, no_ack: bool) -> Result<Source> {
        let (token, reply_to) = (generated(""), &mut self.channel(channel)?.reply_to);
        match (no_ack, &reply_to) {
            (false, _) => return precondition("reply consumer cannot acknowledge"),
            (_, Some(_)) => return precondition("reply consumer already set"),
            _ => *reply_to = Some(format!("{REPLY_TO}.{token}")),
        }
        self.node.claims.lock().reply_tokens.insert(token.as_bytes().into());
        Ok(Source::Replies(self.node.replies.subscribe(&token, "", REPLY_BUFFER)))
    }

    fn add_consumer(
        &mut self,
        channel: u16,
        queue: String,
        source: Source,
        signal: Signal,
        no_ack: bool,
    ) -> Result<(u64, &mut Consumer)> {
        self.last_consumer += 1;
        let key = self.last_consumer;
        self.channel(channel)?.consumers.insert(key);
        if let Source::Queue { id, .. } = source {
            self.unreported.push((id, true));
        }
        let consumer = Consumer {
            channel,
            tag: Box::default(),
            queue,
            source,
            running: false,
            no_ack,
            prefetch: 0,
            held: 0,
            timeout: None,
            listed: false,
            signal,
            waker: self.knocks.waker(key),
        };
        Ok((key, self.consumers.entry(key).or_insert(consumer)))
    }

    /// Returns the consumer that is to do the getting.
    pub(super) fn begin_get(&mut self, call: &mut Call<'_>) -> Result<u64> {
        let (_, given, [no_ack]) =
            (call.arguments.u16()?, call.arguments.name()?, call.arguments.flags()?);
        let (name, signal) = (self.queue_name(call.channel, given)?, Signal::default());
        let (source, timeout) = self.node.broker.with(|engine, now| {
            self.need_on_queue(Right::Read, &name, engine)?;
            let Queue { topic, channel } = self.existing_queue(&name, engine)?;
            let channel = channel.ok_or_else(|| not_for_streams("basic.get"))?;
            engine.renew(channel, now);
            self.join(&name, (topic, channel), LeaseTerms::ENDLESS, false, &signal, engine)
        })?;
        let (key, consumer) = self.add_consumer(call.channel, name, source, signal, no_ack)?;
        consumer.timeout = timeout;
        Ok(key)
    }

    /// Cancelling a tag that is not there succeeds.
    pub(super) fn cancel(&mut self, call: &mut Call<'_>) -> Result {
        let (tag, [no_wait]) = (call.arguments.short()?, call.arguments.flags()?);
        if let Some(&key) = self.channel(call.channel)?.running.get(tag) {
            self.node.clone().broker.with(|engine, now| self.retire(key, engine, now));
        }
        if !no_wait {
            call.reply(method::BASIC_CANCEL_OK, |out| out.put_short(tag));
        }
        Ok(())
    }

    /// Stops a consumer. What it holds can still be settled.
    pub(super) fn retire(&mut self, key: u64, engine: &mut Engine, now: Now) {
        self.stop(key, engine, now);
        if self.consumers.get(&key).is_some_and(|consumer| consumer.held == 0) {
            self.remove_consumer(key, engine, now);
        }
    }

    fn stop(&mut self, key: u64, engine: &mut Engine, now: Now) -> Option<()> {
        let consumer = self.consumers.get_mut(&key).filter(|consumer| consumer.running)?;
        let (channel, claims) =
            (self.channels.get_mut(&consumer.channel)?, &mut self.node.claims.lock());
        consumer.running = false;
        channel.running.remove(&consumer.tag);
        match consumer.source {
            Source::Queue { topic, channel, id, exclusive, auto_delete, .. } => {
                engine.cancel(id);
                engine.renew(channel, now);
                if exclusive {
                    claims.monopolised.remove(&channel);
                }
                // Its consumers did not choose to leave at a shutdown, and will be back.
                let is_abandoned = engine.listening_and_ready(channel).0 == 0
                    && !self.node.stopping.is_cancelled();
                if auto_delete && is_abandoned && engine.has_channel(channel) {
                    engine.delete_queue(topic);
                }
            }
            Source::Replies(_) => {
                _ = claims.reply_tokens.remove(reply_token(channel.reply_to.take()?.as_bytes())?)
            }
            Source::Stream { .. } => {}
        }
        Some(())
    }

    /// What it holds goes back to its place.
    pub(super) fn remove_consumer(&mut self, key: u64, engine: &mut Engine, now: Now) {
        if let Some(&Consumer { source: Source::Queue { id, .. }, .. }) = self.consumers.get(&key) {
            _ = engine.settle(id, 0..MessageId::MAX, Settlement::Restore, |_| {}, now);
            self.stop(key, engine, now);
            engine.unsubscribe(id);
            self.unreported.push((id, false));
        }
        self.stop(key, engine, now);
        let channel = self
            .consumers
            .remove(&key)
            .and_then(|consumer| self.channels.get_mut(&consumer.channel));
        channel.map(|channel| channel.consumers.remove(&key));
    }
}
