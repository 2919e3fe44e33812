//! Streams: topics that keep their messages, for readers that start where they like. A reader is
//! only an offset, so one that is slow or gone costs nothing.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Gone, LiveTopic, Urgency};
use crate::ids::{Offset, TopicId};
use crate::queue::{Span, Want};
use crate::record::Record;
use crate::rules::Retention;
use crate::state::Topic;
use crate::{Deliveries, Signal};

impl LiveTopic {
    pub fn call_readers(&mut self) {
        // Readers that share a position compete, and the winner comes back last. Any fixed rotation
        // could therefore favour it for ever, so the first is picked by a hash.
        let hash = self.committed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        let first = hash as usize % self.readers.len().max(1);
        self.readers.rotate_left(first);
        self.readers.drain(..).for_each(|reader| reader.raise());
    }
}

impl Engine {
    /// Makes the topic a stream, or changes how much it keeps.
    pub fn retain(&mut self, topic: TopicId, retention: Retention) {
        if self.state.topics.get(&topic).is_some_and(|state| state.retention != Some(retention)) {
            self.decide(Record::Retain { topic, retention }, Urgency::Soon);
        }
    }

    /// How much is kept of a stream, or of a topic whose policies ask for retention.
    pub fn retention(&self, topic: TopicId) -> Option<Retention> {
        let topic = self.state.topics.get(&topic)?;
        topic.shelf_life().filter(|_| topic.retention.is_some() || topic.history.is_some())
    }

    pub fn is_stream(&self, topic: TopicId) -> bool {
        self.state.topics.get(&topic).is_some_and(|state| state.retention.is_some())
    }

    /// The offsets that can be read.
    pub fn kept(&self, topic: TopicId) -> Result<Range<Offset>, Gone> {
        let end = self.topics.get(&topic).ok_or(Gone)?.committed;
        Ok(self.state.topics[&topic].kept_from().min(end)..end)
    }

    /// Shows the messages from `from` on, or from the first that is kept, and returns the offset
    /// after them.
    pub fn read(
        &self,
        topic: TopicId,
        from: Offset,
        mut want: Want,
        out: &mut Deliveries,
    ) -> Result<Offset, Gone> {
        let (kept, state) = (self.kept(topic)?, &self.state.topics[&topic]);
        let start = from.max(state.kept_from());
        let Range { start, end } = state.first_stretch(start..kept.end);
        let span = Span::new(start..end.min(start.saturating_add(want.count)), 1);
        if span.start >= span.end {
            return Ok(start);
        }
        Ok(out.pack(state, span, &mut want.bytes, &self.housekeeping.segments_in_use))
    }

    /// Raises `signal` once, when the topic has new messages or is deleted.
    pub fn signal_on_more(&mut self, topic: TopicId, signal: &Signal) {
        let Some(LiveTopic { readers, .. }) = self.topics.get_mut(&topic) else {
            return signal.raise();
        };
        if readers.len() == readers.capacity() {
            readers.retain(|reader| !reader.is_abandoned());
            readers.reserve(readers.len());
        }
        readers.push(signal.clone());
    }

    /// In order of name.
    pub fn positions(&self, topic: TopicId) -> impl Iterator<Item = (&Arc<str>, Offset)> {
        let all = self.state.topics.get(&topic).into_iter().flat_map(|topic| &topic.positions);
        all.map(|(reader, &offset)| (reader, offset))
    }

    /// Moves a position for an operator. A reader that keeps its own place learns of it from
    /// [`Self::rewound`].
    pub fn rewind_position(&mut self, topic: TopicId, reader: &Arc<str>, offset: Offset) {
        self.set_position(topic, reader, offset);
        if let Some(live) = self.topics.get_mut(&topic) {
            live.rewound.insert(reader.clone(), offset);
            live.call_readers();
        }
    }

    pub fn rewound(&self, topic: TopicId, reader: &str) -> Option<Offset> {
        self.topics.get(&topic)?.rewound.get(reader).copied()
    }

    pub fn position(&self, topic: TopicId, reader: &str) -> Option<Offset> {
        self.state.topics.get(&topic)?.positions.get(reader).copied()
    }

    /// Like an acknowledgement, it is synced soon and not at once.
    pub fn set_position(&mut self, topic: TopicId, reader: &Arc<str>, offset: Offset) {
        let Some(live) = self.topics.get_mut(&topic) else { return };
        live.rewound.remove(reader);
        if self.position(topic, reader) != Some(offset) {
            // Others that share the position may be waiting at the end.
            if self.position(topic, reader).is_some_and(|old| offset < old) {
                self.topics.entry(topic).or_default().call_readers();
            }
            self.decide(Record::Position { topic, reader: reader.clone(), offset }, Urgency::Soon);
        }
    }

    /// Drops what is kept below an offset that was found to be this old, unless the topic's limit of
    /// age has changed during the search.
    pub fn trim_aged(&mut self, topic: TopicId, below: Offset, age: Duration) -> Option<()> {
        self.state.topics.get(&topic)?.shelf_life().filter(|kept| kept.age == Some(age))?;
        self.trim(topic, below)
    }

    fn trim(&mut self, topic: TopicId, below: Offset) -> Option<()> {
        let state = self.state.topics.get(&topic)?;
        let below = below.min(self.topics.get(&topic)?.committed);
        let record = match &state.history {
            Some(history) => (below > history.from).then_some(Record::Forget { topic, below }),
            None => (below > state.held_from).then_some(Record::Trim { topic, below }),
        };
        self.decide(record?, Urgency::Soon);
        Some(())
    }

    /// Applies retention's limits of count and size. Returns the topics that have a limit of age,
    /// which takes a search.
    pub fn trim_streams(&mut self) -> Vec<(TopicId, Duration)> {
        let limits = |(&id, topic): (&TopicId, &Topic)| {
            let Retention { age, bytes, count } =
                topic.shelf_life().filter(|&r| r != Retention::default())?;
            let by_count = count.map(|count| topic.messages.end().saturating_sub(count));
            let by_size = bytes.map(|bytes| topic.messages.start_of_last(bytes, topic.kept_from()));
            Some((id, by_count.max(by_size).unwrap_or(0), age))
        };
        let streams: Vec<_> = self.state.topics.iter().filter_map(limits).collect();
        streams.iter().for_each(|&(id, below, _)| _ = self.trim(id, below));
        streams.into_iter().filter_map(|(id, _, age)| Some((id, age?))).collect()
    }
}
