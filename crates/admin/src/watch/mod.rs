//! Samples every queue every few seconds, whether or not anybody is looking, for rates, charts and
//! a verdict on each. The pages read the last sample, so an open dashboard costs the engine nothing.

mod api;
mod board;
mod history;
mod queue;
mod rows;
pub mod sample;
mod viewer;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use api::answer;
use board::Board;
use parking_lot::Mutex;
use sample::{NodeFacts, NodeSample, Readings, Sample, TopicReading};
pub use viewer::Viewer;
use weirmq_engine::Broker;

use crate::NsqNode;
use crate::api::topics::survey;
use crate::cluster::{Caller, Cluster};

pub const PREFIX: &str = "/api/v1/watch/";

const PERIOD: Duration = Duration::from_secs(2);
/// A node with very many queues samples them less often, to spend this share of its time on it.
const SHARE_OF_TIME: u32 = 200;
const LONGEST_PERIOD: Duration = Duration::from_secs(10);

pub enum Source {
    Own { broker: Broker, nsq: Arc<dyn NsqNode>, started_at: u64 },
    Cluster(Arc<Cluster>, Caller),
}

pub struct Watch {
    source: Source,
    board: Mutex<Board>,
    /// When the last sample was begun. Whoever holds it is taking one.
    sampling: tokio::sync::Mutex<Option<Instant>>,
}

pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Watch {
    pub fn new(source: Source) -> Self {
        Self { source, board: Mutex::default(), sampling: tokio::sync::Mutex::default() }
    }

    /// Never returns.
    pub async fn run(&self) {
        let mut ticked = None::<Instant>;
        loop {
            let began = Instant::now();
            self.refresh().await;
            let elapsed = ticked.replace(began).map_or(PERIOD, |before| began - before);
            self.board.lock().tick(unix_ms(), elapsed.as_millis() as u64);
            let period = match self.source {
                Source::Own { .. } => began.elapsed() * SHARE_OF_TIME,
                Source::Cluster(..) => began.elapsed() * 4,
            };
            tokio::time::sleep_until((began + period.clamp(PERIOD, LONGEST_PERIOD)).into()).await;
        }
    }

    /// Brings the board up to date. Callers that come together share one sample.
    pub async fn refresh(&self) {
        let asked = Instant::now();
        let mut last = self.sampling.lock().await;
        if last.is_none_or(|began| began <= asked) {
            let (began, sample) = (Instant::now(), self.source.sample().await);
            self.board.lock().update(sample);
            *last = Some(began);
        }
    }

    /// The nodes that the last sample missed.
    pub fn unreachable(&self) -> Vec<Arc<str>> {
        let board = self.board.lock();
        board.nodes.iter().filter(|node| !node.reachable).map(|node| node.address.clone()).collect()
    }

    /// Waits only if there has been no sample yet.
    pub async fn ready(&self) {
        if !self.board.lock().has_sample() {
            self.refresh().await;
        }
    }
}

impl Source {
    async fn sample(&self) -> Sample {
        let (broker, nsq, started_at) = match self {
            Self::Cluster(cluster, caller) => return cluster.sample(caller).await,
            Self::Own { broker, nsq, started_at } => (broker, nsq, Some(*started_at)),
        };
        let Readings { health, topics } = read(broker).await;
        let mut listed = nsq.nodes().into_iter().map(|node| NodeFacts {
            address: node.address.into(),
            hostname: node.hostname,
            tcp_port: node.tcp_port,
            version: node.version,
            ..NodeFacts::default()
        });
        let facts = NodeFacts {
            weir_version: Some(env!("CARGO_PKG_VERSION").into()),
            started_at,
            watched: true,
            reachable: true,
            weir: true,
            health,
            ..listed.next().unwrap_or_default()
        };
        let mut warnings: Vec<_> = facts.complaint().into_iter().collect();
        if broker.with(|engine, _| engine.is_draining()) {
            warnings.push("This node is draining, and refuses every publish.".into());
        }
        let others = listed.map(|facts| NodeSample { facts, topics: Vec::new() });
        let nodes = [NodeSample { facts, topics }].into_iter().chain(others).collect();
        Sample { nodes, names: Vec::new(), warnings }
    }
}

async fn read(broker: &Broker) -> Readings {
    let (topics, now_ms) = (survey(broker).await, unix_ms());
    let bereaved = topics.iter().flat_map(|topic| &topic.channels).filter(|one| one.dead > 0);
    let bereaved: Vec<_> = bereaved.map(|channel| channel.id).collect();
    let with_dead_letters: std::collections::HashSet<_> = broker.with(|engine, _| {
        let queues = bereaved.iter().flat_map(|&channel| engine.dead_letter_queues(channel));
        queues.map(|queue| queue.topic()).collect()
    });
    let reading = |topic: weirmq_engine::TopicStats| {
        let has_dead_letters = with_dead_letters.contains(&topic.id);
        TopicReading::of(topic, has_dead_letters, now_ms)
    };
    Readings {
        health: broker.health().err().map_or("OK".into(), |why| why.to_string()),
        topics: topics.into_iter().map(reading).collect(),
    }
}
