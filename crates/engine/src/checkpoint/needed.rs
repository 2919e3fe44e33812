use std::ops::Range;

use crate::ids::Offset;

/// The offsets of a topic that anything still needs.
pub(super) struct Needed(Vec<Range<Offset>>);

impl Needed {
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

    pub fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let first = self.0.partition_point(|range| range.end <= offsets.start);
        let ranges = self.0[first..].iter().take_while(move |range| range.start < offsets.end);
        ranges.map(move |range| range.start.max(offsets.start)..range.end.min(offsets.end))
    }

    pub fn count(&self, offsets: Range<Offset>) -> u64 {
        self.within(offsets).map(|range| range.end - range.start).sum()
    }
}
