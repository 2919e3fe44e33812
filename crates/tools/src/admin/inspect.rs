//! `weir inspect`.

use serde_json::{Value, json};

use super::Namespace;
use super::client::{Admin, Client, Query, items};
use super::list::Kind;
use super::table::{sheet, table};

/// Show all about the node, a topic, a channel or a client
#[derive(Debug, clap::Args)]
pub struct Inspect {
    /// The topic, the queue or the store [default: the node]
    topic: Option<String>,
    /// One of its channels; a queue's is `default`
    channel: Option<String>,
    /// A client, by the id that `weir list clients` gives
    #[arg(long, value_name = "ID", conflicts_with_all = ["topic", "vhost", "store"])]
    client: Option<u64>,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    admin: Admin,
}

#[rustfmt::skip]
const NODE: &[&str] = &[
    "version", "started_at", "health", "draining", "free_disk", "namespaces", "topics", "stores", "channels",
    "policies", "clients", "consumers", "depth", "in_flight", "delayed", "oldest_age_ms", "message_count",
    "message_bytes", "delivered_count", "finished_count", "requeue_count", "timeout_count", "expired_count",
    "dead_count", "dropped_count",
];
#[rustfmt::skip]
const TOPIC: &[&str] = &[
    "namespace", "name", "kind", "lifetime", "paused", "backlog", "depth", "in_flight", "delayed", "oldest_age_ms",
    "last_published_at", "message_count", "message_bytes", "policies", "retention", "kept_offsets", "declaration",
];
#[rustfmt::skip]
const CHANNEL: &[&str] = &[
    "namespace", "topic", "name", "lifetime", "paused", "depth", "in_flight", "delayed", "oldest_age_ms",
    "most_attempts", "policies", "rules", "dead_letters", "message_count", "delivered_count", "finished_count",
    "requeue_count", "timeout_count", "expired_count", "dead_count", "dropped_count",
];
#[rustfmt::skip]
const CLIENT: &[&str] = &[
    "id", "protocol", "address", "name", "hostname", "user", "user_agent", "namespace", "tls", "connected_at",
    "in_flight", "publish_count", "delivered_count", "finished_count", "requeue_count",
];

impl Inspect {
    pub async fn run(self) -> anyhow::Result<()> {
        let query = self.namespace.query().with("topic", self.topic.as_ref());
        let query = query.with("channel", self.channel.as_ref()).with("id", self.client);
        let (path, fields) = match (self.client, &self.topic, &self.channel) {
            (Some(_), ..) => ("client", CLIENT),
            (_, None, _) => ("overview", NODE),
            (_, _, None) => ("topic", TOPIC),
            _ => ("channel", CHANNEL),
        };
        let node = self.admin.open()?;
        let mut thing = node.get(path, &query).await?;
        if self.channel.is_some() {
            thing["clients"] = consumers(&node, query).await?;
        }
        self.admin.print(&thing, || described(fields, thing.clone()))
    }
}

async fn consumers(node: &Client, query: Query) -> anyhow::Result<Value> {
    Ok(node.get("clients", &query.and("limit", 0)).await?["items"].take())
}

fn described(fields: &[&str], mut thing: Value) -> String {
    if let Some(names) = thing["policy"].get("names").cloned() {
        thing["policies"] = names;
    }
    if let (Some(first), Some(end)) = (thing["kept"][0].as_u64(), thing["kept"][1].as_u64())
        && first < end
    {
        thing["kept_offsets"] = json!(format!("{first}-{}", end - 1));
    }
    let part = |field, draw: &dyn Fn(&[Value]) -> String| {
        Some(items(&thing[field])).filter(|rows| !rows.is_empty()).map(draw)
    };
    let reads = [
        ("KIND", "kind"),
        ("READS", "topic"),
        ("CHANNEL", "channel"),
        ("WINDOW", "window"),
        ("IN-FLIGHT", "in_flight"),
    ];
    let parts = [
        Some(sheet(fields, &thing)),
        part("channel_list", &|rows| Kind::Channels.table(rows)),
        part("positions", &|rows| {
            table(&[("POSITION", "name"), ("OFFSET", "offset"), ("LAG", "lag")], rows)
        }),
        part("clients", &|rows| Kind::Clients.table(rows)),
        part("subscriptions", &|rows| table(&reads, rows)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
