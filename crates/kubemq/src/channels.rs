//! Creating, deleting and listing channels, which SDKs do by a query to an internal channel.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use weirmq_access::Right;
use weirmq_engine::{QUEUE_CHANNEL, TopicStats};
use weirmq_wire::kubemq::{Request, Response};

use crate::activity::{Counts, Flow};
use crate::names::Pattern;
use crate::store;
use crate::view::View;

/// A channel that has been used within this long is listed as active.
const ACTIVE: Duration = Duration::from_secs(300);

pub(crate) async fn manage(node: &View, request: Request) -> Response {
    let outcome = carry_out(node, &request).await;
    Response {
        client_id: node.hostname.clone(),
        request_id: request.request_id,
        timestamp: node.broker.now().unix_nanos() as i64,
        executed: outcome.is_ok(),
        error: outcome.as_ref().err().cloned().unwrap_or_default(),
        body: outcome.unwrap_or_default().into(),
        ..Response::default()
    }
}

async fn carry_out(node: &View, request: &Request) -> Result<String, String> {
    let tag = |name| request.tags.get(name).map_or("", String::as_str);
    let pattern = Pattern::named(tag("channel_type")).ok_or_else(|| {
        format!(
            "the tag channel_type must be one of {}",
            Pattern::ALL.map(Pattern::name).join(", ")
        )
    })?;
    let name = || {
        let checked =
            pattern.check(tag("channel")).and_then(|()| node.need(Right::Admin, tag("channel")));
        checked.map(|()| tag("channel")).map_err(|why| why.to_string())
    };
    match &*request.metadata {
        "create-channel" => create(node, pattern, name()?).await,
        "delete-channel" => delete(node, pattern, name()?).await,
        "list-channels" => return Ok(list(node, pattern, tag("channel_search")).to_string()),
        _ => {
            return Err(
                "the metadata must be create-channel, delete-channel or list-channels".into()
            );
        }
    }
    node.audit(&request.metadata, pattern, tag("channel"));
    Ok(String::new())
}

async fn create(node: &View, pattern: Pattern, name: &str) {
    let index = node.broker.until(|engine, signal, now| {
        match pattern {
            Pattern::Queues => _ = node.queue(name, engine, signal, now)?,
            Pattern::Store => _ = store::stream(node, name, engine, now),
            _ => {}
        }
        Some(engine.confirm_point())
    });
    node.broker.wait_for(index.await).await;
    node.activity.note(pattern, name, node.broker.now(), |_| {});
}

/// One that is not there counts as deleted. Subscribers to a live channel stay subscribed.
async fn delete(node: &View, pattern: Pattern, name: &str) {
    let deleted = node.broker.change(|engine, _| match pattern {
        Pattern::Queues => engine.topic(name).map(|topic| engine.delete_queue(topic)),
        Pattern::Store => {
            engine.topic_in(store::NAMESPACE, name).map(|topic| engine.delete_topic(topic))
        }
        _ => None,
    });
    deleted.await;
    node.activity.forget(pattern, name);
    if pattern == Pattern::Queries {
        node.cache.forget(name);
    }
}

fn list(node: &View, pattern: Pattern, search: &str) -> Value {
    let (activity, now) = (node.activity.all(pattern), node.broker.now().wall);
    let stored = node.broker.with(|engine, _| match pattern {
        Pattern::Queues => {
            let mut topics = engine.stats(None, Some(QUEUE_CHANNEL));
            topics.retain(|topic| !topic.channels.is_empty());
            Some(topics)
        }
        Pattern::Store => Some(engine.stats_in(store::NAMESPACE, None, None)),
        _ => None,
    });
    let channels: BTreeMap<&str, Option<&TopicStats>> = match &stored {
        Some(topics) => topics.iter().map(|topic| (&*topic.name, Some(topic))).collect(),
        None => activity.keys().map(|name| (&**name, None)).collect(),
    };
    let describe = |(name, topic): (&str, Option<&TopicStats>)| {
        let mut counts: Counts = activity.get(name).copied().unwrap_or_default();
        if let Some(topic) = topic {
            counts.incoming = Flow { messages: topic.message_count, bytes: topic.message_bytes };
            counts.last = counts.last.max(Duration::from_nanos(topic.last_published));
        }
        let queue = topic.and_then(|topic| topic.channels.first());
        let flow = |flow: Flow, dropped| {
            json!({
                "messages": flow.messages,
                "volume": flow.bytes,
                "waiting": queue.map_or(0, |queue| queue.depth + queue.in_flight),
                "expired": queue.map_or(0, |queue| queue.expired_count),
                "delayed": queue.map_or(0, |queue| queue.delayed),
                "responses": counts.responses,
                "dropped": dropped,
            })
        };
        json!({
            "name": name,
            "type": pattern.name(),
            "lastActivity": counts.last.as_millis() as u64,
            "isActive": now < counts.last + ACTIVE,
            "incoming": flow(counts.incoming, 0),
            "outgoing": flow(counts.outgoing, counts.dropped),
        })
    };
    channels
        .into_iter()
        .filter(|(name, _)| name.contains(search) && node.may_read(name))
        .map(describe)
        .collect()
}
