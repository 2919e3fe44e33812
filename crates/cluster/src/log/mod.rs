//! The journal as the Raft log. There is no second copy.

mod scribe;
mod tail;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use scribe::Job;
pub(crate) use scribe::Scribe;
use tail::{Slot, Tail};
use tokio::sync::{mpsc, oneshot, watch};
use weirmq_engine::blocking;
use weirmq_store::{Index, JournalFiles, Sizes};

use crate::Error;
use crate::error::Faults;
use crate::raft::{Entry, LogId, Types, Vote, journal_index, log_id_of};
use crate::storage::Storage;
use crate::stored::{Identity, encode_entry, stored_entry};

#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>);

struct Shared {
    tail: Mutex<Tail>,
    identity: Mutex<Identity>,
    /// Bounded by [`Log::room`].
    jobs: mpsc::UnboundedSender<Job>,
    /// Bytes appended and not yet synced.
    unsynced: watch::Sender<u64>,
    files: Arc<JournalFiles>,
    sizes: Sizes,
    faults: Faults,
}

impl Log {
    /// Nothing is written unless the scribe is run.
    pub fn new(storage: Storage, faults: Faults) -> (Self, Scribe) {
        let mut tail = Tail::default();
        tail.purged = storage.standing().and_then(|at| at.log_id(storage.replica.checkpointed()));
        for place in storage.unapplied {
            tail.push(log_id_of(&place), place.size(), None, Some(place));
        }
        let (sender, jobs) = mpsc::unbounded_channel();
        let log = Arc::new(Shared {
            tail: Mutex::new(tail),
            identity: Mutex::new(storage.identity),
            jobs: sender,
            unsynced: watch::Sender::new(0),
            files: storage.journal_files,
            sizes: storage.sizes,
            faults,
        });
        let (journal, member_file) = (storage.journal, storage.member_file);
        (Self(log.clone()), Scribe { log, jobs, journal, member_file })
    }

    pub fn last(&self) -> Option<LogId> {
        self.0.tail.lock().last()
    }

    /// Waits while this node's disk is behind. The others can commit without it.
    pub async fn room(&self) {
        let limit = 2 * self.0.sizes.unsynced();
        _ = self.0.unsynced.subscribe().wait_for(|&unsynced| unsynced < limit).await;
    }

    /// The last index that is not worth keeping for a member that lags. Short of disk, none is.
    pub fn surplus(&self, is_short_of_disk: bool) -> Option<u64> {
        self.0.tail.lock().beyond(if is_short_of_disk { 0 } else { 2 * self.0.sizes.journal() })
    }

    async fn have_done(&self, job: impl FnOnce(oneshot::Sender<()>) -> Job) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        _ = self.0.jobs.send(job(done));
        outcome.await.map_err(|_| stopped())
    }

    /// The entries among `indexes`, until they come to `budget` bytes.
    async fn read(&self, indexes: Range<u64>, budget: u64) -> io::Result<Vec<Entry>> {
        loop {
            let (slots, version): (Vec<_>, _) = {
                let (tail, mut size) = (self.0.tail.lock(), 0);
                let fits = |slot: &&Slot| {
                    size += slot.size;
                    size - slot.size < budget
                };
                (tail.range(&indexes).take_while(fits).cloned().collect(), tail.version)
            };
            let in_memory = slots.iter().all(|slot| slot.bytes.is_some());
            let load = move || slots.into_iter().map(load).collect::<Result<_, _>>();
            match if in_memory { load() } else { blocking(load).await } {
                // The file may have been recycled meanwhile.
                Err(_) if self.0.tail.lock().version != version => {}
                outcome => return outcome.map_err(|error: Error| self.0.faults.raise(error)),
            }
        }
    }
}

fn load(Slot { id, bytes, place, .. }: Slot) -> Result<Entry, Error> {
    let bytes = match (bytes, place) {
        (None, Some(place)) => place.read()?,
        (bytes, _) => bytes.unwrap_or_else(Bytes::new),
    };
    stored_entry(id, bytes)
}

fn stopped() -> io::Error {
    io::Error::other("the journal is closed")
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, self.0.sizes.unsynced() / 4).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.identity.lock().vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let tail = self.0.tail.lock();
        Ok(LogState { last_purged_log_id: tail.purged, last_log_id: tail.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let mut identity = self.0.identity.lock().clone();
        identity.set_vote(vote);
        self.have_done(|done| Job::Vote(identity.clone(), done)).await?;
        *self.0.identity.lock() = identity;
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let encode = |entry: Entry| (entry.log_id, encode_entry(&entry));
        let entries: Vec<_> = entries.into_iter().map(encode).collect();
        let mut tail = self.0.tail.lock();
        for (id, bytes) in &entries {
            tail.push(*id, bytes.len() as u64, Some(bytes.clone()), None);
            self.0.unsynced.send_modify(|unsynced| *unsynced += bytes.len() as u64);
        }
        self.0.jobs.send(Job::Append(entries, flushed)).map_err(|_| stopped())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        if self.0.tail.lock().last().is_some_and(|last| last.index >= from) {
            let end = last.map_or(Index(0), |last| journal_index(last.index));
            self.have_done(|done| Job::EndAt(end, done)).await?;
            self.0.tail.lock().truncate_from(from);
        }
        Ok(())
    }

    /// Raft purges only what a checkpoint covers. A restart forgets all that one covers.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.0.tail.lock().purge(through);
        self.0.files.release(journal_index(through.index));
        Ok(())
    }
}
