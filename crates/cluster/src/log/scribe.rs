//! The one task that writes a member's journal and vote, in the order that Raft asked.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::storage::IOFlushed;
use tokio::sync::{mpsc, oneshot};
use weirmq_engine::{Signal, Writer};
use weirmq_store::{Index, Journal, MemberFile, Place, Result};

use super::Shared;
use crate::raft::{LogId, Types, journal_index};
use crate::stored::{Identity, json};

/// With nothing to write for this long, the journal is sealed.
const IDLE: Duration = Duration::from_millis(50);

pub(super) enum Job {
    Append(Vec<(LogId, Bytes)>, IOFlushed<Types>),
    EndAt(Index, oneshot::Sender<()>),
    Vote(Identity, oneshot::Sender<()>),
}

pub(crate) struct Scribe {
    pub(super) log: Arc<Shared>,
    pub(super) jobs: mpsc::UnboundedReceiver<Job>,
    pub(super) journal: Writer,
    pub(super) member_file: MemberFile,
}

impl Scribe {
    /// After `stop` it finishes the jobs that it has, and seals the journal.
    pub async fn run(mut self, stop: Signal) -> Result<()> {
        let mut is_sealed = true;
        loop {
            let mut next = tokio::select! {
                biased;
                Some(job) = self.jobs.recv() => Some(job),
                () = stop.wait() => return self.journal.seal().await,
                () = tokio::time::sleep(IDLE), if !is_sealed => None,
            };
            is_sealed = next.is_none();
            if is_sealed {
                self.journal.seal().await?;
                self.log.tail.lock().evict(0);
            }
            while let Some(job) = next {
                next = self.carry_out(job).await?;
            }
        }
    }

    /// Returns any job that it has taken from the queue and not done.
    async fn carry_out(&mut self, job: Job) -> Result<Option<Job>> {
        match job {
            Job::Append(mut entries, flushed) => {
                // A leader's entry leaves for the followers first, so that their syncs overlap.
                tokio::task::yield_now().await;
                let mut waiting = vec![flushed];
                let next = loop {
                    match self.jobs.try_recv() {
                        Ok(Job::Append(more, flushed)) => {
                            entries.extend(more);
                            waiting.push(flushed);
                        }
                        other => break other.ok(),
                    }
                };
                self.append(entries).await?;
                waiting.into_iter().for_each(|flushed| flushed.io_completed(Ok(())));
                return Ok(next);
            }
            Job::EndAt(last, done) => {
                self.journal.write(0, move |journal| journal.end_at(last)).await?;
                _ = done.send(());
            }
            Job::Vote(identity, done) => {
                let file = self.member_file.clone();
                self.journal.write(0, move |_| file.write(&json(&identity))).await?;
                _ = done.send(());
            }
        }
        Ok(None)
    }

    async fn append(&mut self, entries: Vec<(LogId, Bytes)>) -> Result<()> {
        let size = entries.iter().map(|(_, bytes)| bytes.len() as u64).sum();
        // Kept from one try to the next, should the disk be full.
        let mut places = Vec::with_capacity(entries.len());
        let write = move |journal: &mut Journal| {
            for (id, bytes) in &entries[places.len()..] {
                places.push((id.index, put(journal, id, bytes)?));
            }
            journal.sync().map(|()| std::mem::take(&mut places))
        };
        let places = self.journal.write(size, write).await?;
        let mut tail = self.log.tail.lock();
        places.into_iter().for_each(|(index, place)| tail.set_place(index, place));
        tail.evict(self.log.sizes.memory() / 2);
        self.log.unsynced.send_modify(|unsynced| *unsynced -= size);
        Ok(())
    }
}

fn put(journal: &mut Journal, id: &LogId, bytes: &[u8]) -> Result<Place> {
    let index = journal_index(id.index);
    // A snapshot has taken the place of those between.
    if index != journal.last_index().next() {
        journal.end_at(Index(index.0 - 1))?;
    }
    journal.put(id.leader_id.term, bytes)
}
