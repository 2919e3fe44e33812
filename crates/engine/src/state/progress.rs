//! A channel's progress through its topic. Its size follows the messages that are out, delayed or
//! being retried, not the backlog.

use std::ops::Range;

use rangemap::RangeMap;
use weirmq_store::codec::{self, Reader};

use crate::ids::Offset;
use crate::record::Mark;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Progress {
    /// The unfinished messages below `fresh`. All others there are finished.
    marks: RangeMap<Offset, Mark>,
    /// Messages that nothing has happened to. It ends where the channel's messages do.
    fresh: Range<Offset>,
}

impl Progress {
    pub fn starting_at(offset: Offset) -> Self {
        Self { marks: RangeMap::new(), fresh: offset..offset }
    }

    pub fn end(&self) -> Offset {
        self.fresh.end
    }

    pub fn extend_to(&mut self, end: Offset) {
        self.fresh.end = self.fresh.end.max(end);
    }

    pub fn mark(&mut self, offsets: Range<Offset>, mark: Mark) -> Option<()> {
        self.take_from_fresh(&offsets)?;
        self.marks.insert(offsets, mark);
        Some(())
    }

    pub fn finish(&mut self, offsets: Range<Offset>) -> Option<()> {
        self.take_from_fresh(&offsets)?;
        self.marks.remove(offsets);
        Some(())
    }

    fn take_from_fresh(&mut self, offsets: &Range<Offset>) -> Option<()> {
        if offsets.is_empty() || offsets.end > self.fresh.end {
            return None;
        }
        if offsets.start > self.fresh.start {
            self.marks.insert(self.fresh.start..offsets.start, Mark::FRESH);
        }
        self.fresh.start = self.fresh.start.max(offsets.end);
        Some(())
    }

    pub fn needs(&self, offsets: &Range<Offset>) -> bool {
        !overlap(&self.fresh, offsets).is_empty() || self.marks.overlaps(offsets)
    }

    /// The unfinished messages among `offsets`, in order.
    pub fn unfinished(
        &self,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = (Range<Offset>, Mark)> {
        let has_marks = offsets.start < self.fresh.start.min(offsets.end);
        let marks =
            has_marks.then(|| self.marks.overlapping(offsets.clone())).into_iter().flatten();
        marks
            .chain([(&self.fresh, &Mark::FRESH)])
            .map(move |(range, &mark)| (overlap(range, &offsets), mark))
            .filter(|(range, _)| !range.is_empty())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put_range(out, &self.fresh);
        codec::put(out, self.marks.len() as u64);
        for (offsets, mark) in self.marks.iter() {
            codec::put_range(out, offsets);
            mark.encode(out);
        }
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let fresh = reader.range()?;
        let marks = reader.list(|reader| {
            let offsets = reader.range().filter(|r| !r.is_empty() && r.end <= fresh.start)?;
            Some((offsets, Mark::decode(reader)?))
        })?;
        Some(Self { marks, fresh })
    }
}

fn overlap(a: &Range<Offset>, b: &Range<Offset>) -> Range<Offset> {
    a.start.max(b.start)..a.end.min(b.end)
}
