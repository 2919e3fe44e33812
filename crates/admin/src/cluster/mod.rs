//! Nodes as NSQ's HTTP APIs show them: those that lookupds list, those given by address, or just the
//! one in this process. Whatever cannot be reached is reported beside what could.

mod change;
mod peer;
mod sampling;
pub mod stats;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use change::{Action, Change};
use futures_util::future::join_all;
use hyper::StatusCode;
use parking_lot::Mutex;
use peer::Way;
pub use peer::{Caller, Failure, Peer};
use reqwest::Url;
use serde::Deserialize;
use stats::{Identity, NodeStats};
use weirmq_access::host_port;
use weirmq_client::connection::fetch::http_address;

use crate::watch::unix_ms;

#[derive(Default)]
pub struct Cluster {
    /// `None` if there is only the node in this process.
    client: Option<reqwest::Client>,
    lookupds: Mutex<Vec<Peer>>,
    given: Vec<Peer>,
    /// The admin ports of Weir nodes, by node, as of the last sample.
    admin_ports: Mutex<BTreeMap<Arc<str>, Peer>>,
    remembered: Mutex<Vec<sampling::Remembered>>,
}

#[derive(Clone)]
pub struct Node {
    pub peer: Peer,
    pub identity: Identity,
    /// `lookupd/address` for each lookupd that lists it.
    pub registrations: Vec<String>,
    /// Another node runs a later version.
    pub out_of_date: bool,
}

/// The requests that one question or change has taken, and those of them that failed.
pub struct Round<'a> {
    pub caller: &'a Caller,
    pub failures: Vec<Failure>,
}

/// No peer of those that were needed gave an answer. It holds the first one's failure.
pub struct Unanswered(pub Failure);

impl<'a> Round<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        Self { caller, failures: Vec::new() }
    }

    /// Asks all at once, and keeps the answers in order.
    pub async fn all<T, F: Future<Output = Result<T, Failure>>>(
        &mut self,
        requests: impl IntoIterator<Item = F>,
    ) -> Result<Vec<T>, Unanswered> {
        let before = self.failures.len();
        let answers = join_all(requests).await.into_iter();
        let answers: Vec<_> = answers
            .filter_map(|answer| answer.map_err(|why| self.failures.push(why)).ok())
            .collect();
        match self.failures.get(before) {
            Some(first) if answers.is_empty() => Err(Unanswered(first.clone())),
            _ => Ok(answers),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let distinct: BTreeSet<_> = self.failures.iter().map(Failure::to_string).collect();
        distinct.into_iter().collect()
    }
}

impl Cluster {
    pub fn remote(client: reqwest::Client, lookupds: &[Url], nodes: &[Url]) -> Self {
        let mut given: Vec<_> = nodes.iter().map(|url| Peer::at(&client, url.clone())).collect();
        given.sort_by(|a, b| a.name.cmp(&b.name));
        given.dedup_by(|a, b| a.name == b.name);
        let cluster = Self { client: Some(client), given, ..Self::default() };
        cluster.set_lookupds(lookupds);
        cluster
    }

    pub fn own(node: Arc<dyn crate::NsqNode>) -> Self {
        let name = node.nodes().first().map_or("", |own| &own.address).into();
        let given = vec![Peer { name, way: Way::Inside(node) }];
        Self { given, ..Self::default() }
    }

    pub fn lookupds(&self) -> Vec<Peer> {
        self.lookupds.lock().clone()
    }

    pub fn set_lookupds(&self, urls: &[Url]) {
        let Some(client) = &self.client else { return };
        self.remembered.lock().clear();
        *self.lookupds.lock() = urls.iter().map(|url| Peer::at(client, url.clone())).collect();
    }

    /// Where Weir's own API is to be had, by node.
    pub fn admin_ports(&self) -> BTreeMap<Arc<str>, Peer> {
        self.admin_ports.lock().clone()
    }

    /// In order of address. Only those that lookupds list come with their topics.
    pub async fn nodes(&self, round: &mut Round<'_>) -> Result<Vec<Node>, Unanswered> {
        let (caller, lookupds) = (round.caller, self.lookupds());
        let mut nodes = if let Some(client) = self.client.as_ref().filter(|_| !lookupds.is_empty())
        {
            listed(client, &lookupds, round).await?
        } else {
            let identify = async |peer: &Peer| {
                let identity = peer.get(caller, "/info", &[]).await?;
                let (peer, registrations) = (peer.clone(), Vec::new());
                Ok(Node { peer, identity, registrations, out_of_date: false })
            };
            round.all(self.given.iter().map(identify).collect::<Vec<_>>()).await?
        };
        // Every member of a replica group answers as its leader, and so must count once.
        let mut seen = BTreeSet::new();
        nodes.retain(|Node { identity: it, .. }| {
            let place =
                (it.hostname.clone(), it.broadcast_address.clone(), it.tcp_port, it.http_port);
            it.weir_version.is_none() || seen.insert((place, it.start_time))
        });
        let latest = nodes.iter().map(Node::release).max().unwrap_or_default();
        nodes.iter_mut().for_each(|node| node.out_of_date = node.release() < latest);
        Ok(nodes)
    }

    /// Those that may have the topic, even behind a tombstone.
    pub async fn nodes_with(
        &self,
        round: &mut Round<'_>,
        topic: Option<&str>,
    ) -> Result<Vec<Node>, Unanswered> {
        let mut nodes = self.nodes(round).await?;
        let has = |node: &Node, topic| node.identity.topics.iter().any(|name| name == topic);
        nodes.retain(|node| node.registrations.is_empty() || topic.is_none_or(|t| has(node, t)));
        Ok(nodes)
    }

    /// From each node that may have something in `scope`.
    pub async fn stats(
        &self,
        round: &mut Round<'_>,
        scope: Scope<'_>,
    ) -> Result<Vec<NodeStats>, Unanswered> {
        let (caller, nodes) = (round.caller, self.nodes_with(round, scope.topic).await?);
        round.all(nodes.iter().map(|node| node.stats(caller, scope)).collect::<Vec<_>>()).await
    }

    /// What the lookupds know of: their topics, or one topic's channels.
    pub async fn known(
        &self,
        round: &mut Round<'_>,
        topic: Option<&str>,
    ) -> Result<BTreeSet<String>, Unanswered> {
        #[derive(Deserialize)]
        struct Names {
            #[serde(alias = "channels")]
            topics: Option<Vec<String>>,
        }
        let (caller, lookupds) = (round.caller, self.lookupds());
        let (path, query) = match topic {
            Some(topic) => ("/channels", vec![("topic", topic)]),
            None => ("/topics", Vec::new()),
        };
        let asked: Vec<_> = lookupds.iter().map(|l| l.get::<Names>(caller, path, &query)).collect();
        Ok(round.all(asked).await?.into_iter().filter_map(|names| names.topics).flatten().collect())
    }
}

async fn listed(
    client: &reqwest::Client,
    lookupds: &[Peer],
    round: &mut Round<'_>,
) -> Result<Vec<Node>, Unanswered> {
    #[derive(Deserialize)]
    struct Listing {
        producers: Vec<Identity>,
    }
    let caller = round.caller;
    let list = async |lookupd: &Peer| {
        let Listing { producers } = lookupd.get(caller, "/nodes", &[]).await?;
        Ok((lookupd.clone(), producers))
    };
    let mut nodes = BTreeMap::new();
    for (lookupd, producers) in round.all(lookupds.iter().map(list).collect::<Vec<_>>()).await? {
        for identity in producers {
            let port = u16::try_from(identity.http_port).ok();
            let url = port.map(|port| http_address(&host_port(&identity.broadcast_address, port)));
            // A host such as `a/b` or `a@b` would make a URL of somewhere else.
            let is_plain = |url: &Url| url.path() == "/" && url.username().is_empty();
            let Some(url) = url.and_then(Result::ok).filter(is_plain) else {
                let why = format!("it lists {:?} with no HTTP address", identity.broadcast_address);
                round.failures.push(lookupd.failure(Some(StatusCode::BAD_GATEWAY), why));
                continue;
            };
            let registration = format!("{}/{}", lookupd.name, identity.remote_address);
            let peer = Peer::at(client, url);
            let new = Node { peer, identity, registrations: Vec::new(), out_of_date: false };
            nodes.entry(new.peer.name.clone()).or_insert(new).registrations.push(registration);
        }
    }
    Ok(nodes.into_values().collect())
}

/// Which of a node's statistics.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub topic: Option<&'a str>,
    pub channel: Option<&'a str>,
    pub clients: bool,
}

impl Node {
    fn release(&self) -> Vec<u64> {
        self.identity.version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
    }

    /// By the address that it is reached at, or the one that it gives out.
    pub fn is_called(&self, name: &str) -> bool {
        let Identity { broadcast_address, http_port, .. } = &self.identity;
        *self.peer.name == *name || format!("{broadcast_address}:{http_port}") == name
    }

    /// Its topics as lookupds list them, each with whether it is tombstoned.
    pub fn topics(&self) -> impl Iterator<Item = (&str, bool)> {
        let tombstones = self.identity.tombstones.iter().copied().chain(std::iter::repeat(false));
        self.identity.topics.iter().map(String::as_str).zip(tombstones)
    }

    pub async fn stats(&self, caller: &Caller, scope: Scope<'_>) -> Result<NodeStats, Failure> {
        let clients = if scope.clients { "true" } else { "false" };
        let mut query =
            vec![("format", "json"), ("include_mem", "false"), ("include_clients", clients)];
        query.extend(scope.topic.map(|topic| ("topic", topic)));
        query.extend(scope.channel.map(|channel| ("channel", channel)));
        let mut stats: NodeStats = self.peer.get(caller, "/stats", &query).await?;
        stats.label(&self.peer.name, &self.identity.hostname, (unix_ms() / 1000) as i64);
        Ok(stats)
    }
}
