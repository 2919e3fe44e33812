//! Taking in messages that have a history elsewhere, and remembering how far that has got.
//!
//! Whatever is decided in one turn is recovered whole or not at all. So a bookmark that is set in
//! the same turn as the messages that it accounts for is never ahead of them, nor behind.

use std::ops::Range;

use weirmq_store::Run;

use super::{Engine, Refusal, Urgency};
use crate::ids::{ChannelId, Offset, TopicId};
use crate::record::{Mark, Record};
use crate::time::Due;
use crate::{Now, Signal};

/// One channel's part of an import.
pub struct Share<'a> {
    pub channel: ChannelId,
    /// Messages by their place in the import, in order, each with its deliveries so far.
    pub messages: &'a [(Range<u64>, u32)],
}

impl Engine {
    /// Appends `runs` to a durable topic that was found in this turn, and keeps their timestamps.
    /// With no `shares` they are like any publish. Otherwise each channel gets only its share,
    /// at once: if the topic is paused, what it holds is passed on ahead of them.
    pub fn import(
        &mut self,
        topic: TopicId,
        runs: &[Run],
        shares: &[Share<'_>],
        signal: &Signal,
        now: Now,
    ) -> Result<(), Refusal> {
        self.check_room(runs.iter().map(Run::size).sum(), signal)?;
        let state = &self.state.topics[&topic];
        let (first, unpause) = (state.messages.end(), state.paused && !shares.is_empty());
        if unpause {
            self.pause_topic(topic, false, now);
        }
        let mut end = first;
        for run in runs {
            let record = Record::Publish { topic, first: end, due: Due::AT_ONCE, run: run.clone() };
            end += run.count();
            self.decide(record, Urgency::Now);
        }
        if !shares.is_empty() {
            for channel in self.channels_of(topic) {
                let share = shares.iter().find(|share| share.channel == channel);
                self.keep_only(channel, first..end, share.map_or(&[], |share| share.messages));
            }
        }
        if unpause {
            self.pause_topic(topic, true, now);
        }
        if end > first {
            self.announce(topic, now);
        }
        Ok(())
    }

    /// Finishes those of a channel's new `offsets` that are not `kept`.
    fn keep_only(
        &mut self,
        channel: ChannelId,
        offsets: Range<Offset>,
        kept: &[(Range<u64>, u32)],
    ) {
        let (mut next, count) = (offsets.start, offsets.end - offsets.start);
        for (places, attempts) in kept.iter().chain([&(count..count, 0)]) {
            let kept = offsets.start + places.start..offsets.start + places.end;
            if next < kept.start {
                self.decide(Record::Finish { channel, offsets: next..kept.start }, Urgency::Now);
            }
            next = kept.end;
            if *attempts > 0 {
                let mark = Mark { attempts: *attempts, ..Mark::FRESH };
                self.decide(Record::Mark { channel, offsets: kept, mark }, Urgency::Now);
            }
        }
    }

    /// The free disk, and how much it must be for an import of `size` bytes to go through.
    pub fn disk_for_import(&self, size: u64) -> (u64, u64) {
        let sizes = self.settings.sizes;
        // They pass through the journal on their way to segments.
        let journal = size.min(2 * sizes.journal() + sizes.reserve());
        (self.housekeeping.free_disk, self.disk_floor().saturating_add(size + journal))
    }
}
