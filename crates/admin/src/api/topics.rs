//! Looking at topics and channels.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use weirmq_access::Right;
use weirmq_access::http::{self, Response};
use weirmq_engine::{
    Broker, ChannelStats, Engine, Gone, Lifetime, Now, Offset, STORES, TopicId, TopicStats,
};

use super::call::Call;
use super::definitions::Declaration;
use super::list::row;
use super::policies::{self, Kept};
use super::problem::{Problem, Result};

#[derive(Serialize)]
pub(super) struct TopicRow {
    namespace: Arc<str>,
    name: Arc<str>,
    kind: &'static str,
    lifetime: &'static str,
    paused: bool,
    pub channels: u64,
    pub consumers: u64,
    backlog: u64,
    pub depth: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub oldest_age_ms: Option<u64>,
    kept: [Offset; 2],
    last_published_at: Option<u64>,
    pub message_count: u64,
    pub message_bytes: u64,
}
row!(TopicRow: name; namespace, kind, lifetime, paused, channels, consumers, backlog, depth, in_flight,
    delayed, oldest_age_ms, last_published_at, message_count, message_bytes);

#[derive(Serialize)]
struct ChannelRow {
    namespace: Arc<str>,
    topic: Arc<str>,
    name: Arc<str>,
    lifetime: &'static str,
    paused: bool,
    consumers: u64,
    depth: u64,
    in_flight: u64,
    delayed: u64,
    dead: u64,
    oldest_age_ms: Option<u64>,
    most_attempts: u32,
    message_count: u64,
    delivered_count: u64,
    finished_count: u64,
    requeue_count: u64,
    timeout_count: u64,
    expired_count: u64,
    dead_count: u64,
    dropped_count: u64,
}
row!(ChannelRow: topic, name; namespace, lifetime, paused, consumers, depth, in_flight, delayed, dead,
    oldest_age_ms, most_attempts, message_count, delivered_count, finished_count, requeue_count,
    timeout_count, expired_count, dead_count, dropped_count);

pub(super) fn millis(nanos: u64) -> u64 {
    nanos / 1_000_000
}

fn age(since: Option<u64>, now: Now) -> Option<u64> {
    Some(millis(now.unix_nanos().saturating_sub(since?)))
}

fn lifetime(lifetime: Lifetime) -> &'static str {
    match lifetime {
        Lifetime::Durable => "durable",
        Lifetime::Transient => "transient",
        Lifetime::Ephemeral | Lifetime::Watcher => "ephemeral",
    }
}

fn kind(topic: &TopicStats) -> &'static str {
    match topic.is_stream {
        true if *topic.namespace == *STORES => "store",
        true => "stream",
        false => "topic",
    }
}

impl TopicRow {
    pub fn of(topic: &TopicStats, now: Now) -> Self {
        let sum = |part: fn(&ChannelStats) -> u64| topic.channels.iter().map(part).sum::<u64>();
        // What a stream keeps is waiting for nobody.
        let (waiting, since) =
            if topic.is_stream { (0, None) } else { (topic.depth, topic.oldest) };
        let oldest = topic.channels.iter().filter_map(|channel| channel.oldest).chain(since).min();
        Self {
            namespace: topic.namespace.clone(),
            name: topic.name.clone(),
            kind: kind(topic),
            lifetime: lifetime(topic.lifetime),
            paused: topic.paused,
            channels: topic.channels.len() as u64,
            consumers: sum(|channel| channel.consumers.len() as u64),
            backlog: topic.depth,
            depth: waiting + sum(|channel| channel.depth),
            in_flight: sum(|channel| channel.in_flight),
            delayed: sum(|channel| channel.delayed),
            oldest_age_ms: age(oldest, now),
            kept: [topic.kept.start, topic.kept.end],
            last_published_at: Some(millis(topic.last_published)).filter(|&at| at > 0),
            message_count: topic.message_count,
            message_bytes: topic.message_bytes,
        }
    }
}

fn channel_rows(topic: &TopicStats, now: Now) -> impl Iterator<Item = ChannelRow> {
    topic.channels.iter().map(move |channel| ChannelRow {
        namespace: topic.namespace.clone(),
        topic: topic.name.clone(),
        name: channel.name.clone(),
        lifetime: lifetime(channel.lifetime),
        paused: channel.paused,
        consumers: channel.consumers.len() as u64,
        depth: channel.depth,
        in_flight: channel.in_flight,
        delayed: channel.delayed,
        dead: channel.dead,
        oldest_age_ms: age(channel.oldest, now),
        most_attempts: channel.most_attempts,
        message_count: channel.message_count,
        delivered_count: channel.delivered_count,
        finished_count: channel.finished_count,
        requeue_count: channel.requeue_count,
        timeout_count: channel.timeout_count,
        expired_count: channel.expired_count,
        dead_count: channel.dead_count,
        dropped_count: channel.dropped_count,
    })
}

/// Every namespace's topics, with their ages.
pub(crate) async fn survey(broker: &Broker) -> Vec<TopicStats> {
    broker.learn_ages().await;
    broker.with(|engine, _| engine.survey())
}

/// Those that the caller asks for and may see.
pub(super) async fn shown(call: &Call<'_>) -> (Vec<TopicStats>, Now) {
    let mut topics = survey(&call.node.broker).await;
    topics.retain(|topic| call.shows(&topic.namespace, &topic.name));
    (topics, call.node.broker.now())
}

pub(super) async fn list(call: Call<'_>) -> Result<Response> {
    const KINDS: [&str; 3] = ["topic", "stream", "store"];
    let wanted: Vec<_> = call.get("kind").map_or(KINDS.into(), |kinds| kinds.split(',').collect());
    if let Some(other) = wanted.iter().find(|kind| !KINDS.contains(kind)) {
        return Err(Problem::invalid(format_args!(
            "kind must be among {}, not {other:?}",
            KINDS.join(", ")
        )));
    }
    let (topics, now) = shown(&call).await;
    let topics = topics.iter().filter(|topic| wanted.contains(&kind(topic)));
    call.listing()?.page(topics.map(|topic| TopicRow::of(topic, now)).collect())
}

pub(super) async fn channels(call: Call<'_>) -> Result<Response> {
    let (topics, now) = shown(&call).await;
    let topics =
        topics.iter().filter(|topic| call.get("topic").is_none_or(|name| *name == *topic.name));
    call.listing()?.page(topics.flat_map(|topic| channel_rows(topic, now)).collect())
}

/// A row with more fields.
fn detailed(row: &impl Serialize, details: &Value) -> Response {
    #[derive(Serialize)]
    struct Detailed<'a, R> {
        #[serde(flatten)]
        row: &'a R,
        #[serde(flatten)]
        details: &'a Value,
    }
    http::json(&Detailed { row, details })
}

fn positions(engine: &Engine, topic: TopicId, kept: &std::ops::Range<Offset>) -> Vec<Value> {
    let position = |(name, offset): (_, Offset)| json!({ "name": name, "offset": offset, "lag": kept.end.saturating_sub(offset.max(kept.start)) });
    engine.positions(topic).map(position).collect()
}

pub(super) async fn topic(call: Call<'_>) -> Result<Response> {
    let target = call.target(Right::Read)?;
    call.node.broker.learn_ages().await;
    let (row, details) = call.node.broker.with(|engine, now| -> Result<_> {
        let id = target.topic(engine)?;
        let stats = engine.topic_stats(id, None).ok_or(Gone)?;
        let details = json!({
            "policy": policies::applied(engine.applied(id, None)),
            "retention": engine.retention(id).map(Kept::from),
            "positions": positions(engine, id, &stats.kept),
            "declaration": Declaration::of(call.node, engine, id),
            "channel_list": channel_rows(&stats, now).collect::<Vec<_>>(),
        });
        Ok((TopicRow::of(&stats, now), details))
    })?;
    Ok(detailed(&row, &details))
}

pub(super) async fn channel(call: Call<'_>) -> Result<Response> {
    let target = call.target(Right::Read)?;
    call.node.broker.learn_ages().await;
    let (row, details) = call.node.broker.with(|engine, now| -> Result<_> {
        let id = target.channel(engine)?;
        let stats = engine.topic_stats(id.topic(), target.channel).ok_or(Gone)?;
        let dead = engine.dead_letter_queues(id).into_iter().filter_map(|queue| {
            let (_, name) = engine.topic_name(queue.topic())?;
            Some(json!({ "topic": name, "depth": engine.listening_and_ready(queue).1 }))
        });
        let details = json!({
            "policy": policies::applied(engine.applied(id.topic(), Some(id))),
            "rules": policies::in_force(engine, id),
            "dead_letters": dead.collect::<Vec<_>>(),
        });
        Ok((channel_rows(&stats, now).next().ok_or(Gone)?, details))
    })?;
    Ok(detailed(&row, &details))
}
