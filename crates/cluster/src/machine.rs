//! The replica as Raft's state machine. A checkpoint is its snapshot.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotMetaOf;
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use weirmq_engine::{Image, Replica};
use weirmq_store::Index;

use crate::error::Faults;
use crate::raft::{Entry, LogId, Records, Snapshot, StoredMembership, Types, journal_index};
use crate::stored::{Roster, Standing};
use crate::{Error, Id};

#[derive(Clone)]
pub(crate) struct Machine {
    replica: Replica,
    group: Id,
    /// As of the last entry applied.
    standing: Option<Standing>,
    /// The last checkpoint that Raft was told of.
    told: Arc<Mutex<Index>>,
    faults: Faults,
}

impl Machine {
    pub fn new(replica: Replica, group: Id, faults: Faults) -> Self {
        let (standing, told) = (Standing::decode(&replica.note()), replica.checkpointed());
        Self { replica, group, standing, told: Arc::new(told.into()), faults }
    }

    pub fn apply_one(&mut self, Entry { log_id, payload }: &Entry) -> Result<(), Error> {
        let (group, term) = (self.group, log_id.leader_id.term);
        let is_new_term = self.standing.as_ref().is_none_or(|standing| standing.term != term);
        if is_new_term {
            // Another leader's entries: what this node decided as leader no longer leads from them.
            self.replica.resign();
        }
        let first = || Standing { group, term, since: None, roster: Roster::default() };
        let standing = self.standing.get_or_insert_with(first);
        standing.term = term;
        let (records, has_changed) = match payload {
            EntryPayload::Normal(Records { bytes }) => (&bytes[..], is_new_term),
            EntryPayload::Blank => (&[][..], is_new_term),
            EntryPayload::Membership(new) => {
                (standing.since, standing.roster) = (Some((term, log_id.index)), Roster::of(new));
                (&[][..], true)
            }
        };
        let note = has_changed.then(|| standing.note());
        let applied = self.replica.apply(journal_index(log_id.index), records, note);
        applied.ok_or_else(|| Error::raft(format!("entry {log_id} does not fit this node's state")))
    }

    async fn snapshot(&self) -> io::Result<Option<Snapshot>> {
        Ok(snapshot(self.replica.image().await.map_err(|error| self.faults.raise(error))?))
    }
}

/// `None` for the empty checkpoint of a node that is new.
pub(crate) fn snapshot(image: Image) -> Option<Snapshot> {
    let standing = Standing::decode(image.checkpoint.note())?;
    let meta = SnapshotMetaOf::<Types> {
        last_log_id: standing.log_id(image.checkpoint.index()),
        last_membership: standing.membership(),
    };
    Some(Snapshot { meta, snapshot: image })
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let state = |at: &Standing| (at.log_id(self.replica.applied()), at.membership());
        Ok(self.standing.as_ref().map(state).unwrap_or_default())
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.apply_one(&entry).map_err(|error| self.faults.raise(error))?;
            responder.into_iter().for_each(|responder| responder.send(()));
            // After a restart there may be a whole journal of them.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        image: Image,
    ) -> io::Result<()> {
        *self.told.lock() = image.checkpoint.index();
        self.replica.adopt(image).await.map_err(|error| self.faults.raise(error))?;
        self.standing = Standing::decode(&self.replica.note());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.snapshot().await
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Image;

    /// As a rule the keeper has just written one, and that is why Raft was made to ask.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if self.replica.checkpointed() <= *self.told.lock() {
            self.replica.checkpoint().await.map_err(|error| self.faults.raise(error))?;
        }
        let built = self.snapshot().await?.ok_or_else(|| io::Error::other("the disk is full"))?;
        *self.told.lock() = built.snapshot.checkpoint.index();
        Ok(built)
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tokio_util::task::AbortOnDropHandle;
    use weirmq_engine::{Settings, Signal};
    use weirmq_store::Sizes;
    use weirmq_store::disk::SimDisk;

    use super::*;
    use crate::log::Log;
    use crate::storage::{Found, Storage};
    use crate::stored::Identity;

    struct Fresh;

    type Guard = AbortOnDropHandle<weirmq_store::Result<()>>;

    impl StoreBuilder<Types, Log, Machine, Guard> for Fresh {
        async fn build(&self) -> Result<(Guard, Log, Machine), StorageError<Types>> {
            // Small, so that most entries are read back from the disk.
            let (disk, settings) = (SimDisk::new(1), Settings::new(Sizes::with_unit(64)));
            let opened = Storage::open(Arc::new(disk), settings, Identity::new(Id(1), "a")).await;
            let Ok(Found::Whole(storage)) = opened else { panic!("a new disk does not open") };
            let faults = Faults::channel().0;
            let machine = Machine::new(storage.replica.clone(), Id(1), faults.clone());
            let (log, scribe) = Log::new(*storage, faults);
            Ok((AbortOnDropHandle::new(tokio::spawn(scribe.run(Signal::default()))), log, machine))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn storage_passes_openrafts_suite() {
        Suite::test_all(Fresh).await.unwrap();
    }
}
