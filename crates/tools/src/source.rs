//! Where the consuming tools get their messages, and how they start and stop.

use anyhow::ensure;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;
use weirmq_client::{Consumer, ConsumerOptions, Discovery, Error, Message};

use crate::flags::{self, Link};

#[derive(Debug, clap::Args)]
pub struct Source {
    /// The topics to read
    #[arg(value_name = "TOPIC", value_parser = flags::name)]
    topics: Vec<String>,
    /// A topic, as a flag; may be repeated
    #[arg(long, value_parser = flags::name)]
    topic: Vec<String>,
    /// The channel to read
    #[arg(long, value_parser = flags::name)]
    pub channel: Option<String>,
    /// The most messages to hold at once, for each topic
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_in_flight: u32,
    /// A node's TCP address; may be repeated
    #[arg(long, visible_alias = "address", value_name = "ADDRESS", help_heading = "Connection")]
    #[arg(default_value = flags::LOCAL_TCP)]
    pub nsqd_tcp_address: Vec<String>,
    /// Find the nodes through this lookupd; may be repeated
    #[arg(long, visible_alias = "lookupd", value_name = "ADDRESS", help_heading = "Connection")]
    #[arg(conflicts_with = "nsqd_tcp_address")]
    pub lookupd_http_address: Vec<String>,
    /// A consumer option, such as max_attempts,5; may be repeated
    #[arg(long, value_name = "KEY,VALUE", help_heading = "Connection")]
    consumer_opt: Vec<String>,
    #[command(flatten)]
    pub link: Link,
}

impl Source {
    pub fn topics(&self) -> Vec<&str> {
        let mut topics: Vec<_> = self.topics.iter().chain(&self.topic).map(|t| &**t).collect();
        topics.sort_unstable();
        topics.dedup();
        topics
    }

    /// `channel` is for when the user gave none.
    pub fn reader(&self, channel: &str, stop: &CancellationToken) -> anyhow::Result<Reader> {
        let mut options = ConsumerOptions {
            connect: self.link.options(),
            max_in_flight: self.max_in_flight as usize,
            ..ConsumerOptions::default()
        };
        options.lookup.tls = self.link.tls_files.options();
        options.apply(&self.consumer_opt)?;
        Ok(Reader {
            nodes: match &self.lookupd_http_address[..] {
                [] => Discovery::nsqd(&self.nsqd_tcp_address),
                lookupds => Discovery::lookupd(lookupds),
            },
            channel: self.channel.as_deref().unwrap_or(channel).into(),
            options,
            stop: stop.clone(),
        })
    }
}

pub struct Reader {
    pub nodes: Discovery,
    pub channel: String,
    pub options: ConsumerOptions,
    pub stop: CancellationToken,
}

impl Reader {
    /// As [`Self::read`], for several topics at once.
    pub async fn read_all(
        &self,
        topics: &[&str],
        work: impl AsyncFn(&Consumer, &mut Vec<Message>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        ensure!(!topics.is_empty(), "name a topic to read");
        join_all(topics.iter().map(|topic| self.read(topic, &work))).await.into_iter().collect()
    }

    /// Runs `work` on a topic's consumer, which runs dry once the tool is stopped. When `work`
    /// ends, the whole tool stops, and what is left in its vector goes back without delay.
    pub async fn read(
        &self,
        topic: &str,
        work: impl AsyncFnOnce(&Consumer, &mut Vec<Message>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let stop_all = self.stop.drop_guard_ref();
        let consumer =
            Consumer::with_options(self.nodes.clone(), topic, &self.channel, self.options.clone())?;
        let serve = async {
            let _stop_all = stop_all;
            // A node that is down may come back. One that says no will not change its mind.
            if let Some(error) = consumer.ready().await.err().filter(Error::is_rejection) {
                return Err(error.into());
            }
            let mut held = Vec::new();
            let outcome = work(&consumer, &mut held).await;
            consumer.stop();
            outcome
        };
        let close = async {
            self.stop.cancelled().await;
            consumer.close().await;
        };
        tokio::join!(serve, close).0
    }
}
