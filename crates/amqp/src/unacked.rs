//! A channel's deliveries that have yet to be settled, by delivery tag. Those that were sent
//! together share one entry until they are settled apart.

use std::collections::BTreeMap;
use std::ops::Range;

use tokio::time::Instant;
use weirmq_engine::MessageId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Delivered {
    pub tags: Range<u64>,
    pub consumer: u64,
    /// That of the first. The others follow by ones.
    pub first_id: MessageId,
    /// When the channel is closed if they are still unsettled.
    pub deadline: Option<Instant>,
}

impl Delivered {
    pub fn ids(&self) -> Range<MessageId> {
        self.first_id..self.first_id + (self.tags.end - self.tags.start)
    }

    /// Removes those below `tag`, and returns them.
    fn split_before(&mut self, tag: u64) -> Self {
        let before = Self { tags: self.tags.start..tag, ..*self };
        (self.tags.start, self.first_id) = (tag, before.ids().end);
        before
    }
}

/// Keyed by where each entry ends, which settling in order leaves as it is.
#[derive(Default)]
pub(crate) struct Unacked(BTreeMap<u64, Delivered>);

impl Unacked {
    pub fn insert(&mut self, delivered: Delivered) {
        self.0.insert(delivered.tags.end, delivered);
    }

    /// Hands `settle` the delivery with this tag and, with `multiple`, all before it. `false`, with
    /// nothing changed, if there is no such delivery.
    #[inline]
    pub fn remove(&mut self, tag: u64, multiple: bool, mut settle: impl FnMut(Delivered)) -> bool {
        let Some((_, found)) = self
            .0
            .range_mut(tag.saturating_add(1)..)
            .next()
            .filter(|(_, found)| found.tags.contains(&tag))
        else {
            return false;
        };
        let before = (found.tags.start < tag && !multiple).then(|| found.split_before(tag));
        let last = found.split_before(tag + 1);
        if found.tags.is_empty() {
            self.0.remove(&(tag + 1));
        }
        before.into_iter().for_each(|before| self.insert(before));
        while multiple
            && let Some(earlier) = self.0.first_entry().filter(|first| *first.key() <= tag)
        {
            settle(earlier.remove());
        }
        settle(last);
        true
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Delivered> + use<> {
        std::mem::take(&mut self.0).into_values()
    }

    pub fn first_deadline(&self) -> Option<Instant> {
        self.0.values().filter_map(|delivered| delivered.deadline).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_settled_once_in_any_order() {
        let mut unacked = Unacked::default();
        for (tags, first_id) in [(1..6, 101), (6..9, 206)] {
            unacked.insert(Delivered { tags, consumer: 0, first_id, deadline: None });
        }
        let mut settle = |tag, multiple| {
            let mut ids = Vec::new();
            unacked.remove(tag, multiple, |delivered| ids.extend(delivered.ids())).then_some(ids)
        };
        assert_eq!(settle(3, false), Some(vec![103]));
        assert_eq!([settle(3, true), settle(9, false), settle(u64::MAX, true)], [None, None, None]);
        assert_eq!(settle(7, true), Some(vec![101, 102, 104, 105, 206, 207]));
        assert_eq!(settle(8, false), Some(vec![208]));
        assert!(unacked.0.is_empty());
    }
}
