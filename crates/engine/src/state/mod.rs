//! What a restart brings back. It changes only by [`State::apply`], the one path for live traffic
//! and for recovery.

mod image;
mod marks;
mod messages;
mod progress;
mod topic;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use messages::Place;
pub(crate) use progress::Progress;
pub(crate) use topic::{Channel, Topic};
use weirmq_store::codec::Reader;

use crate::ids::{self, ChannelId, IdMap, TopicId};
use crate::record::{Lifetime, Record};

pub(crate) type Names = BTreeMap<Arc<str>, TopicId>;

#[derive(Default)]
pub(crate) struct State {
    pub topics: IdMap<TopicId, Topic>,
    /// By namespace.
    names: BTreeMap<Arc<str>, Names>,
    /// The highest number given to a topic or channel.
    pub last_number: u64,
    /// Above the [serial](ids::serial) of every message of a deleted topic.
    pub retired_serial: u64,
    /// Bytes of durable messages that are in memory and in no segment.
    pub memory: u64,
    pub bookmarks: BTreeMap<Arc<str>, Box<[u8]>>,
}

impl State {
    pub fn names(&self, namespace: &str) -> &Names {
        static NONE: Names = Names::new();
        self.names.get(namespace).unwrap_or(&NONE)
    }

    /// Every topic, in an order that depends only on the names.
    pub fn topic_ids(&self) -> impl Iterator<Item = TopicId> {
        self.names.values().flat_map(Names::values).copied()
    }

    pub fn channel(&self, id: ChannelId) -> Option<&Channel> {
        self.topics.get(&id.topic)?.channels.get(&id.number)
    }

    /// Applies a journal entry's bytes.
    pub fn replay(&mut self, entry: &[u8]) -> Option<()> {
        let mut reader = Reader(entry);
        while !reader.is_empty() {
            self.apply(&Record::decode(&mut reader)?)?;
        }
        Some(())
    }

    /// `None`, with nothing changed, if the record does not fit this state.
    pub fn apply(&mut self, record: &Record) -> Option<()> {
        match record {
            Record::CreateTopic { topic, namespace, name, lifetime, first_id } => {
                self.add(*topic, Topic::new(namespace.clone(), name.clone(), *lifetime, *first_id))
            }
            Record::DeleteTopic { topic } => {
                let topic = self.topics.remove(topic)?;
                self.names.get_mut(&topic.namespace)?.remove(&topic.name);
                self.memory -= topic.durable_memory();
                let end = ids::serial(topic.first_id) + topic.messages.end();
                self.retired_serial = self.retired_serial.max(end);
                Some(())
            }
            Record::CreateChannel { channel, .. } => {
                self.last_number = self.last_number.max(channel.number);
                self.change(channel.topic, |topic| topic.apply(record))?
            }
            Record::Bookmark { key, value } => {
                match value.is_empty() {
                    true => self.bookmarks.remove(key),
                    false => self.bookmarks.insert(key.clone(), value[..].into()),
                };
                Some(())
            }
            _ => self.change(record.topic(), |topic| topic.apply(record))?,
        }
    }

    pub fn change<T>(&mut self, id: TopicId, change: impl FnOnce(&mut Topic) -> T) -> Option<T> {
        let topic = self.topics.get_mut(&id)?;
        self.memory -= topic.durable_memory();
        let outcome = change(topic);
        self.memory += topic.durable_memory();
        Some(outcome)
    }

    fn add(&mut self, id: TopicId, topic: Topic) -> Option<()> {
        if self.topics.contains_key(&id) || self.names(&topic.namespace).contains_key(&topic.name) {
            return None;
        }
        self.last_number = self.last_number.max(id.0);
        self.names.entry(topic.namespace.clone()).or_default().insert(topic.name.clone(), id);
        self.topics.insert(id, topic);
        Some(())
    }

    pub fn is_durable(&self, id: TopicId) -> bool {
        self.topics.get(&id).is_some_and(|topic| topic.lifetime == Lifetime::Durable)
    }
}
