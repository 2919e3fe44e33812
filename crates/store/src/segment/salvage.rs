//! Reading all that can be read of a segment.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use super::reader::{BlockIndex, Segment};
use super::{Contents, Extent, SegmentId};
use crate::codec::{self, Reader};
use crate::file::Name;
use crate::{Result, Run, Survey};

impl Survey<'_> {
    /// Verifies a whole segment. `known` is the extents that the checkpoint has in it.
    pub fn examine(&mut self, id: SegmentId, known: &[&Extent]) -> Result<Option<Contents>> {
        let before = self.damage.len();
        let contents = self.examine_file(id, known)?;
        if self.damage.len() > before {
            self.damaged_segments.insert(id);
        }
        Ok(contents)
    }

    fn examine_file(&mut self, id: SegmentId, known: &[&Extent]) -> Result<Option<Contents>> {
        let written = self.segments.get(&id).copied().unwrap_or(0);
        let Some((file, len)) = self.open_file(Name::Segment(id.0), written)? else {
            self.reader.salvaged.extend(known.iter().map(|e| (e.key(), BlockIndex::default())));
            return Ok(None);
        };
        let is_whole = len >= written;
        let contents =
            if is_whole { self.attempt(|| Contents::read(&file, written))? } else { None };
        let keys: BTreeSet<_> = known.iter().map(|extent| extent.key()).collect();
        let listed = contents.iter().flat_map(|contents| &contents.extents).map(|(_, e)| e);
        for extent in listed.filter(|e| !keys.contains(&e.key())).chain(known.iter().copied()) {
            self.examine_extent(extent, len)?;
        }
        Ok(contents)
    }

    /// `len` is how much of the file there is. That it is cut short has been noted.
    fn examine_extent(&mut self, extent: &Extent, len: u64) -> Result<()> {
        let dir = self.dir.clone();
        let mut segment = Segment::new(&dir, extent.segment);
        let listed = match extent.end() <= len {
            true => self.attempt(|| segment.bare_index(extent))?,
            false => None,
        };
        let index = match listed {
            Some((index, _)) => index,
            None => {
                let start = len.min(extent.index.start - extent.size);
                let mut bytes = vec![0; (len.min(extent.index.start) - start) as usize];
                self.read_around_damage(segment.file()?, start, &mut bytes)?;
                find_blocks(&bytes.into(), extent, start).into()
            }
        };
        let (mut left, mut readable) = (Vec::new(), Vec::<Range<u64>>::new());
        let mut rest = extent.offsets.clone();
        for (first, place) in index.iter() {
            self.advance(place.end - place.start);
            let Some(block) = self.attempt(|| segment.next_block(place, &mut rest))? else {
                continue;
            };
            left.push((*first, place.clone()));
            for (first, run) in block.iter() {
                let start = readable.pop_if(|last| last.end == *first).map_or(*first, |l| l.start);
                readable.push(start..first + run.count());
            }
        }
        self.readable.insert(extent.key(), readable);
        // The segment's header may be what is damaged, so even a whole extent needs this.
        if self.is_damaged() {
            self.reader.salvaged.insert(extent.key(), left.into());
        }
        Ok(())
    }
}

/// Does without the index, by trying each place for the start of a block. What lies between two that
/// are found is given as a block too, so that it is reported. `bytes` are from `start` in the file.
fn find_blocks(bytes: &Bytes, extent: &Extent, start: u64) -> Vec<(u64, Range<u64>)> {
    let (mut blocks, mut rest, mut tried) = (Vec::new(), extent.offsets.clone(), 0);
    let mut reached = start;
    while tried < bytes.len() {
        let at = start + tried as u64;
        let Some((offsets, len)) = block_at(bytes, tried, &rest, extent.segment, at) else {
            tried += 1;
            continue;
        };
        blocks.extend((reached < at).then_some((rest.start, reached..at)));
        (tried, reached, rest.start) = (tried + len, at + len as u64, offsets.end);
        blocks.push((offsets.start, at..reached));
    }
    blocks
}

/// The offsets and length of a block that starts `from` into `bytes`, which is `at` in the file. It is
/// runs in order among `rest`, and ends at the first that is followed by the checksum.
fn block_at(
    bytes: &Bytes,
    from: usize,
    rest: &Range<u64>,
    id: SegmentId,
    at: u64,
) -> Option<(Range<u64>, usize)> {
    let mut reader = Reader(&bytes[from..]);
    let (start, mut next) =
        (Reader(reader.0).get().filter(|first| rest.contains(first))?, rest.start);
    let mut digest = None;
    loop {
        let run = reader.0;
        let first: u64 = reader.get().filter(|first| (next..rest.end).contains(first))?;
        next = first + Run::decode(&mut reader, |messages| bytes.slice_ref(messages))?.count();
        let digest = digest.get_or_insert_with(|| Digest::new(CrcAlgorithm::Crc32Iscsi));
        digest.update(&run[..run.len() - reader.0.len()]);
        let checksum = digest.finalize() as u32 ^ codec::checksum(id.0, at, &[]);
        if let Some(after) = reader.0.strip_prefix(&checksum.to_le_bytes()) {
            return Some((start..next, bytes.len() - from - after.len()));
        }
    }
}
