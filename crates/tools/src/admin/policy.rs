//! `weir policy`.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};
use reqwest::Method;
use serde_json::{Value, json};

use super::Namespace;
use super::client::{Admin, Query};
use super::list::Kind;

#[derive(Debug, clap::Subcommand)]
pub enum Policy {
    /// Create a policy, or replace all of one; it takes effect at once
    Set(Box<Set>),
    /// List them
    List {
        #[command(flatten)]
        namespace: Namespace,
        #[command(flatten)]
        admin: Admin,
    },
    /// Delete one
    Delete(Named),
}

#[derive(Debug, clap::Args)]
pub struct Named {
    /// The policy's own name
    name: String,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    admin: Admin,
}

const LIMITS: &str = "Limits";
const RETENTION: &str = "Retention, which lets channels be rewound";

#[derive(Debug, clap::Args)]
pub struct Set {
    /// The topics that it applies to: a name, a pattern with *, or re: and a regular expression
    #[arg(long, value_name = "PATTERN")]
    topic: String,
    /// Their channels that it applies to
    #[arg(long, value_name = "PATTERN", default_value = "*")]
    channel: String,
    /// Where policies set the same thing, the highest wins
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// A message is dead once this many deliveries have failed
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    max_attempts: Option<u32>,
    /// Where dead messages go; '' drops them [default with --max-attempts: {topic}.{channel}.dead]
    #[arg(long, value_name = "TOPIC", help_heading = LIMITS)]
    dead_letter: Option<String>,
    /// Send them through this exchange instead
    #[arg(long, value_name = "NAME", conflicts_with = "dead_letter", help_heading = LIMITS)]
    dead_letter_exchange: Option<String>,
    /// With this routing key [default: their own]
    #[arg(long, value_name = "KEY", requires = "dead_letter_exchange", help_heading = LIMITS)]
    dead_letter_key: Option<String>,
    /// A message is dead this long after it was published
    #[arg(long, value_name = "DURATION", value_parser = time, help_heading = LIMITS)]
    ttl: Option<u64>,
    /// Delete a channel or queue that has had no consumer for this long
    #[arg(long, value_name = "DURATION", value_parser = time, help_heading = LIMITS)]
    unused_ttl: Option<u64>,
    /// The most messages that may wait on a channel
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    max_length: Option<u64>,
    /// The same for their bodies, such as 1GiB
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    max_bytes: Option<ByteSize>,
    /// What happens at those caps [default: refuse]
    #[arg(long, value_parser = ["refuse", "drop-oldest", "refuse-and-dead-letter"], help_heading = LIMITS)]
    overflow: Option<String>,
    /// Keep finished messages for this long, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = time, help_heading = RETENTION)]
    retain: Option<u64>,
    /// Keep about this much
    #[arg(long, value_name = "SIZE", help_heading = RETENTION)]
    retain_bytes: Option<ByteSize>,
    /// Keep this many
    #[arg(long, value_name = "N", help_heading = RETENTION)]
    retain_count: Option<u64>,
    #[command(flatten)]
    named: Named,
}

/// In milliseconds. Retention is thought of in days, which Go's durations do not have.
fn time(text: &str) -> Result<u64, &'static str> {
    let time =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let time = time.and_then(Duration::try_from).ok().filter(|time| !time.is_zero());
    let time = time.ok_or("it must be a time above zero, such as 30s, 1h30m or 7d")?;
    Ok(time.as_nanos().div_ceil(1_000_000) as u64)
}

/// What a policy sets, without what it applies to.
pub(super) fn settings(policy: &Value) -> Value {
    let mut fields = policy.as_object().cloned().unwrap_or_default();
    fields.retain(|key, _| {
        !["namespace", "name", "topic", "channel", "priority", "matches"].contains(&&**key)
    });
    fields.into()
}

impl Named {
    fn query(&self) -> Query {
        self.namespace.query().and("name", &self.name)
    }
}

impl Set {
    fn to_json(&self) -> Value {
        let (age, bytes, count) =
            (self.retain, self.retain_bytes.map(|size| size.0), self.retain_count);
        json!({
            "topic": self.topic,
            "channel": self.channel,
            "priority": self.priority,
            "max_attempts": self.max_attempts,
            "dead_letter": self.dead_letter,
            "dead_letter_exchange": self.dead_letter_exchange,
            "dead_letter_key": self.dead_letter_key,
            "ttl_ms": self.ttl,
            "unused_ttl_ms": self.unused_ttl,
            "max_length": self.max_length,
            "max_bytes": self.max_bytes.map(|size| size.0),
            "overflow": self.overflow,
            "retention": age.or(bytes).or(count).map(|_| json!({ "age_ms": age, "bytes": bytes, "count": count })),
        })
    }
}

impl Policy {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Set(set) => {
                let (admin, query) = (&set.named.admin, set.named.query());
                let policy = admin
                    .open()?
                    .call(Method::PUT, "policy", &query, set.to_json().to_string())
                    .await?;
                admin.print(&policy, || Kind::Policies.table(std::slice::from_ref(&policy)))
            }
            Self::List { namespace, admin } => {
                Kind::Policies.print(&admin, namespace.query().and("limit", 0)).await
            }
            Self::Delete(named) => {
                let reply = named.admin.open()?.delete("policy", &named.query()).await?;
                named.admin.print(&reply, String::new)
            }
        }
    }
}
