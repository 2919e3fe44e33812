//! A message's attributes, as they are stored: a byte that names the encoding, then the publisher's
//! own bytes. The numbers are part of the stored format.

use bytes::{BufMut, BytesMut};
use prost::Message;

use crate::kubemq::{EventReceive, QueueMessage};

/// Fields of a `QueueMessage`.
const KUBEMQ_QUEUE: u8 = 1;
/// Fields of an `EventReceive`.
const KUBEMQ_EVENT: u8 = 2;

pub fn put_queue(out: &mut BytesMut, fields: &QueueMessage) {
    out.put_u8(KUBEMQ_QUEUE);
    fields.encode_raw(out);
}

pub fn put_event(out: &mut BytesMut, fields: &EventReceive) {
    out.put_u8(KUBEMQ_EVENT);
    fields.encode_raw(out);
}

/// What they give of a `QueueMessage`, encoded.
pub fn queue_fields(attributes: &[u8]) -> &[u8] {
    attributes.strip_prefix(&[KUBEMQ_QUEUE]).unwrap_or_default()
}

/// What they give of an `EventReceive`, encoded.
pub fn event_fields(attributes: &[u8]) -> &[u8] {
    attributes.strip_prefix(&[KUBEMQ_EVENT]).unwrap_or_default()
}
