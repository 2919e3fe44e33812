//! Records: every durable change. A record names an outcome, so applying it needs no clock and
//! tests no limit.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use weirmq_store::codec::{self, Reader};
use weirmq_store::{Index, Run};
use weirmq_wire::amqp::Reason;

use crate::exchanges::{Binding, ExchangeSpec};
use crate::ids::{ChannelId, MAX_BACKLOG, MAX_OFFSET, MessageId, Offset, TopicId};
use crate::policy::{Limits, Policy};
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
    /// A topic that ends with the process, and that nobody waits for a sync of. It drops nothing,
    /// so it is logged like any other, to let a backlog go to disk.
    Transient = 3,
}

/// What a channel remembers of an unfinished message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    /// Deliveries so far.
    pub attempts: u32,
    pub due: Due,
    pub priority: u8,
    /// Why it is dead, while it waits to be taken to where dead letters go.
    pub dead: Option<Reason>,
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
        rules: Arc<ChannelRules>,
    },
    Publish {
        topic: TopicId,
        /// The topic's end. It keeps later records true when a repair has to skip an entry.
        first: Offset,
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
    /// How a client declared the queue, in its protocol's own terms.
    Declare {
        topic: TopicId,
        declaration: Arc<[u8]>,
    },
    /// With no `spec`, it is deleted.
    Exchange {
        namespace: Arc<str>,
        name: Arc<str>,
        spec: Option<ExchangeSpec>,
    },
    Binding {
        namespace: Arc<str>,
        binding: Arc<Binding>,
        present: bool,
    },
    /// With no `policy`, it is deleted.
    Policy {
        namespace: Arc<str>,
        name: Arc<str>,
        policy: Option<Arc<Policy>>,
    },
    /// What its policies come to.
    LimitTopic {
        topic: TopicId,
        limits: Option<Arc<Limits>>,
    },
    LimitChannel {
        channel: ChannelId,
        limits: Option<Arc<Limits>>,
    },
    /// The topic's history is dropped up to this offset.
    Forget {
        topic: TopicId,
        below: Offset,
    },
    /// These messages of the topic's history were for this channel alone.
    Private {
        channel: ChannelId,
        offsets: Range<Offset>,
        are_copies: bool,
    },
    /// The topics that the channel's dead letters have gone to.
    DeadIn {
        channel: ChannelId,
        topics: Arc<[TopicId]>,
    },
    Namespace {
        name: Arc<str>,
        present: bool,
    },
    Drain {
        on: bool,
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
            | Self::Declare { topic, .. }
            | Self::Position { topic, .. }
            | Self::LimitTopic { topic, .. }
            | Self::Forget { topic, .. }
            | Self::Publish { topic, .. } => *topic,
            Self::CreateChannel { channel, .. }
            | Self::DeleteChannel { channel }
            | Self::PauseChannel { channel, .. }
            | Self::RuleChannel { channel, .. }
            | Self::LimitChannel { channel, .. }
            | Self::Private { channel, .. }
            | Self::DeadIn { channel, .. }
            | Self::Mark { channel, .. }
            | Self::Finish { channel, .. } => channel.topic,
            Self::Binding { binding, .. } => binding.topic(),
            Self::Policy { .. } | Self::Namespace { .. } | Self::Drain { .. } => TopicId::NONE,
            Self::Exchange { .. } | Self::Bookmark { .. } => TopicId::NONE,
        }
    }

    /// About as many bytes as it encodes to.
    pub fn size(&self) -> u64 {
        24 + match self {
            Self::Publish { run, .. } => {
                run.size() + run.label.as_ref().map_or(0, |l| l.len() as u64)
            }
            Self::Position { reader, .. } => reader.len() as u64,
            Self::Declare { declaration, .. } => declaration.len() as u64,
            Self::Binding { binding, .. } => {
                (64 + binding.key.len() + binding.arguments.len()) as u64
            }
            Self::Bookmark { key, value } => (key.len() + value.len()) as u64,
            Self::Policy { .. } | Self::LimitTopic { .. } | Self::LimitChannel { .. } => 64,
            _ => 0,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let Self::Publish { run, .. } = self { Some(run) } else { None }
    }

    /// Whether it can change where an exchange sends a message.
    pub fn changes_routes(&self) -> bool {
        !matches!(
            self,
            Self::Publish { .. }
                | Self::Mark { .. }
                | Self::Finish { .. }
                | Self::Position { .. }
                | Self::Trim { .. }
                | Self::Forget { .. }
                | Self::Private { .. }
                | Self::DeadIn { .. }
        )
    }

    /// A tag, the topic, then the fields. Tags are part of the stored format. `earlier` is the last
    /// run of the same entry: messages that reach several topics are written once.
    pub fn encode(&self, earlier: Option<&Run>, out: &mut Vec<u8>) {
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
            Self::Publish { first, due, run, .. }
                if earlier.is_some_and(|e| e.shares_messages(run)) =>
            {
                start(15, &[*first, due.0]);
                run.encode_heading(out);
            }
            Self::Publish { first, due, run, .. } => {
                start(8, &[*first, due.0]);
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
            Self::Policy { namespace, name, policy } => {
                start(20, &[policy.is_some().into()]);
                codec::put_bytes(out, namespace.as_bytes());
                codec::put_bytes(out, name.as_bytes());
                policy.iter().for_each(|policy| policy.encode(out));
            }
            Self::LimitTopic { limits, .. } => {
                start(21, &[]);
                Limits::encode_if(limits.as_deref(), out);
            }
            Self::LimitChannel { channel, limits } => {
                start(22, &[channel.number]);
                Limits::encode_if(limits.as_deref(), out);
            }
            Self::Forget { below, .. } => start(23, &[*below]),
            Self::Private { channel, offsets, are_copies } => {
                start(24, &[channel.number, u64::from(*are_copies)]);
                codec::put_range(out, offsets);
            }
            Self::DeadIn { channel, topics } => {
                start(25, &[channel.number]);
                encode_topics(topics, out);
            }
            Self::Namespace { name, present } => {
                start(26, &[u64::from(*present)]);
                codec::put_bytes(out, name.as_bytes());
            }
            Self::Drain { on } => start(27, &[u64::from(*on)]),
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
            Self::Declare { declaration, .. } => {
                start(16, &[]);
                codec::put_bytes(out, declaration);
            }
            Self::Exchange { namespace, name, spec } => {
                start(17, &[]);
                codec::put_bytes(out, namespace.as_bytes());
                codec::put_bytes(out, name.as_bytes());
                codec::put(out, spec.is_some().into());
                spec.iter().for_each(|spec| spec.encode(out));
            }
            Self::Binding { namespace, binding, present } => {
                start(18, &[u64::from(*present)]);
                codec::put_bytes(out, namespace.as_bytes());
                binding.encode(out);
            }
        }
    }

    /// Shows `visit` the records of a journal entry, until one is not valid or it answers `None`.
    pub fn each_in(entry: &[u8], mut visit: impl FnMut(&Self) -> Option<()>) -> Option<()> {
        let (mut reader, mut earlier) = (Reader(entry), None);
        while !reader.is_empty() {
            let record = Self::decode(&mut reader, earlier.as_ref())?;
            visit(&record)?;
            if let Self::Publish { run, .. } = record {
                earlier = Some(run);
            }
        }
        Some(())
    }

    pub fn decode(r: &mut Reader<'_>, earlier: Option<&Run>) -> Option<Self> {
        let (tag, topic) = (r.get::<u8>()?, TopicId(r.counter()?));
        let channel = |r: &mut Reader<'_>| Some(ChannelId { topic, number: r.counter()? });
        let offset = |r: &mut Reader<'_>| r.get().filter(|&offset| offset <= MAX_OFFSET);
        let marked = |r: &mut Reader<'_>| r.range().filter(|o| o.end - o.start <= MAX_BACKLOG);
        Some(match tag {
            1 => Self::CreateTopic {
                topic,
                lifetime: Lifetime::decode(r)?,
                first_id: decode_first_id(r)?,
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
                first: offset(r)?,
                due: Due(r.get()?),
                run: Run::decode(r, Bytes::copy_from_slice)?,
            },
            9 => Self::Mark { channel: channel(r)?, offsets: marked(r)?, mark: Mark::decode(r)? },
            10 => Self::Finish { channel: channel(r)?, offsets: r.range()? },
            11 => Self::Bookmark { key: decode_name(r)?, value: r.bytes()?.to_vec().into() },
            12 => Self::Retain { topic, retention: Retention::decode(r)? },
            13 => Self::Position { topic, offset: r.get()?, reader: decode_name(r)? },
            14 => {
                Self::RuleChannel { channel: channel(r)?, rules: ChannelRules::decode(r)?.into() }
            }
            15 => Self::Publish {
                topic,
                first: offset(r)?,
                due: Due(r.get()?),
                run: earlier?.clone().with_heading(r)?,
            },
            16 => Self::Declare { topic, declaration: r.bytes()?.into() },
            17 => Self::Exchange {
                namespace: decode_name(r)?,
                name: decode_name(r)?,
                spec: if decode_flag(r)? { Some(ExchangeSpec::decode(r)?) } else { None },
            },
            18 => Self::Binding {
                present: decode_flag(r)?,
                namespace: decode_name(r)?,
                binding: Binding::decode(topic, r)?.into(),
            },
            20 => {
                let (present, namespace, name) =
                    (decode_flag(r)?, decode_name(r)?, decode_name(r)?);
                let policy = if present { Some(Policy::decode(r)?.into()) } else { None };
                Self::Policy { namespace, name, policy }
            }
            21 => Self::LimitTopic { topic, limits: Limits::decode_if(r)? },
            22 => Self::LimitChannel { channel: channel(r)?, limits: Limits::decode_if(r)? },
            23 => Self::Forget { topic, below: r.get()? },
            24 => Self::Private {
                channel: channel(r)?,
                are_copies: decode_flag(r)?,
                offsets: r.range()?,
            },
            25 => Self::DeadIn { channel: channel(r)?, topics: decode_topics(r)? },
            26 => Self::Namespace { present: decode_flag(r)?, name: decode_name(r)? },
            27 => Self::Drain { on: decode_flag(r)? },
            _ => return None,
        })
    }
}

impl Mark {
    pub const FRESH: Self = Self { attempts: 0, due: Due::AT_ONCE, priority: 0, dead: None };

    pub fn encode(self, out: &mut Vec<u8>) {
        codec::put(out, self.attempts.into());
        codec::put(out, self.due.0);
        codec::put(
            out,
            u64::from(self.priority) << 3 | self.dead.map_or(0, |reason| reason as u64),
        );
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let (attempts, due, rest): (_, _, u16) = (reader.get()?, Due(reader.get()?), reader.get()?);
        Some(Self {
            attempts,
            due,
            priority: (rest >> 3) as u8,
            dead: Reason::numbered(rest as u8 & 7),
        })
    }
}

impl Lifetime {
    /// Whether it drops new messages when it is full. As a topic, it is then in memory only.
    pub(crate) fn is_ephemeral(self) -> bool {
        matches!(self, Self::Ephemeral | Self::Watcher)
    }

    /// What a topic's name asks for, in any protocol.
    pub fn of_topic(name: &str) -> Self {
        if weirmq_wire::nsq::is_ephemeral(name) { Self::Ephemeral } else { Self::Durable }
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        [Self::Durable, Self::Ephemeral, Self::Watcher, Self::Transient]
            .get(reader.get::<usize>()?)
            .copied()
    }
}

/// Every offset that the topic can reach must have an id.
pub(crate) fn decode_first_id(reader: &mut Reader<'_>) -> Option<MessageId> {
    reader.get().filter(|&id: &MessageId| id.checked_add(MAX_BACKLOG).is_some())
}

pub(crate) fn decode_name(reader: &mut Reader<'_>) -> Option<Arc<str>> {
    str::from_utf8(reader.bytes()?).ok().map(Arc::from)
}

pub(crate) fn encode_topics(topics: &[TopicId], out: &mut Vec<u8>) {
    codec::put(out, topics.len() as u64);
    topics.iter().for_each(|topic| codec::put(out, topic.0));
}

pub(crate) fn decode_topics(reader: &mut Reader<'_>) -> Option<Arc<[TopicId]>> {
    reader.list(|reader| Some(TopicId(reader.get()?)))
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
        let mut earlier = None;
        for record in &self.records {
            record.encode(earlier, out);
            earlier = record.run().or(earlier);
        }
    }
}
