//! Definitions: all that a node has besides messages, as one file.

mod import;
mod rabbitmq;
mod users;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use weirmq_access::http::{self, Response};
use weirmq_access::{Need, Right, Users};
use weirmq_engine::{Engine, Lifetime, ROOT, TopicId};
use weirmq_wire::amqp::Table;

pub(super) use self::import::import;
use super::call::Call;
use super::exchanges::{BindingRow, ExchangeRow, QUEUE, is_built_in, yes};
use super::policies;
use super::problem::Result;
use crate::Node;

const FORMAT: u32 = 1;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Definitions {
    /// The version of the format, which also tells the file from RabbitMQ's.
    weir_definitions: u32,
    namespaces: Vec<Arc<str>>,
    topics: Vec<Topic>,
    exchanges: Vec<ExchangeRow>,
    bindings: Vec<BindingRow>,
    #[serde(serialize_with = "without_nulls")]
    policies: Vec<policies::Definition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    users: Option<Users>,
}

fn without_nulls<S: serde::Serializer>(
    all: &[policies::Definition],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(policies::Definition::to_json))
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Topic {
    #[serde(default)]
    namespace: Arc<str>,
    name: Arc<str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    declaration: Option<Declaration>,
    #[serde(default)]
    channels: Vec<Channel>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Channel {
    name: Arc<str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    paused: bool,
}

/// How an AMQP client declared a topic as a queue or a stream.
#[derive(PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Declaration {
    #[serde(default = "yes")]
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    arguments: Map<String, Value>,
}

impl Declaration {
    pub fn of(node: &Node, engine: &Engine, topic: TopicId) -> Option<Self> {
        Self::from_stored(node, engine.declaration(topic))
    }

    fn from_stored(node: &Node, stored: &[u8]) -> Option<Self> {
        let ([durable, auto_delete], arguments) = node.front_ends.declaration(stored)?;
        Some(Self { durable, auto_delete, arguments: Table(&arguments).to_json() })
    }
}

/// What would not outlast a restart is left out.
fn definitions(node: &Node, engine: &Engine) -> Definitions {
    let mut all = Definitions { weir_definitions: FORMAT, ..Definitions::default() };
    for topic in engine.survey().into_iter().filter(|topic| topic.lifetime == Lifetime::Durable) {
        let channels =
            topic.channels.into_iter().filter(|channel| channel.lifetime == Lifetime::Durable);
        all.topics.push(Topic {
            declaration: Declaration::of(node, engine, topic.id),
            namespace: topic.namespace,
            name: topic.name,
            paused: topic.paused,
            channels: channels
                .map(|channel| Channel { name: channel.name, paused: channel.paused })
                .collect(),
        });
    }
    for namespace in engine.vhosts() {
        all.namespaces.extend((namespace != ROOT).then(|| namespace.into()));
        let exchanges = engine.exchanges(namespace).filter(|(name, _)| !is_built_in(name));
        all.exchanges.extend(exchanges.map(|(name, spec)| ExchangeRow::of(namespace, name, spec)));
        let bindings = engine
            .bindings(namespace)
            .filter_map(|binding| BindingRow::of(engine, namespace, binding));
        all.bindings.extend(bindings.filter(|row| {
            let queue = engine
                .topic_in(namespace, &row.destination)
                .filter(|_| row.destination_kind == QUEUE);
            queue.is_none_or(|queue| engine.lifetime(queue) == Some(Lifetime::Durable))
        }));
    }
    all.policies.extend(
        engine
            .policies()
            .map(|(namespace, name, policy)| policies::Definition::of(namespace, name, policy)),
    );
    all
}

pub(super) fn export(call: &Call<'_>) -> Result<Response> {
    call.pass.check(Need::All(Right::Read))?;
    let mut all = call.node.broker.with(|engine, _| definitions(call.node, engine));
    if call.flag("users")? {
        call.pass.check(Need::Users)?;
        let stored = call.node.gate.users().into_iter().filter(|&(.., fixed)| !fixed);
        all.users = Some(stored.map(|(name, user, _)| (name, user)).collect());
    }
    // The engine has them in order of creation, which would make two nodes' files differ.
    all.bindings.sort_by_cached_key(|row| {
        json!([row.namespace, row.source, row.destination, row.key]).to_string()
    });
    Ok(http::json(&all))
}
