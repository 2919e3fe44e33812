//! What every connection shares.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weirmq_access::{Gate, Tls};
use weirmq_engine::{Broker, ChannelId, Subjects, TopicId, TopicMaker};

use crate::Options;

pub(crate) struct Node {
    pub broker: Broker,
    pub gate: Arc<Gate>,
    pub topics: TopicMaker,
    pub options: Options,
    pub tls: Option<Tls>,
    pub hostname: String,
    pub stopping: CancellationToken,
    pub routes_version: Arc<AtomicU64>,
    /// Direct replies, by their requester's token.
    pub replies: Subjects,
    /// Lock it during a turn at the engine, never the other way round.
    pub claims: Mutex<Claims>,
}

/// What belongs to one connection or consumer, and ends with it.
#[derive(Default)]
pub(crate) struct Claims {
    /// Exclusive queues, each with its connection.
    pub owners: HashMap<TopicId, u64>,
    /// Queues that have an exclusive consumer.
    pub monopolised: HashSet<ChannelId>,
    pub reply_tokens: HashSet<Box<[u8]>>,
}

/// A name that nobody else can guess.
pub(crate) fn generated(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}
