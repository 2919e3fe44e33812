//! What every connection shares.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weirmq_access::Tls;
use weirmq_engine::{
    Broker, ChannelId, ExchangeKind, ExchangeSpec, ROOT, Subjects, TopicId, TopicMaker,
};

use crate::Options;

pub(crate) struct Node {
    pub broker: Broker,
    pub topics: TopicMaker,
    pub options: Options,
    pub tls: Option<Tls>,
    pub hostname: String,
    pub stopping: CancellationToken,
    pub routes_version: Arc<AtomicU64>,
    pub last_connection: AtomicU64,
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

impl Node {
    pub fn vhosts(&self) -> impl Iterator<Item = &str> {
        [ROOT].into_iter().chain(self.options.amqp_vhost.iter().map(String::as_str))
    }

    /// Gives each vhost the exchanges that clients expect to find.
    pub fn declare_built_ins(&self) {
        use ExchangeKind::*;
        let all = [
            ("direct", Direct),
            ("fanout", Fanout),
            ("topic", Topic),
            ("headers", Headers),
            ("match", Headers),
            ("rabbitmq.trace", Topic),
            ("rabbitmq.log", Topic),
        ];
        self.broker.with(|engine, _| {
            for (vhost, (name, kind)) in self.vhosts().flat_map(|vhost| all.map(|one| (vhost, one)))
            {
                let internal = name.starts_with("rabbitmq.");
                let spec = ExchangeSpec {
                    kind,
                    durable: true,
                    auto_delete: false,
                    internal,
                    alternate: None,
                };
                engine.create_exchange(vhost, &format!("amq.{name}"), spec);
            }
        });
    }
}

/// A name that nobody else can guess.
pub(crate) fn generated(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}
