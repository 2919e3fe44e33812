//! Every queue as of the last sample. It is told the time and does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use weirmq_engine::ROOT;

use super::history::{self, History, Point};
use super::queue::{Figures, Part, Queue, Status};
use super::sample::{Counts, Kind, Levels, NodeFacts, Reading, Sample, TopicReading};

/// Queues with a history, of about 20 KiB each. As many again may have one for being in trouble or
/// being looked at.
const MOST_CHARTED: usize = 1000;
/// Samples for which a queue's history outlasts the silence of the nodes that had it.
const GRACE: u64 = 300;

#[derive(Default)]
pub struct Topic {
    pub queue: Queue,
    pub channels: BTreeMap<Arc<str>, Queue>,
}

#[derive(Default)]
pub struct Board {
    /// By namespace and name.
    topics: BTreeMap<(Arc<str>, Arc<str>), Topic>,
    pub nodes: Vec<NodeFacts>,
    pub warnings: Vec<String>,
    pub totals: History,
    /// When rates were last worked out, in Unix milliseconds.
    pub ticked_at: u64,
    samples: u64,
    charted: usize,
}

/// A topic or a channel, with its names.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub namespace: &'a str,
    pub topic: &'a str,
    pub channel: Option<&'a str>,
    pub queue: &'a Queue,
    /// A topic's.
    pub channels: u64,
}

impl Board {
    /// Takes in how things stand. Rates and history wait for [`Self::tick`].
    pub fn update(&mut self, sample: Sample) {
        self.samples += 1;
        let seen = self.samples;
        for topic in self.topics.values_mut() {
            topic.queue.held = 0;
        }
        let mut nodes = Vec::new();
        for node in sample.nodes {
            // What a node had counted before it was first seen did not happen just now.
            let was_here = |old: &NodeFacts| old.address == node.facts.address && old.reachable;
            let from = Origin {
                node: &node.facts.address,
                is_known: self.nodes.iter().any(was_here),
                seen,
            };
            node.topics.into_iter().for_each(|topic| self.update_topic(topic, &from));
            nodes.push(node.facts);
        }
        let root: Arc<str> = ROOT.into();
        for name in sample.names {
            let queue = &mut self.topics.entry((root.clone(), name)).or_default().queue;
            if queue.seen != seen {
                (queue.kind, queue.seen) = (Kind::Topic, seen);
            }
        }
        (self.nodes, self.warnings) = (nodes, sample.warnings);

        let grace = if self.warnings.is_empty() { 0 } else { GRACE };
        let keep = |queue: &mut Queue| {
            queue.parts.retain(|part| part.seen == seen);
            queue.total();
            seen - queue.seen <= grace
        };
        self.topics.retain(|_, topic| {
            topic.channels.retain(|_, channel| keep(channel));
            let is_kept = keep(&mut topic.queue);
            topic.judge();
            is_kept
        });
    }

    fn update_topic(&mut self, reading: TopicReading, from: &Origin<'_>) {
        let TopicReading { namespace, kind, own, channels } = reading;
        let topic = self.topics.entry((namespace, own.name)).or_default();
        let (mut levels, mut below) = (own.levels, Counts::default());
        for Reading { name, levels: of_channel, counts } in channels {
            let (_, step) =
                from.update(topic.channels.entry(name).or_default(), of_channel, counts);
            levels.add(&of_channel);
            below.add(&Counts { received: 0, ..step });
        }
        if topic.queue.seen != from.seen || kind != Kind::Topic {
            topic.queue.kind = kind;
        }
        topic.queue.held = topic.queue.held.saturating_add(own.levels.depth);
        from.update(&mut topic.queue, levels, own.counts).0.recent.add(&below);
    }

    /// Works out rates over the last `elapsed_ms`, and adds a point to each history.
    pub fn tick(&mut self, now_ms: u64, elapsed_ms: u64) {
        let (mut total, mut charted) = (Point::default(), 0);
        let (mut taken, ticked_at, seen) = (self.charted, self.ticked_at, self.samples);
        let mut tick = |queue: &mut Queue| {
            let point = queue.tick(elapsed_ms.max(1));
            let is_quiet = point == Point::default();
            let most = MOST_CHARTED * if queue.status.is_problem() { 2 } else { 1 };
            if !is_quiet && queue.history.is_none() && taken < most {
                queue.start_history(ticked_at);
                taken += 1;
            }
            queue.quiet_since = is_quiet.then(|| queue.quiet_since.unwrap_or(now_ms));
            // By then it would be all zeros.
            if queue.quiet_since.is_some_and(|since| now_ms.saturating_sub(since) > 86_400_000) {
                queue.history = None;
            }
            if let Some(history) = &mut queue.history {
                charted += 1;
                if queue.seen == seen {
                    history.record(now_ms, point);
                }
            }
            point
        };
        for topic in self.topics.values_mut() {
            let mut point = tick(&mut topic.queue);
            // One old dead letter would hide the age of everything else.
            if topic.queue.kind == Kind::DeadLetters {
                point[history::OLDEST_AGE] = 0.0;
            }
            history::add(&mut total, &point);
            topic.channels.values_mut().for_each(|channel| _ = tick(channel));
            topic.judge();
        }
        if self.nodes.iter().any(|node| node.reachable) {
            self.totals.record(now_ms, total);
        }
        (self.ticked_at, self.charted) = (now_ms, charted);
    }

    /// Gives a queue that somebody is looking at a history from now on, if there is room.
    pub fn chart(&mut self, namespace: &str, topic: &str, channel: Option<&str>) {
        let Some(topic) = self.topics.get_mut(&(namespace.into(), topic.into())) else { return };
        let queue = match channel {
            Some(name) => topic.channels.get_mut(name),
            None => Some(&mut topic.queue),
        };
        if let Some(queue) = queue.filter(|queue| queue.history.is_none())
            && self.charted < 2 * MOST_CHARTED
        {
            queue.start_history(self.ticked_at);
            self.charted += 1;
        }
    }

    pub fn has_sample(&self) -> bool {
        self.samples > 0
    }

    /// Each topic that is there now, in order, and its channels.
    pub fn topics(&self) -> impl Iterator<Item = (Row<'_>, impl Iterator<Item = Row<'_>>)> {
        self.topics.iter().filter_map(|(key, topic)| self.rows(key, topic))
    }

    pub fn find(&self, namespace: &str, topic: &str, channel: Option<&str>) -> Option<Row<'_>> {
        let (key, topic) = self.topics.get_key_value(&(namespace.into(), topic.into()))?;
        let (row, channels) = self.rows(key, topic)?;
        [row].into_iter().chain(channels).find(|row| row.channel == channel)
    }

    fn rows<'a>(
        &self,
        (namespace, name): &'a (Arc<str>, Arc<str>),
        topic: &'a Topic,
    ) -> Option<(Row<'a>, impl Iterator<Item = Row<'a>> + use<'a>)> {
        let (seen, queue) = (self.samples, &topic.queue);
        let row = Row { namespace, topic: name, channel: None, queue, channels: 0 };
        let channels = topic.channels.iter().filter(move |(_, queue)| queue.seen == seen);
        let channels = channels.map(move |(name, queue)| Row { channel: Some(name), queue, ..row });
        (queue.seen == seen)
            .then(|| (Row { channels: channels.clone().count() as u64, ..row }, channels))
    }
}

impl Topic {
    /// A topic is as bad as its worst channel. That one of them is paused does not show.
    fn judge(&mut self) {
        let of_dead_letters = self.queue.kind == Kind::DeadLetters;
        self.queue.status = self.queue.judge(of_dead_letters);
        for channel in self.channels.values_mut() {
            channel.status = channel.judge(of_dead_letters);
            if channel.status != Status::Paused {
                self.queue.status = self.queue.status.max(channel.status);
            }
        }
    }
}

impl Queue {
    fn start_history(&mut self, now_ms: u64) {
        let quiet = self.quiet_since.map(|since| History::quiet(since, now_ms));
        self.history = Some(Box::new(quiet.unwrap_or_default()));
    }
}

/// Where a reading comes from.
struct Origin<'a> {
    node: &'a Arc<str>,
    is_known: bool,
    seen: u64,
}

impl Origin<'_> {
    /// Returns this node's part of the queue, and what has happened there since its last reading.
    fn update<'q>(
        &self,
        queue: &'q mut Queue,
        levels: Levels,
        counts: Counts,
    ) -> (&'q mut Part, Counts) {
        queue.seen = self.seen;
        let index = queue.parts.iter().position(|part| part.node == *self.node);
        let index = index.unwrap_or_else(|| {
            queue.parts.reserve_exact(1);
            queue.parts.push(Part {
                node: self.node.clone(),
                figures: Figures::default(),
                counts: if self.is_known { Counts::default() } else { counts },
                recent: Counts::default(),
                stalled_ms: 0,
                seen: 0,
            });
            queue.parts.len() - 1
        });
        let part = &mut queue.parts[index];
        let step = part.counts.advance(counts);
        part.recent.add(&step);
        (part.figures.levels, part.figures.message_count) =
            (levels, counts.received.max(0).unsigned_abs());
        part.seen = self.seen;
        (part, step)
    }
}

#[cfg(test)]
mod tests;
