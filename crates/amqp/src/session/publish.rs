//! A publish: its method, its header and its body, checked, routed and added to a batch.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use weirmq_engine::{Message, Route, Terms};
use weirmq_wire::amqp::{
    Envelope, Properties, Property, Put, Reader, Table, method, put_body, put_content_header,
    put_method,
};

use super::{Mode, Session, not_open};
use crate::declaration::LONGEST_TTL;
use crate::fault::{Code, Fault, Result, precondition};

/// The queue that is none: consuming it asks for direct replies.
pub(super) const REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// What a connection may have in bodies that are partly there and in open transactions, unless
/// two messages may be larger.
const MOST_PARTIAL: u64 = 256 << 20;

/// The message that a channel is in the middle of.
#[derive(Default)]
pub(super) struct Incoming {
    stage: Stage,
    mandatory: bool,
    attributes: BytesMut,
    /// Only a body that takes several frames is gathered here.
    body: Vec<u8>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Header,
    Body(Plan),
}

struct Plan {
    size: usize,
    target: Target,
    terms: Terms,
}

enum Target {
    Queues(Route),
    /// By the requester's token.
    Reply(String),
}

fn unexpected(wanted: &str) -> Fault {
    Code::UnexpectedFrame.because(format_args!("expected {wanted}"))
}

impl Incoming {
    pub fn size(&self) -> u64 {
        self.body.len() as u64
    }

    #[inline]
    pub fn check_idle(&self) -> Result {
        matches!(self.stage, Stage::Idle)
            .then_some(())
            .ok_or_else(|| unexpected("the rest of a message"))
    }
}

/// The token in a direct reply's routing key.
pub(super) fn reply_token(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(REPLY_TO.as_bytes())?.strip_prefix(b".")
}

/// Whether the headers name more routing keys.
fn has_copies(headers: Table<'_>) -> Result<bool> {
    let mut found = ["CC", "BCC"].into_iter().filter_map(|name| Some((name, headers.get(name)?)));
    found.try_fold(false, |_, (name, value)| match value.as_array() {
        Some(_) => Ok(true),
        None => precondition(format_args!("invalid message: the header {name} must be an array")),
    })
}

fn expiration(text: &[u8]) -> Result<Duration> {
    let millis = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    match millis.filter(|&millis| millis <= LONGEST_TTL as u64) {
        Some(millis) => Ok(Duration::from_millis(millis)),
        None => precondition(format_args!(
            "invalid expiration '{}': it must be milliseconds, 0 to {LONGEST_TTL}",
            text.escape_ascii()
        )),
    }
}

impl Session {
    #[inline]
    pub(super) fn publish(&mut self, channel: u16, mut arguments: Reader<'_>) -> Result {
        let incoming = &mut self.channel(channel)?.incoming;
        incoming.check_idle()?;
        let (_, exchange, key) = (arguments.u16()?, arguments.short()?, arguments.short()?);
        let [mandatory, immediate] = arguments.flags()?;
        if immediate {
            return Err(Code::NotImplemented.because("immediate=true"));
        }
        incoming.attributes.clear();
        Envelope::begin(&mut incoming.attributes, exchange, key);
        (incoming.stage, incoming.mandatory) = (Stage::Header, mandatory);
        Ok(())
    }

    #[inline]
    pub(super) fn content_header(
        &mut self,
        number: u16,
        mut fields: Reader<'_>,
        available: usize,
        out: &mut BytesMut,
    ) -> Result {
        let Self { channels, node, routes, terms: agreed, .. } = self;
        let channel = channels.get_mut(&number).ok_or_else(|| not_open(number))?;
        let (class, _, size) = (fields.u16()?, fields.u16()?, fields.u64()?);
        if !matches!(channel.incoming.stage, Stage::Header)
            || u32::from(class) != method::BASIC_PUBLISH >> 16
        {
            return Err(unexpected("a method or a body, not this header"));
        }
        let most = node.options.amqp_max_message_size.as_u64();
        if size > most {
            return precondition(format_args!(
                "message size {size} is larger than configured max size {most}"
            ));
        }

        let properties = Properties::parse(fields.0)?;
        let headers = properties.headers();
        let has_copies = !headers.0.is_empty() && has_copies(Table::checked(headers.0)?)?;
        if let Some(claimed) =
            properties.get(Property::UserId).filter(|&claimed| claimed != agreed.user().as_bytes())
        {
            let (claimed, user) = (claimed.escape_ascii(), agreed.user());
            return precondition(format_args!(
                "user_id property set to '{claimed}' but authenticated user was '{user}'"
            ));
        }
        let ttl = properties.get(Property::Expiration).map(expiration).transpose()?;

        let attributes = &mut channel.incoming.attributes;
        let wants_reply = properties.get(Property::ReplyTo) == Some(REPLY_TO.as_bytes());
        let has_secret = has_copies && headers.get("BCC").is_some();
        if wants_reply || has_secret {
            let (mut changed, mut shown) = (properties, BytesMut::new());
            if wants_reply {
                let Some(address) = &channel.reply_to else {
                    return precondition("fast reply consumer does not exist");
                };
                changed = changed.with(Property::ReplyTo, Some(address.as_bytes()));
            }
            if has_secret {
                let start = attributes.split();
                Envelope::put_blind(attributes, headers);
                attributes.extend_from_slice(&start);
                headers.copy_to(&mut shown, |key| key != b"BCC");
                changed = changed.with(Property::Headers, Some(&shown));
            }
            changed.put(attributes);
        } else {
            attributes.extend_from_slice(fields.0);
        }

        let envelope = Envelope::of(attributes, "");
        let token =
            envelope.exchange().is_empty().then(|| reply_token(envelope.routing_key())).flatten();
        let target = match token.filter(|&token| node.claims.lock().reply_tokens.contains(token)) {
            Some(token) => Target::Reply(String::from_utf8_lossy(token).into()),
            None => Target::Queues(routes.find(node, agreed, &envelope, has_copies, headers)?),
        };
        let terms = Terms { ttl, priority: properties.priority() };
        channel.incoming.stage = Stage::Body(Plan { size: size as usize, target, terms });
        if size == 0 { self.content_body(number, &[], available, out) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn content_body(
        &mut self,
        number: u16,
        piece: &[u8],
        available: usize,
        out: &mut BytesMut,
    ) -> Result {
        let Self { channels, node, batch, partial, terms: agreed, .. } = self;
        let channel = channels.get_mut(&number).ok_or_else(|| not_open(number))?;
        let Incoming { stage, mandatory, attributes, body: earlier } = &mut channel.incoming;
        let Stage::Body(plan) = std::mem::take(stage) else {
            return Err(unexpected("a method or a header, not a body"));
        };
        let most = MOST_PARTIAL.max(2 * node.options.amqp_max_message_size.as_u64());
        if *partial + piece.len() as u64 > most {
            let why =
                format_args!("unfinished messages and transactions are over {} MiB", most >> 20);
            return Err(Code::ResourceError.because(why));
        }
        let gathered;
        let body = match (earlier.len() + piece.len()).cmp(&plan.size) {
            std::cmp::Ordering::Greater => {
                return Err(Code::FrameError.because("a body is longer than its header says"));
            }
            std::cmp::Ordering::Less => {
                earlier.extend_from_slice(piece);
                (*partial, *stage) = (*partial + piece.len() as u64, Stage::Body(plan));
                return Ok(());
            }
            std::cmp::Ordering::Equal if earlier.is_empty() => piece,
            std::cmp::Ordering::Equal => {
                *partial -= earlier.len() as u64;
                earlier.extend_from_slice(piece);
                gathered = std::mem::take(earlier);
                &gathered
            }
        };

        let (mut ticket, mut in_transaction) = (None, None);
        let (batch, returns) = match &mut channel.mode {
            Mode::Plain => (batch, out),
            Mode::Confirm(last) => {
                *last += 1;
                batch.add_ticket(*ticket.insert((number, *last)));
                (batch, out)
            }
            Mode::Transaction(transaction) => {
                in_transaction = Some(&mut transaction.size);
                (&mut transaction.batch, &mut transaction.returns)
            }
        };
        let before = batch.size() + returns.len() as u64;
        match plan.target {
            Target::Queues(route) if route.queues.is_empty() => {
                if *mandatory {
                    put_return(returns, number, attributes, body, agreed.frame_max);
                }
            }
            Target::Queues(route) => {
                batch.add(route, plan.terms, Message { attributes, body }, ticket, available)
            }
            Target::Reply(token) => {
                let mut reply = BytesMut::with_capacity(4 + attributes.len() + body.len());
                reply.put_long(&attributes);
                reply.extend_from_slice(body);
                batch.add_reply(token, reply.freeze());
            }
        }
        if let Some(size) = in_transaction {
            let added = batch.size() + returns.len() as u64 - before;
            (*size, *partial) = (*size + added, *partial + added);
        }
        Ok(())
    }
}

fn put_return(out: &mut BytesMut, channel: u16, attributes: &[u8], body: &[u8], frame_max: usize) {
    const NO_ROUTE: u16 = 312;
    let envelope = Envelope::of(attributes, "");
    let (address, properties) = envelope.split();
    put_method(out, channel, method::BASIC_RETURN, |out| {
        out.put_u16(NO_ROUTE);
        out.put_short("NO_ROUTE");
        out.extend_from_slice(address);
    });
    put_content_header(out, channel, body.len(), properties);
    put_body(out, channel, body, frame_max);
}
