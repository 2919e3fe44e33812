//! Declaring, purging and deleting queues.

use bytes::BufMut;
use weirmq_access::Right;
use weirmq_engine::{ChannelId, Engine, Lifetime, Now, QUEUE_CHANNEL, ROOT, TopicId};
use weirmq_wire::amqp::{Put, Table, method};

use super::exchanges::reserved;
use super::publish::{REPLY_TO, reply_token};
use super::{Call, Session, Step};
use crate::declaration::{Declaration, Kind};
use crate::fault::{Code, Fault, Result, precondition};
use crate::node::generated;

#[derive(Clone, Copy)]
pub(super) struct Queue {
    pub topic: TopicId,
    /// A stream has none.
    pub channel: Option<ChannelId>,
}

impl Queue {
    /// Its consumers and its ready messages.
    fn counts(self, engine: &Engine) -> (u64, u64) {
        match self.channel {
            Some(channel) => engine.listening_and_ready(channel),
            None => (0, engine.kept(self.topic).map_or(0, |kept| kept.end - kept.start)),
        }
    }
}

/// A queue's or an exchange's name has no line breaks.
pub(super) fn stripped(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}

pub(super) fn count(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

pub(super) fn not_for_streams(what: &str) -> Fault {
    Code::NotImplemented.because(format_args!("{what} is not supported by stream queues"))
}

impl Session {
    /// An empty name stands for the last that the channel declared.
    pub(super) fn queue_name(&mut self, channel: u16, given: &str) -> Result<String> {
        let name = if given.is_empty() {
            self.channel(channel)?.last_queue.clone()
        } else {
            stripped(given)
        };
        Some(name)
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Code::NotFound.because("no previously declared queue"))
    }

    pub(super) fn described(&self, name: &str) -> String {
        format!("queue '{name}' in vhost '{}'", self.terms.vhost)
    }

    pub(super) fn no_queue(&self, name: &str) -> Fault {
        Code::NotFound.because(format_args!("no {}", self.described(name)))
    }

    fn locked(&self, name: &str) -> Fault {
        let what = self.described(name);
        Code::ResourceLocked.because(format_args!("cannot obtain exclusive access to locked {what}: it is another connection's, or was not declared exclusive"))
    }

    /// Fails if it is another connection's own.
    pub(super) fn find_queue(&self, name: &str, engine: &Engine) -> Result<Option<Queue>> {
        let Some(topic) = engine.topic_in(&self.terms.vhost, name) else { return Ok(None) };
        let (is_stream, channel) = (engine.is_stream(topic), engine.channel(topic, QUEUE_CHANNEL));
        if !is_stream && channel.is_none() {
            return Ok(None);
        }
        if self.node.claims.lock().owners.get(&topic).is_some_and(|&owner| owner != self.client.id)
        {
            return Err(self.locked(name));
        }
        Ok(Some(Queue { topic, channel: channel.filter(|_| !is_stream) }))
    }

    pub(super) fn existing_queue(&self, name: &str, engine: &Engine) -> Result<Queue> {
        self.find_queue(name, engine)?.ok_or_else(|| self.no_queue(name))
    }

    pub(super) fn declare_queue(&mut self, call: &mut Call<'_>) -> Result<Step> {
        let fields = &mut call.arguments;
        let (_, given) = (fields.u16()?, fields.name()?);
        let ([passive, durable, exclusive, auto_delete, no_wait], arguments) =
            (fields.flags()?, fields.table()?);
        let is_generated = given.is_empty() && !passive;
        let name = if is_generated {
            generated("amq.gen-")
        } else {
            self.queue_name(call.channel, given)?
        };

        let is_reply_to = |token| self.node.claims.lock().reply_tokens.contains(token);
        let (consumers, messages) =
            if name == REPLY_TO || reply_token(name.as_bytes()).is_some_and(is_reply_to) {
                (1, 0)
            } else {
                let asked = (!passive).then(|| {
                    Declaration::new(
                        [durable, exclusive, auto_delete],
                        arguments,
                        &self.described(&name),
                    )
                });
                let asked = asked.transpose()?;
                if is_generated && asked.is_some_and(|asked| asked.kind != Kind::Classic) {
                    return precondition("a quorum queue or a stream needs a name");
                }
                let counts = self.node.clone().broker.with(|engine, now| {
                    if !is_generated && !self.owns(&name, engine) {
                        self.need_any(&name)?;
                    }
                    let queue = match asked {
                        Some(asked) => {
                            self.declare(&name, is_generated, (&asked, arguments), engine, now)?
                        }
                        None => Some(self.existing_queue(&name, engine)?),
                    };
                    queue.and_then(|queue| engine.renew(queue.channel?, now));
                    if asked.is_some_and(|asked| asked.durable) {
                        self.must_sync = self.must_sync.max(engine.confirm_point());
                    }
                    Ok::<_, Fault>(queue.map(|queue| queue.counts(engine)))
                });
                let Some(counts) = counts? else { return Ok(Step::Wait) };
                counts
            };
        if !no_wait {
            call.reply(method::QUEUE_DECLARE_OK, |out| {
                out.put_short(&name);
                out.put_u32(count(messages));
                out.put_u32(count(consumers));
            });
        }
        self.channel(call.channel)?.last_queue = name;
        Ok(Step::Next)
    }

    /// After `None`, it is to be tried again once the session is signalled.
    fn declare(
        &mut self,
        name: &str,
        is_generated: bool,
        (asked, arguments): (&Declaration<'_>, Table<'_>),
        engine: &mut Engine,
        now: Now,
    ) -> Result<Option<Queue>> {
        let (found, vhost) = (self.find_queue(name, engine)?, &self.terms.vhost);
        let existing = engine.topic_in(vhost, name);
        if let Some(current) =
            found.and_then(|queue| Declaration::from_stored(engine.declaration(queue.topic)))
        {
            if asked.exclusive != current.exclusive {
                return Err(self.locked(name));
            }
            return asked.check_same(&current, &self.described(name)).map(|()| found);
        }

        if !(is_generated && asked.exclusive) {
            self.need(Right::Admin, name)?;
        }
        self.need_for_dead_letters(arguments)?;
        let lifetime = existing.and_then(|topic| engine.lifetime(topic));
        if asked.durable && lifetime.unwrap_or(Lifetime::of_topic(name)) != Lifetime::Durable {
            return precondition(format_args!(
                "{} cannot be durable: it is an ephemeral or transient topic",
                self.described(name)
            ));
        }

        // A topic that another protocol made becomes this queue, and stays as durable as it was.
        let topic = match existing {
            Some(_) if asked.exclusive => return Err(self.locked(name)),
            Some(topic) if engine.is_stream(topic) != (asked.kind == Kind::Stream) => {
                return precondition(format_args!(
                    "inequivalent arg 'x-queue-type' for {}",
                    self.described(name)
                ));
            }
            Some(topic) => topic,
            None if name.starts_with("amq.") && !is_generated => {
                return Err(reserved("queue", name));
            }
            None if !asked.durable => engine.create_topic_in(vhost, name, Lifetime::Transient, now),
            None if **vhost != *ROOT || asked.kind == Kind::Stream => {
                engine.create_topic_in(vhost, name, Lifetime::Durable, now)
            }
            None => match (self.node.topics)(name, engine, &self.signal, now) {
                Some(topic) => topic,
                None => return Ok(None),
            },
        };
        let channel =
            (asked.kind != Kind::Stream).then(|| engine.create_queue(topic, now)).flatten();
        match channel {
            Some(channel) => engine.set_rules(channel, asked.rules(), now),
            None => engine.retain(topic, asked.retention()),
        }
        engine.declare(topic, &asked.stored());
        if asked.exclusive {
            let owners = &mut self.node.claims.lock().owners;
            // Queues also end by expiry and auto-deletion. Forget those now and then.
            if self.owned.len() >= 64 && self.owned.len().is_power_of_two() {
                self.owned.retain(|&topic| {
                    !engine.declaration(topic).is_empty() || owners.remove(&topic).is_none()
                });
            }
            owners.insert(topic, self.client.id);
            self.owned.insert(topic);
        }
        Ok(Some(Queue { topic, channel }))
    }

    pub(super) fn purge_queue(&mut self, call: &mut Call<'_>) -> Result {
        let (_, given, [no_wait]) =
            (call.arguments.u16()?, call.arguments.name()?, call.arguments.flags()?);
        let name = self.queue_name(call.channel, given)?;
        let purged = self.change(|session, engine, _| {
            session.need_on_queue(Right::Admin, &name, engine)?;
            let channel = session.existing_queue(&name, engine)?.channel;
            Ok(engine.purge(channel.ok_or_else(|| not_for_streams("queue.purge"))?))
        })?;
        self.audit("queue.purge", &name);
        if !no_wait {
            call.reply(method::QUEUE_PURGE_OK, |out| out.put_u32(count(purged)));
        }
        Ok(())
    }

    /// Deleting one that is not there succeeds.
    pub(super) fn delete_queue(&mut self, call: &mut Call<'_>) -> Result {
        let (_, given, [if_unused, if_empty, no_wait]) =
            (call.arguments.u16()?, call.arguments.name()?, call.arguments.flags()?);
        let name = self.queue_name(call.channel, given)?;
        let mut is_notable = false;
        let messages = self.change(|session, engine, _| {
            session.need_on_queue(Right::Admin, &name, engine)?;
            let Some(queue) = session.find_queue(&name, engine)? else { return Ok(0) };
            let (consumers, messages) = queue.counts(engine);
            if (if_unused && consumers > 0) || (if_empty && messages > 0) {
                let why = if if_unused && consumers > 0 { "in use" } else { "not empty" };
                return precondition(format_args!("{} {why}", session.described(&name)));
            }
            match queue.channel {
                Some(_) => engine.delete_queue(queue.topic),
                None => engine.delete_topic(queue.topic),
            }
            is_notable = !session.owned.remove(&queue.topic);
            session.node.claims.lock().owners.remove(&queue.topic);
            session.last_deleted = Some(queue.topic);
            Ok(messages)
        })?;
        if is_notable {
            self.audit("queue.delete", &name);
        }
        if !no_wait {
            call.reply(method::QUEUE_DELETE_OK, |out| out.put_u32(count(messages)));
        }
        Ok(())
    }
}
