//! Writing a checkpoint. Only messages that are still needed go into the new segment, so one that
//! is consumed promptly is never written twice. Segments with nothing needed are dropped, and the
//! little that is left in sparse ones is moved, so a stuck message pins no more than itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weirmq_store::{
    Checkpoints, Extent, Index, Note, Result, Run, SegmentId, SegmentReader, SegmentWriter, Sizes,
};

use crate::Engine;
use crate::ids::{Offset, TopicId};
use crate::offsets::Offsets;
use crate::state::{State, Topic};

/// The durable state at one index.
pub struct Snapshot {
    index: Index,
    note: Note,
    sizes: Sizes,
    journal_bytes: u64,
    shared: Vec<u8>,
    topics: Vec<TopicSnapshot>,
}

/// A copy that shares what is large: bodies, extents and marks.
struct TopicSnapshot {
    id: TopicId,
    state: Topic,
}

/// A checkpoint that is durable.
pub struct Written {
    pub index: Index,
    /// Segments that it does not use.
    pub unused: Vec<SegmentId>,
    /// Each topic's extents, which hold all that is needed below an offset.
    pub(super) topics: Vec<(TopicId, Arc<[Extent]>, Offset)>,
    pub(super) journal_bytes: u64,
    pub(super) image_bytes: u64,
    pub(super) has_more_to_reclaim: bool,
}

impl Engine {
    pub fn snapshot(&mut self) -> Snapshot {
        let index = self.outbox.close();
        self.outbox.signal.raise();
        self.housekeeping.may_reclaim = false;
        let (note, journal_bytes) =
            (self.housekeeping.group_note.clone(), self.housekeeping.journal_bytes);
        Snapshot {
            note,
            journal_bytes,
            ..Snapshot::of(&mut self.state, index, self.settings.sizes)
        }
    }
}

impl Snapshot {
    pub(super) fn of(state: &mut State, index: Index, sizes: Sizes) -> Self {
        let shared = state.encode_shared();
        let durable = state.topic_ids().filter(|&id| state.is_logged(id));
        let topics = durable.map(|id| TopicSnapshot { id, state: state.topics[&id].clone() });
        Self {
            index,
            note: Note::default(),
            sizes,
            journal_bytes: 0,
            shared,
            topics: topics.collect(),
        }
    }

    pub(super) fn needed(&self) -> Vec<Offsets> {
        self.topics.iter().map(|topic| Offsets::new(topic.state.needed())).collect()
    }

    pub fn index(&self) -> Index {
        self.index
    }

    /// Call it only once [`Self::index`] is committed. If moving messages out of sparse segments
    /// fails, for want of room or because they cannot be read, it is left for another time.
    pub fn write(self, checkpoints: &mut Checkpoints, reader: &SegmentReader) -> Result<Written> {
        let needed = self.needed();
        let (sparse, has_more) = self.choose_sparse(&needed, checkpoints.segments());
        let mut written = self.write_moving(&sparse, &needed, checkpoints, reader);
        if let Err(error) = &written
            && !sparse.is_empty()
            && (error.is_disk_full() || error.is_damage())
        {
            tracing::warn!("left sparse segments as they are: {error}");
            return self.write_moving(&BTreeSet::new(), &needed, checkpoints, reader);
        }
        written.iter_mut().for_each(|written| written.has_more_to_reclaim = has_more);
        written
    }

    /// The segments worth emptying, as many as one checkpoint has time for, and whether there are more.
    fn choose_sparse(
        &self,
        needed: &[Offsets],
        lengths: &BTreeMap<SegmentId, u64>,
    ) -> (BTreeSet<SegmentId>, bool) {
        let mut live = BTreeMap::<SegmentId, u64>::new();
        for (topic, needed) in self.topics.iter().zip(needed) {
            for extent in &*topic.state.messages.stored {
                let count = needed.count(extent.offsets.clone());
                if count > 0 {
                    *live.entry(extent.segment).or_default() +=
                        count * (extent.size / extent.count);
                }
            }
        }
        let is_small = |id: &SegmentId| lengths[id] < self.sizes.memory() / 32;
        let many_small = live.keys().filter(|id| is_small(id)).count() >= 8;
        let mut candidates: Vec<_> = live
            .into_iter()
            .filter(|(id, live)| if is_small(id) { many_small } else { *live < lengths[id] / 4 })
            .collect();
        candidates.sort_by_key(|&(_, live)| live);

        // Reading a segment costs time as well, however little of it is kept.
        let (mut moved, mut read) = (0, 0);
        let fits = |&&(id, live): &&(SegmentId, u64)| {
            let first = read == 0;
            (moved, read) = (moved + live, read + lengths[&id]);
            first || (moved <= self.sizes.memory() / 2 && read <= 8 * self.sizes.memory())
        };
        let chosen: BTreeSet<_> = candidates.iter().take_while(fits).map(|&(id, _)| id).collect();
        let has_more = chosen.len() < candidates.len();
        (chosen, has_more)
    }

    pub(super) fn write_moving(
        &self,
        sparse: &BTreeSet<SegmentId>,
        needed: &[Offsets],
        checkpoints: &mut Checkpoints,
        reader: &SegmentReader,
    ) -> Result<Written> {
        let (mut topics, mut image_bytes) = (Vec::new(), 0);
        let unused = checkpoints.write(self.index, &self.note, |writer| {
            let (mut image, mut used) = (self.shared.clone(), BTreeSet::new());
            for (topic, needed) in self.topics.iter().zip(needed) {
                let extents = topic.write(needed, sparse, writer, reader)?;
                used.extend(extents.iter().map(|extent| extent.segment));
                topic.state.encode(topic.id, &extents, &mut image);
                topics.push((topic.id, extents.into(), topic.state.messages.end()));
            }
            image_bytes = image.len() as u64;
            Ok((image, used))
        })?;
        let (index, journal_bytes) = (self.index, self.journal_bytes);
        Ok(Written {
            index,
            unused,
            topics,
            journal_bytes,
            image_bytes,
            has_more_to_reclaim: false,
        })
    }
}

impl TopicSnapshot {
    /// Returns the topic's extents: the old ones that stay, and the new, in order.
    fn write(
        &self,
        needed: &Offsets,
        sparse: &BTreeSet<SegmentId>,
        writer: &mut SegmentWriter,
        reader: &SegmentReader,
    ) -> Result<Vec<Extent>> {
        writer.weigh(self.state.channels.values().any(|channel| channel.caps().bytes.is_some()));
        let keep = |writer: &mut SegmentWriter, first: Offset, run: &Run| {
            let parts = needed.within(first..first + run.count());
            parts
                .filter_map(|part| run.within(first, &part))
                .try_for_each(|(at, part)| writer.add(at, &part))
        };
        let (messages, mut extents) = (&self.state.messages, Vec::new());
        for extent in
            messages.stored.iter().filter(|e| needed.within(e.offsets.clone()).next().is_some())
        {
            if sparse.contains(&extent.segment) {
                reader.scan(extent, |first, run| keep(writer, first, run))?;
            } else {
                extents.extend(writer.end_extent(|| self.state.outline(self.id))?);
                extents.push(extent.clone());
            }
        }
        messages.tail().try_for_each(|(first, run)| keep(writer, first, run))?;
        extents.extend(writer.end_extent(|| self.state.outline(self.id))?);
        Ok(extents)
    }
}
