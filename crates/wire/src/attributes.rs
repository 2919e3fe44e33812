//! A message's attributes, as they are stored: a byte that names the encoding, then the publisher's
//! own bytes. The numbers are part of the stored format.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use prost::Message;

use crate::amqp::{Envelope, Properties, Reader, Table};
use crate::kubemq::{EventReceive, QueueMessage};

/// Fields of a `QueueMessage`.
pub(crate) const KUBEMQ_QUEUE: u8 = 1;
/// Fields of an `EventReceive`.
pub(crate) const KUBEMQ_EVENT: u8 = 2;
/// An [`Envelope`].
pub(crate) const AMQP: u8 = 3;
/// The same, once the broker has dead-lettered it.
pub(crate) const AMQP_DEAD: u8 = 4;
/// A table with a `BCC` header, which no consumer sees, and then one of those two.
pub(crate) const AMQP_BLIND: u8 = 5;

pub fn put_queue(out: &mut BytesMut, fields: &QueueMessage) {
    out.put_u8(KUBEMQ_QUEUE);
    fields.encode_raw(out);
}

pub fn put_event(out: &mut BytesMut, fields: &EventReceive) {
    out.put_u8(KUBEMQ_EVENT);
    fields.encode_raw(out);
}

/// Whether a publisher could have sent them, for attributes that come by some other way.
pub fn are_sound(attributes: &[u8]) -> bool {
    let envelope = |bytes| {
        let mut reader = Reader(bytes);
        reader.short().and(reader.short())?;
        Table::checked(Properties::parse(reader.0)?.headers().0)
    };
    match attributes {
        [] => true,
        [KUBEMQ_QUEUE, fields @ ..] => QueueMessage::decode(fields).is_ok(),
        [KUBEMQ_EVENT, fields @ ..] => EventReceive::decode(fields).is_ok(),
        [AMQP | AMQP_DEAD, rest @ ..] => envelope(rest).is_ok(),
        [AMQP_BLIND, rest @ ..] => {
            let mut reader = Reader(rest);
            reader.long().and_then(Table::checked).is_ok()
                && matches!(reader.0, [AMQP | AMQP_DEAD, rest @ ..] if envelope(rest).is_ok())
        }
        _ => false,
    }
}

/// Whether they are a `QueueMessage`'s own, and so include its id.
pub fn are_from_queue(attributes: &[u8]) -> bool {
    attributes.first() == Some(&KUBEMQ_QUEUE)
}

/// What they give of a `QueueMessage`, encoded.
#[inline]
pub fn queue_fields(attributes: &[u8]) -> Cow<'_, [u8]> {
    match attributes {
        [KUBEMQ_QUEUE, fields @ ..] => fields.into(),
        [AMQP | AMQP_DEAD | AMQP_BLIND, ..] => {
            Envelope::of(attributes, "").to_kubemq().encode_to_vec().into()
        }
        _ => Cow::default(),
    }
}

/// What they give of an `EventReceive`, encoded.
pub fn event_fields(attributes: &[u8]) -> &[u8] {
    attributes.strip_prefix(&[KUBEMQ_EVENT]).unwrap_or_default()
}
