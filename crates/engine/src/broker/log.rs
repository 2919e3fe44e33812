//! The log, as the engine sees it, and the one that a single node has: its own journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weirmq_store::{Journal, JournalFiles, Result};

use super::{Broker, blocking};
use crate::{Entry, Signal};

pub trait Log: Send + 'static {
    /// Resolves once `entry` is committed. Entries come in order, one at a time.
    fn append(&mut self, entry: Entry) -> impl Future<Output = Result<()>> + Send;

    /// No entry has come for a while, or none will.
    fn idle(&mut self) -> impl Future<Output = Result<()>> + Send;
}

/// Writes on the calling thread while that is quick, since waking another costs as much as a fast
/// sync does. Huge entries, and all entries once the disk turns slow, go to another thread, so
/// that deliveries and heartbeats carry on meanwhile.
pub(super) struct LocalLog {
    journal: Arc<Mutex<Journal>>,
    files: Arc<JournalFiles>,
    keeper: Signal,
    /// The worst recent write, as a multiple of a quick one of its size. It fades.
    slowness: f32,
}

impl LocalLog {
    const HUGE: u64 = 2 << 20;
    /// A quick write takes this long, and a nanosecond for each byte.
    const QUICK: Duration = Duration::from_micros(600);
    const FULL_DISK_RETRY: Duration = Duration::from_millis(200);

    pub fn new(journal: Journal, files: Arc<JournalFiles>, broker: &Broker) -> Self {
        let keeper = broker.0.engine.lock().housekeeping.signal.clone();
        Self { journal: Arc::new(Mutex::new(journal)), files, keeper, slowness: 0.0 }
    }

    async fn try_append(&mut self, entry: Entry) -> (Entry, Result<()>) {
        let (journal, size) = (self.journal.clone(), entry.size());
        let write = move || {
            let started = Instant::now();
            let outcome = journal.lock().append(|out| entry.encode(out));
            (entry, outcome, started.elapsed())
        };
        let inline = size < Self::HUGE && self.slowness <= 1.0;
        let (entry, outcome, took) = if inline { write() } else { blocking(write).await };
        let quick = Self::QUICK + Duration::from_nanos(size);
        self.slowness = took.div_duration_f32(quick).max(0.75 * self.slowness);
        if self.files.needs_spare() {
            self.keeper.raise();
        }
        let outcome = outcome.map(|index| debug_assert_eq!(index, entry.index));
        (entry, outcome)
    }
}

impl Log for LocalLog {
    async fn append(&mut self, mut entry: Entry) -> Result<()> {
        let mut reported = false;
        loop {
            let outcome;
            (entry, outcome) = self.try_append(entry).await;
            match outcome {
                Err(error) if error.is_disk_full() => {
                    if !std::mem::replace(&mut reported, true) {
                        tracing::error!("{error}; nothing is confirmed until there is room");
                    }
                    self.keeper.raise();
                    tokio::time::sleep(Self::FULL_DISK_RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn idle(&mut self) -> Result<()> {
        let journal = self.journal.clone();
        match blocking(move || journal.lock().seal()).await {
            // A seal only helps to tell damage from a torn write.
            Err(error) if error.is_disk_full() => Ok(()),
            outcome => outcome,
        }
    }
}
