//! What retention keeps of a topic that is not a stream: messages that its channels may have
//! finished, so that they can be rewound.

use std::collections::VecDeque;
use std::ops::Range;

use weirmq_store::codec::{self, Reader};

use crate::ids::Offset;

#[derive(Clone)]
pub(crate) struct History {
    /// Every message from here on is kept.
    pub from: Offset,
    /// Messages that were not for every channel, in order, each with the number of the channel that
    /// replays them. None replays a copy, since its original is there.
    private: VecDeque<(Range<Offset>, Option<u64>)>,
}

impl History {
    pub fn starting_at(from: Offset) -> Self {
        Self { from, private: VecDeque::new() }
    }

    pub fn forget(&mut self, below: Offset) {
        self.from = self.from.max(below);
        while self.private.pop_front_if(|(offsets, _)| offsets.end <= below).is_some() {}
    }

    pub fn make_private(&mut self, offsets: Range<Offset>, owner: Option<u64>) {
        match self.private.back_mut() {
            Some((last, same)) if last.end == offsets.start && *same == owner => {
                last.end = offsets.end
            }
            _ => self.private.push_back((offsets, owner)),
        }
    }

    /// What a channel leaves out when it is rewound, in order.
    pub fn not_for(&self, channel: u64) -> impl Iterator<Item = Range<Offset>> {
        let others = self.private.iter().filter(move |(_, owner)| *owner != Some(channel));
        others.map(|(offsets, _)| offsets.clone())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put(out, self.from);
        codec::put(out, self.private.len() as u64);
        for (offsets, owner) in &self.private {
            codec::put_range(out, offsets);
            codec::put(out, owner.unwrap_or(0));
        }
    }

    pub fn decode(r: &mut Reader<'_>) -> Option<Self> {
        let from = r.get()?;
        let private = r.list(|r| Some((r.range()?, Some(r.get()?).filter(|&owner| owner > 0))))?;
        Some(Self { from, private })
    }
}
