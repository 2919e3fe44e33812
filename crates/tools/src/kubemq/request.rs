//! `weir request`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::json;

use super::output::Output;
use super::{Broker, Labels};
use crate::flags;
use crate::input::Framing;
use crate::process::{print, stop_on_signal};

/// Send a query and print its reply, or send a command
#[derive(Debug, clap::Args)]
pub struct Request {
    /// The channel that a responder subscribes to
    channel: String,
    /// The request [default: all of stdin]
    #[arg(allow_negative_numbers = true)]
    message: Option<OsString>,
    /// Send a command, which is executed and brings no data back
    #[arg(long)]
    command: bool,
    /// Take a reply from the broker's cache under this key, or leave it there
    #[arg(long, value_name = "KEY", conflicts_with = "command")]
    cache_key: Option<String>,
    /// How long the cache keeps the reply
    #[arg(long, value_name = "DURATION", default_value = "1m", requires = "cache_key")]
    #[arg(value_parser = flags::positive_duration)]
    cache_ttl: Duration,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    broker: Broker,
}

impl Request {
    pub async fn run(self) -> anyhow::Result<()> {
        let (channel, timeout) = (&self.channel, self.broker.timeout);
        let requests = self.broker.requests(channel, self.command)?;
        let stop = stop_on_signal()?;
        let mut message = self.labels.message(b"");
        let keep = async |bodies: &[&[u8]]| {
            message.body = bodies.concat().into();
            Ok(())
        };
        Framing::WHOLE.each_round(self.message.as_slice(), &stop, keep).await?;

        let (key, ttl) =
            self.cache_key.as_deref().map(|key| (key, self.cache_ttl)).unwrap_or_default();
        let reply =
            stop.run_until_cancelled(requests.send_cached(message, timeout, key, ttl)).await;
        let reply = reply.context("interrupted")?.map_err(|error| match error.number() {
            Some(301) => anyhow!("nobody answered on {channel} within {timeout:?}"),
            _ => error.into(),
        })?;
        if self.command && !self.output.json {
            return Ok(());
        }
        let mut text = Vec::new();
        let details = || json!({ "responder": reply.responder, "cached": reply.cached });
        self.output.put(&mut text, &reply, details);
        // A program's output has a newline of its own.
        if text.ends_with(b"\n\n") {
            text.pop();
        }
        print(text).await.map(drop)
    }
}
