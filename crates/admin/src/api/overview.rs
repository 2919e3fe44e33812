//! The node as a whole: its totals, and draining it.

use serde_json::json;
use weirmq_access::http::{self, Response};
use weirmq_access::{Need, Protocol, Right};
use weirmq_engine::{ChannelStats, Engine, STORES};

use super::call::Call;
use super::problem::Result;
use super::topics::{self, TopicRow};

pub(super) async fn totals(call: Call<'_>) -> Result<Response> {
    let (node, (topics, now)) = (call.node, topics::shown(&call).await);
    let rows: Vec<_> = topics.iter().map(|topic| TopicRow::of(topic, now)).collect();
    let of_topics = |part: fn(&TopicRow) -> u64| rows.iter().map(part).sum::<u64>();
    let of_channels = |part: fn(&ChannelStats) -> u64| {
        topics.iter().flat_map(|t| &t.channels).map(part).sum::<u64>()
    };
    let stores = topics.iter().filter(|topic| *topic.namespace == *STORES).count();
    let (draining, free_disk, namespaces, policies) = node.broker.with(|engine, _| {
        (
            engine.is_draining(),
            engine.free_disk(),
            engine.vhosts().count(),
            engine.policies().count(),
        )
    });
    Ok(http::json(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "started_at": now.wall.saturating_sub(now.steady).as_millis() as u64,
        "health": node.broker.health().err().unwrap_or_else(|| "OK".into()),
        "draining": draining,
        "free_disk": free_disk,
        "namespaces": namespaces,
        "topics": topics.len() - stores,
        "stores": stores,
        "channels": of_topics(|topic| topic.channels),
        "policies": policies,
        "clients": Protocol::ALL.iter().map(|&protocol| node.gate.clients.count(protocol).0).sum::<usize>(),
        "consumers": of_topics(|topic| topic.consumers),
        "depth": of_topics(|topic| topic.depth),
        "in_flight": of_topics(|topic| topic.in_flight),
        "delayed": of_topics(|topic| topic.delayed),
        "oldest_age_ms": rows.iter().filter_map(|topic| topic.oldest_age_ms).max(),
        "message_count": of_topics(|topic| topic.message_count),
        "message_bytes": of_topics(|topic| topic.message_bytes),
        "delivered_count": of_channels(|channel| channel.delivered_count),
        "finished_count": of_channels(|channel| channel.finished_count),
        "requeue_count": of_channels(|channel| channel.requeue_count),
        "timeout_count": of_channels(|channel| channel.timeout_count),
        "expired_count": of_channels(|channel| channel.expired_count),
        "dead_count": of_channels(|channel| channel.dead_count),
        "dropped_count": of_channels(|channel| channel.dropped_count),
    })))
}

pub(super) async fn drain(call: Call<'_>, on: Option<bool>) -> Result<Response> {
    call.pass.check(Need::All(if on.is_some() { Right::Admin } else { Right::Read }))?;
    let state = |engine: &mut Engine, _| {
        on.into_iter().for_each(|on| engine.set_draining(on));
        Ok(json!({ "draining": engine.is_draining(), "remaining": engine.undelivered() }))
    };
    Ok(http::json(&call.change(state).await?))
}
