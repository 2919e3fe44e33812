//! Creating, pausing, purging and deleting topics and channels.

use serde_json::json;
use weirmq_access::Right;
use weirmq_access::http::{self, Response};
use weirmq_engine::{Gone, Lifetime, ROOT, STORES};
use weirmq_wire::nsq::{NAME_RULE, is_valid_name};

use super::call::{Call, Target, check_namespace, done};
use super::problem::{Problem, Result};
use crate::Node;

/// The widest rule of any protocol, for a topic, an exchange or a policy.
pub(super) fn check_name(name: &str) -> Result<()> {
    let wrong = || {
        Problem::invalid(format_args!(
            "{name:?} is not a name: use 1 to 255 bytes, with no line break"
        ))
    };
    ((1..=255).contains(&name.len()) && !name.contains(['\r', '\n']))
        .then_some(())
        .ok_or_else(wrong)
}

impl Target<'_> {
    /// Whether it could be created.
    pub fn check(&self, node: &Node) -> Result<()> {
        check_name(self.topic)?;
        match (self.namespace, self.channel) {
            (STORES, Some(_)) => Err(Problem::invalid("a store has no channels")),
            (STORES, None) => node.front_ends.check_store(self.topic).map_err(Problem::invalid),
            (_, Some(name)) if !is_valid_name(name) => {
                Err(Problem::invalid(format_args!("{name:?} is not a channel's name: {NAME_RULE}")))
            }
            _ => Ok(()),
        }
    }
}

pub(super) async fn create(call: Call<'_>) -> Result<Response> {
    let (target, node) = (call.target(Right::Admin)?, call.node);
    target.check(node)?;
    let Target { namespace, topic: name, channel } = target;
    let created = node.broker.until(|engine, signal, now| {
        if let Err(missing) = check_namespace(engine, namespace) {
            return Some(Err(missing));
        }
        let topic = match namespace {
            ROOT => (node.topics)(name, engine, signal, now)?,
            STORES => node.front_ends.store(name, engine, now),
            _ => engine.create_topic_in(namespace, name, Lifetime::of_topic(name), now),
        };
        channel.and_then(|name| engine.create_channel(topic, name, Lifetime::of_topic(name), now));
        Some(Ok(engine.sync_point()))
    });
    node.broker.wait_for(created.await?).await;
    Ok(done(()))
}

pub(super) async fn delete(call: Call<'_>) -> Result<Response> {
    let target = call.target(Right::Admin)?;
    let deleted = call.change(|engine, _| {
        match target.find(engine)? {
            (_, Some(channel)) => engine.delete_channel(channel),
            (topic, None) => engine.delete_topic(topic),
        }
        Ok(())
    });
    deleted.await.map(done)
}

pub(super) async fn pause(call: Call<'_>, paused: bool) -> Result<Response> {
    let target = call.target(Right::Admin)?;
    let changed = call.change(|engine, now| {
        match target.find(engine)? {
            (_, Some(channel)) => engine.pause_channel(channel, paused),
            (topic, None) if paused && engine.is_stream(topic) => {
                return Err(Problem::conflict("IS_STREAM", "a stream or a store cannot be paused"));
            }
            (topic, None) => engine.pause_topic(topic, paused, now),
        }
        Ok(())
    });
    changed.await.map(done)
}

pub(super) async fn purge(call: Call<'_>) -> Result<Response> {
    let target = call.target(Right::Admin)?;
    let purged = call.change(|engine, _| {
        Ok(match target.find(engine)? {
            (_, Some(channel)) => {
                let count = engine.unfinished(channel);
                engine.empty_channel(channel);
                count
            }
            (topic, None) => {
                let count = engine.topic_stats(topic, None).ok_or(Gone)?.depth;
                engine.empty_topic(topic);
                count
            }
        })
    });
    Ok(http::json(&json!({ "purged": purged.await? })))
}
