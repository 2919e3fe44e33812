//! One request: who makes it, its parameters and its body.

use std::ops::Deref;

use hyper::body::Incoming;
use hyper::{StatusCode, Uri};
use serde::de::DeserializeOwned;
use serde_json::json;
use weirmq_access::http::{self, ApiError, Response};
use weirmq_access::{Need, Pass, Right};
use weirmq_engine::{ChannelId, Engine, Now, ROOT, STORES, TopicId};

use super::parameters::Parameters;
use super::problem::{Problem, Result};
use crate::Node;

const MAX_BODY_MIB: u64 = 32;
const MOST_SUGGESTED: usize = 5;

pub(super) struct Call<'a> {
    pub node: &'a Node,
    pub pass: Pass,
    parameters: Parameters,
    body: Option<Incoming>,
}

/// A topic or one of its channels, by name.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub namespace: &'a str,
    pub topic: &'a str,
    pub channel: Option<&'a str>,
}

impl Deref for Call<'_> {
    type Target = Parameters;

    fn deref(&self) -> &Parameters {
        &self.parameters
    }
}

impl<'a> Call<'a> {
    /// `known` is the parameters as the table of routes has them.
    pub fn new(node: &'a Node, pass: Pass, uri: &Uri, known: &str, body: Incoming) -> Result<Self> {
        Ok(Self { node, pass, parameters: Parameters::new(uri, known)?, body: Some(body) })
    }

    /// Whether a list is to cover this namespace.
    pub fn covers(&self, namespace: &str) -> bool {
        self.get("namespace").is_none_or(|wanted| wanted == namespace)
    }

    /// Whether a list is to show what has this name.
    pub fn shows(&self, namespace: &str, name: &str) -> bool {
        self.covers(namespace) && self.pass.may(Need::On(Right::Read, namespace, name))
    }

    /// What the parameters name, if the caller has this right on it.
    pub fn target(&self, right: Right) -> Result<Target<'_>> {
        let (namespace, topic) = (self.namespace(), self.require("topic")?);
        self.pass.check(Need::On(right, namespace, topic))?;
        Ok(Target { namespace, topic, channel: self.get("channel") })
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let body = self.body.take().ok_or_else(|| Problem::invalid("the body has been read"))?;
        let body = http::read_body(body, MAX_BODY_MIB << 20, "BODY_TOO_BIG").await;
        let body = body.map_err(|ApiError(status, _)| match status {
            StatusCode::PAYLOAD_TOO_LARGE => Problem::new(
                status,
                "BODY_TOO_BIG",
                format_args!("a body may be {MAX_BODY_MIB} MiB"),
            ),
            _ => Problem::invalid("the body was cut short"),
        })?;
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        serde_json::from_slice(text).map_err(|why| match why.is_data() {
            true => Problem::invalid(why),
            false => Problem::invalid(format_args!("it is not JSON in UTF-8: {why}")),
        })
    }

    /// Takes a turn at the engine, and waits until all that it did is durable.
    pub async fn change<T>(&self, work: impl FnOnce(&mut Engine, Now) -> Result<T>) -> Result<T> {
        let broker = &self.node.broker;
        let (outcome, index) = broker.with(|engine, now| (work(engine, now), engine.sync_point()));
        let outcome = outcome?;
        broker.wait_for(index).await;
        Ok(outcome)
    }
}

/// The reply to a change that has nothing to tell.
pub(super) fn done<T>(_: T) -> Response {
    http::json(&json!({}))
}

pub(super) fn check_namespace(engine: &Engine, name: &str) -> Result<()> {
    let missing = || Problem::missing("NAMESPACE_NOT_FOUND", format_args!("namespace {name:?}"));
    (name == STORES || engine.has_vhost(name)).then_some(()).ok_or_else(missing)
}

impl Target<'_> {
    pub fn topic(&self, engine: &Engine) -> Result<TopicId> {
        engine.topic_in(self.namespace, self.topic).ok_or_else(|| {
            let what = match self.namespace {
                ROOT => format!("topic {:?}", self.topic),
                STORES => format!("store {:?}", self.topic),
                other => format!("topic {:?} in {other:?}", self.topic),
            };
            Problem::missing("TOPIC_NOT_FOUND", what)
        })
    }

    /// The topic, and the channel if one is named.
    pub fn find(&self, engine: &Engine) -> Result<(TopicId, Option<ChannelId>)> {
        let topic = self.topic(engine)?;
        let find = |name| {
            engine.channel(topic, name).ok_or_else(|| {
                let others =
                    engine.topic_stats(topic, None).into_iter().flat_map(|stats| stats.channels);
                let others: Vec<_> =
                    others.take(MOST_SUGGESTED).map(|other| format!("{:?}", other.name)).collect();
                let others = if others.is_empty() {
                    "it has none".into()
                } else {
                    format!("try {}", others.join(", "))
                };
                let what = format_args!("channel {name:?} on topic {:?}; {others}", self.topic);
                Problem::missing("CHANNEL_NOT_FOUND", what)
            })
        };
        Ok((topic, self.channel.map(find).transpose()?))
    }

    pub fn channel(&self, engine: &Engine) -> Result<ChannelId> {
        self.find(engine)?.1.ok_or_else(|| Problem::invalid("the parameter channel is required"))
    }
}
