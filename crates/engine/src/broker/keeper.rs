//! The task that keeps the disk: it prepares journal files, writes checkpoints, gives space back
//! and watches how much is free.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use weirmq_store::{Checkpoints, Index, JournalFiles, Result, SegmentId};

use super::{Broker, blocking};
use crate::Signal;

const BUSY_ROUND: Duration = Duration::from_millis(100);
const IDLE_ROUND: Duration = Duration::from_secs(1);
/// The least time between checkpoints that only give space back.
const RECLAIM_PAUSE: Duration = Duration::from_secs(1);
/// With nothing written for this long, the journal is cut back to two files.
const IDLE: Duration = Duration::from_secs(5);

pub(super) struct Keeper {
    broker: Broker,
    checkpoints: Arc<Mutex<Checkpoints>>,
    files: Arc<JournalFiles>,
    /// A group keeps journal behind a checkpoint for members that lag, and releases it itself.
    in_group: bool,
    /// Unused segments, behind the readers that may still be on their way to them.
    pub retired: VecDeque<(Weak<()>, Vec<SegmentId>)>,
    /// The last index seen committed, and when it first was.
    activity: (Index, Instant),
    next_reclaim: Instant,
    /// The last checkpoint found no room.
    stuck: bool,
    low: bool,
}

impl Keeper {
    pub fn new(
        broker: Broker,
        checkpoints: Checkpoints,
        files: Arc<JournalFiles>,
        in_group: bool,
    ) -> Self {
        Self {
            broker,
            checkpoints: Arc::new(Mutex::new(checkpoints)),
            files,
            in_group,
            retired: VecDeque::new(),
            activity: (Index::default(), Instant::now()),
            next_reclaim: Instant::now() + RECLAIM_PAUSE,
            stuck: false,
            low: false,
        }
    }

    /// Others may take turns with the keeper between its rounds.
    pub async fn run(shared: Arc<tokio::sync::Mutex<Self>>, stop: Signal) -> Result<()> {
        let work = shared.lock().await.broker.0.engine.lock().housekeeping.signal.clone();
        loop {
            let mut keeper = shared.lock().await;
            keeper.round().await?;
            let (idle, stuck) = (keeper.activity.1.elapsed() > IDLE && !keeper.low, keeper.stuck);
            drop(keeper);
            let pause = if idle || stuck { IDLE_ROUND } else { BUSY_ROUND };
            let called =
                async { if stuck { std::future::pending().await } else { work.wait().await } };
            tokio::select! {
                biased;
                () = stop.wait() => return Ok(()),
                _ = timeout(pause, called) => {}
            }
        }
    }

    async fn round(&mut self) -> Result<()> {
        let (committed, full, may_reclaim) = self.broker.with(|engine, _| {
            let full = engine.needs_checkpoint()
                || self.broker.if_leading(|leading| leading.needs_checkpoint()) == Some(true);
            (engine.outbox.committed(), full, engine.housekeeping.may_reclaim)
        });
        if committed != self.activity.0 {
            self.activity = (committed, Instant::now());
        }
        let (has_segments, behind) = {
            let checkpoints = self.checkpoints.lock();
            (!checkpoints.segments().is_empty(), checkpoints.index() < committed)
        };
        let idle = self.activity.1.elapsed() > IDLE;
        let shrink = (idle || self.low) && self.files.has_surplus();
        let reclaim = (may_reclaim && has_segments) || (shrink && behind);
        let backups = self.broker.take_backup_requests();
        let is_due = full || self.stuck || (reclaim && self.next_reclaim <= Instant::now());
        if is_due || !backups.is_empty() {
            self.checkpoint().await?;
        }
        backups.into_iter().for_each(|request| _ = request.send(!self.stuck));
        if idle {
            self.broker.0.segments.rest();
        }
        self.tidy(shrink).await
    }

    pub async fn checkpoint(&mut self) -> Result<()> {
        let started = Instant::now();
        let snapshot = self.broker.with(|engine, _| engine.snapshot());
        // Keeps the engine from spending more than a fiftieth of its time on such snapshots.
        self.next_reclaim = started + RECLAIM_PAUSE + 50 * started.elapsed();
        // On a full disk, the commit may itself be waiting for room.
        while timeout(BUSY_ROUND, self.broker.wait_for(snapshot.index())).await.is_err() {
            self.tidy(false).await?;
        }
        let segments = self.broker.0.segments.clone();
        match self.on_disk(move |checkpoints, _| snapshot.write(checkpoints, &segments)).await {
            Ok(written) => {
                let readers = self.broker.with(|engine, _| {
                    let readers = engine.install(&written);
                    self.broker.if_leading(|leading| leading.keep_up_with(engine, &written));
                    readers
                });
                if !self.in_group {
                    self.files.release(written.index);
                }
                self.retired.push_back((readers, written.unused));
                self.stuck = false;
            }
            Err(error) if error.is_disk_full() => {
                if !std::mem::replace(&mut self.stuck, true) {
                    tracing::error!("{error}; publishes are refused until there is room");
                }
                if self.on_disk(|checkpoints, _| checkpoints.spend_reserve()).await? {
                    Box::pin(self.checkpoint()).await?;
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Everything but a checkpoint.
    async fn tidy(&mut self, shrink: bool) -> Result<()> {
        let mut unused = Vec::new();
        while let Some((_, segments)) = self.retired.pop_front_if(|r| r.0.strong_count() == 0) {
            unused.extend(segments);
        }
        let stuck = self.stuck;
        let free = self.on_disk(move |checkpoints, files| {
            unused.into_iter().try_for_each(|segment| checkpoints.remove(segment))?;
            let starved = files.take_starved();
            let work = || {
                if shrink { files.shrink() } else { Ok(()) }.and_then(|()| files.prepare_spare())
            };
            // A spare journal file is not worth the reserve until the journal has no room at all.
            let failed = unless_full(work())?.is_none();
            if (starved || (failed && shrink)) && checkpoints.spend_reserve()? {
                unless_full(work())?;
            }
            if !stuck && (!starved || !files.needs_spare()) {
                unless_full(checkpoints.keep_reserve())?;
            }
            checkpoints.free_space()
        });
        let free = free.await?;
        let disk = self.broker.with(|engine, _| {
            let free = if self.stuck { 0 } else { free };
            engine.set_free_disk(free);
            self.broker.if_leading(|leading| leading.set_free_disk(free));
            engine.check_disk(0)
        });
        match (std::mem::replace(&mut self.low, disk.is_err()), disk) {
            (false, Err(low)) => tracing::warn!("refusing publishes: {low}"),
            (true, Ok(())) => tracing::info!("there is disk space again; accepting publishes"),
            _ => {}
        }
        Ok(())
    }

    pub fn on_disk<T: Send + 'static, F>(&self, work: F) -> impl Future<Output = T> + use<T, F>
    where
        F: FnOnce(&mut Checkpoints, &JournalFiles) -> T + Send + 'static,
    {
        let (checkpoints, files) = (self.checkpoints.clone(), self.files.clone());
        blocking(move || work(&mut checkpoints.lock(), &files))
    }
}

/// `None` if the disk was full.
fn unless_full(outcome: Result<()>) -> Result<Option<()>> {
    outcome.map(Some).or_else(|error| if error.is_disk_full() { Ok(None) } else { Err(error) })
}
