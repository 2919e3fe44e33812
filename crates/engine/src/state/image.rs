//! The state as a checkpoint stores it: two counters, then the bookmarks, policies, exchanges and so on as
//! the records that would make them, then each logged topic.

use std::ops::Range;

use weirmq_store::Extent;
use weirmq_store::codec::{self, Reader};

use super::history::History;
use super::messages::Messages;
use super::{Channel, Progress, State, Topic};
use crate::ids::{ChannelId, MAX_BACKLOG, MAX_OFFSET, Offset, TopicId};
use crate::policy::Limits;
use crate::record::{
    Lifetime, Record, decode_first_id, decode_flag, decode_name, decode_topics, encode_topics,
};
use crate::rules::{ChannelRules, Retention};
use crate::time::Due;

impl State {
    /// All but the topics.
    pub fn encode_shared(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        codec::put(&mut out, self.last_number);
        codec::put(&mut out, self.retired_serial);
        for (key, value) in &self.bookmarks {
            put_record(
                &Record::Bookmark { key: key.clone(), value: value.to_vec().into() },
                &mut out,
            );
        }
        put_record(&Record::Drain { on: self.draining }, &mut out);
        for name in self.namespaces.iter().cloned() {
            put_record(&Record::Namespace { name, present: true }, &mut out);
        }
        for (namespace, all) in &self.policies {
            for (name, policy) in &all.0 {
                let (namespace, name, policy) =
                    (namespace.clone(), name.clone(), Some(policy.clone()));
                put_record(&Record::Policy { namespace, name, policy }, &mut out);
            }
        }
        let exchanges = self.exchanges_image.take().unwrap_or_else(|| self.encode_exchanges());
        out.extend_from_slice(self.exchanges_image.insert(exchanges));
        out
    }

    fn encode_exchanges(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (namespace, all) in &self.exchanges {
            for (name, spec) in all.specs() {
                let (namespace, name) = (namespace.clone(), name.clone());
                put_record(
                    &Record::Exchange { namespace, name, spec: Some(spec.clone()) },
                    &mut out,
                );
            }
            for binding in all.bindings().filter(|binding| self.is_logged(binding.topic())) {
                let (namespace, binding) = (namespace.clone(), binding.clone());
                put_record(&Record::Binding { namespace, binding, present: true }, &mut out);
            }
        }
        out
    }

    pub fn restore(image: &[u8]) -> Option<Self> {
        let (mut state, mut reader) = (Self::default(), Reader(image));
        if !reader.is_empty() {
            (state.last_number, state.retired_serial) = (reader.counter()?, reader.counter()?);
        }
        while !reader.is_empty() {
            match TopicId(reader.counter()?) {
                TopicId::NONE => state.apply(&Record::decode(&mut reader, None)?)?,
                id => state.add(id, Topic::decode(&mut reader)?)?,
            }
        }
        Some(state)
    }
}

fn put_record(record: &Record, out: &mut Vec<u8>) {
    codec::put(out, TopicId::NONE.0);
    record.encode(None, out);
}

impl Topic {
    /// `extents` are where its messages are once the checkpoint's segment is written.
    pub fn encode(&self, id: TopicId, extents: &[Extent], out: &mut Vec<u8>) {
        codec::put(out, id.0);
        codec::put_bytes(out, self.namespace.as_bytes());
        codec::put_bytes(out, self.name.as_bytes());
        codec::put(out, self.lifetime as u64);
        codec::put(out, self.first_id);
        codec::put(out, self.paused.into());
        codec::put_range(out, &self.held());
        codec::put(out, self.held_delays.len() as u64);
        for (offsets, due) in &self.held_delays {
            codec::put_range(out, offsets);
            codec::put(out, due.0);
        }
        let lost: Vec<_> = self.lost.within(self.kept_from()..self.messages.end()).collect();
        codec::put(out, lost.len() as u64);
        lost.iter().for_each(|offsets| codec::put_range(out, offsets));
        codec::put(out, self.retention.is_some().into());
        self.retention.inspect(|retention| retention.encode(out));
        codec::put(out, self.positions.len() as u64);
        for (reader, &offset) in &self.positions {
            codec::put_bytes(out, reader.as_bytes());
            codec::put(out, offset);
        }
        codec::put(out, self.unnumbered);
        codec::put(out, self.has_rules.into());
        codec::put_bytes(out, &self.declaration);
        Limits::encode_if(self.limits.as_deref(), out);
        codec::put(out, self.history.is_some().into());
        self.history.iter().for_each(|history| history.encode(out));
        codec::put(out, self.channels.len() as u64);
        for (&number, channel) in &self.channels {
            codec::put(out, number);
            codec::put_bytes(out, channel.name.as_bytes());
            codec::put(out, channel.lifetime as u64);
            codec::put(out, channel.paused.into());
            channel.own_rules.encode(out);
            Limits::encode_if(channel.limits.as_deref(), out);
            encode_topics(&channel.dead_in, out);
            channel.progress.encode(out);
        }
        codec::put(out, extents.len() as u64);
        extents.iter().for_each(|extent| extent.encode(out));
        codec::put(out, self.messages.total_bytes);
        codec::put(out, self.messages.latest);
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let (namespace, name) = (decode_name(reader)?, decode_name(reader)?);
        let mut topic =
            Self::new(namespace, name, Lifetime::decode(reader)?, decode_first_id(reader)?);
        topic.paused = decode_flag(reader)?;
        let held = reader.range()?;
        topic.held_from = held.start;
        topic.held_delays = reader.list(|reader| Some((reader.range()?, Due(reader.get()?))))?;
        topic.lost = reader.list(Reader::range)?;
        if decode_flag(reader)? {
            topic.retention = Some(Retention::decode(reader)?);
        }
        topic.positions =
            reader.list(|reader| Some((decode_name(reader)?, reader.get::<u64>()?)))?;
        topic.unnumbered = reader.get()?;
        (topic.has_rules, topic.declaration) = (decode_flag(reader)?, reader.bytes()?.into());
        topic.limits = Limits::decode_if(reader)?;
        if decode_flag(reader)? {
            topic.history = Some(History::decode(reader)?);
        }
        reader.list::<(), ()>(|reader| {
            let number = reader.counter()?;
            let mut channel = Channel {
                name: decode_name(reader)?,
                lifetime: Lifetime::decode(reader)?,
                paused: decode_flag(reader)?,
                rules: Default::default(),
                own_rules: ChannelRules::decode(reader)?.into(),
                limits: Limits::decode_if(reader)?,
                dead_in: decode_topics(reader)?,
                progress: Progress::decode(reader)?,
            };
            channel.derive_rules();
            topic.add_channel(number, channel)
        })?;
        topic.note_caps();
        topic.messages = Messages::restored(reader.list(Extent::decode)?, held.end);
        (topic.messages.total_bytes, topic.messages.latest) = (reader.counter()?, reader.get()?);
        Some(topic).filter(Self::is_possible)
    }

    /// Whether records could have led to it.
    fn is_possible(&self) -> bool {
        let end = self.messages.end();
        let extents = self.messages.stored.iter().map(|extent| &extent.offsets);
        let delays = self.held_delays.iter().map(|(offsets, _)| offsets);
        end <= MAX_OFFSET
            && self.first_id.checked_add(end).is_some()
            && self.unnumbered <= end
            && self.history.as_ref().is_none_or(|history| history.from <= end)
            && end - self.kept_from() <= MAX_BACKLOG
            && self.lost.count(end..Offset::MAX) == 0
            && are_in_order(extents, 0..end)
            && are_in_order(delays, self.held())
            && self.channels.values().all(|c| (self.held_from..=end).contains(&c.progress.end()))
    }

    /// The records that would make it again, with no messages. A segment keeps them beside the
    /// topic's messages.
    pub fn outline(&self, topic: TopicId) -> Vec<u8> {
        let (namespace, name) = (self.namespace.clone(), self.name.clone());
        let Self { lifetime, first_id, .. } = *self;
        let mut out = Vec::new();
        let mut put = |record: Record| record.encode(None, &mut out);
        put(Record::CreateTopic { topic, namespace, name, lifetime, first_id });
        if let Some(retention) = self.retention {
            put(Record::Retain { topic, retention });
        }
        if !self.declaration.is_empty() {
            put(Record::Declare { topic, declaration: self.declaration.clone() });
        }
        for (&number, Channel { name, lifetime, own_rules, .. }) in &self.channels {
            let channel = ChannelId { topic, number };
            put(Record::CreateChannel { channel, name: name.clone(), lifetime: *lifetime });
            if **own_rules != ChannelRules::default() {
                put(Record::RuleChannel { channel, rules: own_rules.clone() });
            }
        }
        out
    }
}

fn are_in_order<'a>(
    mut ranges: impl Iterator<Item = &'a Range<Offset>>,
    within: Range<Offset>,
) -> bool {
    let end = ranges.try_fold(within.start, |end, next| (end <= next.start).then_some(next.end));
    end.is_some_and(|end| end <= within.end)
}
