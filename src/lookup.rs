//! `weir lookup` and `nsqlookupd`.

use std::ffi::OsString;

use weirmq_nsq::{LookupOptions, LookupServer};

use crate::{announce, logging, serve};

#[derive(clap::Args)]
pub struct Lookup {
    /// The host of every listener that has no address flag of its own
    #[arg(long, env = "WEIR_BIND", value_name = "HOST", default_value = "127.0.0.1")]
    bind: String,
    /// A TOML file of these same options; a flag beats it
    #[arg(long, value_name = "FILE")]
    config: Option<OsString>,
    #[command(flatten)]
    options: LookupOptions,
}

impl Lookup {
    pub fn run(self) -> anyhow::Result<()> {
        logging::start(logging::level(self.options.log_level), &self.options.log_prefix);
        serve::runtime(None)?.block_on(async {
            let stop = weirmq_tools::stop_on_signal()?;
            let server = LookupServer::bind(&self.options, &self.bind)?;
            tracing::info!("{}", weirmq_nsq::version_line("nsqlookupd"));
            announce::log_listeners(server.listeners(), self.options.tcp_address.is_none());
            tokio::spawn(server.run(stop)).await?;
            tracing::info!("stopped cleanly");
            Ok(())
        })
    }
}
