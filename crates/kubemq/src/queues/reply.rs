//! A reply that carries queue messages. It stops filling short of what clients accept.

use bytes::{Bytes, BytesMut};
use md5::{Digest, Md5};
use prost::Message as _;
use prost::encoding::{WireType, encode_key, encode_varint};
use weirmq_engine::{Delivery, Want};
use weirmq_wire::attributes;
use weirmq_wire::kubemq::{QueueMessage, QueueMessageAttributes, QueueMessagePolicy};
use weirmq_wire::nsq::format_id;

use crate::grpc::{begin_frame, end_frame, put_fields};

/// Clients take 4 MiB. The rest is for the reply's other fields.
const ROOM: usize = (4 << 20) - (16 << 10);

pub(super) struct Reply {
    /// The number of the reply's field for messages.
    field: u32,
    out: BytesMut,
    start: usize,
    /// The fields that are not stored with a message. It is reused for each.
    rest: QueueMessage,
    most: u64,
    /// The bytes at which it is full.
    pub room: usize,
    pub count: u64,
    pub expired: u64,
}

impl Reply {
    pub fn new(field: u32, queue: &str, most: u64) -> Self {
        let (mut out, rest) =
            (BytesMut::new(), QueueMessage { channel: queue.into(), ..Default::default() });
        Self {
            field,
            start: begin_frame(&mut out),
            out,
            rest,
            most,
            room: ROOM,
            count: 0,
            expired: 0,
        }
    }

    pub fn size(&self) -> u64 {
        self.out.len() as u64
    }

    /// What would fill it; `None` if it is full.
    pub fn want(&self) -> Option<Want> {
        let want = Want {
            count: self.most - self.count,
            bytes: self.room.saturating_sub(self.out.len()) as u64,
        };
        (want.count > 0 && want.bytes > 0).then_some(want)
    }

    /// Makes room for these many more messages, of this stored size.
    pub fn reserve(&mut self, count: u64, size: u64) {
        self.out.reserve(
            (size as usize + count as usize * (80 + self.rest.channel.len())).min(self.room) + 256,
        );
    }

    /// Adds as many of the messages as fit, and returns how many. The first always does.
    pub fn add(&mut self, delivery: &Delivery) -> u64 {
        let (label, run, before) = (delivery.label(), &delivery.run, self.count);
        self.rest.policy = Some(QueueMessagePolicy {
            expiration_seconds: label.rules.ttl.unwrap_or_default().as_secs() as i32,
            delay_seconds: 0,
            max_receive_count: label.rules.max_attempts.unwrap_or(0) as i32,
            max_receive_queue: label.rules.dead_letter.as_deref().unwrap_or_default().into(),
        });
        self.rest.attributes = Some(QueueMessageAttributes {
            timestamp: run.timestamp as i64,
            receive_count: delivery.attempts.try_into().unwrap_or(i32::MAX),
            re_routed: label.dead_from.is_some(),
            re_routed_from_queue: label.dead_from.as_deref().unwrap_or_default().into(),
            expiration_at: label.expires_at.unwrap_or(0) as i64,
            ..Default::default()
        });

        for ((id, sequence), message) in
            delivery.ids().zip(delivery.sequences(&label)).zip(run.messages())
        {
            let stored = attributes::queue_fields(message.attributes);
            // A message from another protocol goes by the engine's id, unless it has its own.
            self.rest.message_id.clear();
            if !attributes::are_from_queue(message.attributes) {
                push_hex(&mut self.rest.message_id, id);
            }
            self.rest.body = run.share(message.body);
            let attributes = self.rest.attributes.get_or_insert_default();
            attributes.sequence = sequence;
            attributes.md5_of_body.clear();
            for half in Md5::digest(message.body).as_chunks().0 {
                push_hex(&mut attributes.md5_of_body, u64::from_be_bytes(*half));
            }
            let len = stored.len() + self.rest.encoded_len();
            if self.count == self.most || (self.count > 0 && self.out.len() + len > self.room) {
                self.most = self.count;
                break;
            }
            encode_key(self.field, WireType::LengthDelimited, &mut self.out);
            encode_varint(len as u64, &mut self.out);
            put_fields(&mut self.out, &self.rest);
            self.out.extend_from_slice(&stored);
            self.count += 1;
        }
        self.count - before
    }

    /// `others` is the reply without its messages.
    pub fn finish(mut self, others: &impl prost::Message) -> Bytes {
        put_fields(&mut self.out, others);
        end_frame(&mut self.out, self.start);
        self.out.freeze()
    }
}

pub(super) fn push_hex(text: &mut String, value: u64) {
    text.push_str(str::from_utf8(&format_id(value)).unwrap_or_default());
}
