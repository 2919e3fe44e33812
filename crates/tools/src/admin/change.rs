//! The commands that make one change each.

use std::time::SystemTime;

use anyhow::bail;
use jiff::Timestamp;

use super::client::{Admin, Query};
use super::list::Kind;
use super::table::{cell, counted};
use super::{Namespace, Place};
use crate::flags;

#[derive(Debug, clap::Args)]
pub struct Pause {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    admin: Admin,
}

impl Pause {
    pub async fn run(self, path: &str) -> anyhow::Result<()> {
        let reply = self.admin.open()?.post(path, &self.place.query()).await?;
        self.admin.print(&reply, String::new)
    }
}

/// Drop a channel's messages, or the backlog that a topic holds itself
#[derive(Debug, clap::Args)]
pub struct Purge {
    #[command(flatten)]
    place: Place,
    /// Only these, such as 7,9-12, as `weir peek` numbers them
    #[arg(long, value_name = "LIST", requires = "channel")]
    offsets: Option<String>,
    #[command(flatten)]
    admin: Admin,
}

impl Purge {
    pub async fn run(self) -> anyhow::Result<()> {
        let (node, query) = (self.admin.open()?, self.place.query());
        let (path, field) =
            if self.offsets.is_some() { ("discard", "discarded") } else { ("purge", "purged") };
        let reply = node.post(path, &query.clone().with("offsets", self.offsets)).await?;
        self.admin.print(&reply, || format!("dropped {}", counted(&reply[field], "message")))?;
        if self.place.channel.is_none() && node.get("topic", &query).await?["depth"] != 0 {
            tracing::info!(
                "its channels keep their messages; name one to purge it (a queue's is `default`)"
            );
        }
        Ok(())
    }
}

/// Make some of a channel's messages dead letters now
#[derive(Debug, clap::Args)]
#[command(mut_arg("channel", |arg| arg.required(true)))]
pub struct Bury {
    #[command(flatten)]
    place: Place,
    /// Which, such as 7,9-12, as `weir peek` numbers them
    #[arg(long, value_name = "LIST")]
    offsets: String,
    #[command(flatten)]
    admin: Admin,
}

impl Bury {
    pub async fn run(self) -> anyhow::Result<()> {
        let reply = self
            .admin
            .open()?
            .post("bury", &self.place.query().and("offsets", self.offsets))
            .await?;
        self.admin.print(&reply, || format!("buried {}", counted(&reply["buried"], "message")))
    }
}

/// Return dead letters to the channel that they came from
#[derive(Debug, clap::Args)]
pub struct Redrive {
    /// The topic or the queue that they died in
    #[arg(required_unless_present = "from")]
    topic: Option<String>,
    /// The channel that they died on
    #[arg(default_value = "default")]
    channel: String,
    /// The topic that they are in now; with no TOPIC, each goes back to its own channel
    #[arg(long, value_name = "TOPIC")]
    from: Option<String>,
    /// Only these, such as 7,9-12, as `weir peek` numbers them
    #[arg(long, value_name = "LIST", requires = "from")]
    offsets: Option<String>,
    /// The most to return, oldest first [default: all]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    admin: Admin,
}

impl Redrive {
    pub async fn run(self) -> anyhow::Result<()> {
        let query =
            self.namespace.query().with("channel", self.topic.as_ref().and(Some(self.channel)));
        let query = query.with("topic", self.topic).with("from", self.from);
        let query = query.with("offsets", self.offsets).with("limit", self.count);
        let reply = self.admin.open()?.post("redrive", &query).await?;
        self.admin
            .print(&reply, || format!("redrove {}", counted(&reply["redriven"], "message")))?;
        if !reply["why"].is_null() {
            bail!(
                "{} could not go back: {}",
                counted(&reply["left"], "message"),
                cell("", &reply["why"])
            );
        }
        Ok(())
    }
}

/// Deliver again what a channel has finished, or move a reader of a store
#[derive(Debug, clap::Args)]
pub struct Rewind {
    #[command(flatten)]
    place: Place,
    /// `first`, an offset, a time such as 2030-01-31T12:00Z, or an age such as 10m
    #[arg(long, value_name = "WHERE", value_parser = moment)]
    to: (&'static str, u64),
    /// A reader of a store, as `weir inspect` names it, such as 'group audit'
    #[arg(
        long,
        value_name = "NAME",
        conflicts_with = "channel",
        required_unless_present = "channel"
    )]
    position: Option<String>,
    #[command(flatten)]
    admin: Admin,
}

/// Gives a parameter and its value.
fn moment(text: &str) -> Result<(&'static str, u64), &'static str> {
    let time = match text {
        "first" => Some(SystemTime::UNIX_EPOCH),
        _ if let Ok(offset) = text.parse() => return Ok(("offset", offset)),
        _ if let Ok(time) = text.parse::<Timestamp>() => Some(time.into()),
        _ => flags::positive_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age)),
    };
    let time =
        time.ok_or("it must be first, an offset, a time with its offset from UTC, or an age")?;
    Ok(("at", time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64))
}

impl Rewind {
    pub async fn run(self) -> anyhow::Result<()> {
        let query = self.place.query().and(self.to.0, self.to.1).with("position", self.position);
        let reply = self.admin.open()?.post("rewind", &query).await?;
        let (count, offset) = (counted(&reply["replayed"], "message"), cell("", &reply["offset"]));
        self.admin.print(&reply, || format!("replaying {count}, from offset {offset}"))
    }
}

/// Close a client's connection; what it holds is delivered again
#[derive(Debug, clap::Args)]
pub struct Disconnect {
    /// As `weir list clients` gives it
    id: u64,
    #[command(flatten)]
    admin: Admin,
}

impl Disconnect {
    pub async fn run(self) -> anyhow::Result<()> {
        let reply =
            self.admin.open()?.delete("client", &Query::default().and("id", self.id)).await?;
        self.admin.print(&reply, String::new)
    }
}

#[derive(Debug, clap::Subcommand)]
pub enum Vhost {
    /// Create one, unless it is there
    Add(Named),
    /// List them
    List(Admin),
    /// Delete one with its queues, messages, exchanges and policies
    Delete(Named),
}

#[derive(Debug, clap::Args)]
pub struct Named {
    name: String,
    #[command(flatten)]
    admin: Admin,
}

impl Vhost {
    pub async fn run(self) -> anyhow::Result<()> {
        let query = |name| Query::default().and("namespace", name);
        let (reply, admin) = match self {
            Self::List(admin) => {
                return Kind::Vhosts.print(&admin, Query::default().and("limit", 0)).await;
            }
            Self::Add(Named { name, admin }) => {
                (admin.open()?.post("namespace", &query(name)).await?, admin)
            }
            Self::Delete(Named { name, admin }) => {
                (admin.open()?.delete("namespace", &query(name)).await?, admin)
            }
        };
        admin.print(&reply, String::new)
    }
}
