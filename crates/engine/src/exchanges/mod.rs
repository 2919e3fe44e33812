//! One namespace's exchanges and bindings, and the way of a message through them.
//!
//! Invariant: a binding's source and destination exist.

mod patterns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use patterns::Patterns;
use weirmq_store::codec::{self, Reader};
use weirmq_wire::amqp::{Table, Value};

use crate::ids::TopicId;
use crate::record::{decode_flag, decode_name};

/// The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct = 0,
    Fanout = 1,
    Topic = 2,
    Headers = 3,
}

impl ExchangeKind {
    pub fn name(self) -> &'static str {
        ["direct", "fanout", "topic", "headers"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Direct, Self::Fanout, Self::Topic, Self::Headers]
            .into_iter()
            .find(|kind| kind.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExchangeSpec {
    pub kind: ExchangeKind,
    /// Only remembered: every exchange outlasts a restart.
    pub durable: bool,
    /// It goes with the last binding from it.
    pub auto_delete: bool,
    /// Only other exchanges may send to it.
    pub internal: bool,
    /// The exchange that takes what this one has no binding for.
    pub alternate: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(TopicId),
    Exchange(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub source: Arc<str>,
    pub destination: Destination,
    pub key: Arc<[u8]>,
    /// A table's entries, in order of key. A headers exchange matches on them.
    pub arguments: Arc<[u8]>,
}

#[derive(Clone)]
struct Exchange {
    spec: ExchangeSpec,
    by_key: BTreeMap<Arc<[u8]>, BTreeSet<Arc<Binding>>>,
    patterns: Patterns,
}

#[derive(Clone, Default)]
pub(crate) struct Exchanges {
    by_name: BTreeMap<Arc<str>, Exchange>,
    by_destination: BTreeMap<Destination, BTreeSet<Arc<Binding>>>,
}

impl Exchanges {
    pub fn spec(&self, name: &str) -> Option<&ExchangeSpec> {
        Some(&self.by_name.get(name)?.spec)
    }

    pub fn specs(&self) -> impl Iterator<Item = (&Arc<str>, &ExchangeSpec)> {
        self.by_name.iter().map(|(name, exchange)| (name, &exchange.spec))
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.by_destination.values().flatten()
    }

    pub fn bindings_to(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        self.by_destination.get(destination).into_iter().flatten()
    }

    pub fn has(&self, binding: &Binding) -> bool {
        self.by_destination.get(&binding.destination).is_some_and(|all| all.contains(binding))
    }

    /// Whether any binding starts from it.
    pub fn is_used(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|exchange| !exchange.by_key.is_empty())
    }

    /// Makes the exchange anew, or removes it. Either way, its bindings go.
    pub fn set(&mut self, name: &Arc<str>, spec: Option<&ExchangeSpec>) {
        self.unbind_all(&Destination::Exchange(name.clone()));
        let own = self.by_name.remove(name).into_iter().flat_map(|old| old.by_key.into_values());
        own.flatten().for_each(|binding| self.unbind(&binding));
        if let Some(spec) = spec.cloned() {
            let new = Exchange { spec, by_key: BTreeMap::new(), patterns: Patterns::default() };
            self.by_name.insert(name.clone(), new);
        }
    }

    pub fn bind(&mut self, binding: &Arc<Binding>) -> Option<()> {
        let source = self.by_name.get_mut(&binding.source)?;
        if source.spec.kind == ExchangeKind::Topic {
            source.patterns.insert(&binding.key);
        }
        source.by_key.entry(binding.key.clone()).or_default().insert(binding.clone());
        self.by_destination.entry(binding.destination.clone()).or_default().insert(binding.clone());
        Some(())
    }

    pub fn unbind(&mut self, binding: &Binding) {
        remove_from(&mut self.by_destination, &binding.destination, binding);
        if let Some(source) = self.by_name.get_mut(&binding.source)
            && remove_from(&mut source.by_key, &binding.key, binding)
        {
            source.patterns.remove(&binding.key);
        }
    }

    pub fn unbind_all(&mut self, destination: &Destination) {
        self.by_destination.remove(destination).into_iter().flatten().for_each(|b| self.unbind(&b));
    }

    /// Adds the queues that a message reaches to `queues`, maybe more than once. `named` finds a
    /// queue for the exchange that has no name. Says whether headers had any part in it.
    pub fn route(
        &self,
        first: &str,
        keys: &[&[u8]],
        headers: Table<'_>,
        named: impl Fn(&[u8]) -> Option<TopicId>,
        queues: &mut Vec<TopicId>,
    ) -> bool {
        // Each exchange is visited once, so cycles end.
        let (mut next, mut waiting, mut seen, mut by_headers) =
            (Some(first), Vec::new(), BTreeSet::new(), false);
        while let Some(name) = next.take().or_else(|| waiting.pop()) {
            if name.is_empty() {
                queues.extend(keys.iter().filter_map(|key| named(key)));
            }
            let Some(exchange) = self.by_name.get(name) else { continue };
            let mut onward = |to| (to != first && seen.insert(to)).then(|| waiting.push(to));
            let mut matched = false;
            exchange.visit(keys, headers, |binding| {
                matched = true;
                match &binding.destination {
                    Destination::Queue(topic) => queues.push(*topic),
                    Destination::Exchange(to) => _ = onward(to),
                }
            });
            exchange.spec.alternate.as_deref().filter(|_| !matched).and_then(onward);
            by_headers |= exchange.spec.kind == ExchangeKind::Headers;
        }
        by_headers
    }
}

/// Says whether that was the last under its key.
fn remove_from<K: Ord>(
    index: &mut BTreeMap<K, BTreeSet<Arc<Binding>>>,
    key: &K,
    binding: &Binding,
) -> bool {
    let emptied = index.get_mut(key).is_some_and(|all| all.remove(binding) && all.is_empty());
    emptied && index.remove(key).is_some()
}

impl Exchange {
    fn visit<'a>(&'a self, keys: &[&[u8]], headers: Table<'_>, mut found: impl FnMut(&'a Binding)) {
        let (all, under) = (self.by_key.values().flatten(), |key: &[u8]| self.by_key.get(key));
        let found = |binding: &'a Arc<Binding>| found(binding);
        match self.spec.kind {
            ExchangeKind::Direct => {
                keys.iter().filter_map(|key| under(key)).flatten().for_each(found)
            }
            ExchangeKind::Fanout => all.for_each(found),
            ExchangeKind::Topic => {
                let patterns = keys.iter().flat_map(|key| self.patterns.matching(key));
                patterns.filter_map(under).flatten().for_each(found);
            }
            ExchangeKind::Headers => {
                all.filter(|b| headers_match(Table(&b.arguments), headers)).for_each(found)
            }
        }
    }
}

fn headers_match(arguments: Table<'_>, headers: Table<'_>) -> bool {
    let mode = arguments.get("x-match").and_then(Value::as_str).unwrap_or("all");
    let counts =
        |key: &[u8]| key != b"x-match" && (mode.ends_with("-with-x") || !key.starts_with(b"x-"));
    let mut wanted = arguments.entries().filter(|(key, _)| counts(key));
    let is_met = |(key, value): (&[u8], Value<'_>)| {
        headers.get(key).is_some_and(|found| value.is_void() || value.means(found))
    };
    if mode.starts_with("any") { wanted.any(is_met) } else { wanted.all(is_met) }
}

impl ExchangeSpec {
    /// Those that every vhost has.
    pub fn built_in() -> impl Iterator<Item = (&'static str, Self)> {
        use ExchangeKind::*;
        let all = [
            ("amq.direct", Direct),
            ("amq.fanout", Fanout),
            ("amq.topic", Topic),
            ("amq.headers", Headers),
            ("amq.match", Headers),
            ("amq.rabbitmq.trace", Topic),
            ("amq.rabbitmq.log", Topic),
        ];
        all.into_iter().map(|(name, kind)| {
            let internal = name.starts_with("amq.rabbitmq.");
            (name, Self { kind, durable: true, auto_delete: false, internal, alternate: None })
        })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        codec::put(out, self.kind as u64);
        for flag in [self.durable, self.auto_delete, self.internal, self.alternate.is_some()] {
            codec::put(out, flag.into());
        }
        self.alternate.iter().for_each(|name| codec::put_bytes(out, name.as_bytes()));
    }

    pub(crate) fn decode(r: &mut Reader<'_>) -> Option<Self> {
        use ExchangeKind::*;
        Some(Self {
            kind: *[Direct, Fanout, Topic, Headers].get(r.get::<usize>()?)?,
            durable: decode_flag(r)?,
            auto_delete: decode_flag(r)?,
            internal: decode_flag(r)?,
            alternate: if decode_flag(r)? { Some(decode_name(r)?) } else { None },
        })
    }
}

impl Binding {
    /// Whether a headers exchange could match on these arguments.
    pub fn check_match(arguments: Table<'_>) -> Result<(), &'static str> {
        let is_mode = |mode: Value<'_>| {
            matches!(mode.as_str(), Some("all" | "any" | "all-with-x" | "any-with-x"))
        };
        let is_known = arguments.get("x-match").is_none_or(is_mode);
        is_known.then_some(()).ok_or("x-match must be one of all, any, all-with-x, any-with-x")
    }

    /// The queue that it is stored with, if it leads to one.
    pub(crate) fn topic(&self) -> TopicId {
        if let Destination::Queue(topic) = self.destination { topic } else { TopicId::NONE }
    }

    /// All but [`Self::topic`].
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        if let Destination::Exchange(name) = &self.destination {
            codec::put_bytes(out, name.as_bytes());
        }
        for field in [self.source.as_bytes(), &self.key, &self.arguments] {
            codec::put_bytes(out, field);
        }
    }

    pub(crate) fn decode(topic: TopicId, r: &mut Reader<'_>) -> Option<Self> {
        let destination = match topic {
            TopicId::NONE => Destination::Exchange(decode_name(r)?),
            queue => Destination::Queue(queue),
        };
        Some(Self {
            destination,
            source: decode_name(r)?,
            key: r.bytes()?.into(),
            arguments: r.bytes()?.into(),
        })
    }
}
