//! Messages on their way from the engine to a consumer. The engine hands over references only;
//! reading and copying bodies is done outside it.

use std::ops::Range;
use std::sync::Arc;

use weirmq_store::{Error, Extent, Run, SegmentReader};

use crate::ids::{MessageId, Offset};
use crate::queue::Span;

/// A run of messages, leased to a consumer.
#[derive(Debug)]
pub struct Delivery {
    /// The others' ids follow by ones.
    pub first_id: MessageId,
    /// Deliveries so far, this one included.
    pub attempts: u32,
    pub run: Run,
}

pub(crate) enum Parcel {
    InHand(Delivery),
    Stored { topic_first_id: MessageId, span: Span, extent: Extent },
}

/// What one call to [`Engine::take`](crate::Engine::take) leased, in order.
#[derive(Default)]
pub struct Deliveries {
    pub(crate) parcels: Vec<Parcel>,
    /// While this is held, the segments that the parcels name are not removed.
    pub(crate) segments_in_use: Option<Arc<()>>,
}

impl Deliveries {
    pub fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    /// Whether some bodies have yet to be read from disk.
    pub fn needs_loading(&self) -> bool {
        self.segments_in_use.is_some()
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
