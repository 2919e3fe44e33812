//! Checkpoints: the engine's whole state at one index, and the segments that it refers to.
//!
//! Invariant: a segment is durable before a checkpoint names it, and is removed only after a
//! durable checkpoint has stopped naming it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::codec::{self, Reader};
use crate::disk::{Access, BLOCK};
use crate::file::{Dir, Name};
use crate::{Extent, Index, Result, SegmentId, SegmentWriter, Sizes};

pub type Note = Arc<[u8]>;

#[derive(Clone, Default)]
pub(crate) struct Manifest {
    pub index: Index,
    /// What a replica group knows of itself at that index. A single node has none.
    pub note: Note,
    pub last_segment: u64,
    /// Each with its length.
    pub segments: BTreeMap<SegmentId, u64>,
}

impl Manifest {
    /// Decodes a checkpoint file, leaving the engine's state in `reader`.
    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let (note, index, last_segment) =
            (reader.bytes()?.into(), Index(reader.counter()?), reader.counter()?);
        let segments =
            reader.list(|reader| Some((SegmentId(reader.counter()?), reader.counter()?)))?;
        Some(Self { index, note, last_segment, segments })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put_bytes(out, &self.note);
        for field in [self.index.0, self.last_segment, self.segments.len() as u64] {
            codec::put(out, field);
        }
        for (id, &len) in &self.segments {
            codec::put(out, id.0);
            codec::put(out, len);
        }
    }

    /// The content of a checkpoint file.
    pub fn with_state(&self, state: &[u8]) -> Vec<u8> {
        let mut content = Vec::new();
        self.encode(&mut content);
        content.extend_from_slice(state);
        content
    }

    /// Durably makes this, with the engine's `state`, the checkpoint.
    pub fn write(&self, dir: &Dir, state: &[u8]) -> Result<()> {
        dir.replace(Name::Checkpoint, &self.with_state(state))
    }

    /// Whether the extent lies inside one of its segments.
    pub fn holds(&self, extent: &Extent) -> bool {
        self.segments.get(&extent.segment).is_some_and(|&len| extent.end() <= len)
    }
}

/// Writes checkpoints, one at a time.
pub struct Checkpoints {
    pub(crate) dir: Dir,
    pub(crate) sizes: Sizes,
    pub(crate) manifest: Manifest,
    pub(crate) reserve: Reserve,
    /// The segments of a checkpoint that is on its way from another node.
    pub(crate) expected: BTreeSet<SegmentId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reserve {
    None,
    /// With its size.
    Held(u64),
    /// Given up for a write that found the disk full.
    Spent,
}

impl Checkpoints {
    pub fn index(&self) -> Index {
        self.manifest.index
    }

    pub fn note(&self) -> &Note {
        &self.manifest.note
    }

    /// Numbers new segments from a random start. In a group, one number then means one content on
    /// every node, and a node that catches up is sent only the segments that it lacks.
    pub fn number_at_random(&mut self) {
        self.manifest.last_segment = RandomState::new().hash_one(self.manifest.index) >> 2;
    }

    /// The segments in use, each with its length.
    pub fn segments(&self) -> &BTreeMap<SegmentId, u64> {
        &self.manifest.segments
    }

    pub fn free_space(&self) -> Result<u64> {
        Ok(self.dir.space()?.free)
    }

    /// Writes a checkpoint at `index`. `build` fills the new segment, then returns the state and
    /// every segment that it refers to. Returns those that are now unused, for [`Self::remove`].
    pub fn write(
        &mut self,
        index: Index,
        note: &Note,
        build: impl FnOnce(&mut SegmentWriter) -> Result<(Vec<u8>, BTreeSet<SegmentId>)>,
    ) -> Result<Vec<SegmentId>> {
        let id = SegmentId(self.manifest.last_segment + 1);
        let mut writer = SegmentWriter::new(self.dir.clone(), id, self.sizes.segment_block());
        let written = build(&mut writer).and_then(|(state, used)| {
            let (mut segments, unused): (BTreeMap<_, _>, BTreeMap<_, _>) =
                self.manifest.segments.iter().partition(|(id, _)| used.contains(id));
            segments.extend(writer.finish(index)?.map(|len| (id, len)));
            let manifest = Manifest { index, note: note.clone(), last_segment: id.0, segments };
            manifest.write(&self.dir, &state)?;
            self.manifest = manifest;
            Ok(unused.into_keys().collect())
        });
        // After any other error the checkpoint may have been replaced, and may name the segment.
        if written.as_ref().is_err_and(crate::Error::is_disk_full) {
            self.dir.remove(Name::Segment(id.0))?;
        }
        written
    }

    /// Removes an unused segment, unless another node's checkpoint has brought it back into use.
    pub fn remove(&self, segment: SegmentId) -> Result<()> {
        if self.manifest.segments.contains_key(&segment) || self.expected.contains(&segment) {
            return Ok(());
        }
        self.dir.remove(Name::Segment(segment.0))
    }

    /// Holds disk for one checkpoint while there are segments, since giving their space back takes
    /// a checkpoint. Without it, a disk that something else had filled could never drain. What is
    /// left of a spent reserve is taken back, before whatever filled the disk takes that too.
    pub fn keep_reserve(&mut self) -> Result<()> {
        let whole = self.sizes.reserve();
        if self.reserve == Reserve::Held(whole) || self.manifest.segments.is_empty() {
            return Ok(());
        }
        let size = match (self.free_space()?, self.reserve) {
            (free, _) if free >= whole + self.sizes.headroom() => whole,
            // A little is left for the file system's own needs.
            (free, Reserve::Spent) => whole.min((free - free / 16) / BLOCK * BLOCK),
            _ => 0,
        };
        if size > 0 {
            self.reserve = Reserve::Spent;
            self.dir.create_blank(Name::Reserve, size, Access::WriteDirect)?;
            self.reserve = Reserve::Held(size);
        }
        Ok(())
    }

    /// Gives the reserve up, and says whether there was one.
    pub fn spend_reserve(&mut self) -> Result<bool> {
        let Reserve::Held(_) = self.reserve else { return Ok(false) };
        self.dir.remove(Name::Reserve)?;
        self.reserve = Reserve::Spent;
        // Some file systems hand freed blocks out only once the removal is durable.
        self.dir.sync_names().map(|()| true)
    }
}
