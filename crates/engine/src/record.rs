//! Records: every durable change. A record names an outcome, so applying it needs no clock and
//! tests no limit.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use weirmq_store::codec::{self, Reader};
use weirmq_store::{Index, Run};

use crate::ids::{ChannelId, MessageId, Offset, TopicId};
use crate::rules::{ChannelRules, Retention};
use crate::time::Due;

/// How long a topic or channel lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// Until it is deleted.
    Durable = 0,
    /// Until its last user leaves or the process ends. It drops new messages when it is full.
    Ephemeral = 1,
    /// An ephemeral channel that is shown the topic's own backlog without taking it.
    Watcher = 2,
}

/// What a channel remembers of an unfinished message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    /// Deliveries so far.
    pub attempts: u32,
    pub due: Due,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    CreateTopic {
        topic: TopicId,
        namespace: Arc<str>,
        name: Arc<str>,
        lifetime: Lifetime,
        first_id: MessageId,
    },
    DeleteTopic {
        topic: TopicId,
    },
    PauseTopic {
        topic: TopicId,
        paused: bool,
    },
    /// The topic's own backlog is dropped up to this offset.
    Trim {
        topic: TopicId,
        below: Offset,
    },
    /// Makes the topic a stream.
    Retain {
        topic: TopicId,
        retention: Retention,
    },
    /// Where a named reader of a stream is to resume.
    Position {
        topic: TopicId,
        reader: Arc<str>,
        offset: Offset,
    },
    CreateChannel {
        channel: ChannelId,
        name: Arc<str>,
        lifetime: Lifetime,
    },
    DeleteChannel {
        channel: ChannelId,
    },
    PauseChannel {
        channel: ChannelId,
        paused: bool,
    },
    RuleChannel {
        channel: ChannelId,
        rules: ChannelRules,
    },
    Publish {
        topic: TopicId,
        due: Due,
        run: Run,
    },
    /// These messages were delivered, or put off.
    Mark {
        channel: ChannelId,
        offsets: Range<Offset>,
        mark: Mark,
    },
    /// The channel is done with these messages.
    Finish {
        channel: ChannelId,
        offsets: Range<Offset>,
    },
    /// An empty value removes it.
    Bookmark {
        key: Arc<str>,
        value: Bytes,
    },
}

impl Record {
    pub fn topic(&self) -> TopicId {
        match self {
            Self::CreateTopic { topic, .. }
            | Self::DeleteTopic { topic }
            | Self::PauseTopic { topic, .. }
            | Self::Trim { topic, .. }
            | Self::Retain { topic, .. }
            | Self::Position { topic, .. }
            | Self::Publish { topic, .. } => *topic,
            Self::CreateChannel { channel, .. }
            | Self::DeleteChannel { channel }
            | Self::PauseChannel { channel, .. }
            | Self::RuleChannel { channel, .. }
            | Self::Mark { channel, .. }
            | Self::Finish { channel, .. } => channel.topic,
            Self::Bookmark { .. } => TopicId::NONE,
        }
    }

    /// About as many bytes as it encodes to.
    pub fn size(&self) -> u64 {
        24 + match self {
            Self::Publish { run, .. } => {
                run.size() + run.label.as_ref().map_or(0, |l| l.len() as u64)
            }
            Self::Position { reader, .. } => reader.len() as u64,
            Self::Bookmark { key, value } => (key.len() + value.len()) as u64,
            _ => 0,
        }
    }

    /// A tag, the topic, then the fields. Tags are part of the stored format.
    fn encode(&self, out: &mut Vec<u8>) {
        let mut start = |tag: u8, fields: &[u64]| {
            out.push(tag);
            codec::put(out, self.topic().0);
            fields.iter().for_each(|&field| codec::put(out, field));
        };
        match self {
            Self::CreateTopic { namespace, name, lifetime, first_id, .. } => {
                start(1, &[*lifetime as u64, *first_id]);
                codec::put_bytes(out, namespace.as_bytes());
                codec::put_bytes(out, name.as_bytes());
            }
            Self::DeleteTopic { .. } => start(2, &[]),
            Self::PauseTopic { paused, .. } => start(3, &[u64::from(*paused)]),
            Self::Trim { below, .. } => start(4, &[*below]),
            Self::CreateChannel { channel, name, lifetime } => {
                start(5, &[channel.number, *lifetime as u64]);
                codec::put_bytes(out, name.as_bytes());
            }
            Self::DeleteChannel { channel } => start(6, &[channel.number]),
            Self::PauseChannel { channel, paused } => {
                start(7, &[channel.number, u64::from(*paused)])
            }
            Self::Publish { due, run, .. } => {
                start(8, &[due.0]);
                run.encode(out);
            }
            Self::Mark { channel, offsets, mark } => {
                start(9, &[channel.number]);
                codec::put_range(out, offsets);
                mark.encode(out);
            }
            Self::Finish { channel, offsets } => {
                start(10, &[channel.number]);
                codec::put_range(out, offsets);
            }
            Self::Bookmark { key, value } => {
                start(11, &[]);
                codec::put_bytes(out, key.as_bytes());
                codec::put_bytes(out, value);
            }
            Self::Retain { retention, .. } => {
                start(12, &[]);
                retention.encode(out);
            }
            Self::Position { reader, offset, .. } => {
                start(13, &[*offset]);
                codec::put_bytes(out, reader.as_bytes());
            }
            Self::RuleChannel { channel, rules } => {
                start(14, &[channel.number]);
                rules.encode(out);
            }
        }
    }

    pub fn decode(r: &mut Reader<'_>) -> Option<Self> {
        let (tag, topic) = (r.get::<u8>()?, TopicId(r.get()?));
        let channel = |r: &mut Reader<'_>| Some(ChannelId { topic, number: r.get()? });
        Some(match tag {
            1 => Self::CreateTopic {
                topic,
                lifetime: Lifetime::decode(r)?,
                first_id: r.get()?,
                namespace: decode_name(r)?,
                name: decode_name(r)?,
            },
            2 => Self::DeleteTopic { topic },
            3 => Self::PauseTopic { topic, paused: decode_flag(r)? },
            4 => Self::Trim { topic, below: r.get()? },
            5 => Self::CreateChannel {
                channel: channel(r)?,
                lifetime: Lifetime::decode(r)?,
                name: decode_name(r)?,
            },
            6 => Self::DeleteChannel { channel: channel(r)? },
            7 => Self::PauseChannel { channel: channel(r)?, paused: decode_flag(r)? },
            8 => Self::Publish {
                topic,
                due: Due(r.get()?),
                run: Run::decode(r, Bytes::copy_from_slice)?,
            },
            9 => Self::Mark { channel: channel(r)?, offsets: r.range()?, mark: Mark::decode(r)? },
            10 => Self::Finish { channel: channel(r)?, offsets: r.range()? },
            11 => Self::Bookmark { key: decode_name(r)?, value: r.bytes()?.to_vec().into() },
            12 => Self::Retain { topic, retention: Retention::decode(r)? },
            13 => Self::Position { topic, offset: r.get()?, reader: decode_name(r)? },
            14 => Self::RuleChannel { channel: channel(r)?, rules: ChannelRules::decode(r)? },
            _ => return None,
        })
    }
}

impl Mark {
    pub const FRESH: Self = Self { attempts: 0, due: Due::AT_ONCE };

    pub fn encode(self, out: &mut Vec<u8>) {
        codec::put(out, self.attempts.into());
        codec::put(out, self.due.0);
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self { attempts: reader.get()?, due: Due(reader.get()?) })
    }
}

impl Lifetime {
    /// What a topic's name asks for, in any protocol.
    pub fn of_topic(name: &str) -> Self {
        if weirmq_wire::nsq::is_ephemeral(name) { Self::Ephemeral } else { Self::Durable }
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        [Self::Durable, Self::Ephemeral, Self::Watcher].get(reader.get::<usize>()?).copied()
    }
}

pub(crate) fn decode_name(reader: &mut Reader<'_>) -> Option<Arc<str>> {
    str::from_utf8(reader.bytes()?).ok().map(Arc::from)
}

pub(crate) fn decode_flag(reader: &mut Reader<'_>) -> Option<bool> {
    reader.get::<u8>()?.try_into().ok()
}

/// The records that share one place in the log. They are recovered together or not at all.
#[derive(Debug)]
pub struct Entry {
    pub index: Index,
    pub(crate) records: Vec<Record>,
    pub(crate) size: u64,
}

impl Entry {
    /// About as many bytes as it encodes to.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.size as usize);
        self.records.iter().for_each(|record| record.encode(out));
    }
}
