//! `weir peek`.

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;

use super::Broker;
use super::output::{Output, time};
use crate::admin::client::{Client, LOCAL_ADMIN};
use crate::admin::peek::Browse;
use crate::flags::http_address;
use crate::process::print;

/// Print the messages at the front of a queue or a channel, and leave them there
///
/// With only a queue's name it asks the KubeMQ port, and prints bodies. With a channel, --state,
/// --from, --vhost or --store it asks the admin port, which --address then means, and prints a table.
#[derive(Debug, clap::Args)]
pub struct Peek {
    /// The queue, the topic or the store
    queue: String,
    #[command(flatten)]
    browse: Browse,
    /// The most messages to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    broker: Broker,
    /// Ask the admin port, at this address [default: $WEIR_ADMIN_ADDRESS, or 127.0.0.1:4171]
    #[arg(
        long,
        value_name = "ADDRESS",
        conflicts_with = "kubemq_address",
        help_heading = "Connection"
    )]
    admin_address: Option<String>,
}

impl Peek {
    pub async fn run(self) -> anyhow::Result<()> {
        if self.browse.is_asked() || self.admin_address.is_some() {
            ensure!(self.broker.client_id.is_none(), "--client-id is only for the KubeMQ port");
            let Broker { kubemq_address: address, auth_secret, tls, tls_files, timeout, .. } =
                self.broker;
            let address =
                address.or(self.admin_address).or(std::env::var("WEIR_ADMIN_ADDRESS").ok());
            let mut url = http_address(address.as_deref().unwrap_or(LOCAL_ADMIN))
                .map_err(anyhow::Error::msg)?;
            _ = tls.then(|| url.set_scheme("https"));
            let node = Client::new(&url, auth_secret, &tls_files, timeout)?;
            return self.browse.run(&node, &self.queue, self.count.into(), self.output.json).await;
        }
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
        if text.is_empty() {
            tracing::info!("the queue has nothing ready; for a topic's channel, give its name too");
        }
        print(text).await.map(drop)
    }
}
