//! How a queue is declared: its flags and arguments, checked, compared and turned into the engine's
//! rules.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use weirmq_engine::{ChannelRules, DeadLetterExchange, Overflow, Retention};
use weirmq_wire::amqp::{Put, Table, Value, age};

use crate::fault::{Result, precondition};

/// Ten years, in milliseconds.
pub(crate) const LONGEST_TTL: i64 = 315_360_000_000;

/// The numbers are part of the stored format, and are bits so that they can make sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Classic = 1,
    Quorum = 2,
    Stream = 4,
}

const KINDS: [(Kind, &str); 3] =
    [(Kind::Classic, "classic"), (Kind::Quorum, "quorum"), (Kind::Stream, "stream")];
const CLASSIC: u8 = Kind::Classic as u8;
const QUORUM: u8 = Kind::Quorum as u8;
const STREAM: u8 = Kind::Stream as u8;

impl Kind {
    fn name(self) -> &'static str {
        KINDS.into_iter().find(|known| known.0 == self).map_or("", |known| known.1)
    }
}

enum Form {
    Integer(i64, i64),
    Flag,
    /// Up to 255 bytes.
    Name,
    OneOf(&'static [&'static str]),
    Age,
}

const COUNT: Form = Form::Integer(0, i64::MAX);

/// The arguments that are compared when a queue is declared again, and the kinds that take each.
/// Those after `x-max-age` tune RabbitMQ's storage or placement, and have no effect.
const KNOWN: [(&str, u8, Form); 24] = [
    ("x-message-ttl", CLASSIC | QUORUM, Form::Integer(0, LONGEST_TTL)),
    ("x-expires", CLASSIC | QUORUM, Form::Integer(1, LONGEST_TTL)),
    ("x-max-length", CLASSIC | QUORUM, COUNT),
    ("x-max-length-bytes", CLASSIC | QUORUM | STREAM, COUNT),
    (
        "x-overflow",
        CLASSIC | QUORUM,
        Form::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]),
    ),
    ("x-max-priority", CLASSIC, Form::Integer(0, 255)),
    ("x-dead-letter-exchange", CLASSIC | QUORUM, Form::Name),
    ("x-dead-letter-routing-key", CLASSIC | QUORUM, Form::Name),
    ("x-single-active-consumer", CLASSIC | QUORUM, Form::Flag),
    ("x-delivery-limit", QUORUM, Form::Integer(i64::MIN, i64::MAX)),
    ("x-consumer-timeout", CLASSIC | QUORUM, Form::Integer(1, LONGEST_TTL)),
    ("x-max-age", STREAM, Form::Age),
    ("x-dead-letter-strategy", QUORUM, Form::OneOf(&["at-most-once", "at-least-once"])),
    ("x-queue-mode", CLASSIC, Form::OneOf(&["default", "lazy"])),
    ("x-queue-version", CLASSIC, Form::Integer(1, 2)),
    ("x-queue-master-locator", CLASSIC, Form::Name),
    (
        "x-queue-leader-locator",
        CLASSIC | QUORUM | STREAM,
        Form::OneOf(&["client-local", "balanced", "random", "least-leaders"]),
    ),
    ("x-quorum-initial-group-size", QUORUM, COUNT),
    ("x-quorum-target-group-size", QUORUM, COUNT),
    ("x-max-in-memory-length", QUORUM, COUNT),
    ("x-max-in-memory-bytes", QUORUM, COUNT),
    ("x-initial-cluster-size", STREAM, COUNT),
    ("x-stream-max-segment-size-bytes", STREAM, COUNT),
    ("x-stream-filter-size-bytes", STREAM, COUNT),
];

impl Form {
    /// Gives what is wrong, if anything.
    fn fault(&self, value: Value<'_>) -> Option<String> {
        let (good, wanted) = match self {
            Self::Integer(least, most) => (
                value.as_integer().is_some_and(|n| (*least..=*most).contains(&n)),
                format!("an integer from {least} to {most}"),
            ),
            Self::Flag => (value.as_bool().is_some(), "a boolean".into()),
            Self::Name => (
                value.as_str().is_some_and(|name| name.len() <= 255),
                "a string of 255 bytes at most".into(),
            ),
            Self::OneOf(words) => (
                value.as_str().is_some_and(|word| words.contains(&word)),
                format!("one of {}", words.join(", ")),
            ),
            Self::Age => (
                value.as_str().and_then(age).is_some(),
                "a number and one of Y, M, D, h, m, s".into(),
            ),
        };
        (!good).then(|| format!("it must be {wanted}"))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Declaration<'a> {
    pub kind: Kind,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    arguments: Table<'a>,
}

impl<'a> Declaration<'a> {
    /// `what` names the queue in a fault.
    pub fn new(
        [durable, exclusive, auto_delete]: [bool; 3],
        arguments: Table<'a>,
        what: &str,
    ) -> Result<Self> {
        let invalid = |key: &str, why: &str| format!("invalid arg '{key}' for {what}: {why}");
        let asked = arguments.get("x-queue-type").map_or(Some("classic"), Value::as_str);
        let Some((kind, kind_name)) = KINDS.into_iter().find(|&(_, name)| Some(name) == asked)
        else {
            return precondition(invalid(
                "x-queue-type",
                "it must be one of classic, quorum, stream",
            ));
        };
        for (key, kinds, form) in &KNOWN {
            let Some(value) = arguments.get(key) else { continue };
            let misplaced =
                (kinds & kind as u8 == 0).then(|| format!("a {kind_name} queue does not take it"));
            if let Some(why) = form.fault(value).or(misplaced) {
                return precondition(invalid(key, &why));
            }
        }
        if arguments.get("x-dead-letter-routing-key").is_some()
            && arguments.get("x-dead-letter-exchange").is_none()
        {
            return precondition(invalid(
                "x-dead-letter-routing-key",
                "it needs x-dead-letter-exchange",
            ));
        }
        let forbidden = [
            (exclusive, "exclusive-owner"),
            (auto_delete, "auto-delete"),
            (!durable, "non-durable"),
        ];
        if let Some((_, property)) =
            forbidden.into_iter().find(|&(set, _)| set && kind != Kind::Classic)
        {
            return precondition(format_args!("invalid property '{property}' for {what}"));
        }
        Ok(Self { kind, durable: durable && !exclusive, exclusive, auto_delete, arguments })
    }

    /// The kind, three flags, and the known arguments.
    pub fn stored(&self) -> BytesMut {
        let mut out = BytesMut::new();
        out.put_slice(&[
            self.kind as u8,
            self.durable.into(),
            self.exclusive.into(),
            self.auto_delete.into(),
        ]);
        self.arguments.copy_to(&mut out, |key| KNOWN.iter().any(|known| known.0.as_bytes() == key));
        out
    }

    /// `None` for a queue that another protocol made.
    pub fn from_stored(stored: &'a [u8]) -> Option<Self> {
        let (&[kind, durable, exclusive, auto_delete], arguments) = stored.split_first_chunk()?;
        let (kind, _) = KINDS.into_iter().find(|&(known, _)| known as u8 == kind)?;
        Some(Self {
            kind,
            durable: durable == 1,
            exclusive: exclusive == 1,
            auto_delete: auto_delete == 1,
            arguments: Table(arguments),
        })
    }

    /// With its kind among them.
    pub fn all_arguments(&self) -> BytesMut {
        let mut out = BytesMut::from(self.arguments.0);
        out.put_entry("x-queue-type", Value::text(self.kind.name()));
        out
    }

    pub fn check_same(&self, current: &Declaration<'_>, what: &str) -> Result {
        same("durable", what, self.durable, current.durable)?;
        same("auto_delete", what, self.auto_delete, current.auto_delete)?;
        same("x-queue-type", what, self.kind.name(), current.kind.name())?;
        let shown = |arguments: Table<'_>, key| {
            arguments.get(key).map_or("none".into(), |value| format!("'{value}'"))
        };
        KNOWN.iter().try_for_each(|(key, ..)| {
            differ(key, what, shown(self.arguments, key), shown(current.arguments, key))
        })
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.arguments.get(key)?.as_integer()?.try_into().ok()
    }

    pub fn millis(&self, key: &str) -> Option<Duration> {
        self.number(key).map(Duration::from_millis)
    }

    fn text(&self, key: &str) -> Option<&'a str> {
        self.arguments.get(key)?.as_str()
    }

    pub fn rules(&self) -> ChannelRules {
        let key = self.text("x-dead-letter-routing-key").map(|key| key.as_bytes().into());
        ChannelRules {
            due_to_tail: true,
            prompt_expiry: true,
            single_active: self.arguments.get("x-single-active-consumer").and_then(Value::as_bool)
                == Some(true),
            ttl: self.millis("x-message-ttl"),
            unused_ttl: self.millis("x-expires"),
            max_length: self.number("x-max-length"),
            max_bytes: self.number("x-max-length-bytes"),
            overflow: match self.text("x-overflow") {
                Some("reject-publish") => Overflow::Refuse,
                Some("reject-publish-dlx") => Overflow::RefuseAndDeadLetter,
                _ => Overflow::DropHead,
            },
            // The limit counts redeliveries.
            max_attempts: self
                .number("x-delivery-limit")
                .and_then(|limit| (limit + 1).try_into().ok()),
            dead_letter: self
                .text("x-dead-letter-exchange")
                .map(|name| DeadLetterExchange { name: name.into(), key }),
            priorities: match self.kind {
                // It has two: up to 4, and above.
                Kind::Quorum => (1, 5),
                _ => (self.number("x-max-priority").unwrap_or(0) as u8, 1),
            },
        }
    }

    pub fn retention(&self) -> Retention {
        Retention {
            age: self.text("x-max-age").and_then(age),
            bytes: self.number("x-max-length-bytes"),
            count: None,
        }
    }
}

/// Checks one property of something that is declared again.
pub(crate) fn same<T: std::fmt::Display>(key: &str, what: &str, received: T, current: T) -> Result {
    differ(key, what, format!("'{received}'"), format!("'{current}'"))
}

fn differ(key: &str, what: &str, received: String, current: String) -> Result {
    if received == current {
        return Ok(());
    }
    precondition(format_args!(
        "inequivalent arg '{key}' for {what}: received {received} but current is {current}"
    ))
}
