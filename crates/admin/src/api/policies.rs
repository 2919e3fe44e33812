//! Policies, as JSON.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weirmq_access::http::{self, Response};
use weirmq_access::{Need, Right};
use weirmq_engine::{
    Applied, ChannelId, DeadLetter, DeadLetterExchange, Engine, Limits, Overflow, Pattern, Policy,
    ROOT, Retention, STORES,
};

use super::call::{Call, check_namespace, done};
use super::list::row;
use super::problem::{Problem, Result};
use super::topology::check_name;

/// Messages that run out of attempts are not dropped unless a policy says so.
const DEAD_LETTERS: &str = "{topic}.{channel}.dead";
/// Each is tried on every topic when any changes.
const MOST_POLICIES: usize = 256;

/// A field that is `None` is left out.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Definition {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub topic: Option<Pattern>,
    pub channel: Option<Pattern>,
    pub priority: Option<i32>,
    pub max_attempts: Option<u32>,
    pub dead_letter: Option<String>,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_key: Option<String>,
    pub ttl_ms: Option<u64>,
    pub unused_ttl_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Option<AtCap>,
    pub retention: Option<Kept>,
    /// Only told, so that what was read can be sent back.
    pub matches: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum AtCap {
    Refuse,
    DropOldest,
    RefuseAndDeadLetter,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Kept {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

fn millis(time: Option<Duration>) -> Option<u64> {
    Some(time?.as_millis().try_into().unwrap_or(u64::MAX))
}

impl From<Retention> for Kept {
    fn from(Retention { age, bytes, count }: Retention) -> Self {
        Self { age_ms: millis(age), bytes, count }
    }
}

impl From<Limits> for Definition {
    fn from(limits: Limits) -> Self {
        let (dead_letter, exchange) = match limits.dead_letter {
            None => (None, None),
            Some(DeadLetter::Nowhere) => (Some(String::new()), None),
            Some(DeadLetter::Topic(name)) => (Some(name.to_string()), None),
            Some(DeadLetter::Exchange(exchange)) => (None, Some(exchange)),
        };
        Self {
            max_attempts: limits.max_attempts,
            dead_letter,
            dead_letter_exchange: exchange.as_ref().map(|to| to.name.to_string()),
            dead_letter_key: exchange.and_then(|to| Some(String::from_utf8_lossy(&to.key?).into())),
            ttl_ms: millis(limits.ttl),
            unused_ttl_ms: millis(limits.unused_ttl),
            max_length: limits.max_length,
            max_bytes: limits.max_bytes,
            overflow: limits.overflow.map(|overflow| match overflow {
                Overflow::Refuse => AtCap::Refuse,
                Overflow::DropHead => AtCap::DropOldest,
                Overflow::RefuseAndDeadLetter => AtCap::RefuseAndDeadLetter,
            }),
            retention: limits.retention.map(Kept::from),
            ..Self::default()
        }
    }
}

impl Definition {
    pub fn of(namespace: &str, name: &str, policy: &Policy) -> Self {
        Self {
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            topic: Some(policy.topic().clone()),
            channel: Some(policy.channel().clone()),
            priority: Some(policy.priority()),
            ..policy.limits().clone().into()
        }
    }

    pub fn to_json(&self) -> Value {
        let mut fields = json!(self);
        fields.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
        fields
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(ROOT)
    }

    fn dead_letter(&self) -> Result<Option<DeadLetter>> {
        Ok(match (self.dead_letter.as_deref(), &self.dead_letter_exchange, &self.dead_letter_key) {
            (Some(_), Some(_), _) => {
                Err(Problem::invalid("dead_letter does not go with dead_letter_exchange"))?
            }
            (_, None, Some(_)) => {
                Err(Problem::invalid("dead_letter_key takes dead_letter_exchange"))?
            }
            (None, Some(name), key)
                if name.len().max(key.as_ref().map_or(0, String::len)) > 255 =>
            {
                Err(Problem::invalid("an exchange's name or a key may be 255 bytes"))?
            }
            (None, Some(name), key) => Some(DeadLetter::Exchange(DeadLetterExchange {
                name: name.as_str().into(),
                key: key.as_ref().map(|key| key.as_bytes().into()),
            })),
            (Some(""), None, None) => Some(DeadLetter::Nowhere),
            (Some(name), None, None) => Some(DeadLetter::Topic(name.into())),
            (None, None, None) => self.max_attempts.map(|_| DeadLetter::Topic(DEAD_LETTERS.into())),
        })
    }

    pub fn policy(&self) -> Result<Policy> {
        check_name(self.name.as_deref().ok_or_else(|| Problem::invalid("a policy needs a name"))?)?;
        let topic = self
            .topic
            .clone()
            .ok_or_else(|| Problem::invalid("a policy needs topic: a name or a pattern"))?;
        let retention = self.retention.map(|Kept { age_ms, bytes, count }| Retention {
            age: age_ms.map(Duration::from_millis),
            bytes,
            count,
        });
        let limits = Limits {
            max_attempts: self.max_attempts,
            dead_letter: self.dead_letter()?,
            ttl: self.ttl_ms.map(Duration::from_millis),
            unused_ttl: self.unused_ttl_ms.map(Duration::from_millis),
            max_length: self.max_length,
            max_bytes: self.max_bytes,
            overflow: self.overflow.map(|overflow| match overflow {
                AtCap::Refuse => Overflow::Refuse,
                AtCap::DropOldest => Overflow::DropHead,
                AtCap::RefuseAndDeadLetter => Overflow::RefuseAndDeadLetter,
            }),
            retention,
        };
        if self.namespace() == STORES && limits != (Limits { retention, ..Limits::default() }) {
            return Err(Problem::invalid(
                "a store has no channels, so its policy can set only retention",
            ));
        }
        let channel = self.channel.clone().unwrap_or_else(Pattern::all);
        Policy::new(topic, channel, self.priority.unwrap_or(0), limits).map_err(Problem::invalid)
    }
}

pub(super) fn applied(Applied { names, limits }: Applied) -> Value {
    let mut fields = Definition::from(limits).to_json();
    fields["names"] = json!(names);
    fields
}

/// A channel's own rules and its policies' together.
pub(super) fn in_force(engine: &Engine, channel: ChannelId) -> Option<Value> {
    let rules = engine.rules(channel)?;
    let topic = engine.dead_letter_topic(channel).cloned().map(DeadLetter::Topic);
    let limits = Limits {
        max_attempts: rules.max_attempts,
        dead_letter: rules.dead_letter.clone().map(DeadLetter::Exchange).or(topic),
        ttl: rules.ttl,
        unused_ttl: rules.unused_ttl,
        max_length: rules.max_length,
        max_bytes: rules.max_bytes,
        overflow: rules.max_length.or(rules.max_bytes).map(|_| rules.overflow),
        retention: None,
    };
    Some(Definition::from(limits).to_json())
}

/// Refuses to go past the limit with this many more.
pub(super) fn check_count(engine: &Engine, more: usize) -> Result<()> {
    let too_many = || {
        Problem::conflict(
            "TOO_MANY_POLICIES",
            format_args!("a node may have {MOST_POLICIES} policies"),
        )
    };
    (more == 0 || engine.policies().count() + more <= MOST_POLICIES)
        .then_some(())
        .ok_or_else(too_many)
}

#[derive(Serialize)]
#[serde(transparent)]
struct PolicyRow {
    shown: Value,
    #[serde(skip)]
    namespace: Arc<str>,
    #[serde(skip)]
    name: Arc<str>,
    #[serde(skip)]
    topic: String,
    #[serde(skip)]
    priority: i32,
    #[serde(skip)]
    matches: u64,
}
row!(PolicyRow: name, topic; namespace, priority, matches);

fn rows(call: &Call<'_>, engine: &Engine) -> Vec<PolicyRow> {
    let mut counts = HashMap::new();
    let shown = engine.policies().filter(|(namespace, ..)| {
        call.covers(namespace) && call.pass.may(Need::Namespace(namespace))
    });
    let row = |(namespace, name, policy): (&Arc<str>, &Arc<str>, &Arc<Policy>)| {
        let counts =
            counts.entry(namespace.clone()).or_insert_with(|| engine.policy_reach(namespace));
        let matches = counts.get(name).copied().unwrap_or(0);
        PolicyRow {
            shown: Definition { matches: Some(matches), ..Definition::of(namespace, name, policy) }
                .to_json(),
            namespace: namespace.clone(),
            name: name.clone(),
            topic: policy.topic().as_str().into(),
            priority: policy.priority(),
            matches,
        }
    };
    shown.map(row).collect()
}

pub(super) fn list(call: &Call<'_>) -> Result<Response> {
    call.listing()?.page(call.node.broker.with(|engine, _| rows(call, engine)))
}

fn missing(name: &str) -> Problem {
    Problem::missing("POLICY_NOT_FOUND", format_args!("policy {name:?}"))
}

pub(super) fn get(call: &Call<'_>) -> Result<Response> {
    let (namespace, name) = (call.namespace(), call.require("name")?);
    call.pass.check(Need::Namespace(namespace))?;
    let rows = call.node.broker.with(|engine, _| rows(call, engine));
    let row = rows.iter().find(|row| (&*row.namespace, &*row.name) == (namespace, name));
    Ok(http::json(row.ok_or_else(|| missing(name))?))
}

/// A pattern reaches topics that are yet to come, and dead letters any topic. So no right on some
/// names is enough.
const TO_CHANGE: Need<'static> = Need::All(Right::Admin);

pub(super) async fn put(mut call: Call<'_>) -> Result<Response> {
    call.pass.check(TO_CHANGE)?;
    let mut given: Definition = call.json().await?;
    let (namespace, name) = (call.namespace(), call.require("name")?);
    for (field, in_body, in_query) in
        [("namespace", &mut given.namespace, namespace), ("name", &mut given.name, name)]
    {
        if in_body.get_or_insert_with(|| in_query.into()) != in_query {
            return Err(Problem::invalid(format_args!(
                "the body's {field} is not the query's, {in_query:?}"
            )));
        }
    }
    let policy = given.policy()?;
    let set = call.change(|engine, now| {
        check_namespace(engine, namespace)?;
        check_count(engine, engine.policy(namespace, name).is_none().into())?;
        engine.set_policy(namespace, name, Some(policy), now);
        Ok(())
    });
    set.await?;
    get(&call)
}

pub(super) async fn delete(call: Call<'_>) -> Result<Response> {
    call.pass.check(TO_CHANGE)?;
    let (namespace, name) = (call.namespace(), call.require("name")?);
    let deleted = call.change(|engine, now| {
        engine.policy(namespace, name).ok_or_else(|| missing(name))?;
        engine.set_policy(namespace, name, None, now);
        Ok(())
    });
    deleted.await.map(done)
}
