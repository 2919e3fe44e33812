//! Queueing rules: what publishers and operators can ask for. Front ends choose the numbers.

use std::sync::Arc;
use std::time::Duration;

use weirmq_store::Run;
use weirmq_store::codec::{self, Reader};
use weirmq_wire::amqp::Reason;

use crate::Now;
use crate::record::{decode_flag, decode_name};

/// What a publisher asks for its messages. By default they wait for ever and are retried for ever.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// From the end of any delay. A message that is not delivered by then is dropped.
    pub ttl: Option<Duration>,
    /// Once this many deliveries on a channel have failed, the message leaves it.
    pub max_attempts: Option<u32>,
    /// The queue that it then goes to, in the same namespace. With none, it is dropped.
    pub dead_letter: Option<Arc<str>>,
}

/// What is stored with a run of messages. Most have the default, which takes no room.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub rules: Rules,
    /// Unix nanoseconds.
    pub expires_at: Option<u64>,
    /// The topic that these dead letters came from.
    pub dead_from: Option<Arc<str>>,
    pub cause: Option<Cause>,
    /// How many earlier offsets of the topic have no sequence number.
    pub(crate) unnumbered: u64,
}

/// How dead letters came to be so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// The channel that they died on.
    pub channel: Arc<str>,
    pub reason: Reason,
    /// The deliveries that they had had.
    pub attempts: u32,
    /// The limit of attempts that their publisher had asked for.
    pub own_limit: Option<u32>,
    /// The topics in which they have expired or overflowed since a consumer last failed them.
    pub passed: Vec<Arc<str>>,
}

impl Label {
    /// For messages that are published `now`.
    pub fn new(rules: Rules, delay: Duration, now: Now) -> Self {
        let expires_at = rules.ttl.map(|ttl| now.after(delay.saturating_add(ttl)).unix_nanos());
        Self { rules, expires_at, ..Self::default() }
    }

    pub fn of(run: &Run) -> Self {
        run.label.as_deref().map(Self::from_bytes).unwrap_or_default()
    }

    /// From a run's label, as it is stored.
    pub fn from_bytes(label: &[u8]) -> Self {
        Self::decode(&mut Reader(label)).unwrap_or_default()
    }

    pub(crate) fn has_rules(&self) -> bool {
        self.expires_at.is_some() || self.rules != Rules::default()
    }

    pub fn has_expired(&self, now: Now) -> bool {
        self.expires_at.is_some_and(|at| at <= now.unix_nanos())
    }

    pub(crate) fn encoded(&self) -> Option<Arc<[u8]>> {
        if *self == Self::default() {
            return None;
        }
        let mut out = Vec::new();
        codec::put(&mut out, self.unnumbered);
        put_optional(&mut out, self.expires_at);
        put_optional(&mut out, self.rules.ttl.map(millis));
        put_optional(&mut out, self.rules.max_attempts.map(u64::from));
        for name in [&self.rules.dead_letter, &self.dead_from] {
            codec::put_bytes(&mut out, name.as_deref().unwrap_or_default().as_bytes());
        }
        if let Some(Cause { channel, reason, attempts, own_limit, passed }) = &self.cause {
            codec::put_bytes(&mut out, channel.as_bytes());
            codec::put(&mut out, *reason as u64);
            codec::put(&mut out, (*attempts).into());
            put_optional(&mut out, own_limit.map(u64::from));
            passed.iter().for_each(|topic| codec::put_bytes(&mut out, topic.as_bytes()));
        }
        Some(out.into())
    }

    fn decode(r: &mut Reader<'_>) -> Option<Self> {
        let name =
            |r: &mut Reader<'_>| decode_name(r).map(|name| (!name.is_empty()).then_some(name));
        let (unnumbered, expires_at) = (r.get()?, optional(r)?);
        let rules = Rules {
            ttl: optional(r)?.map(Duration::from_millis),
            max_attempts: optional(r)?,
            dead_letter: name(r)?,
        };
        let dead_from = name(r)?;
        let cause = match r.is_empty() {
            true => None,
            false => Some(Cause {
                channel: decode_name(r)?,
                reason: Reason::numbered(r.get()?)?,
                attempts: r.get()?,
                own_limit: optional(r)?,
                passed: std::iter::from_fn(|| decode_name(r)).collect(),
            }),
        };
        Some(Self { rules, expires_at, dead_from, cause, unnumbered })
    }
}

/// How one channel treats its messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChannelRules {
    /// A message that was published with a delay joins the end of the line when it is due, and
    /// gets its sequence number then. Otherwise it takes turns with those that are waiting.
    pub due_to_tail: bool,
    /// A message with a TTL of its own leaves the head of the line on time. Otherwise it stays
    /// until a consumer reaches it.
    pub prompt_expiry: bool,
    /// Only the oldest consumer gets messages.
    pub single_active: bool,
    /// From a message's publication. 0 is for a consumer that is waiting for it.
    pub ttl: Option<Duration>,
    /// The queue is deleted once it has gone unused for this long.
    pub unused_ttl: Option<Duration>,
    /// Of ready messages, and of their bodies.
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub max_attempts: Option<u32>,
    pub dead_letter: Option<DeadLetterExchange>,
    /// How many priorities there are above 0, and how many of a publisher's make one.
    pub priorities: (u8, u8),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterExchange {
    pub name: Arc<str>,
    /// With none, messages keep their own routing keys.
    pub key: Option<Arc<[u8]>>,
}

/// What a full channel does. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    /// Its oldest messages are dead.
    #[default]
    DropHead = 0,
    Refuse = 1,
    RefuseAndDeadLetter = 2,
}

impl Overflow {
    pub(crate) fn numbered(number: usize) -> Option<Self> {
        [Self::DropHead, Self::Refuse, Self::RefuseAndDeadLetter].get(number).copied()
    }
}

/// The most ready messages, and the most bytes of their bodies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Caps {
    pub length: Option<u64>,
    pub bytes: Option<u64>,
}

pub(crate) fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

impl Caps {
    pub fn least(self, other: Self) -> Self {
        Self { length: least(self.length, other.length), bytes: least(self.bytes, other.bytes) }
    }

    /// Those that are reached before `other`'s of the same kind.
    pub fn below(self, other: Self) -> Self {
        let below = |own: Option<u64>, other: Option<u64>| {
            own.filter(|&own| other.is_none_or(|other| own < other))
        };
        Self { length: below(self.length, other.length), bytes: below(self.bytes, other.bytes) }
    }
}

impl ChannelRules {
    pub(crate) fn caps(&self) -> Caps {
        Caps { length: self.max_length, bytes: self.max_bytes }
    }

    /// Whether it has a cap at which publishes are refused.
    pub(crate) fn refuses(&self) -> bool {
        self.overflow != Overflow::DropHead && self.max_length.or(self.max_bytes).is_some()
    }

    pub(crate) fn priority(&self, asked: u8) -> u8 {
        (asked / self.priorities.1.max(1)).min(self.priorities.0)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        for flag in [self.due_to_tail, self.prompt_expiry, self.single_active] {
            codec::put(out, flag.into());
        }
        let (times, attempts) = ([self.ttl, self.unused_ttl], self.max_attempts.map(u64::from));
        for limit in times.map(|time| time.map(millis)).into_iter().chain([
            self.max_length,
            self.max_bytes,
            attempts,
        ]) {
            put_optional(out, limit);
        }
        for small in [self.overflow as u8, self.priorities.0, self.priorities.1] {
            codec::put(out, small.into());
        }
        let (exchange, key) =
            self.dead_letter.as_ref().map(|to| (to.name.as_bytes(), to.key.as_deref())).unzip();
        for name in [exchange, key.flatten()] {
            codec::put(out, name.is_some().into());
            name.inspect(|name| codec::put_bytes(out, name));
        }
    }

    pub(crate) fn decode(r: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            due_to_tail: decode_flag(r)?,
            prompt_expiry: decode_flag(r)?,
            single_active: decode_flag(r)?,
            ttl: optional(r)?.map(Duration::from_millis),
            unused_ttl: optional(r)?.map(Duration::from_millis),
            max_length: optional(r)?,
            max_bytes: optional(r)?,
            max_attempts: optional(r)?,
            overflow: Overflow::numbered(r.get()?)?,
            priorities: (r.get()?, r.get()?),
            dead_letter: {
                let exchange = if decode_flag(r)? { Some(decode_name(r)?) } else { None };
                let key = if decode_flag(r)? { Some(r.bytes()?.into()) } else { None };
                exchange.map(|name| DeadLetterExchange { name, key })
            },
        })
    }
}

/// How much a stream, or a topic's history, keeps. By default, everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
    pub count: Option<u64>,
}

impl Retention {
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        for limit in [self.age.map(millis), self.bytes, self.count] {
            put_optional(out, limit);
        }
    }

    pub(crate) fn decode(r: &mut Reader<'_>) -> Option<Self> {
        let age = optional(r)?.map(Duration::from_millis);
        Some(Self { age, bytes: optional(r)?, count: optional(r)? })
    }
}

pub(crate) fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(crate) fn put_optional(out: &mut Vec<u8>, value: Option<u64>) {
    codec::put(out, value.map_or(0, |value| value.saturating_add(1)));
}

pub(crate) fn optional<T: TryFrom<u64>>(reader: &mut Reader<'_>) -> Option<Option<T>> {
    reader.get::<u64>()?.checked_sub(1).map(T::try_from).transpose().ok()
}
