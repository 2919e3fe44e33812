//! The engine decides; the state obeys. A decision becomes a record, which is applied at once, so
//! the next decision sees it, and is queued for the log. The state therefore runs ahead of the
//! disk, but nothing outside learns of that: a message is confirmed and shown to consumers only
//! after [`Engine::committed`].

mod ages;
mod bookmarks;
mod browse;
mod caps;
mod consume;
mod dead_letters;
mod import;
mod limits;
mod moves;
mod names;
mod outbox;
mod pacing;
mod policies;
mod poll;
mod porter;
mod publish;
mod repair;
mod routing;
mod stats;
mod streams;
mod timers;
mod topology;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use ages::Dated;
pub use ages::Undated;
pub use browse::{Sight, Standing, View};
use consume::Consumer;
pub use consume::{Gone, LeaseTerms, Settlement};
pub use import::Share;
pub use names::Name;
use names::NameWatch;
use outbox::{Outbox, Urgency};
use pacing::Pacing;
pub use porter::Load;
use porter::Porter;
pub use publish::{Declined, LowDisk, Refusal};
pub use repair::{Paused, Redrive};
pub use routing::{Route, Terms};
pub use stats::{ChannelStats, ConsumerStats, TopicStats};
use timers::Timers;
use weirmq_store::{Index, Run, Runs};

use crate::checkpoint::Housekeeping;
use crate::ids::{ChannelId, ConsumerId, IdMap, Offset, TopicId};
use crate::queue::Queue;
use crate::record::{Lifetime, Record};
use crate::state::State;
use crate::{Now, Settings, Signal};

pub struct Engine {
    pub(crate) settings: Settings,
    pub(crate) state: State,
    pub(crate) outbox: Outbox,
    pub(crate) timers: Timers,
    pub(crate) housekeeping: Housekeeping,
    pub(crate) porter: Porter,
    topics: IdMap<TopicId, LiveTopic>,
    queues: IdMap<ChannelId, Queue>,
    consumers: IdMap<ConsumerId, Consumer>,
    last_consumer: u64,
    pacing: Pacing,
    /// Publishers that were told to wait.
    held_back: Vec<Signal>,
    name_watch: Option<NameWatch>,
    routes_version: Arc<AtomicU64>,
}

/// The part of a topic that ends with the process.
#[derive(Default)]
struct LiveTopic {
    /// Messages below this are committed.
    committed: Offset,
    message_count: u64,
    message_bytes: u64,
    /// Readers that have reached the end.
    readers: Vec<Signal>,
    /// Positions that an operator has moved, and that no reader has moved since.
    rewound: BTreeMap<Arc<str>, Offset>,
    dated: Dated,
}

impl LiveTopic {
    fn count(&mut self, run: &Run) {
        self.message_count += run.count();
        self.message_bytes += run.body_bytes();
    }

    fn count_all(&mut self, runs: &Runs) {
        self.message_count += runs.count();
        self.message_bytes += runs.body_bytes();
    }
}

/// A bookmark that is there only while the process is not, after it has stopped in good order.
pub(crate) const STOPPED: &str = "stopped";

impl Engine {
    /// An engine with no queues, whose log ends at `last`. It can only follow that log until
    /// [`Self::rebuild_queues`].
    pub(crate) fn new(
        settings: Settings,
        state: State,
        last: Index,
        housekeeping: Housekeeping,
    ) -> Self {
        Self {
            settings,
            state,
            outbox: Outbox::after(last),
            timers: Timers::default(),
            housekeeping,
            porter: Porter::default(),
            topics: IdMap::default(),
            queues: IdMap::default(),
            consumers: IdMap::default(),
            last_consumer: 0,
            pacing: Pacing::default(),
            held_back: Vec::new(),
            name_watch: None,
            routes_version: Arc::default(),
        }
    }

    pub(crate) fn rebuild_queues(&mut self, now: Now) {
        let crashed = self.bookmark(STOPPED).is_none();
        self.set_bookmark(STOPPED, &[]);
        for id in self.state.topic_ids().collect::<Vec<_>>() {
            let committed = self.state.topics[&id].messages.end();
            self.topics.insert(id, LiveTopic { committed, ..LiveTopic::default() });
            if self.state.topics[&id].lifetime == Lifetime::Transient {
                self.delete_topic(id);
            }
            for channel in self.channels_of(id) {
                if self.state.channel(channel).is_some_and(|c| c.lifetime == Lifetime::Durable) {
                    self.queues.entry(channel).or_default().recovered =
                        if crashed { committed } else { 0 };
                    self.admit(channel, publish::Arrival::Recovered, now);
                    self.start_rules(channel, now);
                } else {
                    self.decide(Record::DeleteChannel { channel }, Urgency::Soon);
                }
            }
        }
    }

    /// Call it last of all, so that the next start knows that every delivery was counted.
    pub fn stop(&mut self) {
        self.set_bookmark(STOPPED, &[1]);
    }

    fn channels_of(&self, topic: TopicId) -> Vec<ChannelId> {
        let channels = self.state.topics.get(&topic).into_iter().flat_map(|t| t.channels.keys());
        channels.map(|&number| ChannelId { topic, number }).collect()
    }

    /// Applies a decision and, unless its topic is ephemeral, queues it for the log.
    fn decide(&mut self, record: Record, urgency: Urgency) {
        let lifetime =
            |state: &State| state.topics.get(&record.topic()).map(|topic| topic.lifetime);
        let before = lifetime(&self.state);
        let applied = self.state.apply(&record).is_some();
        debug_assert!(applied, "{record:?} does not fit the state that it was decided on");
        if record.changes_routes() {
            self.routes_version.fetch_add(1, Ordering::Release);
        }
        let lifetime = before.or_else(|| lifetime(&self.state)).unwrap_or(Lifetime::Durable);
        if applied && !lifetime.is_ephemeral() {
            self.housekeeping.note(&record);
            self.outbox
                .push(record, if lifetime == Lifetime::Durable { urgency } else { Urgency::Soon });
        }
    }

    /// The index whose commit makes every publish and change of topology so far durable.
    /// A reply that tells of one waits for it.
    pub fn confirm_point(&self) -> Index {
        self.outbox.last_urgent()
    }

    /// The same for acknowledgements too, which otherwise wait for the next sync.
    pub fn sync_point(&mut self) -> Index {
        self.outbox.hurry()
    }

    pub fn is_committed(&self, index: Index) -> bool {
        index <= self.outbox.committed()
    }

    /// Raises `signal` once `index` is committed.
    pub fn signal_at(&mut self, index: Index, signal: &Signal) {
        self.outbox.signal_at(index, signal);
    }
}
