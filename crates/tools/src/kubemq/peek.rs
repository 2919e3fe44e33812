//! `weir peek`.

use std::time::Duration;

use serde_json::json;

use super::Broker;
use super::output::{Output, time};
use crate::process::print;

/// Print the messages at the front of a queue, and leave them there
#[derive(Debug, clap::Args)]
pub struct Peek {
    /// The queue's name
    queue: String,
    /// The most messages to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    broker: Broker,
}

impl Peek {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut text = Vec::new();
        let queue = self.broker.client()?.queue(&self.queue);
        for message in queue.peek(self.count, Duration::ZERO).await? {
            self.output.put(&mut text, &message, || {
                json!({
                    "sender": message.sender,
                    "sequence": message.sequence,
                    "time": time(message.sent_at),
                    "expires": time(message.expires_at),
                    // A peek counts itself.
                    "deliveries": message.receive_count.saturating_sub(1),
                    "rerouted_from": message.rerouted_from,
                })
            });
        }
        print(text).await.map(drop)
    }
}
