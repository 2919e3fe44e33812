//! What the admin port needs of this front end.

use std::collections::BTreeMap;
use std::sync::Arc;

use weirmq_engine::{Engine, Now, SubjectStats, TopicId};

use crate::names::Pattern;
use crate::node::Node;
use crate::store;

pub struct Inside(pub(crate) Arc<Node>);

impl Inside {
    /// Those that have been used since the process started, or have a subscriber.
    pub fn subjects(&self) -> Vec<SubjectStats> {
        let of_kind = |pattern: Pattern| {
            let (activity, subscribers) =
                (self.0.activity.all(pattern), self.0.subjects(pattern).subscribers());
            let mut names: BTreeMap<_, _> =
                activity.keys().map(|name| (name.to_string(), 0)).collect();
            names.extend(subscribers);
            names.into_iter().map(move |(name, subscribers)| {
                let counts = activity.get(&*name).copied().unwrap_or_default();
                SubjectStats {
                    kind: pattern.name(),
                    name,
                    subscribers,
                    last_active_at: Some(counts.last.as_millis() as u64).filter(|&at| at > 0),
                    message_count: counts.incoming.messages,
                    message_bytes: counts.incoming.bytes,
                    delivered_count: counts.outgoing.messages,
                    dropped_count: counts.dropped,
                }
            })
        };
        [Pattern::Events, Pattern::Commands, Pattern::Queries]
            .into_iter()
            .flat_map(of_kind)
            .collect()
    }

    pub fn check_store(&self, name: &str) -> Result<(), String> {
        Pattern::Store.check(name).map_err(|why| why.to_string())
    }

    /// The store of this name, created if need be.
    pub fn store(&self, name: &str, engine: &mut Engine, now: Now) -> TopicId {
        store::stream(&self.0, name, engine, now)
    }
}
