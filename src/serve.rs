//! `weir serve` and `nsqd`: the engine and its listeners, wired together.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{getgid, getuid};
use serde_json::Map;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use weirmq_access::Listener;
use weirmq_engine::{Broker, Driver, Settings};
use weirmq_store::Sizes;
use weirmq_store::disk::{Disk, OsDisk};

use crate::announce::{greet, log_listeners, nsq_listeners};
use crate::group::Membership;
use crate::import;
use crate::logging::{self, Logs};
use crate::ports::Ports;
use crate::protocols::Protocols;
use crate::servers::Servers;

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
    protocols: Protocols,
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
        let logs = logging::start_as(
            logging::level(self.protocols.nsq.log_level),
            &self.protocols.nsq.log_prefix,
            self.protocols.nsq.log_format,
        );
        let runtime = runtime(self.threads)?;
        let outcome = runtime.block_on(self.serve(logs));
        runtime.shutdown_background();
        outcome
    }

    async fn serve(mut self, logs: Logs) -> anyhow::Result<()> {
        self.protocols.choose_listeners(&self.bind, self.as_nsqd)?;
        let stop = weirmq_tools::stop_on_signal()?;
        let (protocols, role) = (self.protocols.clone(), (&*self.bind, self.as_nsqd));
        let servers = Servers::new(protocols, role, self.config_keys(), logs)?;
        // Operators send it after replacing a certificate, which is noticed without it.
        let _hang_up = servers.nsq.tls().map(|_| signal(SignalKind::hangup())).transpose()?;
        match self.protocols.group.open(&self.bind, &self.protocols.nsq.broadcast_address)? {
            Some(membership) => self.serve_in_group(membership, servers, stop).await?,
            None => self.serve_alone(servers, stop).await?,
        }
        tracing::info!("stopped cleanly");
        Ok(())
    }

    async fn serve_alone(&self, servers: Servers, stop: CancellationToken) -> anyhow::Result<()> {
        let (disk, settings) = self.open(servers.nsq.node_id())?;
        let (broker, driver) = Broker::open(disk, settings)?;
        drive(driver, async {
            let imported = stop.run_until_cancelled(import::at_start(self.data_path(), &broker));
            let Some(()) = imported.await.transpose()? else { return Ok(()) };
            let watched = broker.clone();
            let activity = move || watched.with(|engine, _| engine.confirm_point().0);
            tokio::spawn(crate::memory::release_when_quiet(activity));
            let ports = servers.open_ports()?;
            let gate = servers.gate(&ports, Some(broker.clone()))?;
            self.announce(&servers, &ports, None, gate.needs_login());
            servers.run(broker, gate, ports, None, stop.clone()).await
        })
        .await
    }

    async fn serve_in_group(
        &self,
        membership: Membership,
        servers: Servers,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        ensure!(
            !self.as_nsqd,
            "nsqd serves only what nsqd does, and so has no peers; use weir serve"
        );
        ensure!(
            self.durability == Durability::Sync,
            "--durability write cannot go with --peers: a member has to keep what it says it has"
        );
        let storage = self.open(servers.nsq.node_id())?;
        ensure!(
            !weirmq_nsq::import::has_nsqd_files(self.data_path())?,
            "--data-path has nsqd's files; run `weir import` on them, and then move them away"
        );
        let ports = servers.open_ports()?;
        // A follower may not have the group's users yet, so its flags alone have to do.
        let needs_login = servers.gate(&ports, None)?.needs_login();
        self.announce(&servers, &ports, Some(&membership.peer_port), needs_login);
        membership.run(servers.into(), ports, storage, stop).await
    }

    fn data_path(&self) -> &Path {
        Path::new(if self.data_path.is_empty() { ".".as_ref() } else { &*self.data_path })
    }

    fn open(&self, node_id: u16) -> anyhow::Result<(Arc<dyn Disk>, Settings)> {
        let path = self.data_path();
        // As in nsqd: a path that is missing is more likely a volume that is not mounted.
        ensure!(
            !self.as_nsqd || path.is_dir(),
            "--data-path {} is not a directory",
            path.display()
        );
        check_writable(path)?;
        let disk = OsDisk::open(path)?;
        let settings = Settings {
            durability: match self.durability {
                Durability::Sync => weirmq_engine::Durability::Sync,
                Durability::Write => weirmq_engine::Durability::Write,
            },
            min_free_disk: self.min_free_disk.unwrap_or_default().as_u64(),
            ephemeral_depth: self.protocols.nsq.mem_queue_size,
            node_id,
            ..Settings::new(sizes(&disk)?)
        };
        Ok((Arc::new(disk), settings))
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
        let mut all = if self.as_nsqd { Map::new() } else { self.protocols.config_keys() };
        all.extend(keys.map(|(key, value)| (key.into(), value)));
        all
    }

    fn announce(
        &self,
        servers: &Servers,
        ports: &Ports,
        peer_port: Option<&Listener>,
        needs_login: bool,
    ) {
        let (state, promise) = match (peer_port, self.durability) {
            (Some(_), _) => ("is finding its group", "every confirm is synced by a majority"),
            (None, Durability::Sync) => ("is ready", "every confirm is synced"),
            (None, Durability::Write) => {
                ("is ready", "confirms are NOT synced: a power cut can lose messages")
            }
        };
        let path = self.data_path().display();
        if self.as_nsqd {
            tracing::info!("{}; data in {path}; {promise}", weirmq_nsq::version_line("nsqd"));
            return log_listeners(nsq_listeners(ports), self.protocols.nsq.tcp_address.is_none());
        }
        let version = env!("CARGO_PKG_VERSION");
        let headline = format!("Weir {version} {state}. Data is in {path}; {promise}.");
        greet(&headline, servers, ports, peer_port, needs_login);
    }
}

/// How large the store may let things grow on this volume.
pub fn sizes(disk: &OsDisk) -> anyhow::Result<Sizes> {
    let space =
        disk.space().with_context(|| format!("cannot measure {}", disk.path().display()))?;
    Ok(Sizes::for_volume(space.total))
}

/// A container's volume often belongs to root, and the user that it needs cannot be seen from outside.
fn check_writable(path: &Path) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let nearest = path.ancestors().find(|dir| dir.exists()).unwrap_or(&path);
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    ensure!(
        access(nearest, Access::WRITE_OK) != Err(Errno::ACCESS),
        "user {user} may not write to {nearest}. Choose another --data-path, or as root run `mkdir \
         -p {path} && chown -R {user}:{group} {path}`; for a container's volume, do that to the \
         host's directory",
        nearest = nearest.display(),
        path = path.display(),
    );
    Ok(())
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
