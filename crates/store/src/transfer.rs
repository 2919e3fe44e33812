//! Copying a checkpoint from one node to another. Segments arrive under their own names, unused
//! until the checkpoint that names them is written, so a crash part way leaves the old state whole.

use std::collections::BTreeMap;

use crate::checkpoint::Manifest;
use crate::codec::Reader;
use crate::disk::Access;
use crate::file::{Dir, File, Name};
use crate::{Checkpoints, Error, Index, Note, Result, SegmentId, SegmentReader};

/// A checkpoint without its segments.
#[derive(Clone)]
pub struct CheckpointCopy {
    pub(crate) manifest: Manifest,
    pub state: Vec<u8>,
}

impl CheckpointCopy {
    pub fn encode(&self) -> Vec<u8> {
        self.manifest.with_state(&self.state)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Some(Self { manifest: Manifest::decode(&mut reader)?, state: reader.0.into() })
    }

    pub fn index(&self) -> Index {
        self.manifest.index
    }

    pub fn note(&self) -> &Note {
        &self.manifest.note
    }

    /// Each with its length.
    pub fn segments(&self) -> &BTreeMap<SegmentId, u64> {
        &self.manifest.segments
    }
}

impl SegmentReader {
    /// The latest checkpoint.
    pub fn checkpoint(&self) -> Result<CheckpointCopy> {
        self.dir.read(Name::Checkpoint, |reader| CheckpointCopy::decode(reader.0))
    }

    /// The error for a checkpoint whose state makes no sense.
    pub fn unintelligible_checkpoint(&self) -> Error {
        self.dir.damaged(Name::Checkpoint, 0, "the content is not valid")
    }

    /// A piece of a segment's file, unchecked.
    pub fn piece(&self, segment: SegmentId, at: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.dir.open(Name::Segment(segment.0), Access::Read)?.read_at(at, &mut bytes)?;
        Ok(bytes)
    }
}

impl Checkpoints {
    /// Keeps the segments of `copy` from now on, in place of any earlier copy's, and returns
    /// those that are not here.
    pub fn expect(&mut self, copy: Option<&CheckpointCopy>) -> Result<Vec<SegmentId>> {
        let wanted = copy.iter().flat_map(|copy| copy.segments().keys()).copied().collect();
        let earlier = std::mem::replace(&mut self.expected, wanted);
        earlier.into_iter().try_for_each(|id| self.remove(id))?;
        Ok(copy.map(|copy| self.lacking(copy)).unwrap_or_default())
    }

    fn lacking(&self, copy: &CheckpointCopy) -> Vec<SegmentId> {
        let is_here = |id: SegmentId, len| self.dir.len(Name::Segment(id.0)).ok() == Some(len);
        copy.segments().iter().filter(|&(&id, &len)| !is_here(id, len)).map(|(&id, _)| id).collect()
    }

    /// Starts on one of the segments that are expected. Only one may be arriving at a time.
    pub fn receive(&self, segment: SegmentId) -> Result<ArrivingSegment> {
        let name = Name::Segment(segment.0);
        let draft = self.dir.open(name.draft(), Access::Create)?;
        Ok(ArrivingSegment { dir: self.dir.clone(), name, draft, len: 0 })
    }

    /// Durably makes `copy` the checkpoint. Returns the segments that are now unused.
    pub fn adopt(&mut self, copy: &CheckpointCopy) -> Result<Vec<SegmentId>> {
        if let Some(segment) = self.lacking(copy).first() {
            return Err(Error::Missing { path: self.dir.path(Name::Segment(segment.0)) });
        }
        let manifest =
            Manifest { last_segment: self.manifest.last_segment, ..copy.manifest.clone() };
        manifest.write(&self.dir, &copy.state)?;
        self.expected.clear();
        let earlier = std::mem::replace(&mut self.manifest, manifest).segments.into_keys();
        Ok(earlier.filter(|id| !self.manifest.segments.contains_key(id)).collect())
    }
}

pub struct ArrivingSegment {
    dir: Dir,
    name: Name,
    draft: File,
    len: u64,
}

impl ArrivingSegment {
    pub fn add(&mut self, piece: &[u8]) -> Result<()> {
        self.draft.write_at(self.len, piece)?;
        self.len += piece.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.dir.put_in_place(&[(self.draft, self.name)])
    }
}
