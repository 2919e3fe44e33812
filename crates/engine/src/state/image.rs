//! The state as a checkpoint stores it: two counters, the bookmarks, then each durable topic
//! followed by its extents. The extents are written apart, since they are known only once the
//! segment is.

use weirmq_store::Extent;
use weirmq_store::codec::{self, Reader};

use super::messages::Messages;
use super::{Channel, Progress, State, Topic};
use crate::ids::TopicId;
use crate::record::{Lifetime, decode_flag, decode_name};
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
    pub fn encode(&self, id: TopicId, out: &mut Vec<u8>) {
        codec::put(out, id.0);
        codec::put_bytes(out, self.name.as_bytes());
        codec::put(out, self.first_id);
        codec::put(out, self.paused.into());
        codec::put_range(out, &self.held());
        codec::put(out, self.held_delays.len() as u64);
        for (offsets, due) in &self.held_delays {
            codec::put_range(out, offsets);
            codec::put(out, due.0);
        }
        codec::put(out, self.channels.len() as u64);
        for (&number, channel) in &self.channels {
            codec::put(out, number);
            codec::put_bytes(out, channel.name.as_bytes());
            codec::put(out, channel.lifetime as u64);
            codec::put(out, channel.paused.into());
            channel.progress.encode(out);
        }
    }

    pub fn encode_extents(extents: &[Extent], out: &mut Vec<u8>) {
        codec::put(out, extents.len() as u64);
        extents.iter().for_each(|extent| extent.encode(out));
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let mut topic = Self::new(decode_name(reader)?, Lifetime::Durable, reader.get()?);
        topic.paused = decode_flag(reader)?;
        let held = reader.range()?;
        topic.held_from = held.start;
        topic.held_delays = reader.list(|reader| Some((reader.range()?, Due(reader.get()?))))?;
        reader.list::<(), ()>(|reader| {
            let number = reader.get()?;
            let channel = Channel {
                name: decode_name(reader)?,
                lifetime: Lifetime::decode(reader)?,
                paused: decode_flag(reader)?,
                progress: Progress::decode(reader)?,
            };
            topic.add_channel(number, channel)
        })?;
        topic.messages = Messages::restored(reader.list(Extent::decode)?, held.end);
        Some(topic)
    }
}
