//! RabbitMQ's file of definitions, in Weir's terms. What has no counterpart is named in a warning.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use weirmq_engine::{ExchangeKind, Pattern, QUEUE_CHANNEL};
use weirmq_wire::amqp::age;

use super::{Declaration, Definitions, Topic};
use crate::api::exchanges::{BindingRow, ExchangeRow, QUEUE, is_built_in, yes};
use crate::api::policies::{AtCap, Definition, Kept};
use crate::api::problem::{Problem, Result};

type Arguments = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    vhosts: Vec<Vhost>,
    queues: Vec<Queue>,
    exchanges: Vec<Exchange>,
    bindings: Vec<Binding>,
    policies: Vec<Policy>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Vhost {
    name: Arc<str>,
    #[serde(default)]
    metadata: Value,
}

/// A file of one vhost does not name it.
#[derive(Deserialize)]
struct Queue {
    #[serde(default)]
    vhost: Arc<str>,
    name: Arc<str>,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default = "yes")]
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    arguments: Arguments,
}

#[derive(Deserialize)]
struct Exchange {
    #[serde(default)]
    vhost: Arc<str>,
    name: Arc<str>,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default = "yes")]
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    internal: bool,
    #[serde(default)]
    arguments: Arguments,
}

#[derive(Deserialize)]
struct Binding {
    #[serde(default)]
    vhost: Arc<str>,
    source: Arc<str>,
    destination: Arc<str>,
    destination_type: String,
    #[serde(default)]
    routing_key: String,
    #[serde(default)]
    arguments: Arguments,
}

#[derive(Deserialize)]
struct Policy {
    vhost: Option<String>,
    name: String,
    pattern: String,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
    #[serde(default)]
    priority: i32,
    definition: Arguments,
}

pub(super) fn translate(file: &Value, text: &str) -> Result<(Definitions, Vec<String>)> {
    let parts = [
        "rabbit_version",
        "rabbitmq_version",
        "vhosts",
        "queues",
        "exchanges",
        "bindings",
        "policies",
        "users",
    ];
    if file.get("topics").is_some() || !parts.iter().any(|part| file.get(part).is_some()) {
        let why =
            "it is not RabbitMQ's definitions, and Weir's have the field \"weir_definitions\": 1";
        return Err(Problem::invalid(why));
    }
    let file = serde_json::from_str::<File>(text)
        .map_err(|why| Problem::invalid(why).at("RabbitMQ's definitions"))?;
    let (mut all, mut warnings) = (Definitions::default(), Vec::new());
    let is_of_users = |part: &str| matches!(part, "users" | "permissions");
    for (part, items) in file.rest.iter().filter(|(part, _)| !is_of_users(part)) {
        if let Some(count @ 1..) = items.as_array().map(Vec::len) {
            warnings.push(format!("{part:?} is not imported ({count} in the file)"));
        }
    }
    for Vhost { name, metadata } in file.vhosts {
        if let Some(kind @ ("quorum" | "stream")) = metadata["default_queue_type"].as_str() {
            warnings.push(format!(
                "vhost {name:?}: a queue declared with no type is classic, not {kind}"
            ));
        }
        all.namespaces.push(name);
    }
    all.topics.extend(file.queues.into_iter().map(topic));

    let mut left_out = HashSet::new();
    for given in file.exchanges {
        if ExchangeKind::named(&given.kind).is_none() {
            let Exchange { name, kind, vhost, .. } = given;
            warnings.push(format!(
                "exchange {name:?} and its bindings are left out: there is no type {kind:?}"
            ));
            left_out.insert((vhost, name));
        } else if !given.name.is_empty() && !is_built_in(&given.name) {
            all.exchanges.push(exchange(given));
        }
    }
    for Binding { vhost, source, destination, destination_type, routing_key, arguments } in
        file.bindings
    {
        let is_gone =
            |name: &Arc<str>| name.is_empty() || left_out.contains(&(vhost.clone(), name.clone()));
        if !is_gone(&source) && (destination_type == QUEUE || !is_gone(&destination)) {
            let (namespace, destination_kind, key) = (vhost, destination_type, routing_key);
            all.bindings.push(BindingRow {
                namespace,
                source,
                destination,
                destination_kind,
                key,
                arguments,
            });
        }
    }

    for given in &file.policies {
        let place = format!("policy {:?}", given.name);
        let translated = policy(given, |warning| warnings.push(format!("{place}: {warning}")));
        all.policies.extend(translated.map_err(|why| why.at(&place))?);
    }
    // One that is left out counts too: in RabbitMQ it shields its queues from lower ones.
    let shares_vhost = |own: &Definition| {
        file.policies.iter().filter(|other| other.vhost == own.namespace).nth(1).is_some()
    };
    if all.policies.iter().any(shares_vhost) {
        warnings.push("where policies overlap, each setting comes from the highest that has it, and not all from one".into());
    }
    Ok((all, warnings))
}

fn topic(Queue { vhost, name, kind, durable, auto_delete, mut arguments }: Queue) -> Topic {
    if let Some(kind) = kind {
        arguments.entry("x-queue-type").or_insert(kind.into());
    }
    let declaration = Some(Declaration { durable, auto_delete, arguments });
    Topic { namespace: vhost, name, paused: false, declaration, channels: Vec::new() }
}

fn exchange(
    Exchange { vhost, name, kind, durable, auto_delete, internal, arguments }: Exchange,
) -> ExchangeRow {
    let alternate = arguments.get("alternate-exchange").and_then(Value::as_str);
    let alternate = alternate.filter(|name| !name.is_empty()).map(Into::into);
    ExchangeRow {
        namespace: vhost,
        name,
        kind,
        durable,
        auto_delete,
        internal,
        alternate,
        bindings: None,
    }
}

/// `None` if nothing of it carries over.
fn policy(given: &Policy, mut warn: impl FnMut(String)) -> Result<Option<Definition>> {
    let apply_to = given.apply_to.as_deref().unwrap_or("all");
    let (for_streams, for_queues) =
        (apply_to == "streams", !["streams", "exchanges"].contains(&apply_to));
    let (mut own, mut is_empty) = (Definition::default(), true);
    for (key, value) in &given.definition {
        let wrong = || Problem::invalid(format_args!("{value} is not a value for {key}"));
        let (number, text) =
            (|| value.as_u64().ok_or_else(wrong), || value.as_str().ok_or_else(wrong));
        match &**key {
            "max-age" if for_streams => {
                let age = age(text()?).ok_or_else(wrong)?.as_secs().saturating_mul(1000);
                own.retention.get_or_insert_with(Kept::default).age_ms = Some(age);
            }
            "max-length-bytes" if for_streams => {
                own.retention.get_or_insert_with(Kept::default).bytes = Some(number()?)
            }
            "message-ttl" if for_queues => own.ttl_ms = Some(number()?),
            "expires" if for_queues => own.unused_ttl_ms = Some(number()?),
            "max-length" if for_queues => own.max_length = Some(number()?),
            "max-length-bytes" if for_queues => own.max_bytes = Some(number()?),
            "dead-letter-exchange" if for_queues => own.dead_letter_exchange = Some(text()?.into()),
            "dead-letter-routing-key" if for_queues => own.dead_letter_key = Some(text()?.into()),
            // Below zero, it is no limit. Otherwise it counts redeliveries.
            "delivery-limit" if value.as_i64().is_some_and(|limit| limit < 0) => continue,
            "delivery-limit" if for_queues => {
                own.max_attempts =
                    Some(number()?.saturating_add(1).try_into().map_err(|_| wrong())?);
            }
            "overflow" if for_queues => {
                own.overflow = Some(match text()? {
                    "drop-head" => AtCap::DropOldest,
                    "reject-publish" => AtCap::Refuse,
                    "reject-publish-dlx" => AtCap::RefuseAndDeadLetter,
                    _ => return Err(wrong()),
                });
            }
            _ => {
                warn(format!("{key:?} is left out"));
                continue;
            }
        }
        is_empty = false;
    }
    if is_empty {
        return Ok(None);
    }
    if ["classic_queues", "quorum_queues", "streams"].contains(&apply_to) {
        warn(format!("it applies to whatever has a matching name, not only to {apply_to}"));
    }
    let pattern = |text: &str| Pattern::new(text).map(Some).map_err(Problem::invalid);
    Ok(Some(Definition {
        namespace: given.vhost.clone(),
        name: Some(given.name.clone()),
        topic: pattern(&format!("re:{}", given.pattern))?,
        channel: if for_queues { pattern(QUEUE_CHANNEL)? } else { None },
        priority: Some(given.priority),
        // RabbitMQ's default is not Weir's.
        overflow: own.overflow.or(own.max_length.or(own.max_bytes).map(|_| AtCap::DropOldest)),
        ..own
    }))
}
