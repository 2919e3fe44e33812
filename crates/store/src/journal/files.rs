//! The journal's files: written once in advance, then recycled, because a sync after overwriting
//! allocated blocks touches no file metadata and is several times faster.
//!
//! Invariant: a file is reused or removed only when a durable checkpoint covers all its batches.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::layout::Layout;
use super::{Durability, Index};
use crate::disk::{Access, BLOCK};
use crate::file::{Dir, File, Name, blocks};
use crate::{Result, Sizes};

pub(super) struct JournalFile {
    pub file: File,
    pub len: u64,
    /// It has become longer than the layout says.
    pub has_grown: bool,
}

/// Shared by the journal, which takes files, and a background thread, which supplies them.
pub struct JournalFiles {
    dir: Dir,
    sizes: Sizes,
    durability: Durability,
    /// Held during I/O, so never taken for an append.
    layout: Mutex<Layout>,
    pub(super) pool: Mutex<Pool>,
}

#[derive(Default)]
pub(super) struct Pool {
    pub spare: Vec<JournalFile>,
    /// Each with its last index, oldest first.
    pub filled: VecDeque<(Index, JournalFile)>,
    /// The file being written is filling up and has no successor.
    pub wanted: bool,
    /// A write has found the disk full.
    pub starved: bool,
}

impl JournalFiles {
    pub(super) fn new(dir: Dir, sizes: Sizes, durability: Durability, layout: Layout) -> Self {
        Self { dir, sizes, durability, layout: Mutex::new(layout), pool: Mutex::default() }
    }

    /// A file is filled as it will be written, so that its pages are in the cache only if needed.
    fn access(&self) -> Access {
        match self.durability {
            Durability::Sync => Access::WriteDirect,
            Durability::Write => Access::Write,
        }
    }

    pub(super) fn open(&self, number: u64) -> Result<JournalFile> {
        let name = Name::Journal(number);
        let (file, len) = (self.dir.open(name, self.access())?, self.dir.len(name)?);
        Ok(JournalFile { file, len, has_grown: false })
    }

    pub(super) fn create(&self, len: u64) -> Result<JournalFile> {
        let number = self.layout.lock().files.last_key_value().map_or(1, |(last, _)| last + 1);
        self.dir.create_blank(Name::Journal(number), BLOCK + blocks(len), self.access())?;
        let file = self.open(number)?;
        self.change_layout(|layout| layout.files.insert(number, file.len))?;
        Ok(file)
    }

    pub(super) fn change_layout<T>(&self, change: impl FnOnce(&mut Layout) -> T) -> Result<T> {
        let mut layout = self.layout.lock();
        let mut changed = layout.clone();
        let outcome = change(&mut changed);
        changed.write(&self.dir)?;
        *layout = changed;
        Ok(outcome)
    }

    /// Whether [`Self::prepare_spare`] has work to do.
    pub fn needs_spare(&self) -> bool {
        let pool = self.pool.lock();
        pool.wanted && pool.spare.is_empty()
    }

    /// Whether a write has found the disk full since the last call.
    pub fn take_starved(&self) -> bool {
        std::mem::take(&mut self.pool.lock().starved)
    }

    pub fn prepare_spare(&self) -> Result<()> {
        if self.needs_spare() {
            let file = self.create(self.sizes.journal_file())?;
            self.pool.lock().spare.push(file);
        }
        Ok(())
    }

    /// Recycles the files that a durable checkpoint at `index` has made needless.
    pub fn release(&self, index: Index) {
        let pool = &mut *self.pool.lock();
        let covered = pool.filled.partition_point(|&(last, _)| last <= index);
        pool.spare.extend(pool.filled.drain(..covered).map(|(_, file)| file));
    }

    /// Whether a checkpoint and [`Self::shrink`] would give disk back.
    pub fn has_surplus(&self) -> bool {
        let pool = self.pool.lock();
        pool.filled.len() + pool.spare.len() > 1
    }

    /// Removes every spare file but one.
    pub fn shrink(&self) -> Result<()> {
        let surplus: Vec<_> = {
            let spare = &mut self.pool.lock().spare;
            spare.sort_by_key(|file| file.len.abs_diff(self.sizes.journal_file()));
            spare.drain(spare.len().min(1)..).collect()
        };
        if surplus.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = surplus.iter().map(|spare| spare.file.name).collect();
        let unlisted = self.change_layout(|layout| {
            layout.files.retain(|&number, _| !names.contains(&Name::Journal(number)));
        });
        unlisted.inspect_err(|_| self.pool.lock().spare.extend(surplus))?;
        names.into_iter().try_for_each(|name| self.dir.remove(name))
    }
}
