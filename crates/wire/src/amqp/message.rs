//! What AMQP knows of a message besides its body, and how that maps to other protocols.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use prost::Message;

use super::{Properties, Property, Put, Reader, Table, Value};
use crate::attributes::{AMQP, AMQP_BLIND, AMQP_DEAD, KUBEMQ_EVENT, KUBEMQ_QUEUE};
use crate::kubemq::{EventReceive, QueueMessage};

/// The header that stands for KubeMQ's metadata.
const METADATA: &str = "x-kubemq-metadata";
const PERSISTENT: &[u8] = &[2];

/// A message's attributes in AMQP's encoding: the tag, the exchange and routing key as short
/// strings, and the properties.
pub struct Envelope<'a> {
    bytes: Cow<'a, [u8]>,
    /// The headers that only routing sees.
    pub(super) blind: Table<'a>,
}

impl<'a> Envelope<'a> {
    /// Starts one. The properties are to be appended.
    pub fn begin(out: &mut BytesMut, exchange: &[u8], routing_key: &[u8]) {
        out.put_u8(AMQP);
        out.put_short(exchange);
        out.put_short(routing_key);
    }

    /// A message from another protocol looks as if it had been sent straight to its `queue`.
    #[inline]
    pub fn of(attributes: &'a [u8], queue: &str) -> Self {
        let (mut reader, mut blind) = (Reader(attributes), Table::default());
        if let [AMQP_BLIND, rest @ ..] = attributes {
            reader = Reader(rest);
            blind = Table(reader.long().unwrap_or_default());
        }
        match reader.0 {
            own @ [AMQP | AMQP_DEAD, ..] => Self { bytes: own.into(), blind },
            other => Self { bytes: converted(other, queue).into(), blind },
        }
    }

    /// Keeps the `BCC` of `headers`, if there is one, for the envelope that is appended next.
    pub fn put_blind(out: &mut BytesMut, headers: Table<'_>) {
        if let Some(keys) = headers.get("BCC") {
            out.put_u8(AMQP_BLIND);
            out.put_nested(|table| table.put_entry("BCC", keys));
        }
    }

    /// Its own routing key, then those in `CC` and `BCC`.
    pub fn keys(&self) -> Vec<&[u8]> {
        let copies = Self::extra_keys(self.properties().headers(), "CC");
        [self.routing_key()]
            .into_iter()
            .chain(copies)
            .chain(Self::extra_keys(self.blind, "BCC"))
            .collect()
    }

    /// Whether its `x-death` was written by the broker, and not merely sent along by a client.
    pub(super) fn has_died(&self) -> bool {
        self.bytes[0] == AMQP_DEAD
    }

    /// The exchange and routing key as a method has them, then the properties.
    #[inline]
    pub fn split(&self) -> (&[u8], &[u8]) {
        let (all, mut reader) = (&self.bytes[1..], Reader(&self.bytes[1..]));
        _ = (reader.short(), reader.short());
        all.split_at(all.len() - reader.0.len())
    }

    pub fn exchange(&self) -> &[u8] {
        Reader(&self.bytes[1..]).short().unwrap_or_default()
    }

    pub fn routing_key(&self) -> &[u8] {
        self.split().0.get(2 + self.exchange().len()..).unwrap_or_default()
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::parse(self.split().1).unwrap_or_default()
    }

    /// The keys in a header such as `CC`.
    pub(super) fn extra_keys<'t>(
        headers: Table<'t>,
        header: &str,
    ) -> impl Iterator<Item = &'t [u8]> + use<'t> {
        headers
            .get(header)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_bytes)
    }

    pub(crate) fn to_kubemq(&self) -> QueueMessage {
        let properties = self.properties();
        let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let tags =
            properties.headers().entries().map(|(key, value)| (lossy(key), value.to_string()));
        let mut message = QueueMessage {
            message_id: properties.get(Property::MessageId).map(lossy).unwrap_or_default(),
            client_id: properties.get(Property::AppId).map(lossy).unwrap_or_default(),
            tags: tags.collect(),
            ..Default::default()
        };
        message.metadata = message.tags.remove(METADATA).unwrap_or_default();
        message
    }
}

#[cold]
fn converted(attributes: &[u8], queue: &str) -> Vec<u8> {
    let QueueMessage { message_id, client_id, metadata, tags, .. } = match attributes {
        [KUBEMQ_QUEUE, fields @ ..] => QueueMessage::decode(fields).unwrap_or_default(),
        [KUBEMQ_EVENT, fields @ ..] => {
            let EventReceive { event_id, metadata, tags, .. } =
                EventReceive::decode(fields).unwrap_or_default();
            QueueMessage { message_id: event_id, metadata, tags, ..Default::default() }
        }
        _ => QueueMessage::default(),
    };
    // A short string that was cut could pass for another, or end inside a character.
    fn fitting(text: &str) -> Option<&[u8]> {
        Some(text.as_bytes()).filter(|text| (1..=255).contains(&text.len()))
    }
    let mut headers = BytesMut::new();
    let metadata = Some((METADATA, &metadata)).filter(|_| !metadata.is_empty());
    for (key, value) in tags.iter().map(|(key, value)| (&**key, value)).chain(metadata) {
        fitting(key).into_iter().for_each(|key| headers.put_entry(key, Value::text(value)));
    }
    let mut out = BytesMut::with_capacity(32 + queue.len() + headers.len());
    Envelope::begin(&mut out, b"", queue.as_bytes());
    Properties::default()
        .with(Property::Headers, Some(&headers[..]).filter(|headers| !headers.is_empty()))
        .with(Property::DeliveryMode, Some(PERSISTENT))
        .with(Property::MessageId, fitting(&message_id))
        .with(Property::AppId, fitting(&client_id))
        .put(&mut out);
    out.into()
}
