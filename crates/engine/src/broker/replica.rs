//! A node's copy of its group's state, as the group's log drives it.

use std::sync::Arc;

use tokio::sync::MutexGuard;
use weirmq_store::disk::Disk;
use weirmq_store::{Error, Index, JournalFiles, Note, Place, Result};

use super::keeper::Keeper;
use super::{Broker, Clock, Writer, blocking};
use crate::{Engine, Settings, Signal};

#[derive(Clone)]
pub struct Replica {
    pub(super) broker: Broker,
    pub(super) keeper: Arc<tokio::sync::Mutex<Keeper>>,
}

/// A data directory, opened for a group.
pub struct Opened {
    pub replica: Replica,
    pub journal: Writer,
    pub journal_files: Arc<JournalFiles>,
    /// The entries after the checkpoint. A directory that is not yet a group's has applied them.
    pub unapplied: Vec<Place>,
}

impl Broker {
    /// Call it during a turn at a replica's engine.
    pub(super) fn if_leading<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        self.0.leading.lock().as_ref().map(|leading| leading.with(|engine, _| work(engine)))
    }

    /// From now on the broker that served may read no segment, and so pins none.
    pub(super) fn resign(&self) {
        if let Some(leading) = self.0.leading.lock().take() {
            leading.0.ended.cancel();
            leading.with(|engine, _| engine.housekeeping.renew_readers());
        }
    }
}

impl Replica {
    /// Blocks while it reads `disk`.
    pub fn open(disk: Arc<dyn Disk>, settings: Settings) -> Result<Opened> {
        Self::open_checking(disk, settings, true)
    }

    /// The same, though segments be damaged: this may be the last copy of the rest.
    pub fn open_last_copy(disk: Arc<dyn Disk>, settings: Settings) -> Result<Opened> {
        Self::open_checking(disk, settings, false)
    }

    fn open_checking(disk: Arc<dyn Disk>, settings: Settings, segments: bool) -> Result<Opened> {
        let (engine, mut store) = Engine::open_replica(disk, settings, segments)?;
        store.checkpoints.number_at_random();
        let broker = Broker::new(engine, store.segments, Clock::start(&settings));
        let files = store.journal_files;
        let keeper = Keeper::new(broker.clone(), store.checkpoints, files.clone(), true);
        Ok(Opened {
            journal: Writer::new(store.journal, files.clone(), &broker),
            replica: Self { broker, keeper: Arc::new(keeper.into()) },
            journal_files: files,
            unapplied: store.unapplied,
        })
    }

    /// Writes checkpoints and keeps the disk until `stop`.
    pub async fn keep(self, stop: Signal) -> Result<()> {
        Keeper::run(self.keeper, stop).await
    }

    pub fn applied(&self) -> Index {
        self.broker.with(|engine, _| engine.outbox.committed())
    }

    /// What the group knew of itself at the entry that was applied last.
    pub fn note(&self) -> Note {
        self.broker.with(|engine, _| engine.housekeeping.group_note.clone())
    }

    /// The index of the latest checkpoint.
    pub fn checkpointed(&self) -> Index {
        self.broker.with(|engine, _| engine.housekeeping.checkpointed)
    }

    /// Applies a committed entry, which may be empty, and with it any change of the group's note.
    /// `None` if it makes no sense.
    pub fn apply(&self, index: Index, entry: &[u8], note: Option<Note>) -> Option<()> {
        self.broker.with(|engine, _| {
            if let Some(note) = note {
                engine.housekeeping.group_note = note;
            }
            engine.follow(index, entry)
        })
    }

    /// Writes a checkpoint now, unless the disk is full.
    pub async fn checkpoint(&self) -> Result<()> {
        self.keeper().await?.checkpoint().await
    }

    pub(super) async fn keeper(&self) -> Result<MutexGuard<'_, Keeper>> {
        let keeper = self.keeper.lock().await;
        if self.broker.0.ended.is_cancelled() { Err(Error::Closed) } else { Ok(keeper) }
    }

    /// Waits for the checkpoint that is being written, if any, and lets no other start.
    pub async fn close(&self) {
        self.broker.0.ended.cancel();
        self.keeper.lock().await.on_disk(|_, _| ()).await;
    }

    /// Waits while checkpoints are behind, as a publisher does.
    pub async fn room(&self) {
        self.broker.until(|engine, signal, _| (!engine.hold_back(signal)).then_some(())).await;
    }

    /// What is wrong with this node's disk, if anything.
    pub fn health(&self) -> Result<(), String> {
        self.broker.health()
    }

    /// A broker to serve from, starting at what has been applied. Until [`Self::resign`], only
    /// entries that it has decided may be applied here.
    pub async fn lead(&self) -> Broker {
        let Broker(shared) = &self.broker;
        // No checkpoint may be installed until the copy is there to hear of it.
        let _keeper = self.keeper.lock().await;
        let (mut engine, now) = self.broker.with(|engine, now| (engine.fork(), now));
        // It takes as long as there are delays and retries, and heartbeats cannot wait.
        let engine = blocking(move || {
            engine.rebuild_queues(now);
            engine
        });
        let leading = Broker::new(engine.await, shared.segments.clone(), shared.clock);
        self.resign();
        shared.leading.lock().insert(leading).clone()
    }

    /// Ends the broker that [`Self::lead`] gave, if there is one.
    pub fn resign(&self) {
        self.broker.resign();
    }
}
