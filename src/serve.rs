//! `weir serve` and `nsqd`: the engine and its listeners, wired together.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::Write as _;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use serde_json::Map;
use tokio::runtime::{Builder, Runtime};
use weirmq_access::Listener;
use weirmq_engine::{Broker, Driver, Settings};
use weirmq_nsq::{Config, LookupServer, Server};
use weirmq_store::Sizes;
use weirmq_store::disk::{Disk, OsDisk};

use crate::import;
use crate::logging::{self, Logs};

#[derive(clap::Args)]
pub struct Serve {
    /// The host of every listener that has no address flag of its own
    #[arg(long, env = "WEIR_BIND", value_name = "HOST", default_value = "127.0.0.1")]
    bind: String,
    /// Where messages are kept; it is created if need be
    #[arg(long, value_name = "DIR", default_value = "./weir-data")]
    data_path: OsString,
    /// When a publish is confirmed
    #[arg(long, value_name = "WHEN", default_value = "sync", ignore_case = true)]
    durability: Durability,
    /// A TOML file of these same options; a flag beats it
    #[arg(long, value_name = "FILE")]
    config: Option<OsString>,
    /// Refuse publishes below this much free disk, such as 10GiB [default: what the store needs]
    #[arg(long, value_name = "SIZE")]
    min_free_disk: Option<ByteSize>,
    /// Threads that serve connections [default: one less than the cores, from 1 to 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    nsq: weirmq_nsq::Options,
    #[command(flatten)]
    lookupd: weirmq_nsq::BuiltInLookupOptions,
    #[arg(skip)]
    as_nsqd: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Durability {
    /// Once it is on disk: it survives a power cut
    Sync,
    /// Once the operating system has it: it survives a kill, not a power cut
    Write,
}

impl Serve {
    pub fn like_nsqd(self) -> Self {
        Self { as_nsqd: true, ..self }
    }

    pub fn run(self) -> anyhow::Result<()> {
        // A panic may leave the engine half changed. Recovery from the journal cannot.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        let logs = logging::start(logging::level(self.nsq.log_level), &self.nsq.log_prefix);
        let runtime = runtime(self.threads)?;
        let outcome = runtime.block_on(self.serve(logs));
        runtime.shutdown_background();
        outcome
    }

    async fn serve(self, logs: Logs) -> anyhow::Result<()> {
        let stop = weirmq_tools::stop_on_signal()?;
        let mut config = Config::new(self.nsq.clone(), &self.bind, self.config_keys())?;
        if !self.as_nsqd {
            config = config.with_lookupd(self.lookupd.clone(), &self.bind);
        }
        let (broker, driver) = self.open(config.node_id())?;
        drive(driver, async {
            let imported = stop.run_until_cancelled(import::at_start(self.data_path(), &broker));
            let Some(()) = imported.await.transpose()? else { return Ok(()) };
            let server = Server::bind(config, broker)?;
            self.announce(&server);
            tokio::spawn(logs.follow(server.log_level()));
            // A task of its own, so that accepting stays on the threads that serve.
            Ok(tokio::spawn(server.run(stop)).await?)
        })
        .await?;
        tracing::info!("stopped cleanly");
        Ok(())
    }

    fn data_path(&self) -> &Path {
        Path::new(if self.data_path.is_empty() { ".".as_ref() } else { &*self.data_path })
    }

    fn open(&self, node_id: u16) -> anyhow::Result<(Broker, Driver)> {
        let path = self.data_path();
        // As in nsqd: a path that is missing is more likely a volume that is not mounted.
        ensure!(
            !self.as_nsqd || path.is_dir(),
            "--data-path {} is not a directory",
            path.display()
        );
        let disk = OsDisk::open(path)?;
        let space = disk.space().with_context(|| format!("cannot measure {}", path.display()))?;
        let settings = Settings {
            durability: match self.durability {
                Durability::Sync => weirmq_engine::Durability::Sync,
                Durability::Write => weirmq_engine::Durability::Write,
            },
            sizes: Sizes::for_volume(space.total),
            min_free_disk: self.min_free_disk.unwrap_or_default().as_u64(),
            ephemeral_depth: self.nsq.mem_queue_size,
            node_id,
        };
        Ok(Broker::open(Arc::new(disk), settings)?)
    }

    /// What `/config` answers for the options above.
    fn config_keys(&self) -> Map<String, serde_json::Value> {
        let durability = if self.durability == Durability::Sync { "sync" } else { "write" };
        let keys = [
            ("bind", self.bind.clone().into()),
            ("data_path", self.data_path().to_string_lossy().into()),
            ("durability", durability.into()),
            ("min_free_disk", self.min_free_disk.unwrap_or_default().as_u64().into()),
            ("threads", tokio::runtime::Handle::current().metrics().num_workers().into()),
        ];
        keys.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    fn announce(&self, server: &Server) {
        let promise = match self.durability {
            Durability::Sync => "every confirm is synced",
            Durability::Write => "confirms are NOT synced: a power cut can lose messages",
        };
        let (version, path) = (env!("CARGO_PKG_VERSION"), self.data_path().display());
        let listeners = [("TCP", &server.tcp), ("HTTP", &server.http), ("HTTPS", &server.https)];
        let listeners =
            listeners.into_iter().filter_map(|(name, listener)| Some((name, listener.as_ref()?)));
        if self.as_nsqd {
            tracing::info!("{}; data in {path}; {promise}", weirmq_nsq::version_line("nsqd"));
            return log_listeners(listeners, self.nsq.tcp_address.is_none());
        }

        let mut text = format!("Weir {version} is ready. Data is in {path}; {promise}.\n\n");
        for (name, listener) in listeners {
            _ = writeln!(text, "  NSQ {name:9} {listener}");
        }
        for (name, listener) in server.lookupd.iter().flat_map(LookupServer::listeners) {
            _ = writeln!(text, "  Lookupd {name:5} {listener}");
        }
        let http = match server.requires_https() {
            true => server.https.as_ref().map(|listener| ("https", listener)),
            false => server.http.as_ref().map(|listener| ("http", listener)),
        };
        if let Some((scheme, listener)) = http {
            _ = writeln!(text, "\nTry it:\n  {}", curl_line(scheme, listener));
        }
        _ = std::io::stdout().write_all(text.as_bytes());
    }
}

/// NSQ's daemons listen on every interface by default, so a command line that was written for them
/// is told when it has got less.
pub fn log_listeners<'a>(
    listeners: impl Iterator<Item = (&'static str, &'a Listener)>,
    by_default: bool,
) {
    for (name, listener) in listeners {
        tracing::info!("{name}: listening on {listener}");
        let is_local = listener.address().is_some_and(|address| address.ip().is_loopback());
        if name == "TCP" && by_default && is_local {
            tracing::warn!(
                "other hosts cannot connect; to let them, give --bind 0.0.0.0 or set WEIR_BIND"
            );
        }
    }
}

/// Does the broker's own work for as long as `work` lasts, and then seals its journal.
pub async fn drive<T>(
    driver: Driver,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut outcome = None;
    driver.run(async { outcome = Some(work.await) }).await?;
    outcome.context("the broker stopped of its own accord")?
}

/// One core is left for the journal, checkpoints and the kernel's share of the network.
pub fn runtime(threads: Option<u16>) -> std::io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let threads = threads.map_or((cores - 1).clamp(1, 8), usize::from);
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).max_blocking_threads(32).enable_all().build()
}

fn curl_line(scheme: &str, listener: &Listener) -> String {
    let (option, host) = match listener.address() {
        None => (format!("--unix-socket '{listener}' "), "localhost".into()),
        Some(address) if address.ip().is_unspecified() => {
            (String::new(), SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port()).to_string())
        }
        Some(address) => (String::new(), address.to_string()),
    };
    format!("curl {option}-d 'hello' '{scheme}://{host}/pub?topic=demo'")
}
