//! From a data directory to an engine.

use std::sync::Arc;

use weirmq_store::disk::Disk;
use weirmq_store::{Error, Recovery, Result, Store};

use super::Housekeeping;
use crate::state::State;
use crate::{Engine, Now, Settings};

impl Engine {
    /// Recovers a single node. If anything on `disk` is damaged, nothing is changed.
    pub fn open(disk: Arc<dyn Disk>, settings: Settings, now: Now) -> Result<(Self, Store)> {
        let dir = disk.path().into();
        let (recovery, state) = read(disk, settings, true)?;
        if recovery.is_in_group() {
            return Err(Error::InGroup { dir });
        }
        let (mut engine, store) = Self::resume(recovery, state, settings)?;
        engine.rebuild_queues(now);
        Ok((engine, store))
    }

    /// Recovers a node that is in a group, or is about to be.
    pub(crate) fn open_replica(
        disk: Arc<dyn Disk>,
        settings: Settings,
        check_segments: bool,
    ) -> Result<(Self, Store)> {
        let (recovery, state) = read(disk, settings, check_segments)?;
        Self::resume(recovery, state, settings)
    }

    fn resume(recovery: Recovery, state: State, settings: Settings) -> Result<(Self, Store)> {
        let in_group = recovery.is_in_group();
        let store = recovery.resume(settings.durability)?;
        let applied = if in_group { store.checkpoints.index() } else { store.journal.last_index() };
        Ok((Self::new(settings, state, applied, Housekeeping::new(&store)?), store))
    }
}

fn read(
    disk: Arc<dyn Disk>,
    settings: Settings,
    check_segments: bool,
) -> Result<(Recovery, State)> {
    let apply = |state: &mut State, entry: &[u8]| state.replay(entry, |_| {});
    let (recovery, state) = Recovery::replay(disk, settings.sizes, State::restore, apply)?;
    // All of a small backlog is checked now. The rest of a large one is checked as it is read, so
    // that start-up does not grow with it.
    let mut budget = if check_segments { settings.sizes.journal() } else { 0 };
    let extents = state.extents();
    recovery.check_places(&extents)?;
    for extent in extents {
        let Some(left) = budget.checked_sub(extent.size.max(16 << 10)) else { break };
        budget = left;
        recovery.segments().scan(extent, |_, _| Ok(()))?;
    }
    Ok((recovery, state))
}
