//! A sample of the whole cluster. A Weir node with its admin port open tells more than `/stats` does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hyper::StatusCode;
use weirmq_engine::ROOT;
use weirmq_wire::nsq::is_valid_name;

use super::stats::{ChannelStats, Identity, TopicStats};
use super::{Caller, Cluster, Failure, Node, Peer, Round, Scope};
use crate::watch::sample::{
    Counts, Kind, Levels, NodeFacts, NodeSample, Reading, Readings, Sample, TopicReading,
};

/// For how long a node is still asked after lookupds have stopped listing it.
const REMEMBERED_FOR: Duration = Duration::from_secs(15 * 60);

/// A lookupd forgets a node the moment that it dies, and a new lookupd knows none. Neither should make
/// a backlog vanish from the pages without a word.
#[derive(Clone)]
pub(super) struct Remembered {
    node: Node,
    listed_at: Instant,
    /// Whether it had any when it last answered.
    had_messages: bool,
}

impl Cluster {
    pub async fn sample(&self, caller: &Caller) -> Sample {
        let mut round = Round::new(caller);
        let (listed, now) = (self.nodes(&mut round).await, Instant::now());
        let mut nodes = self.remembered.lock().clone();
        nodes.retain(|old| listed.is_err() || now - old.listed_at < REMEMBERED_FOR);
        for node in listed.unwrap_or_default() {
            let old = nodes.extract_if(.., |old| old.node.peer.name == node.peer.name).last();
            let had_messages = old.is_some_and(|old| old.had_messages);
            nodes.push(Remembered { node, listed_at: now, had_messages });
        }
        let names = self.known(&mut round, None).await.unwrap_or_default();
        // One that was given by address and did not say who it is still belongs in the list.
        let silent = round.failures.iter().filter(|f| self.given.iter().any(|p| p.name == f.peer));
        let mut sampled: Vec<_> = silent
            .map(|failure| {
                let (address, health) = (failure.peer.clone(), failure.to_string());
                let facts = NodeFacts { address, health, watched: true, ..NodeFacts::default() };
                NodeSample { facts, topics: Vec::new() }
            })
            .collect();

        let mut admin_ports = BTreeMap::new();
        let reads =
            join_all(nodes.iter().map(|known| read(&known.node, caller)).collect::<Vec<_>>());
        let (reads, mut remembered) = (reads.await, Vec::new());
        for (mut known, (sample, admin, failure)) in nodes.into_iter().zip(reads) {
            if sample.facts.reachable {
                known.had_messages = sample.topics.iter().any(TopicReading::has_messages);
            } else if known.listed_at < now && !known.had_messages {
                // It has been retired.
                continue;
            }
            admin_ports.extend(admin.map(|peer| (peer.name.clone(), peer)));
            round.failures.extend(failure);
            sampled.push(sample);
            remembered.extend(Some(known).filter(|known| !known.node.registrations.is_empty()));
        }
        *self.remembered.lock() = remembered;
        *self.admin_ports.lock() = admin_ports;

        let mut warnings = round.warnings();
        let wants_login = |failure: &Failure| failure.status == Some(StatusCode::UNAUTHORIZED);
        if caller.authorization.is_none() && round.failures.iter().any(wants_login) {
            warnings.insert(0, "The cluster asks for a login. Restart with --auth-secret.".into());
        }
        let sick = sampled.iter().map(|node| &node.facts).filter(|n| n.reachable);
        warnings.extend(sick.filter_map(NodeFacts::complaint));
        Sample { nodes: sampled, names: names.into_iter().map(Into::into).collect(), warnings }
    }
}

/// The node's sample, its admin port if that answers, and what went wrong.
async fn read(node: &Node, caller: &Caller) -> (NodeSample, Option<Peer>, Option<Failure>) {
    let mut facts = NodeFacts {
        out_of_date: node.out_of_date,
        watched: true,
        ..NodeFacts::listed(node.peer.name.clone(), &node.identity)
    };
    facts.tombstoned = node.topics().filter(|(_, is)| *is).map(|(name, _)| name.into()).collect();
    let (mut admin, mut trouble) = (None, None);
    let readings = async {
        let info: Identity = match node.registrations.is_empty() {
            true => node.identity.clone(),
            false => node.peer.get(caller, "/info", &[]).await?,
        };
        facts.started_at = info.start_time.map(|seconds| seconds.saturating_mul(1000));
        facts.weir_version = info.weir_version;
        let scheme = if info.admin_tls { "https" } else { "http" };
        if let Some(peer) = info.admin_port.and_then(|port| node.peer.on_port(scheme, port)) {
            match peer.get::<Readings>(caller, "/api/v1/watch/readings", &[]).await {
                Ok(mut readings) => {
                    // What NSQ's API could not then pause or delete is left to the node's own pages.
                    readings.topics.retain(|t| *t.namespace == *ROOT && is_valid_name(&t.own.name));
                    admin = Some(peer);
                    return Ok(readings);
                }
                Err(failure) => {
                    let peer = format!("The admin port of {}", failure.peer).into();
                    trouble = Some(Failure { peer, ..failure });
                }
            }
        }
        let stats = node.stats(caller, Scope::default()).await?;
        let topics = stats.topics.into_iter().map(topic).collect();
        Ok::<_, Failure>(Readings { health: stats.health, topics })
    };
    let topics = match readings.await {
        Ok(Readings { health, topics }) => {
            (facts.reachable, facts.health, facts.weir) = (true, health, admin.is_some());
            topics
        }
        Err(failure) => {
            (facts.health, trouble) = (failure.to_string(), Some(failure));
            Vec::new()
        }
    };
    (NodeSample { facts, topics }, admin, trouble)
}

impl NodeFacts {
    pub fn listed(address: std::sync::Arc<str>, identity: &Identity) -> Self {
        let Identity { hostname, tcp_port, version, .. } = identity;
        let (hostname, tcp_port, version) = (hostname.clone(), *tcp_port, version.clone());
        Self { address, hostname, tcp_port, version, ..Self::default() }
    }
}

fn level(count: i64) -> u64 {
    count.max(0).unsigned_abs()
}

fn topic(stats: TopicStats) -> TopicReading {
    let own = Reading {
        name: stats.topic_name,
        levels: Levels { paused: stats.paused, depth: level(stats.depth), ..Levels::default() },
        counts: Counts { received: stats.message_count, ..Counts::default() },
    };
    let channels = stats.channels.into_iter().map(channel).collect();
    TopicReading { namespace: ROOT.into(), kind: Kind::Topic, own, channels }
}

fn channel(stats: ChannelStats) -> Reading {
    let held = [stats.depth, stats.in_flight_count, stats.deferred_count];
    Reading {
        name: stats.channel_name,
        levels: Levels {
            paused: stats.paused,
            depth: level(stats.depth),
            in_flight: level(stats.in_flight_count),
            delayed: level(stats.deferred_count),
            consumers: level(stats.client_count),
            ..Levels::default()
        },
        counts: Counts {
            received: stats.message_count,
            finished: held.into_iter().fold(stats.message_count, i64::saturating_sub),
            retried: stats.requeue_count.saturating_add(stats.timeout_count),
        },
    }
}
