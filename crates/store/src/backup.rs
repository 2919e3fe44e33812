//! A checkpoint as the files of a new data directory: its segments, and a journal with nothing in it.
//! It has no note, so a copy from a replica group starts as a single node.

use bytes::Bytes;

use crate::checkpoint::Manifest;
use crate::file::{self, Name};
use crate::journal::Layout;
use crate::{CheckpointCopy, Note, Result, SegmentId, SegmentReader};

pub struct Backup(Vec<(Name, Source)>);

enum Source {
    /// With its length.
    Segment(SegmentId, u64),
    Made(Bytes),
}

impl Source {
    fn len(&self) -> u64 {
        match self {
            Self::Segment(_, len) => *len,
            Self::Made(bytes) => bytes.len() as u64,
        }
    }
}

impl Backup {
    /// The file that makes a directory whole. Until a good one is there, no node starts on it.
    pub const LAST_FILE: &str = "weir.checkpoint";

    /// The checkpoint's segments must be kept for as long as this is read.
    pub fn of(checkpoint: &CheckpointCopy) -> Self {
        let manifest = Manifest { note: Note::default(), ..checkpoint.manifest.clone() };
        let segments = manifest.segments.iter();
        let mut files: Vec<_> =
            segments.map(|(&id, &len)| (Name::Segment(id.0), Source::Segment(id, len))).collect();
        for (name, content) in [
            (Name::Layout, Layout::after(manifest.index).encode()),
            (Name::Checkpoint, manifest.with_state(&checkpoint.state)),
        ] {
            let bytes = Bytes::from(file::whole(name, &content));
            let names = name.mirror().into_iter().chain([name]);
            files.extend(names.map(|name| (name, Source::Made(bytes.clone()))));
        }
        Self(files)
    }

    /// Each name with its length, in the order to write them in.
    pub fn files(&self) -> Vec<(String, u64)> {
        self.0.iter().map(|(name, source)| (name.to_string(), source.len())).collect()
    }

    /// Up to `most` bytes of the file that has this place in the list. `None` if it has no byte `at`.
    pub fn piece(
        &self,
        reader: &SegmentReader,
        file: usize,
        at: u64,
        most: u64,
    ) -> Option<Result<Bytes>> {
        let (_, source) = self.0.get(file).filter(|(_, source)| at < source.len())?;
        let len = most.min(source.len() - at);
        Some(match source {
            Source::Segment(id, _) => reader.piece(*id, at, len).map(Bytes::from),
            Source::Made(bytes) => Ok(bytes.slice(at as usize..(at + len) as usize)),
        })
    }
}
