//! Exchanges and bindings.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use weirmq_access::http::Response;
use weirmq_access::{Need, Right};
use weirmq_engine::{Binding, Destination, Engine, ExchangeKind, ExchangeSpec, STORES};
use weirmq_wire::amqp::{Table, table_from_json};

use super::call::{Call, Target, check_namespace, done};
use super::list::row;
use super::problem::{Problem, Result};
use super::topology::check_name;

pub(super) const QUEUE: &str = "queue";
const EXCHANGE: &str = "exchange";

/// An empty namespace or name is the request's.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExchangeRow {
    #[serde(default)]
    pub namespace: Arc<str>,
    #[serde(default)]
    pub name: Arc<str>,
    pub kind: String,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub internal: bool,
    pub alternate: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bindings: Option<u64>,
}
row!(ExchangeRow: name; namespace, kind, durable, auto_delete, internal, alternate, bindings);

#[derive(PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BindingRow {
    #[serde(default)]
    pub namespace: Arc<str>,
    pub source: Arc<str>,
    pub destination: Arc<str>,
    #[serde(default = "queue")]
    pub destination_kind: String,
    #[serde(default)]
    pub key: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
}
row!(BindingRow: source, destination, key; namespace, destination_kind);

pub(super) fn yes() -> bool {
    true
}

fn queue() -> String {
    QUEUE.into()
}

pub(super) fn is_built_in(name: &str) -> bool {
    name.starts_with("amq.")
}

fn missing(name: &str) -> Problem {
    Problem::missing("EXCHANGE_NOT_FOUND", format_args!("exchange {name:?}"))
}

pub(super) fn find_exchange<'a>(
    engine: &'a Engine,
    namespace: &str,
    name: &str,
) -> Result<&'a ExchangeSpec> {
    engine.exchange(namespace, name).ok_or_else(|| missing(name))
}

impl ExchangeRow {
    pub fn of(namespace: &str, name: &Arc<str>, spec: &ExchangeSpec) -> Self {
        let ExchangeSpec { kind, durable, auto_delete, internal, alternate } = spec.clone();
        let (namespace, name, kind) = (namespace.into(), name.clone(), kind.name().into());
        Self { namespace, name, kind, durable, auto_delete, internal, alternate, bindings: None }
    }

    /// What to create, unless just that is there.
    pub fn spec(&self, engine: &Engine) -> Result<Option<ExchangeSpec>> {
        let Self { durable, auto_delete, internal, .. } = *self;
        [&self.name].into_iter().chain(&self.alternate).try_for_each(|name| check_name(name))?;
        let kind = ExchangeKind::named(&self.kind).ok_or_else(|| {
            Problem::invalid(format_args!(
                "kind must be direct, fanout, topic or headers, not {:?}",
                self.kind
            ))
        })?;
        let spec = ExchangeSpec {
            kind,
            durable,
            auto_delete,
            internal,
            alternate: self.alternate.clone(),
        };
        match engine.exchange(&self.namespace, &self.name) {
            Some(current) if *current == spec => Ok(None),
            Some(_) => Err(Problem::conflict(
                "DIFFERS",
                "an exchange of that name is there, and is not the same",
            )),
            None if *self.namespace == *STORES => Err(Problem::invalid("stores have no exchanges")),
            None if is_built_in(&self.name) => {
                Err(Problem::invalid("names that start with amq. are reserved"))
            }
            None => Ok(Some(spec)),
        }
    }
}

impl BindingRow {
    pub fn of(engine: &Engine, namespace: &str, binding: &Binding) -> Option<Self> {
        let (kind, destination) = match &binding.destination {
            Destination::Queue(topic) => (QUEUE, engine.topic_name(*topic)?.1),
            Destination::Exchange(name) => (EXCHANGE, name),
        };
        Some(Self {
            namespace: namespace.into(),
            source: binding.source.clone(),
            destination: destination.clone(),
            destination_kind: kind.into(),
            key: String::from_utf8_lossy(&binding.key).into(),
            arguments: Table(&binding.arguments).to_json(),
        })
    }

    /// Checks all but its ends, and gives its arguments.
    pub fn arguments(&self) -> Result<Arc<[u8]>> {
        if ![QUEUE, EXCHANGE].contains(&&*self.destination_kind) {
            return Err(Problem::invalid("destination_kind must be queue or exchange"));
        }
        if self.key.len() > 255 {
            return Err(Problem::invalid("a key may be 255 bytes"));
        }
        let arguments = table_from_json(&self.arguments).map_err(Problem::invalid)?;
        Binding::check_match(Table(&arguments)).map_err(Problem::invalid)?;
        Ok(arguments[..].into())
    }

    pub fn binding(&self, engine: &Engine) -> Result<Binding> {
        let (namespace, arguments) = (&*self.namespace, self.arguments()?);
        find_exchange(engine, namespace, &self.source)?;
        let destination = if self.destination_kind == QUEUE {
            Destination::Queue(
                Target { namespace, topic: &self.destination, channel: None }.topic(engine)?,
            )
        } else {
            find_exchange(engine, namespace, &self.destination)?;
            Destination::Exchange(self.destination.clone())
        };
        Ok(Binding {
            source: self.source.clone(),
            destination,
            key: self.key.as_bytes().into(),
            arguments,
        })
    }
}

pub(super) fn list(call: &Call<'_>) -> Result<Response> {
    let rows = call.node.broker.with(|engine, _| {
        let mut rows = Vec::new();
        for namespace in engine.vhosts().filter(|namespace| call.covers(namespace)) {
            let mut counts = HashMap::<&str, u64>::new();
            engine
                .bindings(namespace)
                .for_each(|binding| *counts.entry(&binding.source).or_default() += 1);
            for (name, spec) in
                engine.exchanges(namespace).filter(|(name, _)| call.shows(namespace, name))
            {
                let bindings = Some(counts.get(&**name).copied().unwrap_or(0));
                rows.push(ExchangeRow { bindings, ..ExchangeRow::of(namespace, name, spec) });
            }
        }
        rows
    });
    call.listing()?.page(rows)
}

pub(super) async fn create(mut call: Call<'_>) -> Result<Response> {
    call.pass.check(Need::On(Right::Admin, call.namespace(), call.require("exchange")?))?;
    let given: ExchangeRow = call.json().await?;
    let (namespace, name) = (call.namespace(), call.require("exchange")?);
    if ![namespace, ""].contains(&&*given.namespace) || ![name, ""].contains(&&*given.name) {
        return Err(Problem::invalid("the body's namespace or name is not the query's"));
    }
    if let Some(alternate) = &given.alternate {
        call.pass.check(Need::On(Right::Write, namespace, alternate))?;
    }
    let given = ExchangeRow { namespace: namespace.into(), name: name.into(), ..given };
    let created = call.change(|engine, _| {
        check_namespace(engine, namespace)?;
        Ok(given.spec(engine)?.map(|spec| engine.create_exchange(namespace, name, spec)))
    });
    created.await.map(done)
}

pub(super) async fn delete(call: Call<'_>) -> Result<Response> {
    let (namespace, name) = (call.namespace(), call.require("exchange")?);
    call.pass.check(Need::On(Right::Admin, namespace, name))?;
    let deleted = call.change(|engine, _| {
        find_exchange(engine, namespace, name)?;
        if is_built_in(name) {
            return Err(Problem::conflict("BUILT_IN", "every vhost has this exchange"));
        }
        engine.delete_exchange(namespace, name);
        Ok(())
    });
    deleted.await.map(done)
}

pub(super) fn bindings(call: &Call<'_>) -> Result<Response> {
    let mut rows: Vec<_> = call.node.broker.with(|engine, _| {
        let engine = &*engine;
        let namespaces = engine.vhosts().filter(|namespace| call.covers(namespace));
        let of = |namespace| {
            engine.bindings(namespace).filter_map(move |b| BindingRow::of(engine, namespace, b))
        };
        namespaces.flat_map(of).collect()
    });
    rows.retain(|row| {
        let leads_to =
            |kind: &str, name: &str| row.destination_kind == kind && *row.destination == *name;
        call.get("exchange").is_none_or(|name| *row.source == *name || leads_to(EXCHANGE, name))
            && call.get("topic").is_none_or(|name| leads_to(QUEUE, name))
            && call.shows(&row.namespace, &row.destination)
    });
    rows.sort_by(|a, b| {
        (&a.namespace, &a.source, &a.destination).cmp(&(&b.namespace, &b.source, &b.destination))
    });
    call.listing()?.page(rows)
}

/// The binding in the body, if the caller may change it.
async fn given(call: &mut Call<'_>) -> Result<BindingRow> {
    let mut row: BindingRow = call.json().await?;
    if row.namespace.is_empty() {
        row.namespace = call.namespace().into();
    }
    if !call.covers(&row.namespace) {
        return Err(Problem::invalid("the body's namespace is not the query's"));
    }
    call.pass.check(Need::On(Right::Read, &row.namespace, &row.source))?;
    call.pass.check(Need::On(Right::Admin, &row.namespace, &row.destination))?;
    Ok(row)
}

pub(super) async fn bind(mut call: Call<'_>) -> Result<Response> {
    let row = given(&mut call).await?;
    let bound = call.change(|engine, _| {
        row.binding(engine).map(|b| engine.set_binding(&row.namespace, b, true))
    });
    bound.await.map(done)
}

pub(super) async fn unbind(mut call: Call<'_>) -> Result<Response> {
    let row = given(&mut call).await?;
    let unbound = call.change(|engine, _| {
        // It is found by how it is shown, since JSON cannot say all that a client's table can.
        let same = |binding: &&Arc<Binding>| {
            binding.source == row.source
                && BindingRow::of(engine, &row.namespace, binding).as_ref() == Some(&row)
        };
        let found =
            engine.bindings(&row.namespace).find(same).map(|binding| Binding::clone(binding));
        let found = found.ok_or_else(|| Problem::missing("BINDING_NOT_FOUND", "such binding"))?;
        engine.set_binding(&row.namespace, found, false);
        Ok(())
    });
    unbound.await.map(done)
}
