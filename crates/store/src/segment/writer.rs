use std::ops::Range;

use super::{Contents, Extent, SegmentId, Weights};
use crate::disk::Access;
use crate::file::{self, Dir, File, Name};
use crate::{Index, Result, Run, codec};

/// Writes one segment, extent by extent. The file is made only if there is something to put in it.
pub struct SegmentWriter {
    dir: Dir,
    id: SegmentId,
    block_size: usize,
    file: Option<File>,
    /// Bytes not yet written, which go at `written`.
    buffer: Vec<u8>,
    written: u64,
    /// Where the open block starts in `buffer`, and its first offset.
    block: Option<(usize, u64)>,
    /// The open extent's offsets, count, size and index.
    offsets: Option<Range<u64>>,
    count: u64,
    body_bytes: u64,
    weights: Option<Weights>,
    size: u64,
    index: Vec<u8>,
    /// The extents so far, each with its owner.
    extents: Vec<(Vec<u8>, Extent)>,
}

impl SegmentWriter {
    const WRITE_SIZE: usize = 512 << 10;

    pub(crate) fn new(dir: Dir, id: SegmentId, block_size: u64) -> Self {
        Self {
            dir,
            id,
            block_size: block_size as usize,
            file: None,
            buffer: file::header(Name::Segment(id.0), 0),
            written: 0,
            block: None,
            offsets: None,
            count: 0,
            body_bytes: 0,
            weights: None,
            size: 0,
            index: Vec::new(),
            extents: Vec::new(),
        }
    }

    /// Whether extents from now on are to know the size of each body. Call it between extents.
    pub fn weigh(&mut self, wanted: bool) {
        self.weights = wanted.then(Weights::default);
    }

    /// Adds a run that begins at `offset` to the open extent. Offsets must rise.
    pub fn add(&mut self, offset: u64, run: &Run) -> Result<()> {
        let (start, _) = *self.block.get_or_insert((self.buffer.len(), offset));
        codec::put(&mut self.buffer, offset);
        run.encode(&mut self.buffer);
        let offsets = self.offsets.get_or_insert(offset..offset);
        offsets.end = offset + run.count();
        let mut bodies = (offset - offsets.start..).zip(run.bodies());
        self.weights.take_if(|weights| {
            bodies.try_for_each(|(at, body)| weights.add(at, body.len())).is_none()
        });
        self.count += run.count();
        self.body_bytes += run.body_bytes();
        if self.buffer.len() - start >= self.block_size {
            self.end_block();
            self.write_above(Self::WRITE_SIZE)?;
        }
        Ok(())
    }

    /// Closes the open extent, if anything was added to it. `owner` says whose it is, in case the
    /// checkpoint is ever lost.
    pub fn end_extent(&mut self, owner: impl FnOnce() -> Vec<u8>) -> Result<Option<Extent>> {
        let Some(offsets) = self.offsets.take() else { return Ok(None) };
        self.end_block();
        let start = self.buffer.len();
        self.buffer.append(&mut self.index);
        let index = self.close(start);
        let (count, size) = (std::mem::take(&mut self.count), std::mem::take(&mut self.size));
        let body_bytes = std::mem::take(&mut self.body_bytes);
        let weights =
            self.weights.as_mut().and_then(|open| std::mem::take(open).finish()).map(Into::into);
        self.write_above(Self::WRITE_SIZE)?;
        let extent =
            Extent { segment: self.id, offsets, count, body_bytes, weights: None, size, index };
        self.extents.push((owner(), extent.clone()));
        Ok(Some(Extent { weights, ..extent }))
    }

    /// Makes the segment durable and returns its length, unless it is empty.
    pub(crate) fn finish(mut self, index: Index) -> Result<Option<u64>> {
        if !self.extents.is_empty() {
            let contents = Contents { index, extents: std::mem::take(&mut self.extents) };
            let at = self.written + self.buffer.len() as u64;
            self.buffer.extend(contents.encode(self.id, at));
            self.write_above(0)?;
        }
        let Some(file) = &self.file else { return Ok(None) };
        file.sync()?;
        self.dir.sync_names()?;
        Ok(Some(self.written))
    }

    fn end_block(&mut self) {
        let Some((start, first_offset)) = self.block.take() else { return };
        let place = self.close(start);
        self.size += place.end - place.start;
        codec::put(&mut self.index, first_offset);
        codec::put_range(&mut self.index, &place);
    }

    /// Ends `buffer[start..]` with its checksum, and returns its place in the file.
    fn close(&mut self, start: usize) -> Range<u64> {
        let at = self.written + start as u64;
        codec::put_checksum(&mut self.buffer, start, self.id.0, at);
        at..self.written + self.buffer.len() as u64
    }

    fn write_above(&mut self, len: usize) -> Result<()> {
        if self.buffer.len() > len {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(self.dir.open(Name::Segment(self.id.0), Access::Create)?),
            };
            file.write_at(self.written, &self.buffer)?;
            self.written += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }
}
