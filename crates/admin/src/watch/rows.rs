//! Queues and nodes as the API shows them.

use serde::{Serialize, Serializer};
use serde_json::json;
use weirmq_access::Right;

use super::Viewer;
use super::board::Row;
use super::history::{DEPTH, Range};
use super::queue::{Figures, Status};
use super::sample::{Kind, NodeFacts};
use crate::api::list::{self, Field};

/// Every so many points of the finest history make a sparkline.
const TREND_STRIDE: usize = 5;

/// Cheap to make, since a list makes one for every queue and writes out only a page of them.
pub struct QueueRow<'a> {
    pub row: Row<'a>,
    /// Its own, or those of its part on one node.
    pub figures: &'a Figures,
    pub viewer: &'a Viewer,
    pub now_ms: u64,
}

#[derive(Serialize)]
pub struct NodeRow<'a> {
    #[serde(flatten)]
    pub facts: &'a NodeFacts,
    #[serde(flatten)]
    pub figures: Figures,
    pub topics: u64,
}

impl Serialize for QueueRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Shown<'a> {
            namespace: &'a str,
            topic: &'a str,
            channel: Option<&'a str>,
            kind: Kind,
            status: Status,
            stalled_ms: u64,
            /// The node, if it is on several.
            stalled_on: Option<&'a str>,
            channels: u64,
            #[serde(flatten)]
            figures: &'a Figures,
            trend: Vec<Option<f32>>,
            may: serde_json::Value,
        }
        let Row { namespace, topic, channel, queue, channels } = self.row;
        let points = queue.history.iter().flat_map(|all| all.read(Range::Minutes, self.now_ms));
        let points = points.skip(TREND_STRIDE - 1).step_by(TREND_STRIDE);
        let may = |right| self.viewer.may(right, namespace, topic);
        let stalled = queue.slowest().filter(|part| part.stalled_ms > 0);
        let shown = Shown {
            namespace,
            topic,
            channel,
            kind: queue.kind,
            status: queue.status,
            stalled_ms: stalled.map_or(0, |part| part.stalled_ms),
            stalled_on: stalled.filter(|_| queue.parts.len() > 1).map(|part| &*part.node),
            channels,
            figures: self.figures,
            trend: points.map(|point| Some(point?[DEPTH])).collect(),
            may: json!({ "write": may(Right::Write), "admin": may(Right::Admin) }),
        };
        shown.serialize(serializer)
    }
}

impl Field for Status {
    fn key(&self) -> list::Key<'_> {
        list::Key::Number(*self as i128)
    }
}

/// The names of the fields to sort by, those of [`Figures`] last.
macro_rules! with_figures {
    ($($own:literal),+) => {
        &[$($own,)+ "depth", "in_flight", "delayed", "dead", "kept", "consumers", "oldest_age_ms",
            "in_rate", "out_rate", "retry_rate", "message_count"]
    };
}

fn figure(Figures { levels, rates, message_count }: &Figures, place: usize) -> &dyn Field {
    let all: [&dyn Field; 11] = [
        &levels.depth,
        &levels.in_flight,
        &levels.delayed,
        &levels.dead,
        &levels.kept,
        &levels.consumers,
        &levels.oldest_age_ms,
        &rates.in_rate,
        &rates.out_rate,
        &rates.retry_rate,
        message_count,
    ];
    all[place]
}

impl list::Row for QueueRow<'_> {
    const FIELDS: &'static [&'static str] =
        with_figures!("topic", "channel", "severity", "channels");

    fn field(&self, place: usize) -> &dyn Field {
        let Row { topic, channel, queue, channels, .. } = &self.row;
        let own: [&dyn Field; 4] = [topic, channel, &queue.status, channels];
        own.get(place).copied().unwrap_or_else(|| figure(self.figures, place - own.len()))
    }

    fn has_name(&self, found: impl Fn(&str) -> bool) -> bool {
        found(self.row.topic) || self.row.channel.is_some_and(found)
    }
}

impl list::Row for NodeRow<'_> {
    const FIELDS: &'static [&'static str] = with_figures!("address", "hostname", "topics");

    fn field(&self, place: usize) -> &dyn Field {
        let own: [&dyn Field; 3] = [&self.facts.address, &self.facts.hostname, &self.topics];
        own.get(place).copied().unwrap_or_else(|| figure(&self.figures, place - own.len()))
    }

    fn has_name(&self, found: impl Fn(&str) -> bool) -> bool {
        found(&self.facts.address) || found(&self.facts.hostname)
    }
}
