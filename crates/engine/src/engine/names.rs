//! Following public topics and channels as they come and go, at a cost that does not grow with their
//! number.

use std::sync::Arc;

use super::Engine;
use crate::Signal;
use crate::ids::ROOT;
use crate::record::{Lifetime, Record};

/// A topic, or one of its channels. A topic sorts before its channels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub topic: Arc<str>,
    pub channel: Option<Arc<str>>,
}

/// Whether other nodes and their consumers are to hear of a topic. Discovery never forgets a name,
/// and transient ones are made by the million.
pub(super) fn is_public(namespace: &str, lifetime: Lifetime) -> bool {
    namespace == ROOT && lifetime != Lifetime::Transient
}

pub(super) struct NameWatch {
    signal: Signal,
    changes: Vec<(Name, bool)>,
}

impl Engine {
    /// From now on, raises `signal` whenever [`Self::take_name_changes`] has something. There is
    /// one watcher, and changes gather until it takes them.
    pub fn watch_names(&mut self, signal: &Signal) {
        self.name_watch = Some(NameWatch { signal: signal.clone(), changes: Vec::new() });
    }

    /// The names created (`true`) and deleted since the last call, in order. A topic's channels
    /// are deleted before it.
    pub fn take_name_changes(&mut self) -> Vec<(Name, bool)> {
        self.name_watch.as_mut().map(|watch| std::mem::take(&mut watch.changes)).unwrap_or_default()
    }

    /// Call it before `record` is applied, while the state still has the names that it deletes.
    pub(super) fn note_names(&mut self, record: &Record) -> Option<()> {
        let NameWatch { signal, changes } = self.name_watch.as_mut()?;
        signal.raise();
        if let Record::CreateTopic { namespace, name, lifetime, .. } = record {
            let created = (Name { topic: name.clone(), channel: None }, true);
            return is_public(namespace, *lifetime).then(|| changes.push(created));
        }
        let topic = self
            .state
            .topics
            .get(&record.topic())
            .filter(|t| is_public(&t.namespace, t.lifetime))?;
        let mut note = |channel: Option<&Arc<str>>, exists| {
            changes.push((Name { topic: topic.name.clone(), channel: channel.cloned() }, exists));
        };
        match record {
            Record::CreateChannel { name, .. } => note(Some(name), true),
            Record::DeleteChannel { channel } => {
                note(Some(&topic.channels.get(&channel.number)?.name), false);
            }
            Record::DeleteTopic { .. } => {
                topic.channel_names.keys().for_each(|channel| note(Some(channel), false));
                note(None, false);
            }
            _ => {}
        }
        Some(())
    }
}
