//! `weir peek`, where it goes through the admin port.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Namespace;
use super::client::{Client, items};
use super::table::{Column, cell, table};
use crate::process::print;

/// What KubeMQ's port cannot show.
#[derive(Debug, clap::Args)]
pub struct Browse {
    /// One of the topic's channels; a queue's is `default`
    channel: Option<String>,
    /// Which messages [default: all of a channel's, or what a topic keeps]
    #[arg(long, value_parser = ["all", "ready", "delayed", "in-flight", "retried", "dead", "kept"])]
    state: Option<String>,
    /// Start at this offset
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// Print only the bodies, whole, and no table
    #[arg(long, conflicts_with = "json")]
    bodies: bool,
    #[command(flatten)]
    namespace: Namespace,
}

const PAGE: u64 = 1000;
/// How much of a body a table shows, in bytes.
const GLIMPSE: u64 = 120;

/// A message's body, from whichever field has it.
pub(super) fn body(message: &Value) -> anyhow::Result<Vec<u8>> {
    match message["body"].as_str() {
        Some(text) => Ok(text.into()),
        None => Ok(BASE64_STANDARD.decode(message["body_base64"].as_str().unwrap_or_default())?),
    }
}

impl Browse {
    pub fn is_asked(&self) -> bool {
        self.channel.is_some()
            || self.state.is_some()
            || self.from.is_some()
            || self.namespace.name().is_some()
    }

    pub async fn run(
        self,
        node: &Client,
        topic: &str,
        mut left: u64,
        json: bool,
    ) -> anyhow::Result<()> {
        let is_table = !json && !self.bodies;
        let query =
            self.namespace.query().and("topic", topic).with("channel", self.channel.as_ref());
        let query = query.with("state", self.state.as_ref().map(|state| state.replace('-', "_")));
        let query = query.and("max_body", if is_table { GLIMPSE } else { 0 });
        let (mut from, mut rows) = (Some(self.from.unwrap_or(0).to_string()), Vec::new());
        while let Some(start) = from.filter(|_| left > 0) {
            let page = node
                .get("messages", &query.clone().and("from", start).and("limit", left.min(PAGE)))
                .await?;
            from = page["next"].as_str().map(Into::into);
            let mut text = Vec::new();
            for message in items(&page["items"]) {
                left = left.saturating_sub(1);
                if is_table {
                    rows.push(row(message)?);
                } else {
                    text.extend(if json { message.to_string().into() } else { body(message)? });
                    text.push(b'\n');
                }
            }
            if print(text).await?.is_break() {
                return Ok(());
            }
        }
        if is_table {
            let wanted = |(_, field): &Column| {
                *field == "body" || rows.iter().any(|row| !row[field].is_null())
            };
            let columns: Vec<_> =
                COLUMNS.into_iter().filter(|column| rows.is_empty() || wanted(column)).collect();
            _ = print((table(&columns, &rows) + "\n").into()).await?;
        }
        Ok(())
    }
}

const COLUMNS: [Column; 10] = [
    ("OFFSET", "offset"),
    ("STATE", "state"),
    ("ATTEMPTS", "attempts"),
    ("PUBLISHED", "published_at"),
    ("DEAD SINCE", "died_at"),
    ("DUE", "due_at"),
    ("CLIENT", "client"),
    ("IN", "dead_in"),
    ("CAUSE", "died"),
    ("BODY", "body"),
];

fn row(message: &Value) -> anyhow::Result<Value> {
    let (mut row, death) = (message.as_object().cloned().unwrap_or_default(), &message["death"]);
    let more = if message["truncated"] == true { "…" } else { "" };
    row.insert("body".into(), (crate::terminal::one_line(body(message)?) + more).into());
    if !death.is_null() {
        let [reason, topic, channel] =
            ["reason", "topic", "channel"].map(|field| cell(field, &death[field]));
        // A dead letter is a copy, made when the message died.
        let died_at = row.remove("published_at");
        row.insert("died_at".into(), died_at.into());
        row.insert("died".into(), format!("{reason} on {topic}/{channel}").into());
    }
    if message["state"] == "dead" && !death.is_null() {
        row.insert("dead_in".into(), message["topic"].clone());
        row.insert("attempts".into(), death["attempts"].clone());
    }
    Ok(row.into())
}
