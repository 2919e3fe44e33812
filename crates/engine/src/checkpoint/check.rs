//! Checking a stopped node's data directory, and repairing it. A check does all the work of a repair
//! in memory, so what it says would be lost is exactly what a repair then loses.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use weirmq_store::disk::Disk;
use weirmq_store::{Contents, Error, Extent, Remains, Result, SegmentId, Sizes, Survey};

use super::Snapshot;
use super::salvage::{Salvage, StandIn};
use crate::ids::{Offset, TopicId};
use crate::state::{State, Topic};
use crate::{Now, Offsets};

/// A data directory that has been read whole.
pub struct Check<'a> {
    pub findings: Findings,
    survey: Survey<'a>,
    state: State,
}

#[derive(Debug, Default)]
pub struct Findings {
    /// If there is none, all that follows is empty too, but for the totals.
    pub damage: Vec<Error>,
    pub losses: Vec<Loss>,
    pub stand_ins: Vec<StandIn>,
    /// Entries of the journal that are lost, with whatever else they changed.
    pub lost_entries: u64,
    /// Messages besides `losses` may be gone from the end of a topic, with nothing to tell of them.
    pub may_lack_more: bool,
    /// The checkpoint and its mirror are both lost. Topics and channels are made again from what
    /// segments and the journal say of them, and there is no telling which messages are missing.
    pub is_state_lost: bool,
    /// The journal ends in a write that was never confirmed.
    pub is_torn: bool,
    pub is_in_group: bool,
    /// What there is, or would be after a repair. A message counts once however many need it.
    pub topics: u64,
    pub messages: u64,
    pub bytes: u64,
}

/// Messages of one topic that were still needed, and cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub struct Loss {
    pub namespace: Arc<str>,
    pub topic: Arc<str>,
    pub offsets: Vec<Range<Offset>>,
    /// Those that had yet to finish some of them.
    pub channels: Vec<Arc<str>>,
}

impl Loss {
    pub fn count(&self) -> u64 {
        self.offsets.iter().map(|offsets| offsets.end - offsets.start).sum()
    }
}

impl<'a> Check<'a> {
    /// Changes nothing. `progress` is told how many bytes have been read, and how many there are.
    pub fn of(
        disk: Arc<dyn Disk>,
        now: Now,
        progress: &'a mut dyn FnMut(u64, u64),
    ) -> Result<Self> {
        let (mut survey, state) = Survey::begin(disk, progress, State::restore, State::extents)?;
        let is_state_lost = state.is_none();
        let tables = examine_segments(&mut survey, state.as_ref())?;
        let mut salvage = match state {
            Some(state) => Salvage::from_checkpoint(state, now),
            None => {
                tables.iter().for_each(|table| survey.reach(table.index));
                Salvage::from_segments(tables, now)
            }
        };
        let (is_in_group, mut lost_entries) = (survey.is_in_group(), 0);
        survey.replay(|index, remains| {
            lost_entries += match remains {
                // A group's own entries start with a tag that no record has.
                Remains::Whole([0, ..]) if is_in_group => 0,
                Remains::Whole(entry) => return salvage.replay(index, entry),
                Remains::Damaged(bytes) => salvage.skip(bytes, 1),
                Remains::Nothing(count) => salvage.skip(&[], count),
            };
            Some(())
        })?;
        let (mut state, stand_ins) = salvage.finish();

        let mut findings = Findings {
            stand_ins,
            lost_entries: if is_state_lost { 0 } else { lost_entries },
            may_lack_more: lost_entries > 0 || survey.may_lack_end,
            is_state_lost,
            is_torn: survey.is_torn,
            is_in_group: survey.is_in_group(),
            bytes: survey.size,
            ..Findings::default()
        };
        for id in state.topic_ids().collect::<Vec<TopicId>>() {
            state.change(id, |topic| findings.take_stock(topic, &survey));
        }
        if !findings.losses.is_empty() && !survey.is_damaged() {
            survey.blame_checkpoint();
        }
        findings.damage = std::mem::take(&mut survey.damage);
        Ok(Self { findings, survey, state })
    }

    /// Fails for a member of a group.
    pub fn check_repairable(&self) -> Result<()> {
        self.survey.check_repairable()
    }

    /// Makes the directory whole, with all that could be read. No file that it had is written to:
    /// each is left, replaced by a rename, or removed.
    pub fn repair(self, sizes: Sizes) -> Result<Findings> {
        let Self { findings, survey, mut state } = self;
        let damaged = survey.damaged_segments.clone();
        survey.rewrite(sizes, |index, checkpoints, reader| {
            let snapshot = Snapshot::of(&mut state, index, sizes);
            snapshot.write_moving(&damaged, &snapshot.needed(), checkpoints, reader).map(drop)
        })?;
        Ok(findings)
    }
}

/// Returns the segments' tables of contents if there is no `state` to say the same.
fn examine_segments(survey: &mut Survey<'_>, state: Option<&State>) -> Result<Vec<Contents>> {
    let mut known: BTreeMap<SegmentId, Vec<&Extent>> =
        survey.segments.keys().map(|&id| (id, Vec::new())).collect();
    for extent in state.iter().flat_map(|state| state.extents()) {
        known.entry(extent.segment).or_default().push(extent);
    }
    let mut tables = Vec::new();
    for (id, extents) in known {
        tables.extend(survey.examine(id, &extents)?.filter(|_| state.is_none()));
    }
    Ok(tables)
}

impl Findings {
    /// Compares what the topic needs with what there is, and has it give up the difference.
    fn take_stock(&mut self, topic: &mut Topic, survey: &Survey<'_>) {
        let stored = topic.messages.stored.iter().flat_map(|e| survey.readable(e)).cloned();
        let in_memory = topic.messages.tail().map(|(first, run)| first..first + run.count());
        let there: Offsets = stored.chain(in_memory).collect();
        let mut missing = Vec::new();
        for needed in Offsets::new(topic.needed()).within(0..Offset::MAX) {
            self.messages += there.count(needed.clone());
            missing.extend(there.gaps(needed));
        }
        self.topics += 1;
        let offsets: Vec<_> = missing.iter().flat_map(|gap| topic.lost.gaps(gap.clone())).collect();
        let channels = topic.give_up(&Offsets::new(missing));
        if !offsets.is_empty() && !self.is_state_lost {
            let (namespace, topic) = (topic.namespace.clone(), topic.name.clone());
            self.losses.push(Loss { namespace, topic, offsets, channels });
        }
    }
}
