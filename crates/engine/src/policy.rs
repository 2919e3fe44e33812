//! Policies: limits that an operator puts on whatever has a matching name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weirmq_store::codec::{self, Reader};

use crate::Pattern;
use crate::record::{decode_flag, decode_name};
use crate::rules::{
    Caps, ChannelRules, DeadLetterExchange, Overflow, Retention, least, millis, optional,
    put_optional,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    topic: Pattern,
    channel: Pattern,
    priority: i32,
    limits: Limits,
    /// The names that its dead-letter topics have.
    dead_topics: Option<Pattern>,
}

/// What a policy sets. Where several match, each field comes from the first that has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_attempts: Option<u32>,
    pub dead_letter: Option<DeadLetter>,
    pub ttl: Option<Duration>,
    pub unused_ttl: Option<Duration>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Option<Overflow>,
    pub retention: Option<Retention>,
}

/// Where dead messages go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeadLetter {
    Nowhere,
    /// In a policy, `{topic}` and `{channel}` stand for where they died.
    Topic(Arc<str>),
    Exchange(DeadLetterExchange),
}

const TOPIC: &str = "{topic}";
const CHANNEL: &str = "{channel}";

impl Policy {
    /// The error says what is wrong, for an operator.
    pub fn new(
        topic: Pattern,
        channel: Pattern,
        priority: i32,
        limits: Limits,
    ) -> Result<Self, String> {
        if limits == Limits::default() {
            return Err("it sets nothing".into());
        }
        if limits.max_attempts == Some(0) {
            return Err("the limit of attempts must be at least 1".into());
        }
        if limits.unused_ttl == Some(Duration::ZERO) {
            return Err("the time that a channel may go unused must be above zero".into());
        }
        if limits.retention.is_some() && !channel.is_all() {
            return Err("retention is a whole topic's, so its policy cannot name channels".into());
        }
        let dead_topics = match &limits.dead_letter {
            Some(DeadLetter::Topic(template)) => Some(dead_topics(template, &topic)?),
            _ => None,
        };
        Ok(Self { topic, channel, priority, limits, dead_topics })
    }

    pub fn topic(&self) -> &Pattern {
        &self.topic
    }

    pub fn channel(&self) -> &Pattern {
        &self.channel
    }

    pub fn priority(&self) -> i32 {
        self.priority
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        codec::put_bytes(out, self.topic.as_str().as_bytes());
        codec::put_bytes(out, self.channel.as_str().as_bytes());
        codec::put(out, self.priority.cast_unsigned().into());
        self.limits.encode(out);
    }

    pub(crate) fn decode(r: &mut Reader<'_>) -> Option<Self> {
        let mut pattern = || Pattern::new(&decode_name(r)?).ok();
        let (topic, channel) = (pattern()?, pattern()?);
        Self::new(topic, channel, r.get::<u32>()?.cast_signed(), Limits::decode(r)?).ok()
    }
}

fn dead_topics(template: &str, topic: &Pattern) -> Result<Pattern, String> {
    let parts = || template.split(TOPIC).flat_map(|part| part.split(CHANNEL));
    let why = if parts().any(|part| part.contains(['{', '}'])) {
        "the only placeholders are {topic} and {channel}"
    } else if parts().all(str::is_empty) {
        "it needs some text of its own, as in {topic}.dead"
    } else if template.len() > 255 || template.contains(char::is_control) {
        "it may be 255 bytes, with no control characters"
    } else if topic.is_name() && topic.as_str() == template {
        "dead letters cannot go to the topic that they died in"
    } else {
        return Pattern::of_parts(template, parts());
    };
    Err(format!("{template:?} cannot be the dead-letter topic: {why}"))
}

/// One namespace's policies, by name.
#[derive(Clone, Default)]
pub(crate) struct Policies(pub BTreeMap<Arc<str>, Arc<Policy>>);

impl Policies {
    /// Those that reach into a topic, highest priority first.
    ///
    /// A policy that sends dead letters to a topic leaves dead-letter topics alone, unless it names
    /// one outright. Otherwise `*` with a TTL would pass them from topic to new topic for ever.
    pub fn of_topic(&self, topic: &str) -> Vec<(&Arc<str>, &Policy)> {
        let is_for_dead =
            self.0.values().filter_map(|p| p.dead_topics.as_ref()).any(|dead| dead.fits(topic));
        let mut all: Vec<_> = self.0.iter().map(|(name, policy)| (name, &**policy)).collect();
        all.retain(|(_, policy)| {
            policy.topic.fits(topic)
                && !(is_for_dead && policy.dead_topics.is_some() && !policy.topic.is_name())
        });
        all.sort_by_key(|(_, policy)| std::cmp::Reverse(policy.priority));
        all
    }
}

/// The policies that apply to a topic or a channel, and what they come to.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub names: Vec<Arc<str>>,
    pub limits: Limits,
}

impl Applied {
    /// With no `channel`, it is the topic's own: from the policies that are for all its channels.
    pub(crate) fn of(
        policies: &[(&Arc<str>, &Policy)],
        topic: &str,
        channel: Option<&str>,
    ) -> Self {
        let mut applied = Self::default();
        for &(name, policy) in policies {
            if channel.map_or(policy.channel.is_all(), |c| policy.channel.fits(c)) {
                applied.names.push(name.clone());
                applied.limits.fill_from(&policy.limits);
            }
        }
        if let Some(channel) = channel {
            applied.limits.retention = None;
            if let Some(DeadLetter::Topic(name)) = &mut applied.limits.dead_letter {
                let parts: Vec<_> =
                    name.split(TOPIC).map(|part| part.replace(CHANNEL, channel)).collect();
                *name = parts.join(topic).into();
            }
        }
        applied
    }

    pub(crate) fn into_limits(self) -> Option<Arc<Limits>> {
        (self.limits != Limits::default()).then(|| self.limits.into())
    }
}

impl Limits {
    fn fill_from(&mut self, other: &Self) {
        *self = Self {
            max_attempts: self.max_attempts.or(other.max_attempts),
            dead_letter: self.dead_letter.take().or_else(|| other.dead_letter.clone()),
            ttl: self.ttl.or(other.ttl),
            unused_ttl: self.unused_ttl.or(other.unused_ttl),
            max_length: self.max_length.or(other.max_length),
            max_bytes: self.max_bytes.or(other.max_bytes),
            overflow: self.overflow.or(other.overflow),
            retention: self.retention.or(other.retention),
        };
    }

    /// What is in force on a channel that has rules of its own: the stricter of two limits, and
    /// its own choice of what happens at them. A cap that refuses by default is left out where the
    /// channel's own cap drops, or it would drop too: see `Channel::refusing_caps`.
    pub(crate) fn over(&self, own: &ChannelRules) -> ChannelRules {
        let exchange = match &self.dead_letter {
            Some(DeadLetter::Exchange(exchange)) => Some(exchange.clone()),
            _ => None,
        };
        let overflow = match self.overflow {
            _ if own.overflow != Overflow::DropHead => own.overflow,
            Some(overflow) => overflow,
            None if self.refuses() && own.max_length.or(own.max_bytes).is_none() => {
                Overflow::Refuse
            }
            None => Overflow::DropHead,
        };
        let Caps { length: max_length, bytes: max_bytes } =
            if self.refuses() && overflow == Overflow::DropHead {
                own.caps()
            } else {
                own.caps().least(self.caps())
            };
        ChannelRules {
            ttl: least(own.ttl, self.ttl),
            unused_ttl: least(own.unused_ttl, self.unused_ttl),
            max_length,
            max_bytes,
            max_attempts: least(own.max_attempts, self.max_attempts),
            dead_letter: own.dead_letter.clone().or(exchange),
            overflow,
            ..own.clone()
        }
    }

    pub(crate) fn caps(&self) -> Caps {
        Caps { length: self.max_length, bytes: self.max_bytes }
    }

    /// Whether it has a cap at which publishes are refused.
    pub(crate) fn refuses(&self) -> bool {
        self.max_length.or(self.max_bytes).is_some() && self.overflow != Some(Overflow::DropHead)
    }

    /// What it lets a topic with no channel keep, unless the rest has somewhere to go.
    pub(crate) fn of_backlog(&self) -> Option<Retention> {
        let cap = |cap: Option<u64>| cap.filter(|_| !self.refuses());
        let kept =
            Retention { age: self.ttl, bytes: cap(self.max_bytes), count: cap(self.max_length) };
        matches!(self.dead_letter, None | Some(DeadLetter::Nowhere)).then_some(kept)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let [ttl, unused] = [self.ttl, self.unused_ttl].map(|time| time.map(millis));
        let (attempts, overflow) =
            (self.max_attempts.map(u64::from), self.overflow.map(|o| o as u64));
        for field in [attempts, ttl, unused, self.max_length, self.max_bytes, overflow] {
            put_optional(out, field);
        }
        match &self.dead_letter {
            None => codec::put(out, 0),
            Some(DeadLetter::Nowhere) => codec::put(out, 1),
            Some(DeadLetter::Topic(name)) => {
                codec::put(out, 2);
                codec::put_bytes(out, name.as_bytes());
            }
            Some(DeadLetter::Exchange(DeadLetterExchange { name, key })) => {
                codec::put(out, 3 + u64::from(key.is_some()));
                codec::put_bytes(out, name.as_bytes());
                key.iter().for_each(|key| codec::put_bytes(out, key));
            }
        }
        codec::put(out, self.retention.is_some().into());
        self.retention.inspect(|retention| retention.encode(out));
    }

    fn decode(r: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            max_attempts: optional(r)?,
            ttl: optional(r)?.map(Duration::from_millis),
            unused_ttl: optional(r)?.map(Duration::from_millis),
            max_length: optional(r)?,
            max_bytes: optional(r)?,
            overflow: match optional(r)? {
                Some(number) => Some(Overflow::numbered(number)?),
                None => None,
            },
            dead_letter: match r.get::<u8>()? {
                0 => None,
                1 => Some(DeadLetter::Nowhere),
                2 => Some(DeadLetter::Topic(decode_name(r)?)),
                tag @ (3 | 4) => Some(DeadLetter::Exchange(DeadLetterExchange {
                    name: decode_name(r)?,
                    key: if tag == 4 { Some(r.bytes()?.into()) } else { None },
                })),
                _ => return None,
            },
            retention: if decode_flag(r)? { Some(Retention::decode(r)?) } else { None },
        })
    }

    pub(crate) fn encode_if(limits: Option<&Self>, out: &mut Vec<u8>) {
        codec::put(out, limits.is_some().into());
        limits.inspect(|limits| limits.encode(out));
    }

    pub(crate) fn decode_if(r: &mut Reader<'_>) -> Option<Option<Arc<Self>>> {
        Some(if decode_flag(r)? { Some(Self::decode(r)?.into()) } else { None })
    }
}
