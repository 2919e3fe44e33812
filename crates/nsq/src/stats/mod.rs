//! Statistics in nsqd's shape. The field names are its JSON keys.

mod latency;
pub(crate) mod statsd;
mod text;

use std::fmt::Write;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use latency::Latency;
pub(crate) use latency::{Latencies, Stopwatch};
use serde::{Serialize, Serializer};
use weirmq_access::http::{self, Response};
use weirmq_access::{Details, Need, Pass, Protocol, Right};
use weirmq_engine::{ChannelStats, ConsumerId, ROOT, TopicStats};
use weirmq_wire::nsq::Compression;

use crate::NSQ_VERSION;
use crate::node::Node;

pub(crate) struct Filter<'a> {
    /// Only what it may read is shown.
    pub pass: &'a Pass,
    pub topic: Option<&'a str>,
    pub channel: Option<&'a str>,
    pub clients: bool,
    pub memory: bool,
}

#[derive(Serialize)]
pub(crate) struct Stats {
    version: &'static str,
    health: String,
    #[serde(serialize_with = "seconds")]
    start_time: Timestamp,
    /// `None` if the filter names a topic that is not there.
    topics: Option<Vec<Topic>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Memory>,
    producers: Option<Vec<Client>>,
}

#[derive(Serialize)]
struct Topic {
    topic_name: Arc<str>,
    channels: Vec<Channel>,
    depth: u64,
    backend_depth: u64,
    message_count: u64,
    message_bytes: u64,
    paused: bool,
    e2e_processing_latency: Latency,
}

#[derive(Serialize)]
struct Channel {
    channel_name: Arc<str>,
    depth: u64,
    backend_depth: u64,
    in_flight_count: u64,
    deferred_count: u64,
    message_count: u64,
    requeue_count: u64,
    timeout_count: u64,
    client_count: usize,
    clients: Option<Vec<Client>>,
    paused: bool,
    e2e_processing_latency: Latency,
}

#[derive(Clone, Serialize)]
struct Client {
    client_id: String,
    hostname: String,
    version: &'static str,
    remote_address: String,
    state: u8,
    ready_count: u64,
    in_flight_count: u64,
    message_count: u64,
    finish_count: u64,
    requeue_count: u64,
    #[serde(serialize_with = "seconds")]
    connect_ts: Timestamp,
    sample_rate: u8,
    deflate: bool,
    snappy: bool,
    user_agent: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    authed: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    auth_identity: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    auth_identity_url: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub_counts: Vec<PubCount>,
    tls: bool,
    tls_cipher_suite: String,
    tls_version: &'static str,
    tls_negotiated_protocol: &'static str,
    tls_negotiated_protocol_is_mutual: bool,
}

#[derive(Clone, Serialize)]
struct PubCount {
    topic: Arc<str>,
    count: u64,
}

/// Dashboards expect the keys of Go's heap and collector. Weir has one figure to put there.
struct Memory {
    resident: u64,
}

impl Memory {
    fn fields(&self) -> [(&'static str, u64); 9] {
        [
            ("heap_objects", 0),
            ("heap_idle_bytes", 0),
            ("heap_in_use_bytes", self.resident),
            ("heap_released_bytes", 0),
            ("gc_pause_usec_100", 0),
            ("gc_pause_usec_99", 0),
            ("gc_pause_usec_95", 0),
            ("next_gc_bytes", 0),
            ("gc_total_runs", 0),
        ]
    }
}

impl Serialize for Memory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.fields())
    }
}

fn seconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_i64(time.as_second())
}

type Consumers = HashMap<ConsumerId, Arc<weirmq_access::Client>>;

impl Filter<'_> {
    fn shows(&self, topic: &str) -> bool {
        self.pass.may(Need::On(Right::Read, ROOT, topic))
    }
}

impl Stats {
    pub fn gather(node: &Node, filter: &Filter<'_>) -> Self {
        let mut found = node.broker.with(|engine, _| engine.stats(filter.topic, filter.channel));
        // Other protocols allow names that NSQ's formats cannot carry.
        found.retain(|topic| {
            weirmq_wire::nsq::is_valid_name(&topic.name) && filter.shows(&topic.name)
        });
        let missed = found.is_empty() && filter.topic.is_some();
        found.retain(|topic| filter.channel.is_none() || !topic.channels.is_empty());

        let (mut consumers, mut producers) = (Consumers::default(), Vec::new());
        for connected in
            if filter.clients && !missed { node.gate.clients.all() } else { Vec::new() }
        {
            if connected.protocol != Protocol::Nsq {
                continue;
            }
            let details = connected.details.lock();
            if let Some(&id) = details.consumers.first() {
                consumers.insert(id, connected.clone());
            }
            if details.published.keys().any(|topic| filter.shows(topic)) {
                producers.push(Client::new(&connected, &details, filter));
            }
        }
        let topics = found.into_iter().map(|topic| Topic::new(topic, node, filter, &consumers));
        let memory = filter.memory.then(memory_stats::memory_stats);
        Self {
            version: NSQ_VERSION,
            health: node
                .broker
                .health()
                .map_or_else(|why| format!("NOK - {why}"), |()| "OK".into()),
            start_time: node.started,
            topics: (!missed).then(|| topics.collect()),
            memory: memory
                .map(|usage| Memory { resident: usage.map_or(0, |u| u.physical_mem as u64) }),
            producers: (!producers.is_empty()).then_some(producers),
        }
    }

    /// How many topics, channels and clients it lists.
    pub fn rows(&self) -> usize {
        let channels = self.topics.iter().flatten().flat_map(|topic| &topic.channels);
        let listed = |clients: &Option<Vec<_>>| clients.as_ref().map_or(0, Vec::len);
        let topics = self.topics.as_ref().map_or(0, Vec::len);
        topics + listed(&self.producers) + channels.map(|c| 1 + listed(&c.clients)).sum::<usize>()
    }

    /// The room is taken at once, since megabytes would otherwise be copied as they grow.
    pub fn to_response(&self, as_json: bool) -> Response {
        let mut text = String::with_capacity(512 + self.rows() * if as_json { 400 } else { 160 });
        // Writing to memory does not fail.
        if as_json {
            let mut json = text.into_bytes();
            _ = serde_json::to_writer(&mut json, self);
            return http::json_bytes(json);
        }
        _ = write!(text, "{self}");
        http::text(text)
    }
}

impl Topic {
    fn new(stats: TopicStats, node: &Node, filter: &Filter<'_>, consumers: &Consumers) -> Self {
        Self {
            topic_name: stats.name,
            depth: stats.depth,
            backend_depth: stats.stored_depth,
            message_count: stats.message_count,
            message_bytes: stats.message_bytes,
            paused: stats.paused,
            e2e_processing_latency: node
                .latencies
                .of(stats.channels.iter().map(|channel| channel.id)),
            channels: stats
                .channels
                .into_iter()
                .map(|c| Channel::new(c, node, filter, consumers))
                .collect(),
        }
    }
}

impl Channel {
    fn new(stats: ChannelStats, node: &Node, filter: &Filter<'_>, consumers: &Consumers) -> Self {
        let clients = stats.consumers.iter().filter_map(|consumer| {
            let (ready_count, in_flight_count) = (consumer.window, consumer.in_flight);
            let connected = consumers.get(&consumer.id)?;
            let client = Client::new(connected, &connected.details.lock(), filter);
            Some(Client { ready_count, in_flight_count, ..client })
        });
        Self {
            depth: stats.depth,
            backend_depth: stats.stored_depth,
            in_flight_count: stats.in_flight,
            deferred_count: stats.delayed,
            message_count: stats.message_count,
            requeue_count: stats.requeue_count,
            timeout_count: stats.timeout_count,
            client_count: stats.consumers.len(),
            clients: filter.clients.then(|| {
                // Left to grow, it would take room for four, and most channels have one.
                let mut all = Vec::with_capacity(stats.consumers.len());
                all.extend(clients);
                all
            }),
            paused: stats.paused,
            e2e_processing_latency: node.latencies.of([stats.id]),
            channel_name: stats.name,
        }
    }
}

impl Client {
    fn new(connected: &weirmq_access::Client, details: &Details, filter: &Filter<'_>) -> Self {
        let (tls, auth) = (
            details.tls.clone().unwrap_or_default(),
            details.passes.last().and_then(Pass::auth_reply),
        );
        let (authed, auth) = (auth.is_some(), auth.unwrap_or_default());
        let published = details.published.iter();
        let published = published.filter(|(topic, _)| {
            filter.topic.is_none_or(|only| ***topic == *only) && filter.shows(topic)
        });
        Self {
            client_id: details.client_id.clone(),
            hostname: details.hostname.clone(),
            version: "V2",
            remote_address: connected.peer.to_string(),
            // As nsqd numbers them: new, subscribed and closing.
            state: if details.consumers.is_empty() { 0 } else { 3 + u8::from(details.closing) },
            ready_count: 0,
            in_flight_count: 0,
            message_count: details.message_count,
            finish_count: details.finish_count,
            requeue_count: details.requeue_count,
            connect_ts: connected.connected,
            sample_rate: details.sample_rate,
            deflate: matches!(details.compression, Some(Compression::Deflate(_))),
            snappy: details.compression == Some(Compression::Snappy),
            user_agent: details.user_agent.clone(),
            authed,
            auth_identity: auth.identity,
            auth_identity_url: auth.identity_url,
            pub_counts: published
                .map(|(topic, &count)| PubCount { topic: topic.clone(), count })
                .collect(),
            tls: details.tls.is_some(),
            tls_cipher_suite: tls.cipher_suite,
            tls_version: tls.version,
            // No application protocol is offered, and Go calls every handshake's choice mutual.
            tls_negotiated_protocol: "",
            tls_negotiated_protocol_is_mutual: details.tls.is_some(),
        }
    }
}
