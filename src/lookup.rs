//! `weir lookup` and `nsqlookupd`.

use std::ffi::OsString;
use std::time::Duration;

use weirmq_access::{AuthServers, Gate, GateSettings};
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
    fn gate(&self) -> anyhow::Result<GateSettings> {
        const TIMEOUTS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(5));
        let auth_servers = AuthServers::new(&self.options.auth_http_addresses, TIMEOUTS);
        Ok(GateSettings {
            options: self.options.access.clone(),
            auth_servers: auth_servers.map_err(anyhow::Error::msg)?,
            own_hosts: vec![self.bind.clone(), self.options.broadcast_address.clone()],
            ..GateSettings::default()
        })
    }

    pub fn run(self) -> anyhow::Result<()> {
        logging::start_as(
            logging::level(self.options.log_level),
            &self.options.log_prefix,
            self.options.log_format,
        );
        serve::runtime(None)?.block_on(async {
            let stop = weirmq_tools::stop_on_signal()?;
            let gate = Gate::new(self.gate()?, None)?;
            let server = LookupServer::bind(&self.options, &self.bind, &gate)?;
            tokio::spawn(gate.run(stop.clone()));
            tracing::info!("{}", weirmq_nsq::version_line("nsqlookupd"));
            announce::log_listeners(server.listeners(), self.options.tcp_address.is_none());
            tokio::spawn(server.run(stop)).await?;
            tracing::info!("stopped cleanly");
            Ok(())
        })
    }
}
