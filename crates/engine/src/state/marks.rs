//! A map from ranges of offsets to their [`Mark`]. It holds an entry for every delayed message, so
//! it is packed: sorted chunks, which a snapshot shares instead of copying.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use weirmq_wire::amqp::Reason;

use crate::ids::Offset;
use crate::record::Mark;
use crate::time::Due;

const CHUNK: usize = 128;

#[derive(Clone, Copy)]
struct Piece {
    start: Offset,
    count: u32,
    /// From the top: 8 bits of priority, 3 of why it is dead, and attempts.
    packed: u32,
    due: Due,
}

const ATTEMPT_BITS: u32 = 21;
const MOST_ATTEMPTS: u32 = (1 << ATTEMPT_BITS) - 1;

impl Piece {
    fn end(self) -> Offset {
        self.start + u64::from(self.count)
    }

    fn mark(self) -> Mark {
        let (priority, dead) =
            ((self.packed >> 24) as u8, Reason::numbered((self.packed >> ATTEMPT_BITS) as u8 & 7));
        Mark { attempts: self.packed & MOST_ATTEMPTS, due: self.due, priority, dead }
    }

    fn within(self, offsets: Range<Offset>) -> Option<Self> {
        let (start, end) = (self.start.max(offsets.start), self.end().min(offsets.end));
        (start < end).then(|| Self { start, count: (end - start) as u32, ..self })
    }

    fn joined(self, next: Self) -> Option<Self> {
        let count = self.count.checked_add(next.count)?;
        (self.end() == next.start && (self.packed, self.due) == (next.packed, next.due))
            .then_some(Self { count, ..self })
    }
}

/// Invariant: pieces are in order and do not overlap, and no chunk is empty.
#[derive(Clone, Default)]
pub(super) struct Marks(VecDeque<Arc<Vec<Piece>>>);

impl Marks {
    /// The first chunk that reaches past `offset`.
    fn chunk_at(&self, offset: Offset) -> usize {
        self.0.partition_point(|chunk| chunk[chunk.len() - 1].end() <= offset)
    }

    /// The marked parts of `offsets`, in order.
    pub fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, Mark)> {
        let start = offsets.start;
        let chunks = self.0.range(self.chunk_at(start)..);
        let pieces = chunks.flat_map(move |c| &c[c.partition_point(|p| p.end() <= start)..]);
        pieces
            .map_while(move |piece| piece.within(offsets.clone()))
            .map(|piece| (piece.start..piece.end(), piece.mark()))
    }

    pub fn remove(&mut self, offsets: &Range<Offset>) {
        let mut at = self.chunk_at(offsets.start);
        while let Some(chunk) = self.0.get_mut(at).filter(|chunk| chunk[0].start < offsets.end) {
            let from = chunk.partition_point(|piece| piece.end() <= offsets.start);
            let to = chunk.partition_point(|piece| piece.start < offsets.end);
            if from >= to {
                return;
            }
            let kept =
                [chunk[from].within(0..offsets.start), chunk[to - 1].within(offsets.end..u64::MAX)];
            Arc::make_mut(chunk).splice(from..to, kept.into_iter().flatten());
            at += self.tidy(at);
        }
    }

    pub fn insert(&mut self, mut offsets: Range<Offset>, mark: Mark) {
        let (dead, due) = (mark.dead.map_or(0, |reason| reason as u32), mark.due);
        let packed = u32::from(mark.priority) << 24
            | dead << ATTEMPT_BITS
            | mark.attempts.min(MOST_ATTEMPTS);
        self.remove(&offsets);
        while !offsets.is_empty() {
            let count = (offsets.end - offsets.start).try_into().unwrap_or(u32::MAX);
            self.add(Piece { start: offsets.start, count, packed, due });
            offsets.start += u64::from(count);
        }
    }

    fn add(&mut self, mut piece: Piece) {
        let at = self.chunk_at(piece.start.saturating_sub(1)).min(self.0.len().saturating_sub(1));
        // A full last chunk is left full, so that marks made in order waste no room.
        let is_closed =
            |chunk: &[Piece]| chunk.len() == CHUNK && chunk[CHUNK - 1].end() <= piece.start;
        let is_last = at + 1 == self.0.len();
        let Some(chunk) = self.0.get_mut(at).filter(|chunk| !(is_last && is_closed(chunk))) else {
            return self.0.push_back(vec![piece].into());
        };
        let chunk = Arc::make_mut(chunk);
        let place = chunk.partition_point(|earlier| earlier.start < piece.start);
        let mut replaced = place..place;
        if let Some(joined) = chunk[..place].last().and_then(|earlier| earlier.joined(piece)) {
            (piece, replaced.start) = (joined, place - 1);
        }
        if let Some(joined) = chunk.get(place).and_then(|&later| piece.joined(later)) {
            (piece, replaced.end) = (joined, place + 1);
        }
        chunk.splice(replaced, [piece]);
        self.tidy(at);
    }

    /// Drops, shrinks or splits a chunk that has changed. Returns how many it has become.
    fn tidy(&mut self, at: usize) -> usize {
        let chunk = Arc::make_mut(&mut self.0[at]);
        if chunk.is_empty() {
            self.0.remove(at);
            return 0;
        }
        let second = (chunk.len() > CHUNK).then(|| chunk.split_off(CHUNK / 2));
        if chunk.capacity() >= 4 * chunk.len().max(8) {
            chunk.shrink_to(2 * chunk.len());
        }
        second.map_or(1, |second| {
            self.0.insert(at + 1, second.into());
            2
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_agree_with_a_plain_array() {
        const END: u64 = 1500;
        for seed in 0..8 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut marks, mut plain) = (Marks::default(), vec![None; END as usize]);
            let (mut earlier, mut next) = ((marks.clone(), plain.clone()), 0);
            for step in 0..3000 {
                let start = if seed % 2 == 0 { next % END } else { rng.u64(..END) };
                let longest = if rng.u8(..200) == 0 { 600 } else { 3 };
                let offsets = start..END.min(start + rng.u64(1..=longest));
                next = offsets.end;
                let mark = (rng.u8(..4) > 0).then(|| Mark {
                    attempts: rng.u32(..3),
                    due: Due(7),
                    priority: 255,
                    dead: Reason::numbered(rng.u8(3..6)),
                });
                match mark {
                    Some(mark) => marks.insert(offsets.clone(), mark),
                    None => marks.remove(&offsets),
                }
                offsets.for_each(|offset| plain[offset as usize] = mark);
                if step % 100 == 0 {
                    for (marks, plain) in [(&marks, &plain), (&earlier.0, &earlier.1)] {
                        let from = rng.u64(..END);
                        let found =
                            marks.within(from..END).flat_map(|(r, m)| r.map(move |o| (o, m)));
                        assert!(
                            found.eq((from..END).filter_map(|o| Some((o, plain[o as usize]?))))
                        );
                    }
                    earlier = (marks.clone(), plain.clone());
                }
            }
        }
    }

    #[test]
    fn a_range_may_be_longer_than_a_piece() {
        let mut marks = Marks::default();
        marks.insert(5..1 << 34, Mark::FRESH);
        let count: u64 = marks.within(0..u64::MAX).map(|(r, _)| r.end - r.start).sum();
        assert_eq!(count, (1 << 34) - 5);
    }
}
