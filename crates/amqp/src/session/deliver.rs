//! Taking messages for consumers, and writing them. Only consumers that have been signalled or have
//! gained room are looked at, so idle ones cost a connection nothing.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use bytes::{BufMut, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::time::Instant;
use weirmq_access::Output;
use weirmq_engine::{Deliveries, Gone, Message, ReadError, Settlement, Signal, Want};
use weirmq_wire::amqp::{
    self, Envelope, FRAME_OVERHEAD, Put, Reader, Value, end_frame, method, put_body,
    put_content_header, put_frame_head, put_method,
};

use super::Session;
use super::consume::{Consumer, Source, Start};
use super::queues::count;
use crate::fault::{Code, Result};
use crate::unacked::Delivered;

/// About what a delivery's three frames add to it, besides the consumer's tag.
const FRAMING: usize = 56;

/// The consumers that have been signalled since the session last looked.
pub(super) struct Knocks {
    keys: Mutex<Vec<u64>>,
    session: Signal,
}

struct Knock(u64, Arc<Knocks>);

impl Wake for Knock {
    fn wake(self: Arc<Self>) {
        self.1.keys.lock().push(self.0);
        self.1.session.raise();
    }
}

impl Knocks {
    pub fn new(session: &Signal) -> Arc<Self> {
        Arc::new(Self { keys: Mutex::default(), session: session.clone() })
    }

    pub fn waker(self: &Arc<Self>, key: u64) -> Waker {
        Arc::new(Knock(key, self.clone())).into()
    }
}

/// Writes messages for one consumer, or for one `basic.get`.
struct Writer<'a> {
    consumer: &'a Consumer,
    last_tag: &'a mut u64,
    frame_max: usize,
    /// For a `basic.get`, the messages that are left.
    left: Option<u32>,
    out: &'a mut Output,
}

impl Writer<'_> {
    /// `header` is one to add. `share` gives a part of the body to keep without a copy.
    #[inline]
    fn put(
        &mut self,
        message: Message<'_>,
        redelivered: bool,
        header: Option<(&str, u64)>,
        share: impl Fn(&[u8]) -> Bytes,
    ) {
        let (channel, frames) = (self.consumer.channel, &mut self.out.frames);
        let envelope = Envelope::of(message.attributes, &self.consumer.queue);
        let (address, properties) = envelope.split();
        *self.last_tag += 1;
        put_method(
            frames,
            channel,
            if self.left.is_some() { method::BASIC_GET_OK } else { method::BASIC_DELIVER },
            |out| {
                if self.left.is_none() {
                    out.put_short(&self.consumer.tag);
                }
                let tag_and_flag = u128::from(*self.last_tag) << 8 | u128::from(redelivered);
                out.extend_from_slice(&tag_and_flag.to_be_bytes()[7..]);
                out.extend_from_slice(address);
                self.left.inspect(|&left| out.put_u32(left));
            },
        );
        match header {
            None => put_content_header(frames, channel, message.body.len(), properties),
            Some((key, number)) => {
                let mut changed = BytesMut::new();
                envelope.properties().put_with_header(
                    &mut changed,
                    key,
                    Value::long(&number.to_be_bytes()),
                );
                put_content_header(frames, channel, message.body.len(), &changed);
            }
        }
        if message.body.len().min(self.frame_max) < Output::LARGE {
            return put_body(frames, channel, message.body, self.frame_max);
        }
        for piece in message.body.chunks(self.frame_max - FRAME_OVERHEAD) {
            put_frame_head(&mut self.out.frames, amqp::BODY, channel, piece.len());
            self.out.share(share(piece));
            end_frame(&mut self.out.frames, None);
        }
    }
}

impl Session {
    pub(super) fn list(&mut self, key: u64) {
        if let Some(consumer) =
            self.consumers.get_mut(&key).filter(|consumer| consumer.running && !consumer.listed)
        {
            consumer.listed = true;
            self.listed.push_back(key);
        }
    }

    /// Lists a channel's consumers, a different one first each time, since they may share a limit.
    pub(super) fn list_all(&mut self, number: u16) {
        let Some(channel) = self.channels.get(&number) else { return };
        let mut keys: Vec<_> = channel.consumers.iter().copied().collect();
        let first = channel.last_tag as usize % keys.len().max(1);
        keys.rotate_left(first);
        keys.into_iter().for_each(|key| self.list(key));
    }

    /// Whether [`Self::deliver`] has more to take, which no signal will tell of.
    pub fn has_more(&self) -> bool {
        !self.listed.is_empty()
    }

    /// Writes about `budget` bytes of messages. Says whether there were any.
    pub async fn deliver(&mut self, out: &mut Output, mut budget: u64) -> Result<bool> {
        let (knocked, whole) = (std::mem::take(&mut *self.knocks.keys.lock()), budget);
        knocked.iter().for_each(|&key| self.list(key));
        for _ in 0..self.listed.len() {
            let Some(key) = self.listed.pop_front_if(|_| budget > 0) else { break };
            let Some(consumer) = self.consumers.get_mut(&key) else { continue };
            consumer.listed = false;
            if !consumer.running {
                continue;
            }
            match self.serve(key, budget, out).await {
                Ok((size, has_more)) => {
                    budget = budget.saturating_sub(size);
                    if has_more {
                        self.list(key);
                    }
                }
                Err(ReadError::Gone) => self.bereave(key, &mut out.frames)?,
                Err(ReadError::Unreadable(_)) => {
                    return Err(Code::InternalError
                        .because("a stream cannot be read; see the server's log"));
                }
            }
        }
        // Those that there was no room to write for pass their turn on to other consumers.
        for consumer in knocked
            .iter()
            .filter_map(|key| self.consumers.get(key))
            .filter(|consumer| consumer.listed)
        {
            if let Source::Queue { id, .. } = consumer.source {
                _ = self
                    .node
                    .broker
                    .with(|engine, now| engine.take(id, 0, &mut Deliveries::default(), now));
            }
        }
        Ok(budget < whole)
    }

    /// The most that a consumer may hold.
    fn window(&self, consumer: &Consumer) -> u64 {
        let limit = |prefetch: u16| {
            if prefetch == 0 || consumer.no_ack { u64::MAX } else { prefetch.into() }
        };
        let Some(channel) = self
            .channels
            .get(&consumer.channel)
            .filter(|channel| limit(channel.shared_prefetch) < u64::MAX)
        else {
            return limit(consumer.prefetch);
        };
        let all = channel.consumers.iter().filter_map(|key| self.consumers.get(key));
        let held: u64 = all.filter(|other| !other.tag.is_empty()).map(|other| other.held).sum();
        limit(consumer.prefetch)
            .min(consumer.held + limit(channel.shared_prefetch).saturating_sub(held))
    }

    /// Returns about how many bytes it wrote, and whether the budget stopped it.
    async fn serve(
        &mut self,
        key: u64,
        budget: u64,
        out: &mut Output,
    ) -> Result<(u64, bool), ReadError> {
        let window = self.window(self.consumers.get(&key).ok_or(Gone)?);
        let (broker, taken) = (&self.node.broker, &mut self.deliveries);
        let Consumer { source, signal, waker, held, .. } =
            self.consumers.get_mut(&key).ok_or(Gone)?;
        let was_signalled = signal.poll_take(&mut Context::from_waker(waker)).is_ready();
        let has_more = match source {
            &mut Source::Queue { id, .. } => {
                let has_more = broker.with(|engine, now| {
                    engine.set_window(id, window);
                    engine.take(id, budget, taken, now)
                })?;
                if !taken.are_plain() {
                    Box::pin(broker.prepare(id, taken)).await;
                }
                has_more
            }
            Source::Stream { topic, from, waiting } => {
                let start = match *from {
                    Start::Offset(offset) => offset,
                    Start::Time(time) => Box::pin(broker.seek(*topic, time)).await?,
                };
                let want = Want { count: window.saturating_sub(*held), bytes: budget };
                *waiting &= !was_signalled;
                let (next, is_behind) = broker.with(|engine, _| {
                    let next = engine.read(*topic, start, want, taken)?;
                    let is_behind = next < engine.kept(*topic)?.end;
                    // Also while it is behind, so that it learns of a deletion.
                    if !std::mem::replace(waiting, true) {
                        engine.signal_on_more(*topic, signal);
                    }
                    Ok::<_, Gone>((next, is_behind))
                })?;
                Box::pin(broker.load_all(taken)).await?;
                *from = Start::Offset(next);
                is_behind && taken.measure().0 < want.count
            }
            Source::Replies(_) => return self.pass_replies(key, budget, out).ok_or(Gone.into()),
        };
        Ok((self.write(key, None, out).ok_or(Gone)?, has_more))
    }

    fn pass_replies(&mut self, key: u64, budget: u64, out: &mut Output) -> Option<(u64, bool)> {
        let consumer @ Consumer { source: Source::Replies(subscriber), waker, .. } =
            self.consumers.get(&key)?
        else {
            return None;
        };
        let last_tag = &mut self.channels.get_mut(&consumer.channel)?.last_tag;
        let (mut writer, mut size) =
            (Writer { consumer, last_tag, frame_max: self.terms.frame_max, left: None, out }, 0);
        let polled =
            subscriber.poll_take(&mut Context::from_waker(waker), budget as usize, |reply| {
                let mut reader = Reader(&reply);
                let attributes = reader.long().unwrap_or_default();
                writer.put(Message { attributes, body: reader.0 }, false, None, |piece| {
                    reply.slice_ref(piece)
                });
                size += (FRAMING + reply.len()) as u64;
            });
        if let std::task::Poll::Ready(missed @ 1..) = polled {
            tracing::warn!(
                "{} is not reading its direct replies, and has missed {missed}",
                self.client.peer
            );
        }
        Some((size, polled.is_ready()))
    }

    /// Writes what has been taken for a consumer, and returns about how many bytes that was.
    fn write(&mut self, key: u64, left: Option<u32>, out: &mut Output) -> Option<u64> {
        let consumer = self.consumers.get_mut(&key)?;
        let (channel, (count, size)) =
            (self.channels.get_mut(&consumer.channel)?, self.deliveries.measure());
        if count == 0 {
            self.deliveries.drain().for_each(drop);
            return Some(0);
        }
        let framing = FRAMING + consumer.tag.len();
        out.frames.reserve(Output::room_for(count, size, framing));
        consumer.held += if consumer.no_ack { 0 } else { count };
        let deadline =
            consumer.timeout.filter(|_| !consumer.no_ack).map(|timeout| Instant::now() + timeout);
        self.first_deadline = self.first_deadline.into_iter().chain(deadline).min();

        let mut writer = Writer {
            consumer,
            last_tag: &mut channel.last_tag,
            frame_max: self.terms.frame_max,
            left,
            out,
        };
        for delivery in self.deliveries.drain() {
            let (first_tag, earlier) = (*writer.last_tag + 1, u64::from(delivery.attempts - 1));
            for (place, message) in (0..).zip(delivery.run.messages()) {
                let (redelivered, header) = match writer.consumer.source {
                    Source::Queue { counted, doubtful_below, .. } => (
                        earlier > 0 || delivery.first_id + place < doubtful_below,
                        (counted && earlier > 0).then_some(("x-delivery-count", earlier)),
                    ),
                    _ => (false, Some(("x-stream-offset", delivery.first_offset + place))),
                };
                writer.put(message, redelivered, header, |piece| delivery.run.share(piece));
            }
            if !writer.consumer.no_ack {
                let tags = first_tag..*writer.last_tag + 1;
                channel.unacked.insert(Delivered {
                    tags,
                    consumer: key,
                    first_id: delivery.first_id,
                    deadline,
                });
            }
        }
        if let Source::Queue { id, .. } = consumer.source
            && consumer.no_ack
        {
            _ = self.node.broker.with(|engine, now| {
                engine.settle(id, 0..u64::MAX, Settlement::Finish, |_| {}, now)
            });
        }
        Some(size + count * framing as u64)
    }

    /// A consumer's queue has been deleted.
    fn bereave(&mut self, key: u64, out: &mut BytesMut) -> Result {
        let Some(consumer) = self.consumers.get(&key) else { return Ok(()) };
        let (Source::Queue { topic, .. } | Source::Stream { topic, .. }) = consumer.source else {
            return Ok(());
        };
        if self.terms.client.cancel_notify {
            put_method(out, consumer.channel, method::BASIC_CANCEL, |out| {
                out.put_short(&consumer.tag);
                out.put_u8(1);
            });
        } else if self.terms.client.is_librabbitmq && self.last_deleted != Some(topic) {
            // It subscribes again only on a new connection.
            return Err(Code::ConnectionForced
                .because(format_args!("{} was deleted", self.described(&consumer.queue))));
        }
        self.node.clone().broker.with(|engine, now| self.retire(key, engine, now));
        Ok(())
    }

    /// Answers a `basic.get`. Returns about how many bytes that took.
    pub async fn get(&mut self, key: u64, out: &mut Output) -> usize {
        let Some(&Consumer { channel: number, source: Source::Queue { id, channel, .. }, .. }) =
            self.consumers.get(&key)
        else {
            return 0;
        };
        let (broker, taken) = (self.node.broker.clone(), &mut self.deliveries);
        // What is taken may turn out to have expired.
        while taken.measure().0 == 0 {
            taken.drain().for_each(drop);
            _ = broker
                .with(|engine, now| engine.fetch(id, Want { count: 1, bytes: 1 }, taken, now));
            if taken.is_empty() {
                put_method(&mut out.frames, number, method::BASIC_GET_EMPTY, |out| {
                    out.put_short("")
                });
                break;
            }
            broker.prepare(id, taken).await;
            tokio::task::coop::consume_budget().await;
        }
        let left = broker.with(|engine, _| engine.listening_and_ready(channel).1);
        let size = self.write(key, Some(count(left)), out).unwrap_or(0);
        broker.with(|engine, now| self.retire(key, engine, now));
        size as usize
    }
}
