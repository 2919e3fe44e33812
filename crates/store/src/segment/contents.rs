//! The end of a segment: a table of its extents and whose they are. A node never reads it. It lets
//! a check cover every byte, and a repair do without the checkpoint.

use super::{Extent, SegmentId};
use crate::codec::{self, Reader};
use crate::file::File;
use crate::{Index, Result};

/// Where the table starts, and a checksum.
const FOOTER_LEN: u64 = 8 + 4;

pub struct Contents {
    /// Of the checkpoint that wrote the segment.
    pub index: Index,
    /// Each with what the engine said of its owner.
    pub extents: Vec<(Vec<u8>, Extent)>,
}

impl Contents {
    /// The table and the footer, for writing from `at`.
    pub(super) fn encode(&self, id: SegmentId, at: u64) -> Vec<u8> {
        let mut out = Vec::new();
        codec::put(&mut out, self.index.0);
        codec::put(&mut out, self.extents.len() as u64);
        for (owner, extent) in &self.extents {
            codec::put_bytes(&mut out, owner);
            extent.encode(&mut out);
        }
        codec::put_checksum(&mut out, 0, id.0, at);
        let footer = out.len();
        out.extend_from_slice(&at.to_le_bytes());
        codec::put_checksum(&mut out, footer, id.0, at + footer as u64);
        out
    }

    /// From a segment that was written with this length.
    pub(super) fn read(file: &File, len: u64) -> Result<Self> {
        let end = len.saturating_sub(FOOTER_LEN);
        let start = file.read_verified(end, FOOTER_LEN)?.try_into().ok().map(u64::from_le_bytes);
        let start = start.filter(|&start| start <= end).ok_or_else(|| file.unintelligible(end))?;
        let is_here = |e: &Extent| e.segment.0 == file.name.number() && e.end() <= start;
        let decode = |reader: &mut Reader<'_>| {
            let index = Index(reader.counter()?);
            let extents =
                reader.list(|r| Some((r.bytes()?.to_vec(), Extent::decode(r).filter(is_here)?)))?;
            Some(Self { index, extents })
        };
        let table = file.read_verified(start, end - start)?;
        decode(&mut Reader(&table)).ok_or_else(|| file.unintelligible(start))
    }
}
