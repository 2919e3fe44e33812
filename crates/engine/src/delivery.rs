//! Messages on their way from the engine to a consumer. The engine hands over references only;
//! reading and copying bodies is done outside it.

use std::ops::Range;
use std::sync::Arc;

use weirmq_store::{Error, Extent, Run, Runs, SegmentReader};

use crate::ids::{MessageId, Offset};
use crate::queue::Span;
use crate::rules::Label;
use crate::state::{Place, Topic};

/// A run of messages, leased to a consumer or shown to a reader.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The others' ids and offsets follow by ones.
    pub first_id: MessageId,
    pub first_offset: Offset,
    /// Deliveries so far, this one included.
    pub attempts: u32,
    pub run: Run,
}

impl Delivery {
    pub fn ids(&self) -> Range<MessageId> {
        self.first_id..self.first_id + self.run.count()
    }

    pub fn label(&self) -> Label {
        Label::of(&self.run)
    }

    /// The messages' numbers in the order of the line, from 1. `label` is this delivery's own.
    pub fn sequences(&self, label: &Label) -> Range<u64> {
        let first = self.first_offset + 1 - label.unnumbered;
        first..first + self.run.count()
    }

    /// The messages that have these ids.
    pub fn part(&self, ids: &Range<MessageId>) -> Option<Self> {
        let (first_id, run) = self.run.within(self.first_id, ids)?;
        let first_offset = self.first_offset + (first_id - self.first_id);
        Some(Self { first_id, first_offset, attempts: self.attempts, run })
    }

    /// The messages that have these offsets.
    pub fn at(&self, offsets: Range<Offset>) -> Option<Self> {
        let base = self.first_id - self.first_offset;
        self.part(&(base + offsets.start..base + offsets.end))
    }

    /// The same delivery with other content, for a move. `runs` must have as many messages.
    pub fn rewritten(&self, runs: &mut Runs) -> impl Iterator<Item = Self> {
        let mut done = 0;
        runs.take().map(move |mut run| {
            (run.timestamp, run.label) = (self.run.timestamp, self.run.label.clone());
            let (first_id, first_offset) = (self.first_id + done, self.first_offset + done);
            done += run.count();
            Self { first_id, first_offset, attempts: self.attempts, run }
        })
    }

    pub(crate) fn span(&self) -> Span {
        Span::new(self.first_offset..self.first_offset + self.run.count(), self.attempts)
    }
}

pub(crate) enum Parcel {
    InHand(Delivery),
    Stored { topic_first_id: MessageId, span: Span, extent: Extent },
}

impl Parcel {
    pub fn span(&self) -> Span {
        match self {
            Self::InHand(delivery) => delivery.span(),
            Self::Stored { span, .. } => *span,
        }
    }
}

/// What one call to [`Engine::take`](crate::Engine::take) leased, in order.
#[derive(Default)]
pub struct Deliveries {
    pub(crate) parcels: Vec<Parcel>,
    /// While this is held, the segments that the parcels name are not removed.
    segments_in_use: Option<Arc<()>>,
    /// Their channel has rules that they have yet to be screened by.
    pub(crate) ruled: bool,
    /// Their consumer was waiting for them.
    pub(crate) awaited: bool,
}

impl Deliveries {
    pub fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    /// Whether some bodies have yet to be read from disk.
    pub fn needs_loading(&self) -> bool {
        self.segments_in_use.is_some()
    }

    /// Whether they can be sent as they are, with nothing to load and no rule to check.
    pub fn are_plain(&self) -> bool {
        !self.needs_loading() && !self.ruled && self.runs().all(|run| run.label.is_none())
    }

    /// Adds references to the messages of `span` until `budget` is spent, and returns the offset
    /// reached. `segments` is what keeps segments from being removed.
    pub(crate) fn pack(
        &mut self,
        topic: &Topic,
        span: Span,
        budget: &mut u64,
        segments: &Arc<()>,
    ) -> Offset {
        /// What a protocol adds to a message, roughly.
        const FRAMING: u64 = 32;
        let mut next = span.start;
        for place in topic.messages.places(next) {
            let (parcel, count, size) = match place {
                Place::Memory(first, run) => {
                    let Some((_, run)) = run.within(first, &(next..span.end)) else { break };
                    let (count, size) = (run.count(), run.size());
                    let (first_id, attempts) = (topic.first_id + next, span.attempts);
                    (
                        Parcel::InHand(Delivery { first_id, first_offset: next, attempts, run }),
                        count,
                        size,
                    )
                }
                Place::Stored(extent) => {
                    self.segments_in_use.get_or_insert_with(|| segments.clone());
                    let average = place.average_size();
                    let fitting = budget.div_ceil(average + FRAMING);
                    let count = fitting.min(span.end.min(extent.offsets.end) - next);
                    let (span, extent) =
                        (Span { start: next, end: next + count, ..span }, extent.clone());
                    (
                        Parcel::Stored { topic_first_id: topic.first_id, span, extent },
                        count,
                        count * average,
                    )
                }
            };
            self.parcels.push(parcel);
            next += count;
            *budget = budget.saturating_sub(size + count * FRAMING);
            if next == span.end || *budget == 0 {
                break;
            }
        }
        next
    }

    /// How many messages are in hand, and their size.
    pub fn measure(&self) -> (u64, u64) {
        self.runs().fold((0, 0), |(count, size), run| (count + run.count(), size + run.size()))
    }

    /// The runs that [`Self::drain`] would give.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.parcels.iter().filter_map(|parcel| match parcel {
            Parcel::InHand(delivery) => Some(&delivery.run),
            Parcel::Stored { .. } => None,
        })
    }

    /// Takes the deliveries whose bodies are in hand: all of them, once loaded.
    pub fn drain(&mut self) -> impl Iterator<Item = Delivery> {
        self.parcels.drain(..).filter_map(|parcel| match parcel {
            Parcel::InHand(delivery) => Some(delivery),
            Parcel::Stored { .. } => None,
        })
    }

    /// Loads whatever the cache has, without blocking.
    pub fn load_cached(&mut self, segments: &SegmentReader) {
        self.load_with(|extent, offsets, _| segments.read_cached(extent, offsets));
        if self.parcels.iter().all(|parcel| matches!(parcel, Parcel::InHand(_))) {
            self.segments_in_use = None;
        }
    }

    /// Reads the stored bodies, and returns the messages that could not be read.
    pub fn load(&mut self, segments: &SegmentReader) -> Vec<(Range<MessageId>, Error)> {
        let mut unread = Vec::new();
        self.load_with(|extent, offsets, ids| {
            segments.read(extent, offsets).map_err(|error| unread.push((ids, error))).ok()
        });
        self.segments_in_use = None;
        unread
    }

    fn load_with(
        &mut self,
        mut read: impl FnMut(&Extent, &Range<Offset>, Range<MessageId>) -> Option<Vec<(Offset, Run)>>,
    ) {
        for parcel in std::mem::take(&mut self.parcels) {
            if let Parcel::Stored { topic_first_id: base, span, extent } = &parcel
                && let Some(runs) =
                    read(extent, &span.offsets(), base + span.start..base + span.end)
            {
                self.parcels.extend(runs.into_iter().map(|(first, run)| {
                    Parcel::InHand(Delivery {
                        first_id: base + first,
                        first_offset: first,
                        attempts: span.attempts,
                        run,
                    })
                }));
            } else {
                self.parcels.push(parcel);
            }
        }
    }
}
