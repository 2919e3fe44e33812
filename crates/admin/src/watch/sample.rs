//! One look at every queue, in the same form from Weir's engine and from nsqd.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weirmq_engine::{ChannelStats, STORES, TopicStats};

#[derive(Default)]
pub struct Sample {
    pub nodes: Vec<NodeSample>,
    /// Topics that a lookupd knows of, whether or not a node has them.
    pub names: Vec<Arc<str>>,
    pub warnings: Vec<String>,
}

pub struct NodeSample {
    pub facts: NodeFacts,
    pub topics: Vec<TopicReading>,
}

#[derive(Clone, Default, Serialize)]
pub struct NodeFacts {
    pub address: Arc<str>,
    pub hostname: String,
    pub tcp_port: i32,
    pub version: String,
    pub weir_version: Option<String>,
    pub out_of_date: bool,
    /// Not so for one that has only registered with this node's lookupd.
    pub watched: bool,
    pub reachable: bool,
    /// Whether Weir's own API is within reach.
    pub weir: bool,
    /// `OK`, or what is wrong.
    pub health: String,
    pub started_at: Option<u64>,
    pub tombstoned: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Channel,
    Topic,
    Stream,
    Store,
    /// A topic that dead letters have gone to and nobody consumes. They are expected to wait.
    DeadLetters,
}

/// What a Weir node tells `weir admin`.
#[derive(Deserialize, Serialize)]
pub struct Readings {
    pub health: String,
    pub topics: Vec<TopicReading>,
}

#[derive(Deserialize, Serialize)]
pub struct TopicReading {
    pub namespace: Arc<str>,
    pub kind: Kind,
    /// Of what the topic holds itself, without its channels.
    pub own: Reading,
    pub channels: Vec<Reading>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Reading {
    pub name: Arc<str>,
    pub levels: Levels,
    pub counts: Counts,
}

/// How things stand.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Levels {
    pub paused: bool,
    pub depth: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub dead: u64,
    /// A stream's or store's messages, for which nobody need be waiting.
    pub kept: u64,
    pub consumers: u64,
    pub oldest_age_ms: Option<u64>,
    pub most_attempts: u32,
}

/// What has happened, since some moment.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Counts {
    pub received: i64,
    /// For nsqd, all that has left. It starts below 0 if there was a backlog on disk.
    pub finished: i64,
    pub retried: i64,
}

impl NodeFacts {
    pub fn complaint(&self) -> Option<String> {
        let why = self.health.trim_start_matches("NOK - ");
        (why != "OK").then(|| format!("{} is unhealthy: {why}", self.address))
    }
}

impl Levels {
    /// Leaves `paused` alone: a channel's does not make its topic so.
    pub fn add(&mut self, other: &Self) {
        self.depth = self.depth.saturating_add(other.depth);
        self.in_flight = self.in_flight.saturating_add(other.in_flight);
        self.delayed = self.delayed.saturating_add(other.delayed);
        self.dead = self.dead.saturating_add(other.dead);
        self.kept = self.kept.saturating_add(other.kept);
        self.consumers = self.consumers.saturating_add(other.consumers);
        self.oldest_age_ms = self.oldest_age_ms.max(other.oldest_age_ms);
        self.most_attempts = self.most_attempts.max(other.most_attempts);
    }
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.received = self.received.saturating_add(other.received);
        self.finished = self.finished.saturating_add(other.finished);
        self.retried = self.retried.saturating_add(other.retried);
    }

    /// Moves on to `now` and returns the step. Counts that have started again give none.
    pub fn advance(&mut self, now: Self) -> Self {
        if now.received < self.received || now.retried < self.retried {
            *self = now;
        }
        // nsqd reads its figures one after another, so what has left may seem to fall.
        let now = Self { finished: now.finished.max(self.finished), ..now };
        let before = std::mem::replace(self, now);
        Self {
            received: now.received.saturating_sub(before.received),
            finished: now.finished.saturating_sub(before.finished),
            retried: now.retried.saturating_sub(before.retried),
        }
    }
}

impl TopicReading {
    pub fn has_messages(&self) -> bool {
        let mut all = self.channels.iter().chain([&self.own]).map(|reading| reading.levels);
        all.any(|levels| levels.depth > 0 || levels.in_flight > 0 || levels.delayed > 0)
    }

    pub fn of(topic: TopicStats, has_dead_letters: bool, now_ms: u64) -> Self {
        let age = |nanos: Option<u64>| nanos.map(|at| now_ms.saturating_sub(at / 1_000_000));
        let kind = match &topic {
            topic if &*topic.namespace == STORES => Kind::Store,
            topic if topic.is_stream => Kind::Stream,
            topic if has_dead_letters && topic.channels.iter().all(|c| c.consumers.is_empty()) => {
                Kind::DeadLetters
            }
            _ => Kind::Topic,
        };
        let paused = Levels { paused: topic.paused, ..Levels::default() };
        let levels = match kind {
            Kind::Store | Kind::Stream => {
                Levels { kept: topic.kept.end.saturating_sub(topic.kept.start), ..paused }
            }
            _ => Levels { depth: topic.depth, oldest_age_ms: age(topic.oldest), ..paused },
        };
        let channel = |channel: ChannelStats| Reading {
            levels: Levels {
                paused: channel.paused,
                depth: channel.depth,
                in_flight: channel.in_flight,
                delayed: channel.delayed,
                dead: channel.dead,
                kept: 0,
                consumers: channel.consumers.len() as u64,
                oldest_age_ms: age(channel.oldest),
                most_attempts: channel.most_attempts,
            },
            counts: Counts {
                received: channel.message_count as i64,
                finished: channel.finished_count as i64,
                retried: (channel.requeue_count + channel.timeout_count) as i64,
            },
            name: channel.name,
        };
        let counts = Counts { received: topic.message_count as i64, ..Counts::default() };
        Self {
            namespace: topic.namespace,
            kind,
            own: Reading { name: topic.name, levels, counts },
            channels: topic.channels.into_iter().map(channel).collect(),
        }
    }
}
