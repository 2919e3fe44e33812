//! What nodes and lookupds say of themselves. These are also the shapes of nsqadmin's replies, which
//! add a few keys.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

/// Go writes an empty list as `null`.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(d: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(d)?.unwrap_or_default())
}

/// A lookupd's listing of a node, or the node's own `/info`.
#[derive(Clone, Default, Deserialize)]
pub struct Identity {
    pub version: String,
    #[serde(default)]
    pub hostname: String,
    pub broadcast_address: String,
    pub tcp_port: i32,
    pub http_port: i32,

    #[serde(default)]
    pub remote_address: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub topics: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub tombstones: Vec<bool>,

    pub weir_version: Option<String>,
    pub admin_port: Option<u16>,
    #[serde(default)]
    pub admin_tls: bool,
    pub start_time: Option<u64>,
}

#[derive(Deserialize)]
pub struct NodeStats {
    pub health: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub topics: Vec<TopicStats>,
    #[serde(default, deserialize_with = "or_empty")]
    pub producers: Vec<ClientStats>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct TopicStats {
    pub node: Arc<str>,
    pub hostname: String,
    pub topic_name: Arc<str>,
    pub depth: i64,
    pub memory_depth: i64,
    pub backend_depth: i64,
    pub message_count: i64,
    pub nodes: Option<Vec<TopicStats>>,
    #[serde(deserialize_with = "or_empty")]
    pub channels: Vec<ChannelStats>,
    pub paused: bool,
    #[serde(deserialize_with = "or_empty")]
    pub e2e_processing_latency: Latency,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ChannelStats {
    pub node: Arc<str>,
    pub hostname: String,
    pub topic_name: Arc<str>,
    pub channel_name: Arc<str>,
    pub depth: i64,
    pub memory_depth: i64,
    pub backend_depth: i64,
    pub in_flight_count: i64,
    pub deferred_count: i64,
    pub requeue_count: i64,
    pub timeout_count: i64,
    pub message_count: i64,
    pub client_count: i64,
    pub nodes: Option<Vec<ChannelStats>>,
    pub clients: Option<Vec<ClientStats>>,
    pub paused: bool,
    #[serde(deserialize_with = "or_empty")]
    pub e2e_processing_latency: Latency,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ClientStats {
    pub node: Arc<str>,
    pub remote_address: String,
    pub version: String,
    pub client_id: String,
    pub hostname: String,
    pub user_agent: String,
    pub connect_ts: i64,
    /// For how many nanoseconds.
    pub connected: i64,
    pub in_flight_count: i64,
    pub ready_count: i64,
    pub finish_count: i64,
    pub requeue_count: i64,
    pub message_count: i64,
    pub sample_rate: i64,
    pub deflate: bool,
    pub snappy: bool,
    pub authed: bool,
    pub auth_identity: String,
    pub auth_identity_url: String,
    pub tls: bool,
    pub tls_cipher_suite: String,
    pub tls_version: String,
    pub tls_negotiated_protocol: String,
    pub tls_negotiated_protocol_is_mutual: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Latency {
    count: i64,
    percentiles: Option<Vec<Percentile>>,
    topic: Arc<str>,
    channel: Arc<str>,
    host: String,
}

/// In nanoseconds. Percentiles cannot be added up, so a sum has their range and weighted mean.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default)]
struct Percentile {
    quantile: f64,
    value: i64,
    average: i64,
    count: i64,
    min: i64,
    max: i64,
}

fn sum(total: &mut i64, more: i64) {
    *total = total.saturating_add(more);
}

impl NodeStats {
    /// Fills in the keys that nsqadmin adds.
    pub(super) fn label(&mut self, node: &Arc<str>, hostname: &str, now_s: i64) {
        let label_client = |client: &mut ClientStats| {
            client.node = node.clone();
            client.connected =
                now_s.saturating_sub(client.connect_ts).saturating_mul(1_000_000_000);
        };
        self.producers.iter_mut().for_each(label_client);
        for topic in &mut self.topics {
            (topic.node, topic.hostname) = (node.clone(), hostname.into());
            topic.memory_depth = topic.depth.saturating_sub(topic.backend_depth);
            topic.e2e_processing_latency.label();
            for channel in &mut topic.channels {
                (channel.node, channel.hostname) = (node.clone(), hostname.into());
                channel.topic_name = topic.topic_name.clone();
                channel.memory_depth = channel.depth.saturating_sub(channel.backend_depth);
                channel.e2e_processing_latency.label();
                channel.clients.iter_mut().flatten().for_each(label_client);
            }
        }
    }
}

impl TopicStats {
    /// One topic, from each node that has it.
    pub fn sum(name: &str, nodes: Vec<Self>) -> Self {
        let mut total = Self { node: "*".into(), topic_name: name.into(), ..Self::default() };
        total.e2e_processing_latency = Latency::of_all(name, "");
        let mut channels = std::collections::BTreeMap::<_, Vec<_>>::new();
        for topic in &nodes {
            sum(&mut total.depth, topic.depth);
            sum(&mut total.memory_depth, topic.memory_depth);
            sum(&mut total.backend_depth, topic.backend_depth);
            sum(&mut total.message_count, topic.message_count);
            total.paused |= topic.paused;
            total.e2e_processing_latency.add(&topic.e2e_processing_latency);
            for channel in &topic.channels {
                channels.entry(&channel.channel_name).or_default().push(channel.clone());
            }
        }
        total.channels = channels.into_values().filter_map(ChannelStats::sum).collect();
        Self { nodes: Some(nodes), ..total }
    }
}

impl ChannelStats {
    /// One channel, from each node that has it.
    pub fn sum(nodes: Vec<Self>) -> Option<Self> {
        let Self { topic_name, channel_name, .. } = nodes.first()?;
        let mut total = Self {
            node: "*".into(),
            topic_name: topic_name.clone(),
            channel_name: channel_name.clone(),
            e2e_processing_latency: Latency::of_all(topic_name, channel_name),
            ..Self::default()
        };
        for channel in &nodes {
            sum(&mut total.depth, channel.depth);
            sum(&mut total.memory_depth, channel.memory_depth);
            sum(&mut total.backend_depth, channel.backend_depth);
            sum(&mut total.in_flight_count, channel.in_flight_count);
            sum(&mut total.deferred_count, channel.deferred_count);
            sum(&mut total.requeue_count, channel.requeue_count);
            sum(&mut total.timeout_count, channel.timeout_count);
            sum(&mut total.message_count, channel.message_count);
            sum(&mut total.client_count, channel.client_count);
            total.paused |= channel.paused;
            total.e2e_processing_latency.add(&channel.e2e_processing_latency);
            if let Some(clients) = channel.clients.as_ref().filter(|all| !all.is_empty()) {
                total.clients.get_or_insert_default().extend_from_slice(clients);
            }
        }
        Some(Self { nodes: Some(nodes), ..total })
    }
}

impl Latency {
    fn of_all(topic: &str, channel: &str) -> Self {
        Self { topic: topic.into(), channel: channel.into(), host: "*".into(), ..Self::default() }
    }

    fn label(&mut self) {
        for one in self.percentiles.iter_mut().flatten() {
            let value = one.value;
            (one.count, one.average, one.min, one.max) = (self.count, value, value, value);
        }
    }

    fn add(&mut self, other: &Self) {
        sum(&mut self.count, other.count);
        for new in other.percentiles.iter().flatten() {
            let all = self.percentiles.get_or_insert_default();
            match all.iter_mut().find(|old| old.quantile == new.quantile) {
                None => all.push(*new),
                Some(old) if old.count <= 0 => *old = *new,
                Some(old) if new.count > 0 => {
                    sum(&mut old.count, new.count);
                    let share = new.count as f64 / old.count as f64;
                    let step = (new.average as f64 - old.average as f64) * share;
                    sum(&mut old.average, step as i64);
                    old.value = old.average;
                    (old.min, old.max) = (old.min.min(new.min), old.max.max(new.max));
                }
                Some(_) => {}
            }
        }
    }
}
