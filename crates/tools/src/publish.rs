//! `weir pub` and `to_nsq`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use weirmq_client::{Producer, ProducerOptions, Receipt};

use crate::flags::{self, Link};
use crate::input::Framing;
use crate::process::stop_on_signal;

/// How far a throttled publisher may catch up in a burst. Timers are not exact.
const SLACK: Duration = Duration::from_millis(10);

/// Publish the given messages, or each line of stdin
#[derive(Debug, clap::Args)]
pub struct Publish {
    /// The topic to publish to
    #[arg(value_name = "TOPIC", value_parser = flags::name)]
    #[arg(required_unless_present = "topic", conflicts_with = "topic")]
    topic_word: Option<String>,
    /// The messages; without any, they are read from stdin
    #[arg(value_name = "MESSAGE", allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["delimiter", "null", "whole"])]
    words: Vec<OsString>,
    /// The topic, as a flag
    #[arg(long, value_parser = flags::name)]
    topic: Option<String>,
    #[command(flatten)]
    framing: Framing,
    /// Messages a second; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    rate: u32,
    /// Have the broker hold each message back for this long
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    #[arg(value_parser = weirmq_wire::duration::parse)]
    delay: Duration,
    /// How long to keep trying a node that does not confirm
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = flags::positive_duration)]
    timeout: Duration,
    /// A node's TCP address; if repeated, every node gets every message
    #[arg(long, visible_alias = "address", value_name = "ADDRESS", help_heading = "Connection")]
    #[arg(default_value = flags::LOCAL_TCP)]
    nsqd_tcp_address: Vec<String>,
    /// A producer option, such as dial_timeout,2s; may be repeated
    #[arg(long, value_name = "KEY,VALUE", help_heading = "Connection")]
    producer_opt: Vec<String>,
    #[command(flatten)]
    link: Link,
}

impl Publish {
    pub async fn run(mut self) -> anyhow::Result<()> {
        let topic = self.topic.or(self.topic_word).context("name a topic")?;
        let mut options = ProducerOptions {
            connect: self.link.options(),
            publish_timeout: Some(self.timeout),
            confirm_timeout: self.timeout,
            ..ProducerOptions::default()
        };
        options.apply(&self.producer_opt)?;
        self.nsqd_tcp_address.sort_unstable();
        self.nsqd_tcp_address.dedup();
        let connect = |address| Producer::with_options(address, options.clone());
        let mut sender = Sender {
            producers: self.nsqd_tcp_address.iter().map(connect).collect::<Result<_, _>>()?,
            topic,
            delay: self.delay,
            pace: (self.rate > 0).then(|| (Instant::now(), Duration::from_secs(1) / self.rate)),
            stop: stop_on_signal()?,
            receipts: Vec::new(),
            confirmed: 0,
        };

        let stop = sender.stop.clone();
        let send = async |messages: &[&[u8]]| sender.send(messages).await;
        self.framing.each_round(&self.words, &stop, send).await?;
        let empty = self.framing.whole && sender.confirmed == 0 && !stop.is_cancelled();
        anyhow::ensure!(!empty, "stdin has nothing, and a message cannot be empty");
        Ok(())
    }
}

struct Sender {
    producers: Vec<Producer>,
    topic: String,
    delay: Duration,
    /// When the next message may go, and the gap between messages.
    pace: Option<(Instant, Duration)>,
    stop: CancellationToken,
    /// For each unconfirmed message, one for each producer.
    receipts: Vec<Receipt>,
    confirmed: usize,
}

impl Sender {
    /// Returns once all are confirmed.
    async fn send(&mut self, messages: &[&[u8]]) -> anyhow::Result<()> {
        for &body in messages {
            if let Some((due, gap)) = self.pace {
                let now = Instant::now();
                if now < due {
                    self.confirm().await?;
                    self.stop.run_until_cancelled(sleep_until(due)).await;
                }
                if self.stop.is_cancelled() {
                    break;
                }
                let behind = now.saturating_duration_since(due).saturating_sub(SLACK);
                self.pace = Some((due + behind + gap, gap));
            }
            for producer in &self.producers {
                self.receipts.push(producer.submit_delayed(&self.topic, body, self.delay).await?);
            }
        }
        self.confirm().await
    }

    async fn confirm(&mut self) -> anyhow::Result<()> {
        let nodes = self.producers.len();
        let sent = self.confirmed + self.receipts.len() / nodes;
        let (mut first, mut failed, mut last) = (None, 0, 0);
        for (index, receipt) in self.receipts.drain(..).enumerate() {
            if let Err(error) = receipt.await {
                let number = self.confirmed + index / nodes + 1;
                failed += usize::from(std::mem::replace(&mut last, number) != number);
                first.get_or_insert((number, error));
            }
        }
        self.confirmed = sent - failed;
        let Some((number, error)) = first else { return Ok(()) };
        let confirmed = self.confirmed;
        Err(anyhow!("message {number}: {error} ({confirmed} of the {sent} sent were confirmed)"))
    }
}
