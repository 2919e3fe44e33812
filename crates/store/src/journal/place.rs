use bytes::Bytes;

use super::Index;
use super::batch::{HEADER_LEN, Header};
use crate::Result;
use crate::disk::BLOCK;
use crate::file::{File, to_block_start};

/// Where an entry is, until its file is [released](super::JournalFiles::release).
#[derive(Clone)]
pub struct Place {
    file: File,
    at: u64,
    header: Header,
}

impl Place {
    pub(super) fn new(file: File, at: u64, header: Header) -> Self {
        Self { file, at, header }
    }

    pub fn term(&self) -> u64 {
        self.header.term
    }

    pub fn index(&self) -> Index {
        self.header.index
    }

    pub fn size(&self) -> u64 {
        self.header.len
    }

    /// Reads whole blocks into aligned memory, since the file bypasses the page cache.
    pub fn read(&self) -> Result<Bytes> {
        let size = self.header.size() as usize;
        let mut buffer = vec![0; size + BLOCK as usize];
        let start = to_block_start(&buffer);
        self.file.read_at(self.at, &mut buffer[start..][..size])?;
        let found = Header::decode(&buffer[start..], self.file.name.number(), self.at);
        let entry = Bytes::from(buffer).slice(start + HEADER_LEN..).slice(..self.size() as usize);
        match found == Some(self.header) && crc_fast::crc32_iscsi(&entry) == self.header.checksum {
            true => Ok(entry),
            false => Err(self.file.damaged(self.at, "a synced batch fails its checksum")),
        }
    }
}
