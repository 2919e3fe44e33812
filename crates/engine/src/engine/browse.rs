//! Looking at a channel's messages, wherever they stand, without taking any.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::{Engine, Gone};
use crate::ids::{ChannelId, ConsumerId, Offset};
use crate::queue::{Span, Want};
use crate::record::Mark;
use crate::{Deliveries, Now};

/// Where an unfinished message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ready,
    /// Until this time, in Unix milliseconds.
    Delayed(u64),
    InFlight(ConsumerId),
    /// On its way to where dead letters go.
    Dying,
}

/// Which of a channel's messages to look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    All,
    Ready,
    Delayed,
    InFlight,
    /// Those that have been delivered, most often first.
    Retried,
}

/// What one look found.
#[derive(Default)]
pub struct Sight {
    /// Their `attempts` are the deliveries that they have had.
    pub messages: Deliveries,
    /// By first offset.
    standings: BTreeMap<Offset, Standing>,
    /// Where to look for more.
    pub next: Option<Offset>,
}

impl Sight {
    pub fn standing(&self, offset: Offset) -> Option<Standing> {
        self.standings.range(..=offset).next_back().map(|(_, &standing)| standing)
    }
}

impl View {
    fn shows(self, standing: Standing, attempts: u32) -> bool {
        match (self, standing) {
            (Self::Retried, _) => attempts > 0,
            (Self::All, _)
            | (Self::Ready, Standing::Ready)
            | (Self::Delayed, Standing::Delayed(_))
            | (Self::InFlight, Standing::InFlight(_)) => true,
            _ => false,
        }
    }
}

/// Leased messages by where they end, each with where they start and who holds them.
type Holders = BTreeMap<Offset, (Offset, ConsumerId)>;

/// Cuts messages that share a mark into those that stand alike.
fn standings(
    (mut offsets, mark): (Range<Offset>, Mark),
    holders: &Holders,
    now: Now,
) -> impl Iterator<Item = (Span, Standing)> {
    let waiting = match (mark.dead, mark.due.deadline(now)) {
        (Some(_), _) => Standing::Dying,
        (None, Some(_)) => Standing::Delayed(mark.due.0),
        (None, None) => Standing::Ready,
    };
    std::iter::from_fn(move || {
        let start = Some(offsets.start).filter(|_| !offsets.is_empty())?;
        let (end, standing) = match holders.range(start + 1..).next() {
            Some((&end, &(first, holder))) if first <= start => (end, Standing::InFlight(holder)),
            Some((_, &(first, _))) => (first, waiting),
            None => (offsets.end, waiting),
        };
        offsets.start = end.min(offsets.end);
        Some((Span::new(start..offsets.start, mark.attempts), standing))
    })
}

impl Engine {
    /// Shows a channel's unfinished messages among `offsets`, in order.
    pub fn browse(
        &self,
        id: ChannelId,
        view: View,
        offsets: Range<Offset>,
        mut want: Want,
        now: Now,
    ) -> Result<Sight, Gone> {
        let (topic, queue) =
            self.state.topics.get(&id.topic).zip(self.queues.get(&id)).ok_or(Gone)?;
        let consumers =
            queue.consumers.iter().filter_map(|id| Some((*id, self.consumers.get(id)?)));
        let holders: Holders = consumers
            .flat_map(|(id, consumer)| consumer.leases.spans().map(move |s| (s.end, (s.start, id))))
            .collect();
        let unfinished = topic.channels[&id.number]
            .progress
            .unfinished(offsets.start..offsets.end.min(queue.admitted).max(offsets.start));
        let shown = unfinished
            .flat_map(|piece| standings(piece, &holders, now))
            .filter(|(span, standing)| view.shows(*standing, span.attempts));
        let shown: Box<dyn Iterator<Item = _>> = if view == View::Retried {
            let mut all: Vec<_> = shown.collect();
            all.sort_by_key(|(span, _)| Reverse(span.attempts));
            Box::new(all.into_iter())
        } else {
            Box::new(shown)
        };

        let (mut sight, segments) = (Sight::default(), &self.housekeeping.segments_in_use);
        for (span, standing) in shown {
            let mut reached = span.start;
            if want.count > 0 && want.bytes > 0 {
                let part =
                    Span { end: span.end.min(span.start.saturating_add(want.count)), ..span };
                reached = sight.messages.pack(topic, part, &mut want.bytes, segments);
                want.count -= reached - span.start;
                sight.standings.insert(span.start, standing);
            }
            if reached < span.end {
                sight.next = Some(reached).filter(|_| view != View::Retried);
                break;
            }
        }
        Ok(sight)
    }
}
