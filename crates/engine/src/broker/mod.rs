//! The engine, shared. Connections take turns at it, for one short call each time they wake;
//! tasks of its own write its log, fire its timers, move what is due, trim streams and keep its disk.

mod committer;
mod keeper;
mod log;
mod operate;
mod streams;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keeper::Keeper;
use log::LocalLog;
pub use log::Log;
use parking_lot::Mutex;
pub use streams::ReadError;
use tokio::task::JoinError;
use tokio::time::Instant;
use weirmq_store::disk::Disk;
use weirmq_store::{Error, Index, Result, Runs, SegmentReader, Store};

use crate::{
    ConsumerId, Declined, Deliveries, Engine, MessageId, Now, Refusal, Settings, Settlement,
    Signal, TopicId,
};

/// Gives the root topic of this name, created as the node's discovery would have it. After `None`,
/// the caller tries again once the signal is raised.
pub type TopicMaker = Arc<dyn Fn(&str, &mut Engine, &Signal, Now) -> Option<TopicId> + Send + Sync>;

#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    engine: Mutex<Engine>,
    segments: Arc<SegmentReader>,
    started: Instant,
    /// The first damage found in a segment since start-up.
    damage: Mutex<Option<String>>,
}

/// The broker's own work. Nothing is confirmed unless it is being [run](Self::run).
pub struct Driver {
    broker: Broker,
    store: Store,
}

fn now(started: Instant) -> Now {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now { wall, steady: started.elapsed() }
}

impl Broker {
    /// How long messages that cannot be read from disk wait before they are tried again.
    const UNREADABLE_RETRY: Duration = Duration::from_secs(30);

    /// Recovers what is on `disk`, blocking meanwhile.
    pub fn open(disk: Arc<dyn Disk>, settings: Settings) -> Result<(Self, Driver)> {
        let started = Instant::now();
        let (engine, store) = Engine::open(disk, settings, now(started))?;
        let (engine, segments) = (Mutex::new(engine), store.segments.clone());
        let broker = Self(Arc::new(Shared { engine, segments, started, damage: Mutex::default() }));
        Ok((broker.clone(), Driver { broker, store }))
    }

    /// Takes a turn at the engine. Everybody else waits, so `work` should do little.
    pub fn with<T>(&self, work: impl FnOnce(&mut Engine, Now) -> T) -> T {
        let mut engine = self.0.engine.lock();
        work(&mut engine, now(self.0.started))
    }

    /// Takes a turn, then waits until what it changed is durable.
    pub async fn change<T>(&self, work: impl FnOnce(&mut Engine, Now) -> T) -> T {
        let (outcome, index) = self.with(|engine, now| (work(engine, now), engine.confirm_point()));
        self.wait_for(index).await;
        outcome
    }

    /// Publishes to the topic that `find` gives, waiting first for the disk to catch up and then for
    /// the confirmation. `find` may put it off, as in [`Self::until`].
    pub async fn publish_to(
        &self,
        find: impl Fn(&mut Engine, &Signal, Now) -> Option<TopicId>,
        mut runs: Runs,
        delay: Duration,
    ) -> Result<(), Declined> {
        let index = self.until(|engine, signal, now| {
            let topic = find(engine, signal, now)?;
            Refusal::unless_busy(engine.publish_to(topic, &mut runs, delay, signal, now))
        });
        self.wait_for(index.await?).await;
        Ok(())
    }

    /// Takes turns until `work` gives something. When it does not, it must have arranged for the
    /// signal to be raised.
    pub async fn until<T>(
        &self,
        mut work: impl FnMut(&mut Engine, &Signal, Now) -> Option<T>,
    ) -> T {
        let signal = Signal::default();
        loop {
            match self.with(|engine, now| work(engine, &signal, now)) {
                Some(outcome) => return outcome,
                None => signal.wait().await,
            }
        }
    }

    /// Waits until `index` is committed.
    pub async fn wait_for(&self, index: Index) {
        let signal = Signal::default();
        self.0.engine.lock().signal_at(index, &signal);
        signal.wait().await;
    }

    /// Makes what `consumer` has been leased ready to send: reads bodies from disk, and applies
    /// their rules. Messages that cannot be read go back to their channel, so the rest still flow.
    /// Returns how many had expired.
    pub async fn prepare(&self, consumer: ConsumerId, deliveries: &mut Deliveries) -> u64 {
        for (ids, error) in self.load(deliveries).await {
            let passing = matches!(error, Error::Io { .. });
            let retry = if passing { Duration::from_secs(1) } else { Self::UNREADABLE_RETRY };
            self.with(|engine, now| {
                _ = engine.settle(consumer, ids, Settlement::Unread(retry), |_| {}, now);
                engine.signal_consumer(consumer);
            });
        }
        if deliveries.are_plain() {
            return 0;
        }
        self.with(|engine, now| engine.screen(consumer, deliveries, now))
    }

    /// Reads bodies from disk. Reports and returns the messages that cannot be read.
    pub async fn load(&self, deliveries: &mut Deliveries) -> Vec<(Range<MessageId>, Error)> {
        if deliveries.needs_loading() {
            deliveries.load_cached(&self.0.segments);
        }
        if !deliveries.needs_loading() {
            return Vec::new();
        }
        let (segments, mut taken) = (self.0.segments.clone(), std::mem::take(deliveries));
        let unread;
        (unread, *deliveries) = blocking(move || (taken.load(&segments), taken)).await;
        for (ids, error) in &unread {
            tracing::error!("{} messages cannot be delivered: {error}", ids.end - ids.start);
            if !matches!(error, Error::Io { .. }) {
                self.0.damage.lock().get_or_insert_with(|| error.to_string());
            }
        }
        unread
    }

    pub fn now(&self) -> Now {
        now(self.0.started)
    }

    /// What is wrong, if anything.
    pub fn health(&self) -> Result<(), String> {
        self.0.damage.lock().clone().map_or(Ok(()), Err)?;
        self.0.engine.lock().check_disk(0).map_err(|low| low.to_string())
    }

    async fn carry_loads(self) {
        const BUDGET: u64 = 256 << 10;
        let signal = self.0.engine.lock().porter.signal.clone();
        loop {
            let Some(mut load) = self.with(|engine, _| engine.take_load(BUDGET)) else {
                signal.wait().await;
                continue;
            };
            self.load(&mut load.messages).await;
            self.with(|engine, now| engine.carry_load(load, Self::UNREADABLE_RETRY, now));
            tokio::task::yield_now().await;
        }
    }

    async fn fire_timers(self) {
        let signal = self.0.engine.lock().timers.signal.clone();
        loop {
            match self.with(Engine::fire_timers).and_then(|next| self.0.started.checked_add(next)) {
                Some(next) if next <= Instant::now() => tokio::task::yield_now().await,
                Some(next) => _ = tokio::time::timeout_at(next, signal.wait()).await,
                None => signal.wait().await,
            }
        }
    }
}

impl Driver {
    /// Runs until `stop` resolves, then writes what is outstanding and seals the journal. An error
    /// means that the disk cannot be trusted, and the process should end.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { broker, store } = self;
        let (stop_keeper, stop_committer) = (Signal::default(), Signal::default());
        let log = LocalLog::new(store.journal, store.journal_files.clone(), &broker);
        let keeper = Keeper::new(broker.clone(), store.checkpoints, store.journal_files);
        let mut committer =
            tokio::spawn(committer::run(broker.clone(), log, stop_committer.clone()));
        let mut keeper = tokio::spawn(keeper.run(stop_keeper.clone()));
        let tasks = [
            committer.abort_handle(),
            keeper.abort_handle(),
            tokio::spawn(broker.clone().fire_timers()).abort_handle(),
            tokio::spawn(broker.clone().carry_loads()).abort_handle(),
            tokio::spawn(broker.trim_streams()).abort_handle(),
        ];

        let work = async {
            let stop = async {
                stop.await;
                stop_keeper.raise();
                std::future::pending().await
            };
            // The keeper goes first: it may be waiting for a commit.
            tokio::select! {
                outcome = stop => outcome,
                outcome = &mut committer => joined(outcome).await,
                outcome = &mut keeper => joined(outcome).await,
            }?;
            stop_committer.raise();
            joined(committer.await).await
        };
        let outcome = work.await;
        tasks.iter().for_each(|task| task.abort());
        outcome
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await).await
}

/// Passes a task's panic on. One that was cancelled means that this one is about to be.
async fn joined<T>(outcome: Result<T, JoinError>) -> T {
    match outcome.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => std::future::pending().await,
    }
}
