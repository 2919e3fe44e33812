//! `/topic/*` and `/channel/*`. The reply follows the sync.

use hyper::Uri;

use crate::node::{Node, channel_lifetime};
use weirmq_access::http::{self as api, ApiError, Query, Response};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Delete,
    Empty,
    Pause(bool),
}

pub(super) async fn create_topic(node: &Node, uri: &Uri) -> Result<Response, ApiError> {
    let name = Query::of(uri)?.name("topic", "INVALID_TOPIC")?;
    let created = node.broker.until(|engine, signal, now| {
        node.discovery.topic(&name, engine, signal, now).map(|_| engine.confirm_point())
    });
    node.broker.wait_for(created.await).await;
    Ok(api::text(""))
}

pub(super) async fn change_topic(
    node: &Node,
    uri: &Uri,
    change: Change,
) -> Result<Response, ApiError> {
    let query = Query::of(uri)?;
    let name = match change {
        Change::Empty => query.name("topic", "INVALID_TOPIC")?,
        _ => query.require("topic")?,
    };
    let changed = node.broker.change(|engine, now| {
        engine.topic(&name).map(|topic| match change {
            Change::Delete => engine.delete_topic(topic),
            Change::Empty => engine.empty_topic(topic),
            Change::Pause(paused) => engine.pause_topic(topic, paused, now),
        })
    });
    changed.await.ok_or(ApiError::not_found("TOPIC_NOT_FOUND"))?;
    Ok(api::text(""))
}

/// With no `change`, creates the channel.
pub(super) async fn change_channel(
    node: &Node,
    uri: &Uri,
    change: Option<Change>,
) -> Result<Response, ApiError> {
    let query = Query::of(uri)?;
    let topic_name = query.name("topic", "INVALID_ARG_TOPIC")?;
    let name = query.name("channel", "INVALID_ARG_CHANNEL")?;
    let changed = node.broker.change(|engine, now| {
        let topic = engine.topic(&topic_name).ok_or("TOPIC_NOT_FOUND")?;
        let channel = engine.channel(topic, &name).ok_or("CHANNEL_NOT_FOUND");
        match change {
            None => _ = engine.create_channel(topic, &name, channel_lifetime(&name), now),
            Some(Change::Delete) => engine.delete_channel(channel?),
            Some(Change::Empty) => engine.empty_channel(channel?),
            Some(Change::Pause(paused)) => engine.pause_channel(channel?, paused),
        }
        Ok(())
    });
    changed.await.map_err(ApiError::not_found)?;
    Ok(api::text(""))
}
