//! Subscriptions to the Events Store. Replay and live delivery are one loop that reads the stream
//! from an offset, so there is no hand-over between them, and a slow subscriber misses nothing.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use tonic::Status;
use weirmq_engine::{
    Deliveries, Engine, Gone, Lifetime, Now, Offset, ReadError, Retention, Signal, TopicId, Want,
};
use weirmq_wire::attributes;
use weirmq_wire::kubemq::subscribe::EventsStoreType as Start;
use weirmq_wire::kubemq::{EventReceive, Subscribe};

use crate::error::{Error, Result};
use crate::grpc::{CHUNK, Replies, begin_frame, end_frame, put_fields};
use crate::names::{Pattern, check_subscriber};
use crate::node::Node;
use crate::view::{Reading, View};

pub(crate) const NAMESPACE: &str = weirmq_engine::STORES;

fn retention(node: &Node) -> Retention {
    let options = &node.options;
    Retention {
        age: Some(options.store_max_age).filter(|age| !age.is_zero()),
        bytes: Some(options.store_max_size.as_u64()).filter(|&bytes| bytes > 0),
        count: Some(options.store_max_events).filter(|&count| count > 0),
    }
}

/// The store of this name, created if need be.
pub(crate) fn stream(node: &Node, name: &str, engine: &mut Engine, now: Now) -> TopicId {
    engine.topic_in(NAMESPACE, name).unwrap_or_else(|| {
        let topic = engine.create_topic_in(NAMESPACE, name, Lifetime::Durable, now);
        engine.retain(topic, retention(node));
        topic
    })
}

/// Gives every store the retention that the options name.
pub(crate) fn apply_retention(node: &Node) {
    node.broker.with(|engine, _| {
        for topic in engine.stats_in(NAMESPACE, None, None) {
            engine.retain(topic.id, retention(node));
        }
    });
}

struct Reader {
    node: Arc<View>,
    name: String,
    topic: TopicId,
    /// The name of its position: its group's or its own.
    position: Arc<str>,
    /// `None` in a group, whose members all read from its position.
    next: Option<Offset>,
    signal: Signal,
    _reading: Reading,
}

pub(crate) async fn subscribe(node: Arc<View>, asked: Subscribe) -> Result<Replies, Status> {
    check_subscriber(&asked.client_id, &asked.group)?;
    Pattern::Store.check(&asked.channel)?;
    let (start, value) =
        (asked.events_store_type_data(), asked.events_store_type_value.max(0) as u64);
    match (start, value) {
        (Start::Undefined, _) => Err(Error::NoStart),
        (Start::StartAtSequence, 0) => Err(Error::StartSequence),
        (Start::StartAtTime, 0) => Err(Error::StartTime),
        (Start::StartAtTimeDelta, 0) => Err(Error::StartDelta),
        _ => Ok(()),
    }?;

    let Subscribe { client_id, channel: name, group, .. } = asked;
    let _reading = node.start_reading(Pattern::Store, &name, &client_id)?;
    let grouped = !group.is_empty();
    let position: Arc<str> =
        if grouped { format!("group {group}") } else { format!("client {client_id}") }.into();
    let (topic, kept, now) = node.broker.with(|engine, now| {
        let topic = stream(&node, &name, engine, now);
        (topic, engine.kept(topic).unwrap_or_default(), now)
    });
    let seek = async |time: Duration| {
        let time = time.as_nanos().try_into().unwrap_or(u64::MAX);
        node.broker.seek(topic, time).await.map_err(unreadable)
    };
    let wanted = match start {
        Start::StartFromFirst => kept.start,
        Start::StartFromLast => kept.end.saturating_sub(1),
        Start::StartAtSequence => kept.end.min(value - 1),
        // Some SDKs send seconds.
        Start::StartAtTime if value < 100_000_000_000 => seek(Duration::from_secs(value)).await?,
        Start::StartAtTime => seek(Duration::from_nanos(value)).await?,
        Start::StartAtTimeDelta => {
            seek(now.wall.saturating_sub(Duration::from_secs(value))).await?
        }
        Start::StartNewOnly | Start::Undefined => kept.end,
    };
    let next = node.broker.with(|engine, _| {
        // SDKs ask for a sequence after a broken stream, to recover what was lost on the way.
        let resumes = grouped || start != Start::StartAtSequence;
        let next = engine.position(topic, &position).filter(|_| resumes).unwrap_or(wanted);
        engine.set_position(topic, &position, next);
        next
    });
    node.activity.note(Pattern::Store, &name, now, |_| {});

    let next = (!grouped).then_some(next);
    let reader = Reader { node, name, topic, position, next, signal: Signal::default(), _reading };
    let chunks = stream::try_unfold(reader, |mut reader| async {
        Ok(Some((reader.next_chunk().await.map_err(unreadable)?, reader)))
    });
    Ok(chunks.boxed())
}

fn unreadable(error: ReadError) -> Status {
    match error {
        ReadError::Gone => Status::unavailable("the channel has been deleted"),
        ReadError::Unreadable(_) => {
            Status::data_loss("stored events cannot be read; see the server's log")
        }
    }
}

impl Reader {
    async fn next_chunk(&mut self) -> Result<Bytes, ReadError> {
        let (broker, mut read) = (&self.node.broker, Deliveries::default());
        if self.next.is_none() {
            // Lets the rest of the group have a turn.
            tokio::task::yield_now().await;
        }
        let offsets = loop {
            match broker.with(|engine, _| self.read(engine, &mut read))? {
                Some(offsets) => break offsets,
                None => self.signal.wait().await,
            }
        };
        // If this fails or is cancelled, the events have not been handed over.
        let mut taken = Taken { reader: self, from: Some(offsets.start) };
        broker.load_all(&mut read).await?;
        taken.from = None;
        drop(taken);
        if self.next.is_some() {
            self.next = Some(offsets.end);
        }
        Ok(self.encode(read))
    }

    /// Takes the next events and moves the position past them, or waits for some.
    fn read(
        &self,
        engine: &mut Engine,
        out: &mut Deliveries,
    ) -> Result<Option<std::ops::Range<Offset>>, Gone> {
        let kept = engine.kept(self.topic)?;
        let from = engine
            .rewound(self.topic, &self.position)
            .or(self.next)
            .or_else(|| engine.position(self.topic, &self.position))
            .unwrap_or(kept.end)
            .max(kept.start);
        if from >= kept.end {
            engine.signal_on_more(self.topic, &self.signal);
            return Ok(None);
        }
        // A member of a group leaves some for the others.
        let count = if self.next.is_some() { u64::MAX } else { (kept.end - from).div_ceil(4) };
        let end = engine.read(self.topic, from, Want { count, bytes: CHUNK as u64 }, out)?;
        engine.set_position(self.topic, &self.position, end);
        Ok(Some(from..end))
    }

    fn encode(&self, mut read: Deliveries) -> Bytes {
        let (count, size) = read.measure();
        let mut out =
            BytesMut::with_capacity(size as usize + count as usize * (32 + self.name.len()));
        let mut event = EventReceive { channel: self.name.clone(), ..Default::default() };
        for delivery in read.drain() {
            let run = &delivery.run;
            for (sequence, message) in delivery.sequences(&delivery.label()).zip(run.messages()) {
                (event.body, event.timestamp, event.sequence) =
                    (run.share(message.body), run.timestamp as i64, sequence);
                let start = begin_frame(&mut out);
                out.extend_from_slice(attributes::event_fields(message.attributes));
                put_fields(&mut out, &event);
                end_frame(&mut out, start);
            }
        }
        let now = self.node.broker.now();
        self.node
            .activity
            .note(Pattern::Store, &self.name, now, |counts| counts.outgoing.add(count, size));
        out.freeze()
    }
}

/// Moves a position back, unless it is disarmed. In a group, that may repeat some events.
struct Taken<'a> {
    reader: &'a Reader,
    from: Option<Offset>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        let (Reader { node, topic, position, .. }, Some(from)) = (self.reader, self.from) else {
            return;
        };
        node.broker.with(|engine, _| {
            let back = engine.position(*topic, position).map_or(from, |now| now.min(from));
            engine.set_position(*topic, position, back);
        });
    }
}
