//! The journal: one numbered sequence of entries for the whole node.
//!
//! Invariant: an entry is recovered whole or not at all, and never without those before it.

mod batch;
mod files;
mod layout;
mod place;
mod salvage;
mod scan;

use std::sync::Arc;

use batch::{Buffer, Header};
use files::JournalFile;
pub use files::JournalFiles;
pub(crate) use layout::Layout;
pub use place::Place;
pub use salvage::Remains;
pub(crate) use scan::Scan;

use crate::Result;
use crate::disk::BLOCK;
use crate::file::File;

/// An entry's place in the journal. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(pub u64);

impl Index {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// What an entry has been through when [`Journal::append`] returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// Synced: it survives a power cut.
    #[default]
    Sync,
    /// Handed to the operating system: it survives a kill.
    Write,
}

pub struct Journal {
    files: Arc<JournalFiles>,
    durability: Durability,
    epoch: u64,
    current: JournalFile,
    at: u64,
    last: Index,
    synced: Index,
    sealed: Index,
    /// Earlier files that have unsynced batches.
    unsynced: Vec<File>,
    buffer: Buffer,
}

impl Journal {
    pub fn last_index(&self) -> Index {
        self.last
    }

    /// The disk that an entry of `len` bytes takes.
    pub fn footprint(len: u64) -> u64 {
        crate::file::blocks(batch::HEADER_LEN as u64 + len)
    }

    /// Writes the next entry: what `encode` appends, which must not be empty.
    ///
    /// It may be called again after an error only if that [is a full disk](crate::Error::is_disk_full).
    pub fn append(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> Result<Index> {
        self.add(0, encode)?;
        if self.durability == Durability::Sync {
            self.sync()?;
        }
        Ok(self.last)
    }

    /// The same for a replica group: the entry has a term, can be read back, and is not synced.
    pub fn put(&mut self, term: u64, entry: &[u8]) -> Result<Place> {
        let header = self.add(term, |out| out.extend_from_slice(entry))?;
        Ok(Place::new(self.current.file.clone(), self.at - header.size(), header))
    }

    /// Durably makes `last` the end of the journal. Entries after it are disowned. If it is beyond
    /// the end, a durable checkpoint must cover it.
    pub fn end_at(&mut self, last: Index) -> Result<()> {
        self.sync()?;
        let begin = |layout: &mut Layout| layout.begin_epoch(last.next(), Index::default());
        self.epoch = self.files.change_layout(begin)?;
        (self.last, self.synced, self.sealed) = (last, last, last);
        let filled = &mut self.files.pool.lock().filled;
        filled.iter_mut().for_each(|(end, _)| *end = last.min(*end));
        Ok(())
    }

    fn add(&mut self, term: u64, encode: impl FnOnce(&mut Vec<u8>)) -> Result<Header> {
        self.write(term, encode)
            .inspect_err(|error| self.files.pool.lock().starved = error.is_disk_full())
            .inspect(|header| self.last = header.index)
    }

    /// Syncs, then records that it has. With no batch after it, only a seal lets recovery tell
    /// damage to the last batch from a write that was torn.
    pub fn seal(&mut self) -> Result<()> {
        if self.sealed < self.last {
            self.sync()?;
            self.write(0, |_| {})?;
            self.current.file.sync()?;
            self.sealed = self.last;
            self.buffer.release();
            if self.current.has_grown {
                // Otherwise the file could lose its end, seal and all, and seem whole.
                let (number, len) = (self.current.file.name.number(), self.current.len);
                self.files.change_layout(|layout| layout.files.insert(number, len))?;
                self.current.has_grown = false;
            }
        }
        Ok(())
    }

    fn write(&mut self, term: u64, encode: impl FnOnce(&mut Vec<u8>)) -> Result<Header> {
        let entry = self.buffer.fill(encode);
        let header = Header {
            epoch: self.epoch,
            term,
            index: self.last.next(),
            synced: self.synced,
            len: entry.len() as u64,
            checksum: crc_fast::crc32_iscsi(entry),
        };
        self.make_room(header.size());
        let file = &self.current.file;
        file.write_at(self.at, self.buffer.finish(&header, file.name.number(), self.at))?;
        self.at += header.size();
        self.current.has_grown |= self.at > self.current.len;
        self.current.len = self.current.len.max(self.at);
        Ok(header)
    }

    /// Moves to a spare file if this one is full. With none ready the file grows instead, which is
    /// slower than overwriting but faster than waiting.
    fn make_room(&mut self, size: u64) {
        let end = self.at + size;
        if end <= self.current.len / 4 {
            return;
        }
        let mut pool = self.files.pool.lock();
        pool.wanted = true;
        if end > self.current.len
            && self.at > BLOCK
            && let Some(spare) = pool.spare.pop()
        {
            let filled = std::mem::replace(&mut self.current, spare);
            if self.synced < self.last {
                // A file that has been recycled since holds nothing more that needs a sync.
                self.unsynced.retain(|file| pool.filled.iter().any(|f| f.1.file.name == file.name));
                self.unsynced.push(filled.file.clone());
            }
            pool.filled.push_back((self.last, filled));
            pool.wanted = false;
            self.at = BLOCK;
        }
    }

    pub fn sync(&mut self) -> Result<()> {
        if self.synced < self.last {
            self.unsynced.drain(..).try_for_each(|file| file.sync())?;
            self.current.file.sync()?;
            self.synced = self.last;
        }
        Ok(())
    }
}
