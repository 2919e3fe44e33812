//! Publishing: a test message from a page, or a backlog from a node that is being retired.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::BytesMut;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use weirmq_access::http::{self, Response};
use weirmq_access::{Need, Right};
use weirmq_engine::{Engine, Label, Message, Now, Refusal, Runs, Terms};
use weirmq_wire::amqp::{Envelope, Properties, Property, table_from_json};
use weirmq_wire::attributes;

use super::browse::Raw;
use super::call::Call;
use super::exchanges::find_exchange;
use super::problem::{Problem, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    body: Option<String>,
    body_base64: Option<String>,
    #[serde(default)]
    headers: Map<String, Value>,
    content_type: Option<String>,
    #[serde(default)]
    delay_ms: u64,
    raw: Option<Raw>,
}

/// Neighbours that are treated alike.
struct Group {
    runs: Runs,
    delay: Duration,
    label: Label,
    /// What an exchange routes by. Each message is then a group.
    attributes: Vec<u8>,
}

fn decoded(field: &str, text: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|why| Problem::invalid(format_args!("{field} is not base64: {why}")))
}

impl Given {
    fn body(&mut self) -> Result<Vec<u8>> {
        match (self.body.take(), &self.body_base64) {
            (Some(text), None) => Ok(text.into()),
            (None, Some(text)) => decoded("body_base64", text),
            _ => Err(Problem::invalid("a message needs either body or body_base64")),
        }
    }

    /// In AMQP's encoding, from which the other protocols take what they can show.
    fn attributes(&self, exchange: Option<&str>, key: &str) -> Result<Vec<u8>> {
        let is_plain = self.headers.is_empty() && self.content_type.is_none() && exchange.is_none();
        match &self.raw {
            Some(_) if !is_plain => {
                return Err(Problem::invalid("raw goes with nothing but a body and a delay"));
            }
            Some(raw) => {
                let stored =
                    Some(decoded("raw", &raw.attributes)?).filter(|raw| attributes::are_sound(raw));
                return stored.ok_or_else(|| Problem::invalid("raw is not what a node has shown"));
            }
            None if is_plain => return Ok(Vec::new()),
            None => {}
        }
        if key.len().max(self.content_type.as_ref().map_or(0, String::len)) > 255 {
            return Err(Problem::invalid("a key or a content type may be 255 bytes"));
        }
        let (headers, mut out) =
            (table_from_json(&self.headers).map_err(Problem::invalid)?, BytesMut::new());
        Envelope::begin(&mut out, exchange.unwrap_or_default().as_bytes(), key.as_bytes());
        Properties::default()
            .with(Property::ContentType, self.content_type.as_deref().map(str::as_bytes))
            .with(Property::Headers, Some(&headers[..]).filter(|headers| !headers.is_empty()))
            .with(Property::DeliveryMode, Some(&[2]))
            .put(&mut out);
        Ok(out.into())
    }
}

fn grouped(call: &Call<'_>, messages: Vec<Value>) -> Result<Vec<Group>> {
    let (exchange, mut groups) = (call.get("exchange"), Vec::<Group>::new());
    let key = call.get("key").or(call.get("topic")).unwrap_or_default();
    for message in messages {
        let mut given = Given::deserialize(message).map_err(Problem::invalid)?;
        if exchange.is_some() && given.delay_ms > 0 {
            return Err(Problem::invalid("delay_ms does not go with exchange"));
        }
        let label = match &given.raw {
            Some(raw) => {
                // A label can name any topic for its dead letters.
                call.pass.check(Need::All(Right::Admin))?;
                Label::from_bytes(&decoded("raw", &raw.label)?)
            }
            None => Label::default(),
        };
        let (body, attributes) = (given.body()?, given.attributes(exchange, key)?);
        let (message, delay) = (
            Message { attributes: &attributes, body: &body },
            Duration::from_millis(given.delay_ms),
        );
        match groups
            .last_mut()
            .filter(|last| exchange.is_none() && (last.delay, &last.label) == (delay, &label))
        {
            Some(last) => last.runs.push_message(message, 0),
            None => {
                let mut runs = Runs::default();
                runs.push_message(message, 0);
                groups.push(Group { runs, delay, label, attributes });
            }
        }
    }
    Ok(groups)
}

pub(super) async fn answer(mut call: Call<'_>) -> Result<Response> {
    match call.get("exchange") {
        Some(exchange) => {
            call.without(&["topic", "channel"], "exchange")?;
            call.pass.check(Need::On(Right::Write, call.namespace(), exchange))?;
        }
        None => call.target(Right::Write).and(call.without(&["key"], "topic"))?,
    }
    let messages = match call.json().await? {
        Value::Array(messages) => messages,
        one => vec![one],
    };
    let (mut groups, broker) = (grouped(&call, messages)?, &call.node.broker);
    let size = groups.iter().map(|group| group.runs.size()).sum();
    let published = broker.until(|engine, signal, now| {
        let room = Refusal::unless_busy(engine.check_room(size, signal))?;
        let count = room.map_err(Problem::from).and_then(|()| match call.get("exchange") {
            Some(exchange) => route(&call, exchange, &mut groups, engine, now),
            None => append(&call, &mut groups, engine, now),
        });
        Some(count.map(|count| (count, engine.sync_point())))
    });
    let (count, index) = published.await?;
    broker.wait_for(index).await;
    Ok(http::json(&json!({ "published": count })))
}

/// All of them, or none.
fn append(call: &Call<'_>, groups: &mut [Group], engine: &mut Engine, now: Now) -> Result<u64> {
    let (topic, channel) = call.target(Right::Write)?.find(engine)?;
    let sum = |part: fn(&Runs) -> u64| groups.iter().map(|group| part(&group.runs)).sum::<u64>();
    let (count, bytes) = (sum(Runs::count), sum(Runs::body_bytes));
    match channel {
        Some(channel) => {
            engine.check_private(channel)?;
            engine.check_cap(channel, count, bytes)?;
        }
        None => engine.check_caps(topic, count, bytes)?,
    }
    for Group { runs, delay, label, .. } in groups {
        match channel {
            Some(channel) => engine.append_for(channel, runs, *delay, label.clone(), now),
            None => _ = engine.append(topic, runs, *delay, label.clone(), now),
        }
    }
    Ok(count)
}

/// Counts those that were routed to a queue and refused by none.
fn route(
    call: &Call<'_>,
    exchange: &str,
    groups: &mut [Group],
    engine: &mut Engine,
    now: Now,
) -> Result<u64> {
    if find_exchange(engine, call.namespace(), exchange)?.internal {
        return Err(Problem::conflict("INTERNAL_EXCHANGE", "only other exchanges may send to it"));
    }
    let mut count = 0;
    for Group { runs, attributes, .. } in groups {
        let envelope = Envelope::of(attributes, "");
        let route = engine.route(
            call.namespace(),
            exchange,
            &envelope.keys(),
            envelope.properties().headers(),
        );
        let mut taken = !route.queues.is_empty();
        engine.enqueue(&route, runs, Terms::default(), |_| taken = false, now);
        count += u64::from(taken);
    }
    Ok(count)
}
