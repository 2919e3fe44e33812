//! The size of every body in an extent, for a topic whose bytes are limited. Neighbours of one size
//! share an entry, and messages that were left out weigh nothing.

use crate::codec::{self, Reader};

/// Where each stretch ends, counted from the extent's start, and the bytes up to there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Weights(Vec<[u32; 2]>);

impl Weights {
    /// The stretch before the one at `place`.
    fn earlier(&self, place: usize) -> [u32; 2] {
        place.checked_sub(1).map_or([0, 0], |place| self.0[place])
    }

    fn size_in(&self, place: usize) -> u32 {
        let ([start, before], [end, after]) = (self.earlier(place), self.0[place]);
        (after - before) / (end - start)
    }

    fn extend(&mut self, count: u32, size: u32) -> Option<()> {
        let [end, bytes] = self.earlier(self.0.len());
        let stretch = [end.checked_add(count)?, bytes.checked_add(count.checked_mul(size)?)?];
        if count > 0 {
            if self.0.len().checked_sub(1).is_some_and(|last| self.size_in(last) == size) {
                self.0.pop();
            }
            self.0.push(stretch);
        }
        Some(())
    }

    /// Places must rise. `None` if the extent has become too wide to describe.
    pub fn add(&mut self, place: u64, size: usize) -> Option<()> {
        let gap = u32::try_from(place).ok()? - self.earlier(self.0.len())[0];
        self.extend(gap, 0)?;
        self.extend(1, size.try_into().ok()?)
    }

    pub fn before(&self, place: u64) -> u64 {
        let at = self.0.partition_point(|&[end, _]| u64::from(end) <= place);
        let [start, bytes] = self.earlier(at).map(u64::from);
        bytes + if at < self.0.len() { (place - start) * u64::from(self.size_in(at)) } else { 0 }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put(out, self.0.len() as u64);
        for (place, &[end, _]) in self.0.iter().enumerate() {
            codec::put(out, (end - self.earlier(place)[0]).into());
            codec::put(out, self.size_in(place).into());
        }
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let mut weights = Self::default();
        reader.list::<(), ()>(|reader| weights.extend(reader.get()?, reader.get()?))?;
        Some(weights)
    }

    pub fn finish(mut self) -> Option<Self> {
        self.0.shrink_to_fit();
        (!self.0.is_empty()).then_some(self)
    }
}
