//! `weir peek`.

use std::time::Duration;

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
    /// The node's admin port [default: 127.0.0.1:4171]
    #[arg(long, value_name = "ADDRESS", env = "WEIR_ADMIN_ADDRESS", hide_env_values = true)]
    #[arg(help_heading = "Connection")]
    admin_address: Option<String>,
}

impl Peek {
    pub async fn run(self) -> anyhow::Result<()> {
        if self.browse.is_asked() {
            let Broker { kubemq_address: address, auth_secret, tls, tls_files, timeout, .. } =
                self.broker;
            let address = address.or(self.admin_address).unwrap_or_else(|| LOCAL_ADMIN.into());
            let mut url = http_address(&address).map_err(anyhow::Error::msg)?;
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
        print(text).await.map(drop)
    }
}
