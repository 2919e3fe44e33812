//! Segments: the messages that were still needed at a checkpoint. A segment is written once and
//! holds one extent for each topic that had any, so a checkpoint costs one sync however many
//! topics there are. An extent is checksummed blocks of runs, then an index of those blocks.

mod contents;
mod reader;
mod salvage;
mod weights;
mod writer;

use std::ops::Range;
use std::sync::Arc;

pub use contents::Contents;
pub use reader::SegmentReader;
use weights::Weights;
pub use writer::SegmentWriter;

use crate::codec::{self, Reader};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId(pub u64);

/// Where some of a topic's messages are. This is all that a backlog keeps in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub segment: SegmentId,
    /// From its first message to its last. Those between that were not needed are left out.
    pub offsets: Range<u64>,
    pub count: u64,
    body_bytes: u64,
    weights: Option<Arc<Weights>>,
    /// The size of its blocks, which end where the index starts.
    pub size: u64,
    index: Range<u64>,
}

impl Extent {
    /// Where it ends in its file.
    pub(crate) fn end(&self) -> u64 {
        self.index.end
    }

    /// What tells it from every other.
    pub(crate) fn key(&self) -> (SegmentId, u64) {
        (self.segment, self.index.start)
    }

    /// The bytes of its bodies among `wanted`: exactly if it was weighed, or else by their average.
    pub fn body_bytes(&self, wanted: &Range<u64>) -> u64 {
        let Range { start, end } = self.offsets;
        let [from, to] = [wanted.start, wanted.end].map(|offset| offset.clamp(start, end) - start);
        match &self.weights {
            Some(weights) => weights.before(to) - weights.before(from),
            None => {
                (u128::from(to - from) * u128::from(self.body_bytes) / u128::from(self.count))
                    as u64
            }
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put(out, self.segment.0);
        codec::put_range(out, &self.offsets);
        codec::put(out, self.count);
        codec::put(out, self.body_bytes);
        self.weights.as_deref().unwrap_or(&Weights::default()).encode(out);
        codec::put(out, self.size);
        codec::put_range(out, &self.index);
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let extent = Self {
            segment: SegmentId(reader.get()?),
            offsets: reader.range()?,
            count: reader.get().filter(|&count| count > 0)?,
            body_bytes: reader.get()?,
            weights: Weights::decode(reader)?.finish().map(Arc::new),
            size: reader.get()?,
            index: reader.range()?,
        };
        let Self { offsets, count, body_bytes, size, index, .. } = &extent;
        let is_possible = *count <= offsets.end - offsets.start
            && count.max(body_bytes) <= size
            && *size <= index.start
            && offsets.end.max(index.end) < codec::LIMIT;
        is_possible.then_some(extent)
    }
}
