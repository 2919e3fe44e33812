//! A connection's bytes, turned into checked actions. Neighbours that the engine can take as one
//! are merged: PUBs to one topic, and the same settlement of consecutive ids.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use weirmq_access::{Client, Need, Pass, Right};
use weirmq_engine::{LeaseTerms, MessageId, ROOT, Runs, Settlement};
use weirmq_wire::nsq::{ID_LEN, Identify, MAGIC, parse_id};

use super::command::{Command, Fatal, Publish, settle_verb, shown};
use super::identify::{Terms, Upgrade};
use crate::members::{Members, length};
use crate::node::Node;
use crate::options::TlsRequired;

const MAX_LINE: usize = 16 << 10;

/// What the engine is to do, or the client be told, in the order asked.
pub(super) enum Action {
    /// `commands` is how many OKs it earns.
    Publish {
        topic: Arc<str>,
        how: Publish,
        runs: Runs,
        commands: u32,
    },
    Subscribe {
        topic: String,
        channel: String,
        terms: LeaseTerms,
        sample_rate: u8,
    },
    Window(u64),
    Settle {
        ids: Range<MessageId>,
        settlement: Settlement,
    },
    /// Settling an id that this server cannot have given out.
    SettleUnknown {
        id: [u8; ID_LEN],
        settlement: Settlement,
    },
    Respond(Vec<u8>),
    /// Closes the connection, after an error frame if there is one.
    Close(Option<Fatal>),
}

/// Work that has to be awaited before the next command can be read.
pub(super) enum Errand {
    Upgrade(Upgrade),
    /// With the secret.
    Authenticate(Vec<u8>),
    Renew(Pass),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Init,
    Subscribed,
    Closing,
}

enum Expect {
    Magic,
    Line,
    Identify,
    Auth,
    Message(Publish),
    BatchLength,
    Batch(Box<Members>),
    /// The connection is closing.
    Nothing,
}

pub(super) struct Reader {
    expect: Expect,
    state: State,
    pub terms: Terms,
    pub upgraded: Upgrade,
    pass: Option<Pass>,
    /// That of the last publish, which the pass allowed.
    topic: Arc<str>,
    pub actions: VecDeque<Action>,
    pub errand: Option<Errand>,
}

impl Reader {
    pub fn new(node: &Node) -> Self {
        Self {
            expect: Expect::Magic,
            state: State::Init,
            terms: Terms::new(node),
            upgraded: Upgrade::default(),
            pass: None,
            topic: Arc::default(),
            actions: VecDeque::new(),
            errand: None,
        }
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self.expect, Expect::Magic)
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.expect, Expect::Nothing)
    }

    /// Reads no more. What was read before is still carried out.
    pub fn close(&mut self, error: Option<Fatal>) {
        if !self.is_closed() {
            (self.expect, self.errand) = (Expect::Nothing, None);
            self.actions.push_back(Action::Close(error));
        }
    }

    /// The client has sent its last byte.
    pub fn end_of_input(&mut self) {
        let cut = |code, verb| Fatal::new(code, format_args!("{verb} body is cut short"));
        self.close(match &self.expect {
            Expect::Magic | Expect::Line | Expect::Nothing => None,
            Expect::Identify => Some(cut("E_BAD_BODY", "IDENTIFY")),
            Expect::Auth => Some(cut("E_BAD_BODY", "AUTH")),
            Expect::BatchLength => Some(cut("E_BAD_BODY", "MPUB")),
            Expect::Message(how) => Some(cut("E_BAD_MESSAGE", how.verb())),
            Expect::Batch(members) => Some(members.cut_short().into()),
        });
    }

    pub fn admit(&mut self, pass: Pass, client: &Client) {
        client.hold_only(&pass);
        (self.pass, self.topic) = (Some(pass), Arc::default());
    }

    /// Reads what it can of `input`, and returns how many bytes that was.
    pub fn read(&mut self, input: &[u8], node: &Node, client: &Client) -> usize {
        let mut rest = input;
        while self.errand.is_none() {
            match self.step(&mut rest, node, client) {
                Ok(true) => {}
                Ok(false) => break,
                Err(fatal) => self.close(Some(fatal)),
            }
        }
        input.len() - rest.len()
    }

    /// Reads one part of a command, and says whether it was all there.
    fn step(&mut self, input: &mut &[u8], node: &Node, client: &Client) -> Result<bool, Fatal> {
        let options = &node.options;
        let bad_body =
            |verb| move |why| Fatal::new("E_BAD_BODY", format_args!("{verb} body {why}"));
        match &mut self.expect {
            Expect::Nothing => return Ok(false),
            Expect::Magic => match input.split_off(..MAGIC.len()) {
                None => return Ok(false),
                Some(magic) if magic == MAGIC => {}
                Some(_) => return Err(Fatal("E_BAD_PROTOCOL".into())),
            },
            Expect::Line => return self.line(input, node, client),
            Expect::Identify => {
                let body = body(input, options.max_body_size, "max-body-size");
                let Some(json) = body.map_err(bad_body("IDENTIFY"))? else { return Ok(false) };
                self.identify(json, node, client)?;
            }
            Expect::Auth => {
                let body = body(input, options.max_body_size, "max-body-size");
                let Some(secret) = body.map_err(bad_body("AUTH"))? else { return Ok(false) };
                if self.pass.as_ref().is_some_and(|pass| pass.user().is_some()) {
                    return Err(Fatal::invalid("AUTH was already sent"));
                }
                self.errand = Some(Errand::Authenticate(secret.into()));
            }
            &mut Expect::Message(how) => {
                let available = input.len();
                let body = body(input, options.max_msg_size, "max-msg-size").map_err(|why| {
                    Fatal::new("E_BAD_MESSAGE", format_args!("{} message {why}", how.verb()))
                });
                let Some(body) = body? else { return Ok(false) };
                self.publish_one(how, body, available);
            }
            Expect::BatchLength => {
                // Clients disagree on what it counts, so the members decide where the batch ends.
                let Some((prefix, rest)) = input.split_first_chunk() else { return Ok(false) };
                length(*prefix, options.max_body_size, "max-body-size")
                    .map_err(bad_body("MPUB"))?;
                (*input, self.expect) = (rest, Expect::Batch(Box::default()));
                return Ok(true);
            }
            Expect::Batch(members) => {
                if !members.read(input, options)? {
                    return Ok(false);
                }
                let (topic, runs) = (self.topic.clone(), std::mem::take(&mut members.runs));
                self.actions.push_back(Action::Publish {
                    topic,
                    how: Publish::Mpub,
                    runs,
                    commands: 1,
                });
            }
        }
        self.expect = Expect::Line;
        Ok(true)
    }

    fn line(&mut self, input: &mut &[u8], node: &Node, client: &Client) -> Result<bool, Fatal> {
        if self.state != State::Init {
            self.finishes(input);
        }
        let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE)]) else {
            if input.len() >= MAX_LINE {
                tracing::warn!("closing {}: a command line is over 16 KiB", client.peer);
                self.close(None);
            }
            return Ok(false);
        };
        let line = input[..end].strip_suffix(b"\r").unwrap_or(&input[..end]);
        if node.options.tls_required != TlsRequired::False && !self.upgraded.tls {
            let verb = line.split(|&byte| byte == b' ').next().unwrap_or_default();
            if verb != b"IDENTIFY" {
                return Err(Fatal::invalid(format_args!(
                    "cannot {} in current state (TLS required)",
                    shown(verb)
                )));
            }
        }
        self.command(Command::parse(line, &node.options)?, node, client)?;
        // A command that waits for an errand is read again after it.
        if self.errand.is_none() {
            *input = &input[end + 1..];
        }
        Ok(true)
    }

    /// Most of what a consumer sends is plain FINs, which need no search for words or line ends.
    fn finishes(&mut self, input: &mut &[u8]) {
        while let Some(rest) = input.strip_prefix(b"FIN ")
            && let Some((id, [b'\n', rest @ ..])) = rest.split_first_chunk()
            && let Some(id) = known_id(id)
        {
            self.settle(id, Settlement::Finish);
            *input = rest;
        }
    }

    #[inline]
    fn settle(&mut self, id: MessageId, settlement: Settlement) {
        match self.actions.back_mut() {
            Some(Action::Settle { ids, settlement: same })
                if ids.end == id && *same == settlement =>
            {
                ids.end += 1;
            }
            _ => self.actions.push_back(Action::Settle { ids: id..id + 1, settlement }),
        }
    }

    fn command(&mut self, command: Command<'_>, node: &Node, client: &Client) -> Result<(), Fatal> {
        let state = self.state;
        let only_if = |allowed: bool, verb: &str| {
            let why = || Fatal::invalid(format_args!("cannot {verb} in current state"));
            allowed.then_some(()).ok_or_else(why)
        };
        match command {
            Command::Nop => {}
            Command::Identify => {
                only_if(state == State::Init, "IDENTIFY")?;
                self.expect = Expect::Identify;
            }
            Command::Auth => {
                only_if(state == State::Init, "AUTH")?;
                self.expect = Expect::Auth;
            }
            Command::Publish { topic, how } => {
                if self.authorize(how.verb(), topic, "", node, client)? {
                    if *self.topic != *topic {
                        self.topic = topic.into();
                    }
                    self.expect = if how == Publish::Mpub {
                        Expect::BatchLength
                    } else {
                        Expect::Message(how)
                    };
                }
            }
            Command::Sub { topic, channel } => {
                only_if(state == State::Init, "SUB")?;
                if self.terms.heartbeat.is_none() {
                    return Err(Fatal::invalid("SUB needs heartbeats, which IDENTIFY turned off"));
                }
                if self.authorize("SUB", topic, channel, node, client)? {
                    let Terms { msg_timeout: timeout, sample_rate, .. } = self.terms;
                    let (max_timeout, may_rest) =
                        (node.options.max_msg_timeout, self.terms.buffers());
                    let terms = LeaseTerms { timeout, max_timeout, may_rest, rank: 0 };
                    let (topic, channel) = (topic.into(), channel.into());
                    self.actions.push_back(Action::Subscribe {
                        topic,
                        channel,
                        terms,
                        sample_rate,
                    });
                    self.state = State::Subscribed;
                }
            }
            Command::Rdy(_) if state == State::Closing => {}
            Command::Rdy(count) => {
                only_if(state == State::Subscribed, "RDY")?;
                let most = node.options.max_rdy_count;
                if count > most {
                    let why = format_args!(
                        "RDY count {count} is out of range 0-{most} (--max-rdy-count)"
                    );
                    return Err(Fatal::invalid(why));
                }
                self.actions.push_back(Action::Window(count));
            }
            Command::Settle { id, settlement } => {
                only_if(state != State::Init, settle_verb(settlement))?;
                match known_id(&id) {
                    Some(id) => self.settle(id, settlement),
                    None => self.actions.push_back(Action::SettleUnknown { id, settlement }),
                }
            }
            Command::Cls => {
                only_if(state == State::Subscribed, "CLS")?;
                self.actions.extend([Action::Window(0), Action::Respond(b"CLOSE_WAIT".into())]);
                self.state = State::Closing;
                client.details.lock().closing = true;
            }
        }
        Ok(())
    }

    /// `false` if the pass has to be renewed first. A publish has no `channel`.
    fn authorize(
        &mut self,
        verb: &str,
        topic: &str,
        channel: &str,
        node: &Node,
        client: &Client,
    ) -> Result<bool, Fatal> {
        if self.pass.is_none()
            && let Some(anonymous) = node.gate.anonymous()
        {
            self.admit(anonymous, client);
        }
        let Some(pass) = &self.pass else {
            return Err(Fatal::new("E_AUTH_FIRST", format_args!("send AUTH before {verb}")));
        };
        if pass.has_expired() {
            self.errand = Some(Errand::Renew(pass.clone()));
            return Ok(false);
        }
        let need = match channel {
            "" if *self.topic == *topic => return Ok(true),
            "" => Need::On(Right::Write, ROOT, topic),
            _ => Need::Channel(topic, channel),
        };
        pass.check(need).map(|()| true).map_err(|why| Fatal::new("E_UNAUTHORIZED", why))
    }

    /// `available` is how many bytes were waiting, which bounds how many more could be merged.
    fn publish_one(&mut self, how: Publish, body: &[u8], available: usize) {
        if let Some(Action::Publish { topic, how: same, runs, commands }) = self.actions.back_mut()
            && *same == how
            && Arc::ptr_eq(topic, &self.topic)
        {
            runs.push_expecting(body, available);
            *commands += 1;
        } else {
            let (topic, runs) = (self.topic.clone(), Runs::from_iter([body]));
            self.actions.push_back(Action::Publish { topic, how, runs, commands: 1 });
        }
    }

    fn identify(&mut self, json: &[u8], node: &Node, client: &Client) -> Result<(), Fatal> {
        let asked = Identify::parse(json).map_err(|why| {
            Fatal::new("E_BAD_BODY", format_args!("IDENTIFY body is not valid: {why}"))
        })?;
        let (response, upgrade) = self.terms.negotiate(&asked, node)?;
        if upgrade != Upgrade::default() {
            if self.upgraded.compression.is_some() || (upgrade.tls && self.upgraded.tls) {
                return Err(Fatal::new("E_IDENTIFY_FAILED", "this connection is already upgraded"));
            }
            self.errand = Some(Errand::Upgrade(upgrade));
        }
        self.actions.push_back(Action::Respond(response));

        let details = &mut *client.details.lock();
        details.identify(&asked.client_id, &asked.hostname, &asked.user_agent);
        details.sample_rate = self.terms.sample_rate;
        Ok(())
    }
}

/// `None` for an id that this server cannot have given out.
#[inline]
fn known_id(id: &[u8; ID_LEN]) -> Option<MessageId> {
    parse_id(id).filter(|&id| id < MessageId::MAX)
}

/// A length and that many bytes, once they are all there. The length is judged at once.
fn body<'a>(input: &mut &'a [u8], limit: u64, flag: &str) -> Result<Option<&'a [u8]>, String> {
    let Some((prefix, rest)) = input.split_first_chunk() else { return Ok(None) };
    let Some((body, rest)) = rest.split_at_checked(length(*prefix, limit, flag)?) else {
        return Ok(None);
    };
    *input = rest;
    Ok(Some(body))
}
