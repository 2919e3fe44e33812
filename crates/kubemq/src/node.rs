//! What every call shares.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic_health::server::HealthReporter;
use weirmq_access::{Gate, Tls};
use weirmq_engine::{Broker, ChannelId, Engine, Now, Signal, Subjects, TopicId, TopicMaker};

use crate::activity::Activity;
use crate::names::Pattern;
use crate::queues::Transactions;
use crate::requests::{Cache, Pending};
use crate::routes::Routes;
use crate::{Config, Options};

pub(crate) struct Node {
    pub broker: Broker,
    topics: TopicMaker,
    pub options: Options,
    pub gate: Arc<Gate>,
    pub routes: Routes,
    pub tls: Option<Tls>,
    pub hostname: String,
    pub started: Now,
    pub health: HealthReporter,
    pub stopping: CancellationToken,
    subjects: [Subjects; Pattern::ALL.len()],
    pub activity: Activity,
    pub pending: Pending,
    pub cache: Cache,
    pub transactions: Transactions,
}

impl Node {
    pub fn new(config: Config, broker: Broker, topics: TopicMaker, gate: Arc<Gate>) -> Self {
        let Config { options, routes, tls, .. } = config;
        Self {
            topics,
            gate,
            routes,
            tls,
            hostname: gethostname::gethostname().to_string_lossy().into_owned(),
            started: broker.now(),
            health: HealthReporter::new(),
            stopping: CancellationToken::new(),
            subjects: Default::default(),
            activity: Activity::default(),
            pending: Pending::default(),
            cache: Cache::new(options.kubemq_cache_size.as_u64()),
            transactions: Transactions::default(),
            broker,
            options,
        }
    }

    pub fn subjects(&self, pattern: Pattern) -> &Subjects {
        &self.subjects[pattern as usize]
    }

    /// The queue of this name, created if need be. After `None`, try again once `signal` is raised.
    pub fn queue(
        &self,
        name: &str,
        engine: &mut Engine,
        signal: &Signal,
        now: Now,
    ) -> Option<(TopicId, ChannelId)> {
        let topic = (self.topics)(name, engine, signal, now)?;
        Some((topic, engine.create_queue(topic, now)?))
    }
}
