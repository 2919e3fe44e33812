//! Which files make up the journal, and which epoch wrote which indexes.
//!
//! Journal files are overwritten, never erased, so they are full of old batches. Each start draws
//! a new random epoch; a batch counts only if its epoch is the one recorded here for its index.
//! That rules out batches cut off by an earlier recovery, and forgeries inside message bodies.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use super::Index;
use crate::file::{Dir, Name};
use crate::{Result, codec};

#[derive(Clone, Default)]
pub(super) struct Layout {
    pub files: BTreeSet<u64>,
    /// Each epoch with its first index, oldest first.
    epochs: Vec<(Index, u64)>,
}

impl Layout {
    pub fn read(dir: &Dir) -> Result<Self> {
        dir.read(Name::Layout, |reader| {
            let files = reader.list(|reader| reader.get::<u64>())?;
            let epochs = reader.list(|reader| Some((Index(reader.get()?), reader.get()?)))?;
            Some(Self { files, epochs })
        })
    }

    pub fn write(&self, dir: &Dir) -> Result<()> {
        let mut out = Vec::new();
        codec::put(&mut out, self.files.len() as u64);
        self.files.iter().for_each(|&number| codec::put(&mut out, number));
        codec::put(&mut out, self.epochs.len() as u64);
        for &(first, epoch) in &self.epochs {
            codec::put(&mut out, first.0);
            codec::put(&mut out, epoch);
        }
        dir.replace(Name::Layout, &out)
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
