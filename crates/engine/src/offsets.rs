use std::ops::Range;

use crate::ids::Offset;

/// A set of a topic's offsets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets(Vec<Range<Offset>>);

impl Offsets {
    /// The ranges may be in any order, and overlap.
    pub fn new(mut ranges: Vec<Range<Offset>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }

    pub fn all() -> Self {
        std::iter::once(0..Offset::MAX).collect()
    }

    /// From its first to the end of its last.
    pub(crate) fn bounds(&self) -> Range<Offset> {
        self.0.first().zip(self.0.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    pub fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let first = self.0.partition_point(|range| range.end <= offsets.start);
        let ranges = self.0[first..].iter().take_while(move |range| range.start < offsets.end);
        ranges.map(move |range| range.start.max(offsets.start)..range.end.min(offsets.end))
    }

    /// Those of `offsets` that it does not have.
    pub(crate) fn gaps(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let (mut next, end) = (offsets.start, offsets.end);
        let parts = self.within(offsets).chain(std::iter::once(end..end));
        let gaps = parts.map(move |part| std::mem::replace(&mut next, part.end)..part.start);
        gaps.filter(|gap| !gap.is_empty())
    }

    pub fn count(&self, offsets: Range<Offset>) -> u64 {
        self.within(offsets).map(|range| range.end - range.start).sum()
    }
}

impl FromIterator<Range<Offset>> for Offsets {
    fn from_iter<I: IntoIterator<Item = Range<Offset>>>(ranges: I) -> Self {
        Self::new(ranges.into_iter().collect())
    }
}
