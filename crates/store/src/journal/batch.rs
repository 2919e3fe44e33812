//! A batch on disk: a header and one entry, starting on a fresh block so that writing it cannot
//! tear an earlier one.

use super::Index;
use crate::codec;
use crate::disk::BLOCK;
use crate::file::{blocks, to_block_start};

const MAGIC: [u8; 8] = *b"weir-bat";
const FIELDS: usize = 6;
pub(super) const HEADER_LEN: usize = MAGIC.len() + 8 * FIELDS + 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub epoch: u64,
    /// The leader's term; 0 on a single node.
    pub term: u64,
    pub index: Index,
    /// Everything up to here was synced before this batch was written.
    pub synced: Index,
    /// The entry's length. A seal has no entry, and names the index that will follow it.
    pub len: u64,
    pub checksum: u32,
}

impl Header {
    pub fn is_seal(&self) -> bool {
        self.len == 0
    }

    /// The room that the whole batch takes.
    pub fn size(&self) -> u64 {
        blocks(HEADER_LEN as u64 + self.len)
    }

    fn encode(&self, out: &mut [u8], file: u64, at: u64) {
        let fields: [u64; FIELDS] =
            [self.epoch, self.term, self.index.0, self.synced.0, self.len, self.checksum.into()];
        let (content, checksum) = out[..HEADER_LEN].split_at_mut(HEADER_LEN - 4);
        let words = std::iter::once(MAGIC).chain(fields.map(u64::to_le_bytes));
        content.as_chunks_mut().0.iter_mut().zip(words).for_each(|(slot, word)| *slot = word);
        checksum.copy_from_slice(&codec::checksum(file, at, content).to_le_bytes());
    }

    /// The header that was written at this very place, if there is one.
    pub fn decode(block: &[u8], file: u64, at: u64) -> Option<Self> {
        let bytes = block.get(..HEADER_LEN).filter(|bytes| bytes.starts_with(&MAGIC))?;
        let words = codec::verified(bytes, file, at)?[MAGIC.len()..].as_chunks().0;
        let [epoch, term, index, synced, len, checksum] =
            <[[u8; 8]; FIELDS]>::try_from(words).ok()?.map(u64::from_le_bytes);
        let (index, synced, checksum) = (Index(index), Index(synced), checksum as u32);
        (synced < index && index.0 < codec::LIMIT && len < codec::LIMIT).then_some(Self {
            epoch,
            term,
            index,
            synced,
            len,
            checksum,
        })
    }

    /// The header that this is but for one bit. Its entry's checksum will show whether that is right.
    pub fn mend(block: &[u8], file: u64, at: u64) -> Option<Self> {
        let mut bytes = *block.first_chunk::<HEADER_LEN>()?;
        let wrong = u64::from_le_bytes(*bytes.first_chunk()?) ^ u64::from_le_bytes(MAGIC);
        let bits = if wrong.count_ones() <= 1 { 8 * HEADER_LEN } else { 0 };
        (0..bits).find_map(|bit| {
            bytes[bit / 8] ^= 1 << (bit % 8);
            let header = Self::decode(&bytes, file, at);
            bytes[bit / 8] ^= 1 << (bit % 8);
            header
        })
    }

    /// The entry, if `batch` has all of it and it passes its checksum.
    pub fn entry<'a>(&self, batch: &'a [u8]) -> Option<&'a [u8]> {
        let entry = batch.get(HEADER_LEN..)?.get(..self.len as usize)?;
        (crc_fast::crc32_iscsi(entry) == self.checksum).then_some(entry)
    }
}

/// Where a batch is put together, aligned as direct writes require.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    /// Above this, the memory that a rare huge batch took is given back.
    const KEEP: usize = 16 << 20;

    /// Has `encode` append the entry, and returns it.
    pub fn fill(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        if self.bytes.capacity() > Self::KEEP {
            self.release();
        }
        self.start = to_block_start(&self.bytes);
        self.bytes.resize(self.start + HEADER_LEN, 0);
        encode(&mut self.bytes);
        &self.bytes[self.start + HEADER_LEN..]
    }

    /// Puts the header before the entry and pads it to whole blocks.
    pub fn finish(&mut self, header: &Header, file: u64, at: u64) -> &[u8] {
        let (len, size) = (self.bytes.len() - self.start, header.size() as usize);
        self.bytes.resize(size + BLOCK as usize, 0);
        // Growing may have moved the buffer.
        let start = to_block_start(&self.bytes);
        if start != self.start {
            self.bytes.copy_within(self.start..self.start + len, start);
        }
        let batch = &mut self.bytes[start..][..size];
        batch[len..].fill(0);
        header.encode(batch, file, at);
        batch
    }

    pub fn release(&mut self) {
        self.bytes = Vec::new();
    }
}
