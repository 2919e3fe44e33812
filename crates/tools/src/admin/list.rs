//! `weir list`.

use serde_json::{Value, json};

use super::client::{Admin, Query, items};
use super::table::{Column, table};
use super::{Namespace, STORES, policy};

/// List topics, channels, clients or anything else that a node has
#[derive(Debug, clap::Args)]
pub struct List {
    #[arg(default_value = "topics")]
    kind: Kind,
    /// Only those with this text in a name
    #[arg(short = 'q', long, value_name = "TEXT")]
    search: Option<String>,
    /// A field, as --json names it; with a leading -, the largest come first
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// The most to list [default: all]
    #[arg(short = 'n', long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    count: u64,
    /// Only this topic's channels, clients or bindings
    #[arg(long)]
    topic: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Kind {
    Topics,
    #[value(alias = "queues")]
    Channels,
    Stores,
    Subjects,
    Clients,
    Exchanges,
    Bindings,
    Policies,
    #[value(alias = "namespaces")]
    Vhosts,
}

const VHOST: Column = ("VHOST", "namespace");

impl Kind {
    fn path(self) -> &'static str {
        match self {
            Self::Topics | Self::Stores => "topics",
            Self::Channels => "channels",
            Self::Subjects => "subjects",
            Self::Clients => "clients",
            Self::Exchanges => "exchanges",
            Self::Bindings => "bindings",
            Self::Policies => "policies",
            Self::Vhosts => "namespaces",
        }
    }

    #[rustfmt::skip]
    fn columns(self) -> &'static [Column] {
        match self {
            Self::Topics => &[
                VHOST, ("TOPIC", "name"), ("KIND", "kind"), ("CHANNELS", "channels"), ("DEPTH", "depth"),
                ("IN-FLIGHT", "in_flight"), ("DELAYED", "delayed"), ("OLDEST", "oldest_age_ms"),
                ("CONSUMERS", "consumers"), ("PAUSED", "paused"),
            ],
            Self::Channels => &[
                VHOST, ("TOPIC", "topic"), ("CHANNEL", "name"), ("DEPTH", "depth"), ("IN-FLIGHT", "in_flight"),
                ("DELAYED", "delayed"), ("DEAD", "dead"), ("OLDEST", "oldest_age_ms"),
                ("ATTEMPTS", "most_attempts"), ("CONSUMERS", "consumers"), ("PAUSED", "paused"),
            ],
            Self::Stores => &[("STORE", "name"), ("EVENTS", "backlog"), ("LATEST", "last_published_at")],
            Self::Subjects => &[
                ("SUBJECT", "name"), ("KIND", "kind"), ("SUBSCRIBERS", "subscribers"), ("SENT", "message_count"),
                ("DELIVERED", "delivered_count"), ("DROPPED", "dropped_count"), ("LATEST", "last_active_at"),
            ],
            Self::Clients => &[
                ("ID", "id"), ("PROTOCOL", "protocol"), ("ADDRESS", "address"), VHOST, ("NAME", "name"),
                ("USER", "user"), ("TLS", "tls"), ("IN-FLIGHT", "in_flight"), ("READS", "reads"),
            ],
            Self::Exchanges => &[
                VHOST, ("EXCHANGE", "name"), ("KIND", "kind"), ("BINDINGS", "bindings"),
                ("INTERNAL", "internal"), ("AUTO-DELETE", "auto_delete"), ("ALTERNATE", "alternate"),
            ],
            Self::Bindings => &[
                VHOST, ("EXCHANGE", "source"), ("KEY", "key"), ("TO", "destination_kind"),
                ("NAME", "destination"), ("ARGUMENTS", "arguments"),
            ],
            Self::Policies => &[
                VHOST, ("POLICY", "name"), ("TOPIC", "topic"), ("CHANNEL", "channel"), ("PRIORITY", "priority"),
                ("MATCHES", "matches"), ("SETS", "sets"),
            ],
            Self::Vhosts => &[
                ("VHOST", "name"), ("TOPICS", "topics"), ("EXCHANGES", "exchanges"), ("POLICIES", "policies"),
            ],
        }
    }

    pub fn table(self, rows: &[Value]) -> String {
        let mut rows = rows.to_vec();
        for row in rows.iter_mut().filter(|row| row.is_object()) {
            match self {
                Self::Clients => {
                    row["reads"] = items(&row["subscriptions"]).iter().map(subscription).collect()
                }
                Self::Policies => row["sets"] = policy::settings(row),
                _ => {}
            }
        }
        table(self.columns(), &rows)
    }

    /// Prints all that `query` leaves.
    pub async fn print(self, admin: &Admin, query: Query) -> anyhow::Result<()> {
        let kinds = match self {
            Self::Topics => Some("topic,stream"),
            Self::Stores => Some("store"),
            _ => None,
        };
        let query = query.with("kind", kinds);
        let rows = &admin.open()?.get(self.path(), &query).await?["items"];
        admin.print(rows, || self.table(items(rows)))
    }
}

fn subscription(to: &Value) -> Value {
    let names = [&to["topic"], &to["channel"]].into_iter().filter_map(Value::as_str);
    json!(names.collect::<Vec<_>>().join("/"))
}

impl List {
    pub async fn run(self) -> anyhow::Result<()> {
        let kind = match self.kind {
            Kind::Topics if self.namespace.name() == Some(STORES) => Kind::Stores,
            kind => kind,
        };
        let query = self.namespace.query().with("q", self.search).with("sort", self.sort);
        kind.print(&self.admin, query.with("topic", self.topic).and("limit", self.count)).await
    }
}
