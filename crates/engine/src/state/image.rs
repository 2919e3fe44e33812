//! The state as a checkpoint stores it: two counters, the bookmarks, then each durable topic
//! followed by its extents.

use weirmq_store::Extent;
use weirmq_store::codec::{self, Reader};

use super::messages::Messages;
use super::{Channel, Progress, State, Topic};
use crate::ids::TopicId;
use crate::record::{Lifetime, decode_flag, decode_name};
use crate::rules::{ChannelRules, Retention};
use crate::time::Due;

impl State {
    pub fn encode_counters(&self, out: &mut Vec<u8>) {
        codec::put(out, self.last_number);
        codec::put(out, self.retired_serial);
        for (key, value) in &self.bookmarks {
            codec::put(out, TopicId::NONE.0);
            codec::put_bytes(out, key.as_bytes());
            codec::put_bytes(out, value);
        }
    }

    pub fn restore(image: &[u8]) -> Option<Self> {
        let (mut state, mut reader) = (Self::default(), Reader(image));
        if !reader.is_empty() {
            (state.last_number, state.retired_serial) = (reader.get()?, reader.get()?);
        }
        while !reader.is_empty() {
            match TopicId(reader.get()?) {
                TopicId::NONE => {
                    state.bookmarks.insert(decode_name(&mut reader)?, reader.bytes()?.into());
                }
                id => state.add(id, Topic::decode(&mut reader)?)?,
            }
        }
        Some(state)
    }
}

impl Topic {
    /// `extents` are where its messages are once the checkpoint's segment is written.
    pub fn encode(&self, id: TopicId, extents: &[Extent], out: &mut Vec<u8>) {
        codec::put(out, id.0);
        codec::put_bytes(out, self.namespace.as_bytes());
        codec::put_bytes(out, self.name.as_bytes());
        codec::put(out, self.first_id);
        codec::put(out, self.paused.into());
        codec::put_range(out, &self.held());
        codec::put(out, self.held_delays.len() as u64);
        for (offsets, due) in &self.held_delays {
            codec::put_range(out, offsets);
            codec::put(out, due.0);
        }
        codec::put(out, self.retention.is_some().into());
        self.retention.inspect(|retention| retention.encode(out));
        codec::put(out, self.positions.len() as u64);
        for (reader, &offset) in &self.positions {
            codec::put_bytes(out, reader.as_bytes());
            codec::put(out, offset);
        }
        codec::put(out, self.unnumbered);
        codec::put(out, self.channels.len() as u64);
        for (&number, channel) in &self.channels {
            codec::put(out, number);
            codec::put_bytes(out, channel.name.as_bytes());
            codec::put(out, channel.lifetime as u64);
            codec::put(out, channel.paused.into());
            channel.rules.encode(out);
            channel.progress.encode(out);
        }
        codec::put(out, extents.len() as u64);
        extents.iter().for_each(|extent| extent.encode(out));
        codec::put(out, self.messages.total_bytes);
        codec::put(out, self.messages.latest);
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let (namespace, name) = (decode_name(reader)?, decode_name(reader)?);
        let mut topic = Self::new(namespace, name, Lifetime::Durable, reader.get()?);
        topic.paused = decode_flag(reader)?;
        let held = reader.range()?;
        topic.held_from = held.start;
        topic.held_delays = reader.list(|reader| Some((reader.range()?, Due(reader.get()?))))?;
        if decode_flag(reader)? {
            topic.retention = Some(Retention::decode(reader)?);
        }
        topic.positions =
            reader.list(|reader| Some((decode_name(reader)?, reader.get::<u64>()?)))?;
        topic.unnumbered = reader.get()?;
        reader.list::<(), ()>(|reader| {
            let number = reader.get()?;
            let channel = Channel {
                name: decode_name(reader)?,
                lifetime: Lifetime::decode(reader)?,
                paused: decode_flag(reader)?,
                rules: ChannelRules::decode(reader)?,
                progress: Progress::decode(reader)?,
            };
            topic.add_channel(number, channel)
        })?;
        topic.messages = Messages::restored(reader.list(Extent::decode)?, held.end);
        (topic.messages.total_bytes, topic.messages.latest) = (reader.get()?, reader.get()?);
        Some(topic)
    }
}
