//! `weir drain`.
//!
//! A message leaves this node only once the other has confirmed it. So a drain that is cut short
//! loses nothing, may repeat one page of messages, and goes on when it is run again.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use reqwest::{Method, Url};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::client::{Admin, Client, Query, items};
use super::peek::body;
use super::table::{cell, counted};
use crate::flags;
use crate::process::stop_on_signal;

/// Takes the backlog of a topic that has no channel, and keeps its delays, for as long as it is moved.
const OWN_CHANNEL: &str = "weir-drain";
const POLL: Duration = Duration::from_millis(250);
const POLLS_A_REPORT: u32 = 20;
/// Of bodies in base64, in one request.
const BATCH: usize = 4 << 20;

/// Retire a node: refuse new messages, and wait until it has none left
#[derive(Debug, clap::Args)]
pub struct Drain {
    /// Move its messages to the node with this admin port, instead of waiting for consumers
    #[arg(long, value_name = "ADDRESS", value_parser = flags::http_address, group = "mode")]
    to: Option<Url>,
    /// Start draining, and do not wait
    #[arg(long, group = "mode")]
    no_wait: bool,
    /// Only say whether it is draining, and how much is left
    #[arg(long, group = "mode")]
    status: bool,
    /// Take messages again
    #[arg(long, group = "mode")]
    cancel: bool,
    #[command(flatten)]
    admin: Admin,
}

impl Drain {
    pub async fn run(self) -> anyhow::Result<()> {
        let (node, none) = (self.admin.open()?, Query::default());
        let other = self.to.as_ref().map(|address| node.at(address));
        if let Some(other) = &other {
            let state = other.get("drain", &none).await.context("nothing was changed")?;
            ensure!(
                state["draining"] == false,
                "{} is draining too; nothing was changed",
                other.origin()
            );
        }
        let mut state = match (self.status, self.cancel) {
            (true, _) => node.get("drain", &none).await?,
            (_, true) => node.delete("drain", &none).await?,
            _ => node.post("drain", &none).await?,
        };
        if !(self.status || self.cancel || self.no_wait) {
            state = wait(&node, other.as_ref(), state).await?;
        }
        self.admin.print(&state, || {
            let doing = if state["draining"] == true { "draining" } else { "not draining" };
            format!("{doing}; {} left", counted(&state["remaining"], "message"))
        })
    }
}

async fn wait(node: &Client, other: Option<&Client>, mut state: Value) -> anyhow::Result<Value> {
    let (stop, mut polls) = (stop_on_signal()?, 0);
    let all = node.get("topics", &Query::default().and("limit", 0)).await?;
    for stream in items(&all["items"])
        .iter()
        .filter(|topic| topic["kind"] != "topic" && topic["backlog"] != 0)
    {
        let [kind, name] = ["kind", "name"].map(|field| cell(field, &stream[field]));
        tracing::warn!("what the {kind} {name} keeps is not counted or moved");
    }
    while state["remaining"] != 0 {
        if polls % POLLS_A_REPORT == 0 {
            tracing::info!("{} left", counted(&state["remaining"], "message"));
        }
        polls += 1;
        if let Some(to) = other {
            Move { from: node, to, stop: &stop }.all().await?;
        }
        if stop.run_until_cancelled(tokio::time::sleep(POLL)).await.is_none() {
            bail!("interrupted; the node goes on draining until `weir drain --cancel`");
        }
        state = node.get("drain", &Query::default()).await?;
        ensure!(state["draining"] == true, "the drain has been cancelled");
    }
    Ok(state)
}

struct Move<'a> {
    from: &'a Client,
    to: &'a Client,
    stop: &'a CancellationToken,
}

fn text<'a>(thing: &'a Value, field: &str) -> &'a str {
    thing[field].as_str().unwrap_or_default()
}

fn has_waiting(thing: &Value) -> bool {
    thing["lifetime"] == "durable" && (thing["depth"] != 0 || thing["delayed"] != 0)
}

fn durable_channels(topic: &Value) -> impl Iterator<Item = &Value> {
    items(&topic["channel_list"]).iter().filter(|channel| channel["lifetime"] == "durable")
}

impl Move<'_> {
    /// What is in flight is left to its consumer, and to a later round if that fails.
    async fn all(&self) -> anyhow::Result<()> {
        let topics = self.from.get("topics", &Query::default().and("limit", 0)).await?;
        for topic in items(&topics["items"]).iter().filter(|topic| has_waiting(topic)) {
            if !self.stop.is_cancelled() {
                let moved = self.topic(text(topic, "namespace"), text(topic, "name")).await;
                moved.with_context(|| format!("cannot move topic {}", cell("", &topic["name"])))?;
            }
        }
        Ok(())
    }

    async fn topic(&self, namespace: &str, name: &str) -> anyhow::Result<()> {
        let query = Query::default().and("namespace", namespace).and("topic", name);
        let mut topic = self.from.get("topic", &query).await?;
        ensure!(topic["paused"] == false, "it is paused; unpause or purge it");
        let real = durable_channels(&topic).filter(|channel| channel["name"] != OWN_CHANNEL);
        let real: Vec<_> =
            real.map(|c| json!({ "name": c["name"], "paused": c["paused"] })).collect();
        let definitions = json!({
            "weir_definitions": 1,
            "namespaces": [namespace],
            "topics": [{ "namespace": namespace, "name": name, "declaration": topic["declaration"], "channels": real }],
        });
        self.to
            .call(Method::POST, "definitions", &Query::default(), definitions.to_string())
            .await?;

        // Only now: if the other node refuses the topic, its backlog still awaits a first channel.
        if topic["kind"] == "topic" && topic["backlog"] != 0 {
            self.from.post("channel", &query.clone().and("channel", OWN_CHANNEL)).await?;
            topic = self.from.get("topic", &query).await?;
        }
        for channel in durable_channels(&topic).filter(|channel| has_waiting(channel)) {
            let (source, is_own) = (
                query.clone().and("channel", text(channel, "name")),
                channel["name"] == OWN_CHANNEL,
            );
            // Otherwise its consumers would be given the very messages that are being moved.
            let pauses = channel["paused"] == false && channel["consumers"] != 0;
            if pauses {
                self.from.post("pause", &source).await?;
            }
            let moved = self.channel(&source, if is_own { &query } else { &source }).await;
            if pauses {
                self.from.post("unpause", &source).await?;
            }
            moved?;
            if is_own && !has_waiting(&self.from.get("channel", &source).await?) {
                self.from.delete("channel", &source).await?;
            }
        }
        Ok(())
    }

    async fn channel(&self, source: &Query, target: &Query) -> anyhow::Result<()> {
        for state in ["ready", "delayed"] {
            let query = source
                .clone()
                .and("state", state)
                .and("limit", 1000)
                .and("max_body", 0)
                .and("raw", true);
            while !self.stop.is_cancelled() {
                let page = self.from.get("messages", &query).await?;
                let mut messages = items(&page["items"]);
                if messages.is_empty() {
                    break;
                }
                while !messages.is_empty() {
                    messages = &messages[self.batch(messages, source, target).await?..];
                }
            }
        }
        Ok(())
    }

    /// Moves some of the first messages, and counts them.
    async fn batch(
        &self,
        messages: &[Value],
        source: &Query,
        target: &Query,
    ) -> anyhow::Result<usize> {
        let (mut copies, mut offsets, mut size) = (Vec::new(), Vec::<(u64, u64)>::new(), 0);
        let now = Timestamp::now().as_millisecond().unsigned_abs();
        for message in messages {
            let encoded = BASE64_STANDARD.encode(body(message)?);
            size += encoded.len();
            if size > BATCH && !copies.is_empty() {
                break;
            }
            let delay = message["due_at"].as_u64().unwrap_or(0).saturating_sub(now);
            copies
                .push(json!({ "body_base64": encoded, "raw": message["raw"], "delay_ms": delay }));
            let offset = message["offset"].as_u64().context("a message has no offset")?;
            match offsets.last_mut() {
                Some((_, last)) if *last + 1 == offset => *last = offset,
                _ => offsets.push((offset, offset)),
            }
        }
        let count = copies.len();
        self.to.call(Method::POST, "messages", target, Value::from(copies).to_string()).await?;
        let offsets: Vec<_> =
            offsets.iter().map(|(first, last)| format!("{first}-{last}")).collect();
        self.from.post("discard", &source.clone().and("offsets", offsets.join(","))).await?;
        Ok(count)
    }
}
