//! `weir admin` and `nsqadmin`.

use std::ffi::OsString;

use anyhow::ensure;
use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use tokio::sync::watch;
use weirmq_admin::{ClusterOptions, ClusterServer};
use weirmq_nsq::{LogFormat, LogLevel};

use crate::{logging, serve};

#[derive(clap::Args)]
pub struct Admin {
    /// The host to listen on, unless --http-address is given
    #[arg(long, env = "WEIR_BIND", value_name = "HOST", default_value = "127.0.0.1")]
    bind: String,
    /// A TOML file of these same options; a flag beats it
    #[arg(long, value_name = "FILE")]
    config: Option<OsString>,
    /// The least that is logged
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    log_level: LogLevel,
    /// Text to start each log line with
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    log_prefix: String,
    /// How each line is written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    /// Listen for other hosts although there is no --auth-secret, and so no login
    #[arg(long, env = "WEIR_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new(), help_heading = "Access")]
    allow_anonymous: bool,
    /// No effect, as in nsqadmin; use --log-level
    #[arg(long, hide_short_help = true)]
    verbose: bool,
    #[command(flatten)]
    options: ClusterOptions,
}

struct Level(watch::Sender<LogLevel>);

impl weirmq_admin::LogLevel for Level {
    fn get(&self) -> serde_json::Value {
        serde_json::json!(*self.0.borrow())
    }

    fn set(&self, name: &str) -> Option<()> {
        LogLevel::from_str(name, true).ok().map(|level| _ = self.0.send_replace(level))
    }
}

impl Admin {
    /// Under NSQ's program names, giving an address is consent enough.
    pub fn like_nsqadmin(self) -> Self {
        Self { allow_anonymous: true, ..self }
    }

    pub fn run(self) -> anyhow::Result<()> {
        let logs =
            logging::start_as(logging::level(self.log_level), &self.log_prefix, self.log_format);
        serve::runtime(None)?.block_on(async {
            let stop = weirmq_tools::stop_on_signal()?;
            let by_default = self.options.http_address.is_none();
            let (level, wanted) = watch::channel(self.log_level);
            let server = ClusterServer::bind(self.options, &self.bind, Box::new(Level(level)))?;
            ensure!(
                self.allow_anonymous || !server.is_exposed(),
                "anyone who can reach {} could read and delete every message. Have visitors log \
                 in with --auth-secret, or accept that with --allow-anonymous",
                server.listener
            );
            tracing::info!("{}", weirmq_nsq::version_line("nsqadmin"));
            crate::announce::log_listeners([("HTTP", &server.listener)].into_iter(), by_default);
            tokio::spawn(logs.follow(wanted));
            tokio::spawn(server.run(stop)).await?;
            tracing::info!("stopped cleanly");
            Ok(())
        })
    }
}
