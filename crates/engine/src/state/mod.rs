//! What a restart brings back. It changes only by [`State::apply`], the one path for live traffic
//! and for recovery.

mod history;
mod image;
mod marks;
mod messages;
mod progress;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use messages::{Messages, Place};
pub(crate) use progress::Progress;
pub(crate) use topic::{Channel, Topic};
use weirmq_store::Extent;

use crate::exchanges::{Destination, Exchanges};
use crate::ids::{self, ChannelId, IdMap, QUEUE_CHANNEL, TopicId};
use crate::policy::Policies;
use crate::record::Record;

pub(crate) type Names = BTreeMap<Arc<str>, TopicId>;

#[derive(Clone, Default)]
pub(crate) struct State {
    pub topics: IdMap<TopicId, Topic>,
    /// By namespace.
    names: BTreeMap<Arc<str>, Names>,
    /// By namespace.
    exchanges: BTreeMap<Arc<str>, Exchanges>,
    /// The exchanges as a checkpoint stores them, unless they have changed since the last.
    exchanges_image: Option<Vec<u8>>,
    /// By namespace. None is empty.
    pub policies: BTreeMap<Arc<str>, Policies>,
    /// The vhosts besides the root.
    pub namespaces: BTreeSet<Arc<str>>,
    pub draining: bool,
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

    pub fn exchanges(&self, namespace: &str) -> Option<&Exchanges> {
        self.exchanges.get(namespace)
    }

    fn exchanges_mut(&mut self, namespace: &Arc<str>) -> &mut Exchanges {
        self.exchanges_image = None;
        self.exchanges.entry(namespace.clone()).or_default()
    }

    /// A queue's bindings and declaration go with it.
    fn undeclare(&mut self, id: TopicId) -> Option<()> {
        let topic = self.topics.get_mut(&id)?;
        topic.declaration = Arc::default();
        let (namespace, queue) = (topic.namespace.clone(), Destination::Queue(id));
        if self.exchanges(&namespace).is_some_and(|all| all.bindings_to(&queue).next().is_some()) {
            self.exchanges_mut(&namespace).unbind_all(&queue);
        }
        Some(())
    }

    /// Every topic, in an order that depends only on the names.
    pub fn topic_ids(&self) -> impl Iterator<Item = TopicId> {
        self.names.values().flat_map(Names::values).copied()
    }

    /// Where the messages on disk are, by segment.
    pub fn extents(&self) -> Vec<&Extent> {
        let mut all: Vec<_> = self.topics.values().flat_map(|t| &*t.messages.stored).collect();
        all.sort_by_key(|extent| extent.segment);
        all
    }

    pub fn channel(&self, id: ChannelId) -> Option<&Channel> {
        self.topics.get(&id.topic)?.channels.get(&id.number)
    }

    /// Applies a journal entry's bytes, and shows `seen` each record.
    pub fn replay(&mut self, entry: &[u8], mut seen: impl FnMut(&Record)) -> Option<()> {
        Record::each_in(entry, |record| self.apply(record).map(|()| seen(record)))
    }

    /// `None`, with nothing changed, if the record does not fit this state.
    pub fn apply(&mut self, record: &Record) -> Option<()> {
        match record {
            Record::CreateTopic { topic, namespace, name, lifetime, first_id } => {
                self.add(*topic, Topic::new(namespace.clone(), name.clone(), *lifetime, *first_id))
            }
            Record::DeleteTopic { topic } => {
                self.undeclare(*topic)?;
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
            Record::DeleteChannel { channel } => {
                if *self.channel(*channel)?.name == *QUEUE_CHANNEL {
                    self.undeclare(channel.topic)?;
                }
                self.change(channel.topic, |topic| topic.apply(record))?
            }
            Record::Exchange { namespace, name, spec } => {
                self.exchanges_mut(namespace).set(name, spec.as_ref());
                Some(())
            }
            Record::Binding { namespace, binding, present: true } => {
                self.exchanges_mut(namespace).bind(binding)
            }
            Record::Binding { namespace, binding, present: false } => {
                self.exchanges_mut(namespace).unbind(binding);
                Some(())
            }
            Record::Policy { namespace, name, policy } => {
                let all = &mut self.policies.entry(namespace.clone()).or_default().0;
                match policy {
                    Some(policy) => all.insert(name.clone(), policy.clone()),
                    None => all.remove(name),
                };
                self.policies.retain(|_, all| !all.0.is_empty());
                Some(())
            }
            Record::Namespace { name, present } => {
                match present {
                    true => self.namespaces.insert(name.clone()),
                    false => self.namespaces.remove(name),
                };
                Some(())
            }
            Record::Drain { on } => {
                self.draining = *on;
                Some(())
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

    pub fn add(&mut self, id: TopicId, topic: Topic) -> Option<()> {
        if id == TopicId::NONE
            || self.topics.contains_key(&id)
            || self.names(&topic.namespace).contains_key(&topic.name)
        {
            return None;
        }
        self.last_number = self.last_number.max(id.0);
        self.names.entry(topic.namespace.clone()).or_default().insert(topic.name.clone(), id);
        self.topics.insert(id, topic);
        Some(())
    }

    /// Whether what happens to it goes to the log.
    pub fn is_logged(&self, id: TopicId) -> bool {
        id == TopicId::NONE
            || self.topics.get(&id).is_some_and(|topic| !topic.lifetime.is_ephemeral())
    }
}
