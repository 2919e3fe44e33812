//! Creating, deleting and listing channels, which are queries to the broker itself.

use serde::Deserialize;
use weirmq_wire::kubemq::INTERNAL_CHANNEL;

use super::{Client, Message, Reply};
use crate::{Error, Result};

/// Each pattern has its own names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Events,
    Store,
    Commands,
    Queries,
    Queue,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChannelInfo {
    pub name: String,
    pub is_active: bool,
    /// Unix milliseconds.
    pub last_activity: i64,
    /// Sent to the channel.
    pub incoming: Traffic,
    /// Delivered from it.
    pub outgoing: Traffic,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Traffic {
    pub messages: i64,
    /// In bytes.
    pub volume: i64,
    pub waiting: i64,
    pub expired: i64,
    pub delayed: i64,
    pub responses: i64,
}

impl Client {
    /// Using a channel creates it too.
    pub async fn create_channel(&self, pattern: Pattern, name: &str) -> Result<()> {
        self.manage("create-channel", pattern, "channel", name).await.map(drop)
    }

    /// Its messages go with it.
    pub async fn delete_channel(&self, pattern: Pattern, name: &str) -> Result<()> {
        self.manage("delete-channel", pattern, "channel", name).await.map(drop)
    }

    /// The channels whose names contain `search`.
    pub async fn list_channels(&self, pattern: Pattern, search: &str) -> Result<Vec<ChannelInfo>> {
        let reply = self.manage("list-channels", pattern, "channel_search", search).await?;
        let list: Option<_> = serde_json::from_slice(&reply.body)
            .map_err(|error| self.malformed(format!("sent a bad list of channels: {error}")))?;
        Ok(list.unwrap_or_default())
    }

    async fn manage(&self, action: &str, pattern: Pattern, tag: &str, name: &str) -> Result<Reply> {
        let kind = match pattern {
            Pattern::Events => "events",
            Pattern::Store => "events_store",
            Pattern::Commands => "commands",
            Pattern::Queries => "queries",
            Pattern::Queue => "queues",
        };
        let query = Message::default()
            .with_metadata(action)
            .with_tag("channel_type", kind)
            .with_tag("client_id", self.id())
            .with_tag(tag, name);
        match self.queries(INTERNAL_CHANNEL).send(query, self.options().timeout).await {
            Err(Error::NotExecuted(why)) => Err(Error::kubemq(&self.options().address, &why)),
            other => other,
        }
    }
}
