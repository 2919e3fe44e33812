//! A command's line, and the errors that end a connection.

use std::fmt::Display;
use std::time::Duration;

use weirmq_engine::Settlement;
use weirmq_wire::nsq::{ID_LEN, NAME_RULE, is_valid_name};

use crate::Options;
use crate::members::BadBatch;

/// An error frame's text: a code, a space and the cause. The connection closes after it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Fatal(pub String);

impl Fatal {
    pub fn new(code: &str, why: impl Display) -> Self {
        Self(format!("{code} {why}"))
    }

    pub fn invalid(why: impl Display) -> Self {
        Self::new("E_INVALID", why)
    }
}

impl From<BadBatch> for Fatal {
    fn from(bad: BadBatch) -> Self {
        match bad {
            BadBatch::Body(why) => Self::new("E_BAD_BODY", format_args!("MPUB {why}")),
            BadBatch::Message(why) => Self::new("E_BAD_MESSAGE", format_args!("MPUB {why}")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Publish {
    Pub,
    Mpub,
    Dpub(Duration),
}

impl Publish {
    pub fn delay(self) -> Duration {
        if let Self::Dpub(delay) = self { delay } else { Duration::ZERO }
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Pub => "PUB",
            Self::Mpub => "MPUB",
            Self::Dpub(_) => "DPUB",
        }
    }
}

pub(super) fn settle_verb(settlement: Settlement) -> &'static str {
    match settlement {
        Settlement::Finish => "FIN",
        Settlement::Touch => "TOUCH",
        _ => "REQ",
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Command<'a> {
    Identify,
    Auth,
    Sub { topic: &'a str, channel: &'a str },
    Publish { topic: &'a str, how: Publish },
    Rdy(u64),
    Settle { id: [u8; ID_LEN], settlement: Settlement },
    Cls,
    Nop,
}

impl<'a> Command<'a> {
    /// `line` is without its line ending.
    pub fn parse(line: &'a [u8], options: &Options) -> Result<Self, Fatal> {
        let mut words = line.split(|&byte| byte == b' ');
        let verb = words.next().unwrap_or_default();
        let mut next = |what: &str| {
            words.next().ok_or_else(|| Fatal::invalid(format_args!("{} needs {what}", shown(verb))))
        };
        Ok(match verb {
            b"FIN" => Self::Settle { id: id(next("an id")?)?, settlement: Settlement::Finish },
            b"TOUCH" => Self::Settle { id: id(next("an id")?)?, settlement: Settlement::Touch },
            b"REQ" => {
                let id = id(next("an id")?)?;
                let delay = Duration::from_millis(number(next("a delay")?, "REQ delay")?);
                Self::Settle {
                    id,
                    settlement: Settlement::Requeue(delay.min(options.max_req_timeout)),
                }
            }
            b"PUB" => Self::Publish { topic: topic(verb, next("a topic")?)?, how: Publish::Pub },
            b"MPUB" => Self::Publish { topic: topic(verb, next("a topic")?)?, how: Publish::Mpub },
            b"DPUB" => {
                let (name, delay) = (next("a topic")?, next("a delay")?);
                let (topic, delay) = (topic(verb, name)?, number(delay, "DPUB delay")?);
                let most = options.max_req_timeout.as_millis();
                if u128::from(delay) > most {
                    let why = format_args!(
                        "DPUB delay {delay} is out of range 0-{most} (--max-req-timeout)"
                    );
                    return Err(Fatal::invalid(why));
                }
                Self::Publish { topic, how: Publish::Dpub(Duration::from_millis(delay)) }
            }
            b"RDY" => Self::Rdy(words.next().map_or(Ok(1), |count| number(count, "RDY count"))?),
            b"SUB" => {
                let (topic_name, channel) = (next("a topic")?, next("a channel")?);
                let topic = topic(verb, topic_name)?;
                Self::Sub { topic, channel: name(verb, channel, "E_BAD_CHANNEL", "channel")? }
            }
            b"NOP" => Self::Nop,
            b"CLS" => Self::Cls,
            b"IDENTIFY" => Self::Identify,
            b"AUTH" if words.next().is_none() => Self::Auth,
            b"AUTH" => {
                return Err(Fatal::invalid("AUTH takes its secret as a body, not on the line"));
            }
            _ => return Err(Fatal::invalid(format_args!("invalid command {}", shown(verb)))),
        })
    }
}

/// A client's word, safe to log.
pub(crate) fn shown(word: &[u8]) -> impl Display {
    word[..word.len().min(80)].escape_ascii()
}

fn topic<'a>(verb: &[u8], word: &'a [u8]) -> Result<&'a str, Fatal> {
    name(verb, word, "E_BAD_TOPIC", "topic")
}

fn name<'a>(verb: &[u8], word: &'a [u8], code: &str, kind: &str) -> Result<&'a str, Fatal> {
    str::from_utf8(word).ok().filter(|name| is_valid_name(name)).ok_or_else(|| {
        let (verb, word) = (shown(verb), shown(word));
        Fatal::new(code, format_args!("{verb} {kind} name \"{word}\" is not valid: {NAME_RULE}"))
    })
}

fn id(word: &[u8]) -> Result<[u8; ID_LEN], Fatal> {
    let why = |_| Fatal::invalid(format_args!("message id \"{}\" is not 16 bytes", shown(word)));
    word.try_into().map_err(why)
}

/// Digits only. As in nsqd, none at all is 0.
fn number(word: &[u8], what: &str) -> Result<u64, Fatal> {
    let digit = |sum: u64, byte: &u8| {
        byte.is_ascii_digit().then(|| sum.saturating_mul(10).saturating_add((byte - b'0').into()))
    };
    let why = || Fatal::invalid(format_args!("{what} \"{}\" is not a number", shown(word)));
    word.iter().try_fold(0, digit).ok_or_else(why)
}
