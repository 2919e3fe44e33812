//! Writing the journal from a task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weirmq_store::{Index, Journal, JournalFiles, Result};

use super::{Broker, blocking};
use crate::Signal;

/// Writes on the calling thread while that is quick, since waking another costs as much as a fast
/// sync does. Huge entries, and all entries once the disk turns slow, go to another thread, so
/// that deliveries and heartbeats carry on meanwhile.
pub struct Writer {
    journal: Arc<Mutex<Journal>>,
    files: Arc<JournalFiles>,
    keeper: Signal,
    /// The worst recent write, as a multiple of a quick one of its size. It fades.
    slowness: f32,
}

impl Writer {
    const HUGE: u64 = 2 << 20;
    /// A quick write takes this long, and a nanosecond for each byte.
    const QUICK: Duration = Duration::from_micros(600);
    const FULL_DISK_RETRY: Duration = Duration::from_millis(200);

    pub(super) fn new(journal: Journal, files: Arc<JournalFiles>, broker: &Broker) -> Self {
        let keeper = broker.0.engine.lock().housekeeping.signal.clone();
        Self { journal: Arc::new(Mutex::new(journal)), files, keeper, slowness: 0.0 }
    }

    pub fn last_index(&self) -> Index {
        self.journal.lock().last_index()
    }

    /// Has `work` write about `size` bytes. While the disk is full, it is called again.
    pub async fn write<T, W>(&mut self, size: u64, mut work: W) -> Result<T>
    where
        T: Send + 'static,
        W: FnMut(&mut Journal) -> Result<T> + Send + 'static,
    {
        let mut reported = false;
        loop {
            let journal = self.journal.clone();
            let write = move || {
                let started = Instant::now();
                let outcome = work(&mut journal.lock());
                (work, outcome, started.elapsed())
            };
            let inline = size < Self::HUGE && self.slowness <= 1.0;
            let (outcome, took);
            (work, outcome, took) = if inline { write() } else { blocking(write).await };
            let quick = Self::QUICK + Duration::from_nanos(size);
            self.slowness = took.div_duration_f32(quick).max(0.75 * self.slowness);
            if self.files.needs_spare() {
                self.keeper.raise();
            }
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

    pub async fn seal(&mut self) -> Result<()> {
        let journal = self.journal.clone();
        match blocking(move || journal.lock().seal()).await {
            // A seal only helps to tell damage from a torn write.
            Err(error) if error.is_disk_full() => Ok(()),
            outcome => outcome,
        }
    }
}
