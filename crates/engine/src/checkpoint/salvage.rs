//! Replaying a journal that has holes. A record that has been verified is always believed, and the
//! state is bent to fit it. Wherever there is doubt, a message is delivered again rather than dropped.
//!
//! | A record speaks of             | So the hole had    | And this is done                    |
//! |--------------------------------|--------------------|-------------------------------------|
//! | offsets past the topic's end   | publishes          | the end moves; they count as lost   |
//! | a topic that is not there      | its creation       | a stand-in is made                  |
//! | a channel that is not there    | its creation       | a stand-in gets all since the hole  |
//! | a new owner of a name in use   | a deletion         | the old owner is deleted            |
//! | what a paused topic still holds| an unpausing       | the topic is unpaused               |

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use weirmq_store::{Contents, Extent, Index};

use crate::Now;
use crate::engine::STOPPED;
use crate::exchanges::Destination;
use crate::ids::{self, ChannelId, MAX_BACKLOG, MAX_OFFSET, Offset, ROOT, STORES, TopicId};
use crate::record::{Lifetime, Record};
use crate::state::{Channel, Messages, Progress, State, Topic};

/// The number of a channel that each topic has from the first hole on. It finishes nothing, so it
/// is where a channel whose creation was lost would stand.
const WITNESS: u64 = u64::MAX;

/// A topic or channel whose creation is lost. Its settings are the defaults.
#[derive(Debug, PartialEq, Eq)]
pub struct StandIn {
    pub namespace: Arc<str>,
    pub topic: Arc<str>,
    pub channel: Option<Arc<str>>,
    /// The name comes from bytes that may be damaged. Otherwise it is made up.
    pub has_old_name: bool,
}

pub(super) struct Salvage {
    state: State,
    now: Now,
    /// With no checkpoint: the index that the segments are good for. Earlier entries are only clues.
    segments_reach: Option<Index>,
    has_holes: bool,
    clues: Clues,
    stand_ins: Vec<StandIn>,
}

/// What entries that cannot be applied seem to say. It gives names, and tells what is lost; no message
/// is ever taken from it.
#[derive(Default)]
struct Clues {
    /// Each with its namespace and name.
    topics: BTreeMap<TopicId, (Arc<str>, Arc<str>)>,
    channels: BTreeMap<ChannelId, (Arc<str>, Lifetime)>,
    published: Vec<(TopicId, Range<Offset>)>,
}

impl Clues {
    fn gather(&mut self, bytes: &[u8]) {
        Record::each_in(bytes, |record| {
            match record.clone() {
                Record::CreateTopic { topic, namespace, name, .. } if topic != TopicId::NONE => {
                    self.topics.insert(topic, (namespace, name));
                }
                Record::CreateChannel { channel, name, lifetime } => {
                    // A durable one must not be taken for less because of a wrong bit.
                    let lifetime =
                        Some(lifetime).filter(|_| Lifetime::of_topic(&name).is_ephemeral());
                    self.channels.insert(channel, (name, lifetime.unwrap_or(Lifetime::Durable)));
                }
                Record::DeleteTopic { topic } => _ = self.topics.remove(&topic),
                Record::DeleteChannel { channel } => _ = self.channels.remove(&channel),
                Record::Publish { topic, first, run, .. } => {
                    self.published.push((topic, first..first + run.count()));
                }
                _ => {}
            }
            Some(())
        });
    }
}

impl Salvage {
    pub fn from_checkpoint(state: State, now: Now) -> Self {
        let (clues, stand_ins) = Default::default();
        Self { state, now, segments_reach: None, has_holes: false, clues, stand_ins }
    }

    /// Every channel that a segment knows of gets every message that the segments have.
    pub fn from_segments(mut tables: Vec<Contents>, now: Now) -> Self {
        tables.sort_by_key(|table| Reverse(table.index));
        let segments_reach = Some(tables.first().map(|table| table.index).unwrap_or_default());
        // Each topic's latest outline, and its extents by where they end.
        let mut topics = BTreeMap::<TopicId, (Vec<Record>, BTreeMap<Offset, Extent>)>::new();
        for (outline, extent) in tables.into_iter().flat_map(|table| table.extents) {
            let mut records = Vec::new();
            Record::each_in(&outline, |record| {
                records.push(record.clone());
                Some(())
            });
            let Some(&Record::CreateTopic { topic, .. }) = records.first() else { continue };
            let (_, extents) = topics.entry(topic).or_insert((records, BTreeMap::new()));
            // A later segment that overlaps it has taken over all that was needed.
            let next = extents.range(extent.offsets.start + 1..).next();
            if next.is_none_or(|(_, next)| next.offsets.start >= extent.offsets.end) {
                extents.insert(extent.offsets.end, extent);
            }
        }
        let mut state = State::default();
        // Of two topics with one name, the older was deleted.
        for (id, (outline, extents)) in topics.into_iter().rev() {
            rebuild(&mut state, id, &outline, extents.into_values().collect());
        }
        Self { segments_reach, has_holes: true, ..Self::from_checkpoint(state, now) }
    }

    /// `None` if the entry makes no sense, and no earlier hole explains that.
    pub fn replay(&mut self, index: Index, entry: &[u8]) -> Option<()> {
        if self.segments_reach.is_some_and(|reach| index <= reach) {
            self.clues.gather(entry);
            return Some(());
        }
        let mut fits = true;
        let decoded = Record::each_in(entry, |record| {
            if !self.has_holes && self.state.apply(record).is_none() {
                (fits, self.has_holes) = (false, true);
            }
            if self.has_holes {
                self.force(record);
            }
            Some(())
        });
        self.has_holes |= decoded.is_none();
        decoded.filter(|()| fits)
    }

    /// Passes over `count` entries, of which `remains` is left. Returns `count`.
    pub fn skip(&mut self, remains: &[u8], count: u64) -> u64 {
        self.has_holes = true;
        self.clues.gather(remains);
        count
    }

    pub fn finish(mut self) -> (State, Vec<StandIn>) {
        if !self.has_holes {
            return (self.state, self.stand_ins);
        }
        self.follow_clues();
        self.state.topics.values_mut().for_each(|topic| _ = topic.channels.remove(&WITNESS));
        let namespaces: BTreeSet<_> =
            self.state.topics.values().map(|t| t.namespace.clone()).collect();
        self.state
            .namespaces
            .extend(namespaces.into_iter().filter(|n| ![ROOT, STORES].contains(&&**n)));
        // Deliveries may have gone uncounted, as in a crash.
        self.state.bookmarks.remove(STOPPED);
        (self.state, self.stand_ins)
    }

    /// Makes what no later record has spoken of.
    fn follow_clues(&mut self) {
        for (id, (namespace, name)) in self.clues.topics.clone() {
            if !self.state.names(&namespace).contains_key(&name) {
                self.make_topic(id, ROOT, 0);
            }
        }
        for (id, (name, _)) in self.clues.channels.clone() {
            if self
                .state
                .topics
                .get(&id.topic)
                .is_some_and(|t| !t.channel_names.contains_key(&name))
            {
                self.make_channel(id);
            }
        }
        for (id, offsets) in std::mem::take(&mut self.clues.published) {
            if self.state.topics.get(&id).is_some_and(|t| t.messages.end() == offsets.start) {
                self.reach(id, offsets.end);
            }
        }
    }

    /// Applies a record, after whatever it shows must have come before.
    fn force(&mut self, record: &Record) -> Option<()> {
        let id = record.topic();
        match record {
            Record::CreateTopic { namespace, name, .. } => {
                self.clues.topics.remove(&id);
                if let Some(&topic) = self.state.names(namespace).get(name).filter(|&&old| old < id)
                {
                    self.state.apply(&Record::DeleteTopic { topic });
                }
            }
            Record::DeleteTopic { .. } => _ = self.clues.topics.remove(&id),
            Record::DeleteChannel { channel } => _ = self.clues.channels.remove(channel),
            Record::Binding { namespace, binding, present: true } => match &binding.destination {
                Destination::Exchange(name) => _ = self.state.exchanges(namespace)?.spec(name)?,
                Destination::Queue(_) => {
                    self.make_topic(id, namespace, 0);
                    self.state.topics.get(&id).filter(|topic| topic.namespace == *namespace)?;
                }
            },
            Record::Binding { .. } => {}
            _ if id == TopicId::NONE => {}
            _ => self.prepare_topic(record)?,
        }
        self.state.apply(record)
    }

    fn prepare_topic(&mut self, record: &Record) -> Option<()> {
        let (id, (channel, end)) = (record.topic(), presumes(record));
        // With no checkpoint, what came before is not known to have been needed.
        self.make_topic(id, ROOT, if self.segments_reach.is_some() { end } else { 0 });
        self.add_witness(id)?;
        self.reach(id, end)?;
        if let Record::CreateChannel { channel, name, .. } = record {
            self.clues.channels.remove(channel);
            let old = self.state.topics.get(&id)?.channel_names.get(name);
            if let Some(&number) = old.filter(|&&old| old < channel.number) {
                self.state
                    .apply(&Record::DeleteChannel { channel: ChannelId { topic: id, number } });
            }
        }
        if let Some(channel) = channel {
            self.make_channel(channel);
            if self.state.channel(channel)?.progress.end() < end {
                self.state.apply(&Record::PauseTopic { topic: id, paused: false });
            }
        }
        Some(())
    }

    fn reach(&mut self, id: TopicId, end: Offset) -> Option<()> {
        let topic = self.state.topics.get(&id)?;
        let oldest =
            topic.channels.get(&WITNESS).and_then(|c| c.progress.unfinished(0..end).next());
        let from =
            oldest.map_or(topic.kept_from(), |(offsets, _)| offsets.start.min(topic.kept_from()));
        let is_possible = end <= MAX_OFFSET
            && end.saturating_sub(from) <= MAX_BACKLOG
            && topic.first_id.checked_add(end).is_some();
        is_possible.then(|| self.state.change(id, |topic| topic.skip_to(end)))?
    }

    fn add_witness(&mut self, id: TopicId) -> Option<()> {
        let topic = self.state.topics.get_mut(&id)?;
        if !topic.channels.contains_key(&WITNESS) {
            // It is shown the topic's own backlog without taking it.
            let witness =
                Channel::new("".into(), Lifetime::Watcher, Progress::starting_at(topic.held_from));
            topic.channels.insert(WITNESS, witness);
            topic.skip_to(0);
        }
        Some(())
    }

    /// Makes a stand-in whose messages begin at `start`, unless the topic is there.
    fn make_topic(&mut self, id: TopicId, namespace: &str, start: Offset) {
        if self.state.topics.contains_key(&id) {
            return;
        }
        let is_free = |(namespace, name): &(Arc<str>, Arc<str>)| {
            !self.state.names(namespace).contains_key(name)
        };
        let old = self.clues.topics.remove(&id).filter(is_free);
        let has_old_name = old.is_some();
        let mut made_up = made_up_names(id.0).map(|name| (namespace.into(), name));
        let Some((namespace, name)) = old.or_else(|| made_up.find(is_free)) else { return };
        let first_id = ids::serial_at(self.now.unix_nanos()).max(self.state.retired_serial);
        let mut topic = Topic::new(namespace.clone(), name.clone(), Lifetime::Durable, first_id);
        topic.held_from = start.min(MAX_OFFSET);
        topic.messages.skip_to(topic.held_from);
        self.state.add(id, topic);
        self.stand_ins.push(StandIn { namespace, topic: name, channel: None, has_old_name });
    }

    fn make_channel(&mut self, id: ChannelId) -> Option<()> {
        self.add_witness(id.topic)?;
        let topic = self.state.topics.get_mut(&id.topic)?;
        if topic.channels.contains_key(&id.number) {
            return Some(());
        }
        let is_free = |name: &Arc<str>| !topic.channel_names.contains_key(name);
        let old = self.clues.channels.remove(&id).filter(|(name, _)| is_free(name));
        let has_old_name = old.is_some();
        let made_up = || Some((made_up_names(id.number).find(is_free)?, Lifetime::Durable));
        let (name, lifetime) = old.or_else(made_up)?;
        let progress = topic.channels.get(&WITNESS)?.progress.clone();
        topic.add_channel(id.number, Channel::new(name.clone(), lifetime, progress));
        topic.skip_to(0);
        self.state.last_number = self.state.last_number.max(id.number);
        let (namespace, topic) = (topic.namespace.clone(), topic.name.clone());
        self.stand_ins.push(StandIn { namespace, topic, channel: Some(name), has_old_name });
        Some(())
    }
}

fn made_up_names(number: u64) -> impl Iterator<Item = Arc<str>> {
    (number..).map(|number| format!("recovered-{number}").into())
}

/// The channel that a record takes to be there, and how far it takes its topic to reach.
fn presumes(record: &Record) -> (Option<ChannelId>, Offset) {
    match record {
        Record::Publish { first, .. } => (None, *first),
        Record::Trim { below, .. } | Record::Forget { below, .. } => (None, *below),
        Record::Mark { channel, offsets, .. }
        | Record::Finish { channel, offsets }
        | Record::Private { channel, offsets, .. } => (Some(*channel), offsets.end),
        Record::PauseChannel { channel, .. }
        | Record::RuleChannel { channel, .. }
        | Record::LimitChannel { channel, .. }
        | Record::DeadIn { channel, .. } => (Some(*channel), 0),
        _ => (None, 0),
    }
}

/// Makes a topic from its outline, holding `extents`.
fn rebuild(
    state: &mut State,
    id: TopicId,
    outline: &[Record],
    extents: Arc<[Extent]>,
) -> Option<()> {
    let (start, end) = (extents.first()?.offsets.start, extents.last()?.offsets.end);
    let (Record::CreateTopic { first_id, .. }, rest) = outline.split_first()? else { return None };
    if end > MAX_OFFSET || end - start > MAX_BACKLOG || first_id.checked_add(end).is_none() {
        return None;
    }
    state.apply(outline.first()?)?;
    state.change(id, |topic| {
        // Paused, so that the first channel does not take the backlog for itself.
        (topic.paused, topic.held_from) = (true, start);
        topic.messages = Messages::restored(extents, end);
    });
    for record in rest.iter().filter(|record| record.topic() == id) {
        state.apply(record);
    }
    state.apply(&Record::PauseTopic { topic: id, paused: false })
}
