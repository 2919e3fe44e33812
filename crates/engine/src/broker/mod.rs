//! The engine, shared. Connections take turns at it, for one short call each time they wake;
//! tasks of its own write its log, fire its timers, move what is due, trim streams and keep its disk.

mod backup;
mod committer;
mod keeper;
mod log;
mod operate;
mod replica;
mod streams;
mod timings;
mod transfer;
mod writer;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use backup::BackupError;
use backup::Backups;
use keeper::Keeper;
pub use log::Log;
use parking_lot::Mutex;
pub use replica::{Opened, Replica};
pub use streams::ReadError;
pub use timings::Timings;
use tokio::task::JoinError;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
pub use transfer::Image;
use weirmq_store::disk::Disk;
use weirmq_store::{Error, Index, Result, Runs, SegmentReader, Store};
pub use writer::Writer;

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
    clock: Clock,
    /// The first damage found in a segment since start-up.
    damage: Mutex<Option<String>>,
    commits: Mutex<Timings>,
    /// On a replica whose node leads, the broker that serves. It is locked after the engine.
    leading: Mutex<Option<Broker>>,
    backups: Mutex<Backups>,
    ended: CancellationToken,
}

#[derive(Clone, Copy)]
struct Clock {
    started: Instant,
    wall: fn() -> Duration,
}

impl Clock {
    fn start(settings: &Settings) -> Self {
        Self { started: Instant::now(), wall: settings.wall_clock }
    }

    fn now(self) -> Now {
        Now { wall: (self.wall)(), steady: self.started.elapsed() }
    }
}

/// The broker's own work. Nothing is confirmed unless it is being [run](Self::run).
pub struct Driver {
    broker: Broker,
    store: Store,
}

impl Broker {
    /// How long messages that cannot be read from disk wait before they are tried again.
    const UNREADABLE_RETRY: Duration = Duration::from_secs(30);

    /// Recovers what is on `disk`, blocking meanwhile.
    pub fn open(disk: Arc<dyn Disk>, settings: Settings) -> Result<(Self, Driver)> {
        let clock = Clock::start(&settings);
        let (engine, store) = Engine::open(disk, settings, clock.now())?;
        let broker = Self::new(engine, store.segments.clone(), clock);
        Ok((broker.clone(), Driver { broker, store }))
    }

    fn new(engine: Engine, segments: Arc<SegmentReader>, clock: Clock) -> Self {
        Self(Arc::new(Shared {
            engine: Mutex::new(engine),
            segments,
            clock,
            damage: Mutex::default(),
            commits: Mutex::default(),
            leading: Mutex::default(),
            backups: Mutex::default(),
            ended: CancellationToken::new(),
        }))
    }

    /// Takes a turn at the engine. Everybody else waits, so `work` should do little.
    pub fn with<T>(&self, work: impl FnOnce(&mut Engine, Now) -> T) -> T {
        let mut engine = self.0.engine.lock();
        work(&mut engine, self.now())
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
        self.0.clock.now()
    }

    /// The first damage that was found in a segment.
    pub fn damage(&self) -> Option<String> {
        self.0.damage.lock().clone()
    }

    /// Cancelled once nothing more will be committed. A task that waits for a commit, and that
    /// nobody else will end, has to end on this.
    pub fn ended(&self) -> CancellationToken {
        self.0.ended.child_token()
    }

    /// Commits to `log` and does the broker's timed work, until `stop` resolves and what is
    /// outstanding has been written.
    pub async fn drive<L: Log>(
        &self,
        log: L,
        stop: impl Future<Output = ()>,
    ) -> Result<(), L::Error> {
        let _ended = self.0.ended.drop_guard_ref();
        let stop_committer = Signal::default();
        let mut committer = spawn(committer::run(self.clone(), log, stop_committer.clone()));
        let _timed = [
            spawn(self.clone().fire_timers()),
            spawn(self.clone().carry_loads()),
            spawn(self.clone().trim_streams()),
        ];
        tokio::select! {
            () = stop => stop_committer.raise(),
            outcome = &mut committer => return joined(outcome).await,
        }
        joined(committer.await).await
    }

    pub fn commit_timings(&self) -> Timings {
        self.0.commits.lock().clone()
    }

    /// What is wrong, if anything.
    pub fn health(&self) -> Result<(), String> {
        self.damage().map_or(Ok(()), Err)?;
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
            match self
                .with(Engine::fire_timers)
                .and_then(|next| self.0.clock.started.checked_add(next))
            {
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
        let log = Writer::new(store.journal, store.journal_files.clone(), &broker);
        let keeper = Keeper::new(broker.clone(), store.checkpoints, store.journal_files, false);
        let (stop_keeper, keeper_stopped) = (Signal::default(), Signal::default());
        let mut keeping = spawn(Keeper::run(Arc::new(keeper.into()), stop_keeper.clone()));
        let driving = broker.drive(log, keeper_stopped.wait());
        // The keeper stops first: it may be waiting for a commit.
        let stopping = async {
            let outcome = tokio::select! {
                () = stop => {
                    stop_keeper.raise();
                    keeping.await
                }
                outcome = &mut keeping => outcome,
            };
            joined(outcome).await.map(|()| keeper_stopped.raise())
        };
        tokio::try_join!(driving, stopping).map(drop)
    }
}

fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

/// Does `work` on a thread that may wait for the disk.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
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
