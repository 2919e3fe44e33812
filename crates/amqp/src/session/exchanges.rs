//! Declaring and deleting exchanges, and binding to them.

use bytes::BytesMut;
use weirmq_access::Right;
use weirmq_engine::{Binding, Destination, Engine, ExchangeKind, ExchangeSpec};
use weirmq_wire::amqp::{Put, Table, Value, method};

use super::queues::stripped;
use super::{Call, Session};
use crate::declaration::same;
use crate::fault::{Code, Fault, Result, precondition};

pub(crate) fn no_exchange(name: &str, vhost: &str) -> Fault {
    Code::NotFound.because(format_args!("no exchange '{name}' in vhost '{vhost}'"))
}

pub(super) fn reserved(kind: &str, name: &str) -> Fault {
    Code::AccessRefused
        .because(format_args!("{kind} name '{name}' contains reserved prefix 'amq.*'"))
}

fn named(name: &str) -> Result<String> {
    let refused = || Code::AccessRefused.because("operation not permitted on the default exchange");
    Some(stripped(name)).filter(|name| !name.is_empty()).ok_or_else(refused)
}

fn check_same(asked: &ExchangeSpec, current: &ExchangeSpec, what: &str) -> Result {
    let alternate = |spec: &ExchangeSpec| spec.alternate.as_deref().unwrap_or("none").to_owned();
    same("type", what, asked.kind.name(), current.kind.name())?;
    same("durable", what, asked.durable, current.durable)?;
    same("auto_delete", what, asked.auto_delete, current.auto_delete)?;
    same("internal", what, asked.internal, current.internal)?;
    same("alternate-exchange", what, alternate(asked), alternate(current))
}

/// The same entries make the same binding, in whatever order they come.
fn sorted(arguments: Table<'_>) -> BytesMut {
    let (mut entries, mut out) = (arguments.entries().collect::<Vec<_>>(), BytesMut::new());
    entries.sort_by_key(|&(key, _)| key);
    for (key, value) in entries {
        let wide = value.as_integer().map(i64::to_be_bytes);
        out.put_entry(key, wide.as_ref().map_or(value, Value::long));
    }
    out
}

impl Session {
    /// Takes a turn at the engine. Nothing more is written until what it changed is durable.
    pub(super) fn change<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Engine, weirmq_engine::Now) -> Result<T>,
    ) -> Result<T> {
        self.node.clone().broker.with(|engine, now| {
            let outcome = work(self, engine, now)?;
            self.must_sync = self.must_sync.max(engine.confirm_point());
            Ok(outcome)
        })
    }

    pub(super) fn declare_exchange(&mut self, call: &mut Call<'_>) -> Result {
        let fields = &mut call.arguments;
        let (_, name, kind) = (fields.u16()?, &named(fields.name()?)?, fields.name()?);
        let ([passive, durable, auto_delete, internal, no_wait], arguments) =
            (fields.flags()?, fields.table()?);
        let vhost = self.terms.vhost.clone();
        let what = format!("exchange '{name}' in vhost '{vhost}'");
        self.need_any(name)?;
        self.change(|session, engine, _| {
            let current = engine.exchange(&vhost, name);
            if passive {
                return current.map(drop).ok_or_else(|| no_exchange(name, &vhost));
            }
            let Some(kind) = ExchangeKind::named(kind) else {
                return precondition(format_args!("unknown exchange type '{kind}'"));
            };
            let alternate = match arguments.get("alternate-exchange").map(Value::as_str) {
                Some(None) => {
                    return precondition(format_args!(
                        "invalid arg 'alternate-exchange' for {what}: it must be a string"
                    ));
                }
                alternate => alternate.flatten().map(Into::into),
            };
            let spec = ExchangeSpec { kind, durable, auto_delete, internal, alternate };
            match current {
                Some(current) => check_same(&spec, current, &what)?,
                None if name.starts_with("amq.") => return Err(reserved("exchange", name)),
                None => {
                    session.need(Right::Admin, name)?;
                    spec.alternate
                        .iter()
                        .try_for_each(|other| session.need(Right::Write, other))?;
                    engine.create_exchange(&vhost, name, spec);
                }
            }
            Ok(())
        })?;
        call.ok(method::EXCHANGE_DECLARE_OK, no_wait);
        Ok(())
    }

    pub(super) fn delete_exchange(&mut self, call: &mut Call<'_>) -> Result {
        let fields = &mut call.arguments;
        let (_, name, [if_unused, no_wait]) =
            (fields.u16()?, &named(fields.name()?)?, fields.flags()?);
        let vhost = self.terms.vhost.clone();
        self.need(Right::Admin, name)?;
        if name.starts_with("amq.") {
            return Err(Code::AccessRefused.because(format_args!(
                "deletion of system exchange '{name}' in vhost '{vhost}' not allowed"
            )));
        }
        self.change(|_, engine, _| {
            if if_unused && engine.is_exchange_used(&vhost, name) {
                return precondition(format_args!("exchange '{name}' in vhost '{vhost}' in use"));
            }
            engine.delete_exchange(&vhost, name);
            Ok(())
        })?;
        self.audit("exchange.delete", name);
        call.ok(method::EXCHANGE_DELETE_OK, no_wait);
        Ok(())
    }

    /// Binds or unbinds, a queue or an exchange. Unbinding what is not there succeeds.
    pub(super) fn bind(&mut self, id: u32, call: &mut Call<'_>) -> Result {
        let (is_queue, present, reply) = match id {
            method::QUEUE_BIND => (true, true, method::QUEUE_BIND_OK),
            method::QUEUE_UNBIND => (true, false, method::QUEUE_UNBIND_OK),
            method::EXCHANGE_BIND => (false, true, method::EXCHANGE_BIND_OK),
            _ => (false, false, method::EXCHANGE_UNBIND_OK),
        };
        let fields = &mut call.arguments;
        let (_, given, source, key) =
            (fields.u16()?, fields.name()?, &*named(fields.name()?)?, fields.short()?);
        let [no_wait] = if id == method::QUEUE_UNBIND { [false] } else { fields.flags()? };
        let (arguments, vhost) = (fields.table()?, self.terms.vhost.clone());
        let to = if is_queue { self.queue_name(call.channel, given)? } else { named(given)? };
        let key = if given.is_empty() && key.is_empty() { to.as_bytes() } else { key };

        self.need(Right::Read, source)?;
        self.change(|session, engine, _| {
            if !(is_queue && session.owns(&to, engine)) {
                session.need(Right::Admin, &to)?;
            }
            let destination = match is_queue {
                true => session
                    .find_queue(&to, engine)?
                    .map(|queue| Destination::Queue(queue.topic))
                    .ok_or_else(|| session.no_queue(&to)),
                false => engine
                    .exchange(&vhost, &to)
                    .map(|_| Destination::Exchange((*to).into()))
                    .ok_or_else(|| no_exchange(&to, &vhost)),
            };
            let ends = engine
                .exchange(&vhost, source)
                .ok_or_else(|| no_exchange(source, &vhost))
                .and_then(|spec| Ok((spec.kind, destination?)));
            let (kind, destination) = match ends {
                Err(_) if !present => return Ok(()),
                ends => ends?,
            };
            if kind == ExchangeKind::Headers && present {
                Binding::check_match(arguments).or_else(precondition)?;
            }
            let binding = Binding {
                source: source.into(),
                destination,
                key: key.into(),
                arguments: sorted(arguments)[..].into(),
            };
            engine.set_binding(&vhost, binding, present);
            Ok(())
        })?;
        call.ok(reply, no_wait);
        Ok(())
    }
}
