//! `weir import`, and the same at the start of a broker whose data path was nsqd's.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use tracing::level_filters::LevelFilter;
use weirmq_engine::{Broker, Settings};
use weirmq_nsq::import::{self, Report};
use weirmq_store::disk::OsDisk;

use crate::{data, logging, serve};

/// How often progress is logged where there is no terminal to show a bar on.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Import {
    /// The data path of an nsqd that has been stopped; it is only read
    #[arg(value_name = "NSQD_DIR")]
    source: PathBuf,
    /// Weir's data path, which may be the same; it is created if need be
    #[arg(long, value_name = "DIR", default_value = "./weir-data")]
    data_path: PathBuf,
    /// Free disk to leave, such as 10GiB [default: what the store needs]
    #[arg(long, value_name = "SIZE")]
    min_free_disk: Option<ByteSize>,
}

impl Import {
    pub fn run(self) -> anyhow::Result<()> {
        logging::start(LevelFilter::INFO, "");
        let _lock = self.lock_source()?;
        let source = self.source.display();
        ensure!(
            import::has_nsqd_files(&self.source)?,
            "{source} has no nsqd.dat and no diskqueue files; give the --data-path of nsqd"
        );
        let disk = OsDisk::open(&self.data_path)?;
        let settings = Settings {
            min_free_disk: self.min_free_disk.unwrap_or_default().as_u64(),
            node_id: weirmq_nsq::default_node_id(),
            ..Settings::new(serve::sizes(&disk)?)
        };
        let (broker, driver) = Broker::open(Arc::new(disk), settings)?;
        let (summary, damaged) =
            serve::runtime(Some(1))?.block_on(serve::drive(driver, async {
                let stop = weirmq_tools::stop_on_signal()?;
                let outcome = stop.run_until_cancelled(carry_out(&self.source, &broker)).await;
                outcome.context("interrupted; run the same command again to go on from here")?
            }))?;
        _ = writeln!(std::io::stdout(), "{source}: {summary}");
        ensure!(!damaged, "some files are damaged, as listed above; the rest is imported");
        Ok(())
    }

    /// Keeps nsqd out meanwhile. If the source is the data path too, the store's lock does that.
    fn lock_source(&self) -> anyhow::Result<Option<File>> {
        let source = self.source.display();
        let dir = File::open(&self.source).with_context(|| format!("cannot open {source}"))?;
        let identity = |dir: std::fs::Metadata| (dir.dev(), dir.ino());
        if self.data_path.metadata().map(identity).ok() == Some(identity(dir.metadata()?)) {
            return Ok(None);
        }
        match dir.try_lock_shared() {
            Ok(()) => Ok(Some(dir)),
            Err(TryLockError::WouldBlock) => bail!(
                "{source} is in use; stop nsqd with SIGTERM first, so that it writes out what it \
                 has in memory"
            ),
            Err(TryLockError::Error(cause)) => bail!("cannot lock {source}: {cause}"),
        }
    }
}

/// Imports what nsqd has left in a broker's own data path. Damage is logged and does not stop it.
pub async fn at_start(data_path: &Path, broker: &Broker) -> anyhow::Result<()> {
    if import::has_nsqd_files(data_path)? {
        let (summary, _) = carry_out(data_path, broker).await?;
        tracing::info!("nsqd's files in {}: {summary}", data_path.display());
    }
    if let Some(source) = import::Import::unfinished(broker) {
        tracing::warn!("the import of {source} is not finished; stop this broker and run it again");
    }
    Ok(())
}

/// Returns a summary, and whether any file is damaged.
async fn carry_out(source: &Path, broker: &Broker) -> anyhow::Result<(String, bool)> {
    let plan = import::Import::plan(source, broker)?;
    let (was_done, size) = (plan.is_done(), plan.size());
    if size > 0 {
        tracing::info!("importing {} of nsqd's queues", ByteSize(size));
    }
    let bar = data::progress_bar("Importing", size)?;
    let mut logged = Instant::now();
    let progress = |bytes| {
        bar.inc(bytes);
        if bar.is_hidden() && logged.elapsed() >= LOG_INTERVAL {
            logged = Instant::now();
            tracing::info!("imported {} of {}", ByteSize(bar.position()), ByteSize(size));
        }
    };
    let report = plan.run(broker, progress).await;
    bar.finish_and_clear();

    let Report { topics, channels, messages, damage, left_out } = report?;
    for (path, why) in left_out {
        tracing::warn!("{} is not imported: {why}", path.display());
    }
    damage.iter().for_each(|damage| tracing::error!("{damage}"));
    let summary = match was_done {
        true => "imported already; nothing to do".into(),
        false => {
            format!("imported {topics} topic(s), {channels} channel(s), {messages} message(s)")
        }
    };
    Ok((summary, !damage.is_empty()))
}
