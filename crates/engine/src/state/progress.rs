//! A channel's progress through its topic. Its size follows the messages that are out, delayed or
//! being retried, not the backlog.

use std::ops::Range;

use weirmq_store::codec::{self, Reader};

use super::marks::Marks;
use crate::ids::{MAX_BACKLOG, Offset};
use crate::record::Mark;

#[derive(Clone)]
pub(crate) struct Progress {
    /// The unfinished messages below `fresh`. All others there are finished.
    marks: Marks,
    /// Messages that nothing has happened to. It ends where the channel's messages do.
    fresh: Range<Offset>,
}

impl Progress {
    pub fn starting_at(offset: Offset) -> Self {
        Self { marks: Marks::default(), fresh: offset..offset }
    }

    pub fn end(&self) -> Offset {
        self.fresh.end
    }

    pub fn untouched_from(&self) -> Offset {
        self.fresh.start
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
        self.marks.remove(&offsets);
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
        !overlap(&self.fresh, offsets).is_empty()
            || self.marks.within(offsets.clone()).next().is_some()
    }

    /// The unfinished messages among `offsets`, in order.
    pub fn unfinished(
        &self,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = (Range<Offset>, Mark)> {
        let fresh = Some(overlap(&self.fresh, &offsets)).filter(|fresh| !fresh.is_empty());
        self.marks.within(offsets).chain(fresh.map(|fresh| (fresh, Mark::FRESH)))
    }

    /// Each range is counted from the end of the one before, and an empty one ends them.
    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put_range(out, &self.fresh);
        let mut end = 0;
        for (offsets, mark) in self.marks.within(0..Offset::MAX) {
            codec::put_range(out, &(offsets.start - end..offsets.end - end));
            mark.encode(out);
            end = offsets.end;
        }
        codec::put_range(out, &(0..0));
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let (fresh, mut marks, mut end) = (reader.range()?, Marks::default(), 0u64);
        let mut room = MAX_BACKLOG.checked_sub(fresh.end - fresh.start)?;
        while let Some(next) = Some(reader.range()?).filter(|next| !next.is_empty()) {
            let from = end;
            room = room.checked_sub(next.end - next.start)?;
            end = from.checked_add(next.end).filter(|&end| end <= fresh.start)?;
            marks.insert(from + next.start..end, Mark::decode(reader)?);
        }
        Some(Self { marks, fresh })
    }
}

fn overlap(a: &Range<Offset>, b: &Range<Offset>) -> Range<Offset> {
    a.start.max(b.start)..a.end.min(b.end)
}
