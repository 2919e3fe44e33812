//! Which files make up the journal, and which epoch wrote which indexes.
//!
//! Journal files are overwritten, never erased, so they are full of old batches. Each start draws
//! a new random epoch; a batch counts only if its epoch is the one recorded here for its index.
//! That rules out batches cut off by an earlier recovery, and forgeries inside message bodies.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::Index;
use crate::Result;
use crate::codec::{self, Reader};
use crate::file::{Dir, Name};

#[derive(Clone, Default)]
pub(crate) struct Layout {
    /// By number, each with a length that it is known to have reached.
    pub(super) files: BTreeMap<u64, u64>,
    /// Each epoch with its first index, oldest first.
    epochs: Vec<(Index, u64)>,
}

impl Layout {
    /// A journal with no files, whose first entry will follow a checkpoint at `index`.
    pub fn after(index: Index) -> Self {
        let mut layout = Self::default();
        layout.begin_epoch(index.next(), index);
        layout
    }

    /// Works the epochs out from the index and epoch of every batch there is. An epoch whose indexes
    /// all lie among another's is what is left of a tail that was cut off.
    pub(super) fn guess(batches: impl Iterator<Item = (Index, u64)>) -> Self {
        let mut spans = BTreeMap::new();
        for (index, epoch) in batches {
            let (first, last) = spans.entry(epoch).or_insert((index, index));
            (*first, *last) = (index.min(*first), index.max(*last));
        }
        let mut spans: Vec<_> = spans.into_iter().collect();
        spans.sort_by_key(|&(_, (first, last))| (first, Reverse(last)));
        spans.dedup_by(|(_, (_, last)), (_, (_, reached))| last <= reached);
        let epochs = spans.into_iter().map(|(epoch, (first, _))| (first, epoch)).collect();
        Self { files: BTreeMap::new(), epochs }
    }

    /// Whether a node has finished starting on it.
    pub fn has_epochs(&self) -> bool {
        !self.epochs.is_empty()
    }

    pub fn is_new(&self) -> bool {
        self.files.is_empty() && self.epochs.is_empty()
    }

    pub fn read(dir: &Dir, name: Name) -> Result<Self> {
        dir.read(name, Self::decode)
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let files = reader.list(|reader| Some((reader.counter()?, reader.counter()?)))?;
        let epochs = reader.list(|reader| Some((Index(reader.counter()?), reader.get()?)))?;
        Some(Self { files, epochs })
    }

    pub fn write(&self, dir: &Dir) -> Result<()> {
        dir.replace(Name::Layout, &self.encode())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        codec::put(&mut out, self.files.len() as u64);
        for (&number, &len) in &self.files {
            codec::put(&mut out, number);
            codec::put(&mut out, len);
        }
        codec::put(&mut out, self.epochs.len() as u64);
        for &(first, epoch) in &self.epochs {
            codec::put(&mut out, first.0);
            codec::put(&mut out, epoch);
        }
        out
    }

    pub fn epoch_of(&self, index: Index) -> Option<u64> {
        let later = self.epochs.partition_point(|&(first, _)| first <= index);
        Some(self.epochs[..later].last()?.1)
    }

    /// An epoch begins only once everything before it is synced.
    pub fn synced(&self) -> Index {
        self.epochs.last().map_or(Index(0), |(first, _)| Index(first.0.saturating_sub(1)))
    }

    /// Disowns whatever was written from `first` on, and forgets epochs that `checkpoint` covers.
    pub fn begin_epoch(&mut self, first: Index, checkpoint: Index) -> u64 {
        let epoch = RandomState::new().hash_one(first);
        self.epochs.retain(|&(begun, _)| begun < first);
        self.epochs.push((first, epoch));
        let begun = self.epochs.partition_point(|&(first, _)| first <= checkpoint.next());
        self.epochs.drain(..begun.saturating_sub(1));
        epoch
    }
}
