//! `weir route`: turns messages into calls of a Lua script, and those into SIP presence.
//!
//! A `source` hands each event to the `dispatch`er, which runs a route of the `script`. A route
//! only notes what it wants written, refreshed and published. That is done once it has returned,
//! in batches shared with other routes, and only then is the message acknowledged.

mod config;
mod daemon;
mod dispatch;
mod dry_run;
mod event;
mod fault;
mod http;
mod json;
mod metrics;
mod outage;
mod presence;
mod rpc;
mod script;
mod shards;
mod source;

use std::path::PathBuf;

use crate::config::Config;

/// Run a Lua script's routes on NSQ and AMQP messages, and light SIP lamps
#[derive(Debug, clap::Args)]
pub struct Route {
    /// The router's TOML file
    #[arg(long, value_name = "FILE", env = "WEIR_ROUTE_CONFIG")]
    config: PathBuf,
    /// Read payloads from stdin and show what each would do, touching nothing
    #[arg(long)]
    dry_run: bool,
    /// Where a dry run's payloads come from: TOPIC:CHANNEL, or an AMQP queue or event
    /// [default: the first in the file]
    #[arg(long, value_name = "NAME", requires = "dry_run")]
    source: Option<String>,
    /// Where to serve Prometheus's /metrics, in place of the file's metrics_address
    #[arg(long, value_name = "HOST:PORT")]
    metrics_address: Option<String>,
    /// debug, info, warn or error
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

impl Route {
    /// Meant for a current-thread runtime, on which routes start in the order that their messages
    /// came. It takes over SIGINT, SIGTERM and SIGHUP.
    pub async fn run(self) -> anyhow::Result<()> {
        let mut config = Config::read(&self.config)?;
        config.metrics_address = self.metrics_address.or(config.metrics_address);
        if self.dry_run {
            dry_run::run(config, self.source.as_deref()).await
        } else {
            daemon::run(config).await
        }
    }
}
