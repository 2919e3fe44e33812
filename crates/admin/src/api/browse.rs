//! Showing messages without consuming them.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use weirmq_access::Right;
use weirmq_access::http::{self, Response};
use weirmq_engine::{
    ChannelId, ConsumerId, Delivery, Gone, Label, Message, Offset, Sight, Standing, TopicId, View,
    Want,
};
use weirmq_wire::amqp::{Envelope, Property, Reason};

use super::call::Call;
use super::problem::{Problem, Result};
use super::topics::millis;

const MOST_MESSAGES: u64 = 1000;
/// About the most that one request reads.
const MOST_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy)]
enum State {
    Unfinished(View),
    Dead,
    Kept,
}

const STATES: [(&str, State); 7] = [
    ("all", State::Unfinished(View::All)),
    ("ready", State::Unfinished(View::Ready)),
    ("delayed", State::Unfinished(View::Delayed)),
    ("in_flight", State::Unfinished(View::InFlight)),
    ("retried", State::Unfinished(View::Retried)),
    ("dead", State::Dead),
    ("kept", State::Kept),
];

#[derive(Serialize)]
struct Item {
    topic: Arc<str>,
    offset: Offset,
    id: String,
    state: &'static str,
    attempts: Option<u32>,
    published_at: u64,
    due_at: Option<u64>,
    expires_at: Option<u64>,
    client: Option<u64>,
    death: Option<Value>,
    properties: Map<String, Value>,
    headers: Map<String, Value>,
    size: usize,
    truncated: bool,
    #[serde(flatten)]
    body: Body,
    #[serde(skip_serializing_if = "Option::is_none")]
    raw: Option<Raw>,
}

#[derive(Serialize)]
enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "body_base64")]
    Bytes(String),
}

/// All that a message has besides its body, as it is stored, in base64.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Raw {
    pub attributes: String,
    pub label: String,
}

/// A page in the making.
struct Page<'a> {
    call: &'a Call<'a>,
    limit: u64,
    max_body: usize,
    raw: bool,
    /// The client of each consumer, once one is wanted.
    holders: Option<HashMap<ConsumerId, u64>>,
    items: Vec<Item>,
}

pub(super) async fn answer(call: Call<'_>) -> Result<Response> {
    let target = call.target(Right::Read)?;
    let limit = call.number("limit")?.unwrap_or(20);
    if !(1..=MOST_MESSAGES).contains(&limit) {
        return Err(Problem::invalid(format_args!("limit must be from 1 to {MOST_MESSAGES}")));
    }
    let max_body = match call.number("max_body")?.unwrap_or(64 << 10) {
        0 => usize::MAX,
        most => most.try_into().unwrap_or(usize::MAX),
    };
    let (raw, state, from) = (call.flag("raw")?, call.choice("state", &STATES)?, cursor(&call)?);
    let mut page = Page { call: &call, limit, max_body, raw, holders: None, items: Vec::new() };
    let next = match (call.node.broker.with(|engine, _| target.find(engine))?, state) {
        ((topic, None), None) | ((topic, _), Some(State::Kept)) => page.kept(topic, from.1).await?,
        ((_, None), Some(_)) => {
            return Err(Problem::invalid("that state takes the parameter channel"));
        }
        ((_, Some(channel)), None) => page.unfinished(channel, View::All, from.1).await?,
        ((_, Some(channel)), Some(State::Unfinished(view))) => {
            page.unfinished(channel, view, from.1).await?
        }
        ((_, Some(channel)), Some(State::Dead)) => page.dead(channel, from).await?,
    };
    #[derive(Serialize)]
    struct Reply {
        next: Option<String>,
        items: Vec<Item>,
    }
    Ok(http::json(&Reply { next, items: page.items }))
}

/// An offset, which for dead letters follows the place of their queue among the channel's.
fn cursor(call: &Call<'_>) -> Result<(usize, Offset)> {
    let text = call.get("from").unwrap_or("0");
    let (queue, offset) = text.split_once(':').unwrap_or(("0", text));
    let wrong =
        || Problem::invalid(format_args!("from must be an offset or a page's next, not {text:?}"));
    queue.parse().ok().zip(offset.parse().ok()).ok_or_else(wrong)
}

impl Page<'_> {
    fn want(&self) -> Want {
        Want { count: self.limit, bytes: MOST_BYTES }
    }

    fn name(&self, topic: TopicId) -> Result<Arc<str>> {
        Ok(self
            .call
            .node
            .broker
            .with(|engine, _| Some(engine.topic_name(topic)?.1.clone()))
            .ok_or(Gone)?)
    }

    async fn kept(&mut self, topic: TopicId, from: Offset) -> Result<Option<String>> {
        let (broker, mut sight) = (&self.call.node.broker, Sight::default());
        let (next, end) = broker.with(|engine, _| {
            Ok::<_, Gone>((
                engine.read(topic, from, self.want(), &mut sight.messages)?,
                engine.kept(topic)?.end,
            ))
        })?;
        broker.load_all(&mut sight.messages).await?;
        let name = self.name(topic)?;
        for delivery in sight.messages.drain() {
            self.add(&name, &delivery, None);
        }
        Ok((next < end).then(|| next.to_string()))
    }

    async fn look(
        &self,
        channel: ChannelId,
        view: View,
        from: Offset,
        want: Want,
    ) -> Result<Sight> {
        let broker = &self.call.node.broker;
        let mut sight = broker
            .with(|engine, now| engine.browse(channel, view, from..Offset::MAX, want, now))?;
        broker.load_all(&mut sight.messages).await?;
        Ok(sight)
    }

    async fn unfinished(
        &mut self,
        channel: ChannelId,
        view: View,
        from: Offset,
    ) -> Result<Option<String>> {
        let mut sight = self.look(channel, view, from, self.want()).await?;
        let name = self.name(channel.topic())?;
        for delivery in sight.messages.drain().collect::<Vec<_>>() {
            self.add(&name, &delivery, sight.standing(delivery.first_offset));
        }
        Ok(sight.next.map(|next| next.to_string()))
    }

    /// A queue may hold other channels' dead letters too, so a page may be short and not the last.
    async fn dead(&mut self, channel: ChannelId, from: (usize, Offset)) -> Result<Option<String>> {
        const PART: Want = Want { count: 1024, bytes: 256 << 10 };
        let broker = &self.call.node.broker;
        let queues = broker.with(|engine, _| engine.dead_letter_queues(channel));
        let ((mut place, mut offset), mut read) = (from, 0);
        while let Some(&queue) = queues.get(place) {
            if read >= MOST_BYTES {
                return Ok(Some(format!("{place}:{offset}")));
            }
            let mut sight = self.look(queue, View::All, offset, PART).await?;
            read += sight.messages.measure().1;
            let mut own: Vec<_> = sight.messages.drain().collect();
            broker.with(|engine, _| {
                own.retain(|dead| engine.origin(queue.topic(), &dead.label()) == Some(channel));
            });
            let name = self.name(queue.topic())?;
            for dead in own {
                let left_at = dead.first_offset + self.add(&name, &dead, Some(Standing::Dying));
                if left_at < dead.first_offset + dead.run.count() {
                    return Ok(Some(format!("{place}:{left_at}")));
                }
            }
            (place, offset) = sight.next.map_or((place + 1, 0), |next| (place, next));
        }
        Ok(None)
    }

    /// Returns how many there was room for.
    fn add(&mut self, topic: &Arc<str>, delivery: &Delivery, standing: Option<Standing>) -> u64 {
        let (state, due_at, client) = match standing {
            None => ("kept", None, None),
            Some(Standing::Ready) => ("ready", None, None),
            Some(Standing::Delayed(until)) => ("delayed", Some(until), None),
            Some(Standing::InFlight(consumer)) => ("in_flight", None, self.holder(consumer)),
            Some(Standing::Dying) => ("dead", None, None),
        };
        let (label, run) = (delivery.label(), &delivery.run);
        let count = run.count().min(self.limit - self.items.len() as u64);
        for (place, message) in (0..count).zip(run.messages()) {
            let (properties, headers) = attributes(message);
            let shown = &message.body[..message.body.len().min(self.max_body)];
            self.items.push(Item {
                topic: topic.clone(),
                offset: delivery.first_offset + place,
                id: format!("{:016x}", delivery.first_id + place),
                state,
                attempts: standing.map(|_| delivery.attempts),
                published_at: millis(run.timestamp),
                due_at,
                expires_at: label.expires_at.map(millis),
                client,
                death: death(&label),
                properties,
                headers,
                size: message.body.len(),
                truncated: shown.len() < message.body.len(),
                body: body(shown, shown.len() < message.body.len()),
                raw: self.raw.then(|| Raw {
                    attributes: BASE64_STANDARD.encode(message.attributes),
                    label: BASE64_STANDARD.encode(run.label.as_deref().unwrap_or_default()),
                }),
            });
        }
        count
    }

    fn holder(&mut self, consumer: ConsumerId) -> Option<u64> {
        let holders = self.holders.get_or_insert_with(|| {
            let mut all = HashMap::new();
            for client in self.call.node.gate.clients.all() {
                all.extend(
                    client.details.lock().consumers.iter().map(|&consumer| (consumer, client.id)),
                );
            }
            all
        });
        holders.get(&consumer).copied()
    }
}

fn body(bytes: &[u8], is_cut: bool) -> Body {
    let text = match str::from_utf8(bytes) {
        // Text that was cut inside a character is still text.
        Err(error) if is_cut && error.error_len().is_none() => {
            str::from_utf8(&bytes[..error.valid_up_to()])
        }
        other => other,
    };
    text.map_or_else(|_| Body::Bytes(BASE64_STANDARD.encode(bytes)), |text| Body::Text(text.into()))
}

fn death(label: &Label) -> Option<Value> {
    let cause = label.cause.as_ref()?;
    let reason = match cause.reason {
        Reason::TooManyDeliveries => "attempts",
        Reason::Rejected => "rejected",
        Reason::Expired => "expired",
        Reason::TooLong => "overflow",
    };
    Some(json!({
        "topic": label.dead_from,
        "channel": cause.channel,
        "reason": reason,
        "attempts": cause.attempts,
    }))
}

/// Its properties and its headers, in AMQP's terms whichever protocol it came by.
fn attributes(message: Message<'_>) -> (Map<String, Value>, Map<String, Value>) {
    use Property::*;
    if message.attributes.is_empty() {
        return Default::default();
    }
    let envelope = Envelope::of(message.attributes, "");
    let all = envelope.properties();
    let texts = [
        ("exchange", Some(envelope.exchange())),
        ("routing_key", Some(envelope.routing_key())),
        ("content_type", all.get(ContentType)),
        ("content_encoding", all.get(ContentEncoding)),
        ("correlation_id", all.get(CorrelationId)),
        ("reply_to", all.get(ReplyTo)),
        ("expiration", all.get(Expiration)),
        ("message_id", all.get(MessageId)),
        ("type", all.get(Type)),
        ("user_id", all.get(UserId)),
        ("app_id", all.get(AppId)),
    ];
    let text = |(name, bytes): (&str, Option<&[u8]>)| {
        Some((
            name.into(),
            String::from_utf8_lossy(bytes.filter(|bytes| !bytes.is_empty())?).into(),
        ))
    };
    let number = |(name, property): (&str, Property)| {
        let number = all.get(property)?.iter().fold(0u64, |sum, &byte| sum << 8 | u64::from(byte));
        Some((name.into(), number.into()))
    };
    let numbers = [("priority", Priority), ("timestamp", Timestamp)].into_iter().filter_map(number);
    (texts.into_iter().filter_map(text).chain(numbers).collect(), all.headers().to_json())
}
