//! What exists only while somebody is connected: clients, and live subjects.

use std::sync::Arc;

use serde::Serialize;
use weirmq_access::http::{self, Response};
use weirmq_access::{Client, Dismissal, Need, Protocol, Right};
use weirmq_engine::{ConsumerId, Engine, ROOT, STORES, SubjectStats};

use super::call::{Call, done};
use super::list::row;
use super::problem::{Problem, Result};

#[derive(Serialize)]
struct ClientRow {
    id: u64,
    protocol: &'static str,
    address: String,
    name: String,
    hostname: String,
    user: Option<String>,
    user_agent: String,
    namespace: Arc<str>,
    tls: bool,
    connected_at: u64,
    in_flight: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    publish_count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delivered_count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finished_count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requeue_count: Option<u64>,
    subscriptions: Vec<Subscription>,
    #[serde(skip)]
    consumers: Vec<ConsumerId>,
}
row!(ClientRow: address, name, hostname, user, user_agent; id, protocol, namespace, tls, connected_at,
    in_flight, publish_count, delivered_count, finished_count, requeue_count);

/// Only a channel's consumer has a window and holds messages.
#[derive(Serialize)]
struct Subscription {
    kind: &'static str,
    namespace: Arc<str>,
    topic: Arc<str>,
    channel: Option<Arc<str>>,
    window: Option<u64>,
    in_flight: u64,
}

impl ClientRow {
    fn of(client: &Client, root: &Arc<str>) -> Self {
        let details = client.details.lock();
        let namespace = details.namespace.as_ref().unwrap_or(root);
        let subscription = |&(kind, ref name): &(&'static str, Arc<str>)| Subscription {
            kind,
            namespace: if kind.ends_with("store") { STORES.into() } else { namespace.clone() },
            topic: name.clone(),
            channel: None,
            window: None,
            in_flight: 0,
        };
        let counted = |count| (client.protocol == Protocol::Nsq).then_some(count);
        Self {
            id: client.id,
            protocol: client.protocol.name(),
            address: client.peer.to_string(),
            name: details.client_id.clone(),
            hostname: details.hostname.clone(),
            user: details.user().map(Into::into),
            user_agent: details.user_agent.clone(),
            namespace: namespace.clone(),
            tls: details.tls.is_some(),
            connected_at: client.connected.as_millisecond().unsigned_abs(),
            in_flight: 0,
            publish_count: counted(details.published.values().sum()),
            delivered_count: counted(details.message_count),
            finished_count: counted(details.finish_count),
            requeue_count: counted(details.requeue_count),
            subscriptions: details.subscriptions.iter().map(subscription).collect(),
            consumers: details.consumers.iter().copied().collect(),
        }
    }

    fn add_consumers(&mut self, engine: &Engine) {
        let consumers = self.consumers.iter().filter_map(|&id| {
            let consumer = engine.consumer_stats(id)?;
            let (namespace, topic) = engine.topic_name(consumer.channel.topic())?;
            Some(Subscription {
                kind: "channel",
                namespace: namespace.clone(),
                topic: topic.clone(),
                channel: engine.channel_name(consumer.channel).cloned(),
                window: Some(consumer.window).filter(|&window| window <= u32::MAX.into()),
                in_flight: consumer.in_flight,
            })
        });
        self.subscriptions.extend(consumers);
    }
}

/// Whoever may not read everything sees only the consumers of what they may read.
fn rows(call: &Call<'_>, clients: &[Arc<Client>]) -> Vec<ClientRow> {
    let root = ROOT.into();
    let mut rows: Vec<_> = clients.iter().map(|client| ClientRow::of(client, &root)).collect();
    call.node.broker.with(|engine, _| rows.iter_mut().for_each(|row| row.add_consumers(engine)));
    if !call.pass.may(Need::All(Right::Read)) {
        rows.retain_mut(|row| {
            row.subscriptions
                .retain(|to| call.pass.may(Need::On(Right::Read, &to.namespace, &to.topic)));
            !row.subscriptions.is_empty()
        });
    }
    for row in &mut rows {
        row.in_flight = row.subscriptions.iter().map(|subscription| subscription.in_flight).sum();
    }
    rows
}

pub(super) fn list(call: &Call<'_>) -> Result<Response> {
    let protocol =
        call.choice("protocol", &Protocol::ALL.map(|protocol| (protocol.name(), protocol)))?;
    let mut clients = call.node.gate.clients.all();
    clients.retain(|client| protocol.is_none_or(|wanted| wanted == client.protocol));
    let (topic, channel, mut rows) = (call.get("topic"), call.get("channel"), rows(call, &clients));
    let is_wanted = |to: &Subscription| {
        call.covers(&to.namespace)
            && topic.is_none_or(|name| *name == *to.topic)
            && channel.is_none_or(|name| Some(name) == to.channel.as_deref())
    };
    rows.retain(|row| match topic.or(channel) {
        Some(_) => row.subscriptions.iter().any(is_wanted),
        None => call.covers(&row.namespace),
    });
    call.listing()?.page(rows)
}

fn missing(call: &Call<'_>) -> Problem {
    Problem::missing(
        "CLIENT_NOT_FOUND",
        format_args!("client {}", call.get("id").unwrap_or_default()),
    )
}

fn find(call: &Call<'_>) -> Result<Arc<Client>> {
    call.require("id")?;
    call.number("id")?.and_then(|id| call.node.gate.clients.get(id)).ok_or_else(|| missing(call))
}

pub(super) fn get(call: &Call<'_>) -> Result<Response> {
    Ok(http::json(rows(call, &[find(call)?]).first().ok_or_else(|| missing(call))?))
}

pub(super) fn disconnect(call: &Call<'_>) -> Result<Response> {
    call.pass.check(Need::All(Right::Admin))?;
    find(call).map(|client| client.disconnect(Dismissal::ByOperator)).map(done)
}

row!(SubjectStats: name; kind, subscribers, last_active_at, message_count, message_bytes, delivered_count,
    dropped_count);

pub(super) fn subjects(call: &Call<'_>) -> Result<Response> {
    let mut rows = call.node.front_ends.subjects();
    rows.retain(|subject| call.shows(ROOT, &subject.name));
    call.listing()?.page(rows)
}
