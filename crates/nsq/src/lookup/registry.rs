//! What a lookupd knows: which producers (nodes) have which topics and channels. It is told the
//! time, and does no I/O.
//!
//! Invariant: a producer of a channel is a producer of its topic.

use std::collections::btree_map::Range;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use weirmq_wire::nsq::is_ephemeral;

use super::{Identity, LookupTimes};

/// One connection from a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ProducerId(u64);

impl ProducerId {
    /// The node that this lookupd is built into. It needs no pings.
    pub const OWN: Self = Self(0);
}

/// A producer, as consumers are told of it.
#[derive(Debug, Serialize)]
pub(super) struct Listing {
    pub remote_address: String,
    #[serde(flatten)]
    pub identity: Identity,
    /// The above, written once instead of for every lookup.
    #[serde(skip)]
    pub json: Vec<u8>,
}

struct Producer {
    listing: Arc<Listing>,
    pinged: Instant,
    topics: BTreeSet<Arc<str>>,
}

#[derive(Default)]
struct Topic {
    /// Each with the time of its tombstone.
    producers: BTreeMap<ProducerId, Option<Instant>>,
    channels: BTreeMap<Arc<str>, Channel>,
    disowned: bool,
}

#[derive(Default)]
struct Channel {
    producers: BTreeSet<ProducerId>,
    disowned: bool,
}

/// Names outlive their producers, so that a new node gets the channels of one that is down. Not so
/// a name that the lookupd's own node has deleted: remembering it would bring it back.
fn goes_with_last_producer(name: &str, disowned: bool) -> bool {
    disowned || is_ephemeral(name)
}

/// The topics that a request means. As in nsqlookupd, `*` is all of them.
fn meant_by(topic: &str) -> (Bound<&str>, Bound<&str>) {
    let bound = if topic == "*" { Bound::Unbounded } else { Bound::Included(topic) };
    (bound, bound)
}

/// One producer under one name, for `/debug`.
pub(super) struct Registration {
    pub listing: Arc<Listing>,
    pub pinged: Instant,
    pub tombstoned: Option<Instant>,
}

pub(super) struct Registry {
    times: LookupTimes,
    producers: BTreeMap<ProducerId, Producer>,
    topics: BTreeMap<Arc<str>, Topic>,
    last_id: u64,
}

impl Registry {
    pub fn new(times: LookupTimes) -> Self {
        Self { times, producers: BTreeMap::new(), topics: BTreeMap::new(), last_id: 0 }
    }

    pub fn inactive_timeout(&self) -> Duration {
        self.times.inactive_producer_timeout
    }

    pub fn next_id(&mut self) -> ProducerId {
        self.last_id += 1;
        ProducerId(self.last_id)
    }

    pub fn join(&mut self, id: ProducerId, from: String, identity: Identity, now: Instant) {
        let mut listing = Listing { remote_address: from, identity, json: Vec::new() };
        listing.json = serde_json::to_vec(&listing).expect("strings and numbers always serialize");
        let producer = Producer { listing: listing.into(), pinged: now, topics: BTreeSet::new() };
        self.producers.insert(id, producer);
    }

    pub fn leave(&mut self, id: ProducerId) {
        let topics = self.producers.remove(&id).into_iter().flat_map(|producer| producer.topics);
        topics.for_each(|topic| self.unregister(id, &topic, None));
    }

    pub fn ping(&mut self, id: ProducerId, now: Instant) {
        if let Some(producer) = self.producers.get_mut(&id) {
            producer.pinged = now;
        }
    }

    /// A channel registers its topic too.
    pub fn register(&mut self, id: ProducerId, topic: &str, channel: Option<&str>) {
        let Some(producer) = self.producers.get_mut(&id) else { return };
        let known = self.topics.get_key_value(topic).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| topic.into());
        producer.topics.insert(name.clone());
        let topic = self.topics.entry(name).or_default();
        topic.producers.entry(id).or_default();
        topic.disowned &= id != ProducerId::OWN;
        if let Some(channel) = channel {
            let channel = topic.channels.entry(channel.into()).or_default();
            channel.producers.insert(id);
            channel.disowned &= id != ProducerId::OWN;
        }
    }

    /// With no `channel`, withdraws from the topic and all its channels.
    pub fn unregister(&mut self, id: ProducerId, name: &str, channel: Option<&str>) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        let withdraw = |name: &str, channel: &mut Channel| {
            channel.producers.remove(&id);
            channel.disowned |= id == ProducerId::OWN;
            channel.producers.is_empty() && goes_with_last_producer(name, channel.disowned)
        };
        if let Some(name) = channel {
            if topic.channels.get_mut(name).is_some_and(|channel| withdraw(name, channel)) {
                topic.channels.remove(name);
            }
            return;
        }
        topic.channels.retain(|name, c| !(c.producers.contains(&id) && withdraw(name, c)));
        topic.producers.remove(&id);
        topic.disowned |= id == ProducerId::OWN;
        if topic.producers.is_empty() && goes_with_last_producer(name, topic.disowned) {
            self.topics.remove(name);
        }
        if let Some(producer) = self.producers.get_mut(&id) {
            producer.topics.remove(name);
        }
    }

    /// Makes names known that no producer need have.
    pub fn create(&mut self, topic: &str, channel: Option<&str>) {
        let topic = self.topics.entry(topic.into()).or_default();
        topic.disowned = false;
        if let Some(channel) = channel {
            topic.channels.entry(channel.into()).or_default().disowned = false;
        }
    }

    pub fn delete_topic(&mut self, topic: &str) {
        let names: Vec<_> = self.matching(topic).map(|(name, _)| name.clone()).collect();
        for name in names {
            for id in self.topics.remove(&name).iter().flat_map(|topic| topic.producers.keys()) {
                if let Some(producer) = self.producers.get_mut(id) {
                    producer.topics.remove(&name);
                }
            }
        }
    }

    /// Says whether there was such a channel.
    pub fn delete_channel(&mut self, topic: &str, channel: &str) -> bool {
        self.topics.get_mut(topic).and_then(|topic| topic.channels.remove(channel)).is_some()
    }

    /// `node` is a broadcast address, a colon and an HTTP port.
    pub fn tombstone(&mut self, topic: &str, node: &str, now: Instant) {
        let Some((host, port)) = node.rsplit_once(':') else { return };
        let topics = self.topics.range_mut::<str, _>(meant_by(topic));
        for (id, tombstone) in topics.flat_map(|(_, topic)| &mut topic.producers) {
            let identity = &self.producers[id].listing.identity;
            if identity.broadcast_address.trim_matches(['[', ']']) == host.trim_matches(['[', ']'])
                && port.parse() == Ok(identity.http_port)
            {
                *tombstone = Some(now);
            }
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.keys()
    }

    pub fn channels(&self, topic: &str) -> impl Iterator<Item = &Arc<str>> {
        self.matching(topic).flat_map(|(_, topic)| topic.channels.keys())
    }

    /// The producers that a topic's consumers should connect to; `None` if it is unknown.
    pub fn lookup(&self, topic: &str, now: Instant) -> Option<impl Iterator<Item = &Listing>> {
        let mut topics = self.matching(topic).peekable();
        topics.peek()?;
        let producers = topics.flat_map(|(_, topic)| &topic.producers);
        let shown = producers.filter(|&(_, &tombstone)| !self.hides(tombstone, now));
        let mut ids: Vec<_> = shown.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids.dedup();
        Some(ids.into_iter().filter_map(move |id| {
            let producer = &self.producers[&id];
            self.is_active(id, producer, now).then_some(&*producer.listing)
        }))
    }

    /// The active producers, each with its topics and whether it is tombstoned there.
    pub fn nodes(
        &self,
        now: Instant,
    ) -> impl Iterator<Item = (&Arc<Listing>, impl Iterator<Item = (&Arc<str>, bool)>)> {
        let active = self.producers.iter().filter(move |&(&id, p)| self.is_active(id, p, now));
        active.map(move |(id, producer)| {
            let hidden = move |name| self.hides(self.topics[name].producers[id], now);
            (&producer.listing, producer.topics.iter().map(move |name| (name, hidden(name))))
        })
    }

    /// Every name that has producers, as `category:topic:channel`.
    pub fn registrations(&self) -> BTreeMap<String, Vec<Registration>> {
        let entry = |id: &ProducerId, tombstoned| {
            let Producer { listing, pinged, .. } = &self.producers[id];
            Registration { listing: listing.clone(), pinged: *pinged, tombstoned }
        };
        let mut all = BTreeMap::<_, Vec<_>>::new();
        all.insert("client::".into(), self.producers.keys().map(|id| entry(id, None)).collect());
        for (name, topic) in &self.topics {
            let entries = topic.producers.iter().map(|(id, &tombstone)| entry(id, tombstone));
            all.insert(format!("topic:{name}:"), entries.collect());
            for (channel, Channel { producers, .. }) in &topic.channels {
                let entries = producers.iter().map(|id| entry(id, None));
                all.insert(format!("channel:{name}:{channel}"), entries.collect());
            }
        }
        all.retain(|_, entries| !entries.is_empty());
        all
    }

    fn matching(&self, topic: &str) -> Range<'_, Arc<str>, Topic> {
        self.topics.range::<str, _>(meant_by(topic))
    }

    fn is_active(&self, id: ProducerId, producer: &Producer, now: Instant) -> bool {
        match id {
            // It may be on a unix socket, where no consumer would find it.
            ProducerId::OWN => producer.listing.identity.tcp_port > 0,
            _ => now.duration_since(producer.pinged) <= self.times.inactive_producer_timeout,
        }
    }

    fn hides(&self, tombstone: Option<Instant>, now: Instant) -> bool {
        tombstone.is_some_and(|set| now.duration_since(set) < self.times.tombstone_lifetime)
    }
}
