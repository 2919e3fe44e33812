//! The current list of nodes, kept up to date in the background.
//!
//! An outage of etcd or of every lookupd leaves the last known list standing.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::etcd::Follower;
use super::http::parse_url;
use crate::connection::host_of;
use crate::error::{check_time, require};
use crate::retry::{Outage, doubling};
use crate::{ConnectOptions, Discovery, Error, LookupOptions, Lookupd, Node, Result};

/// The shortest wait between two questions to a lookupd.
const EAGER: Duration = Duration::from_millis(100);
/// The longest while it knows of no node.
const WHILE_EMPTY: Duration = Duration::from_secs(1);

/// Clones share one list, which is maintained until the last of them is dropped.
#[derive(Clone)]
pub(crate) struct Directory {
    shared: Arc<Shared>,
    changes: watch::Receiver<Sources>,
    _task: Arc<AbortOnDropHandle<()>>,
}

struct Shared {
    sources: watch::Sender<Sources>,
    ask_again: Notify,
    by_lookupd: bool,
    /// `None` asks lookupds for every node.
    topic: Option<String>,
    options: LookupOptions,
}

#[derive(Default)]
struct Sources {
    /// The nodes or lookupds that the user or etcd gave. `None` until etcd has been tried.
    given: Option<Result<Vec<String>>>,
    lookupds: BTreeMap<String, Answer>,
}

#[derive(Default)]
struct Answer {
    /// How the last question went. `None` until it has been asked.
    status: Option<Result<()>>,
    nodes: BTreeSet<String>,
    /// Lost since this answer was given.
    doubted: BTreeSet<String>,
}

impl Directory {
    pub fn start(
        discovery: Discovery,
        topic: Option<&str>,
        options: &LookupOptions,
        connect: &ConnectOptions,
    ) -> Result<Self> {
        check_time("lookupd_poll_interval", options.poll_interval)?;
        check_time("lookupd_poll_timeout", options.timeout)?;
        require((0.0..=1.0).contains(&options.poll_jitter), "lookupd_poll_jitter must be 0 to 1")?;
        let auth_secret = options.auth_secret.clone().or_else(|| connect.auth_secret.clone());
        let (sources, changes) = watch::channel(Sources::default());
        let shared = Arc::new(Shared {
            sources,
            ask_again: Notify::new(),
            by_lookupd: matches!(discovery, Discovery::Lookupd(_) | Discovery::EtcdLookupd(_)),
            topic: topic.map(Into::into),
            options: LookupOptions { auth_secret, ..options.clone() },
        });
        let mut keeper = Keeper { shared: shared.clone(), pollers: BTreeMap::new(), pairs: None };
        let task = match discovery {
            Discovery::Nsqd(addresses) | Discovery::Lookupd(addresses) => {
                require(!addresses.is_empty(), "give at least one nsqd or lookupd address")?;
                addresses.iter().try_for_each(|address| shared.check(address))?;
                keeper.set(addresses)?;
                tokio::spawn(async move {
                    let _pollers = keeper;
                    std::future::pending().await
                })
            }
            Discovery::EtcdNsqd(etcd) | Discovery::EtcdLookupd(etcd) => {
                let follower = Follower::new(&etcd, options)?;
                tokio::spawn(follower.run(move |pairs| keeper.set_from_etcd(pairs)))
            }
        };
        Ok(Self { shared, changes, _task: Arc::new(AbortOnDropHandle::new(task)) })
    }

    /// The nodes; an error if none could be learnt; `None` while the first answer is awaited.
    pub fn nodes(&self) -> Option<Result<Vec<String>>> {
        let sources = self.changes.borrow();
        match &sources.given {
            Some(Ok(given)) if self.shared.by_lookupd && !given.is_empty() => {
                merge(&sources.lookupds)
            }
            given => given.clone(),
        }
    }

    pub fn lists(&self, address: &str) -> bool {
        matches!(self.nodes(), Some(Ok(nodes)) if nodes.iter().any(|node| node == address))
    }

    /// Whether a node that is no longer listed should be left. A lookupd that has just restarted,
    /// or holds a tombstone, omits nodes that still have messages to give.
    pub fn is_complete(&self) -> bool {
        !self.shared.by_lookupd
    }

    /// Waits until the list may have changed since the last call.
    pub async fn changed(&mut self) {
        self.changes.changed().await.expect("`shared` keeps the sender alive");
    }

    /// Unlists a lost node until a lookupd names it again. Subscribing on the strength of an old
    /// answer would recreate a topic that has just been deleted.
    pub fn doubt(&self, address: &str) {
        self.shared.sources.send_modify(|sources| {
            sources
                .lookupds
                .values_mut()
                .for_each(|answer| _ = answer.doubted.insert(address.into()));
        });
        self.shared.ask_again.notify_waiters();
    }
}

/// What the working lookupds say or, if none works, what they all said last.
fn merge(answers: &BTreeMap<String, Answer>) -> Option<Result<Vec<String>>> {
    let mut working = answers.values().filter(|a| matches!(a.status, Some(Ok(())))).peekable();
    let nodes: BTreeSet<_> = if working.peek().is_some() {
        working.flat_map(|answer| answer.nodes.difference(&answer.doubted)).collect()
    } else {
        let stale: BTreeSet<_> = answers.values().flat_map(|answer| &answer.nodes).collect();
        if stale.is_empty() {
            let errors: Option<Vec<Error>> =
                answers.values().map(|answer| answer.status.clone()?.err()).collect();
            return errors?.pop().map(Err);
        }
        stale
    };
    Some(Ok(nodes.into_iter().cloned().collect()))
}

/// Records the given addresses, and keeps a poller running for each that is a lookupd.
struct Keeper {
    shared: Arc<Shared>,
    pollers: BTreeMap<String, AbortOnDropHandle<()>>,
    /// What etcd held when last read.
    pairs: Option<Vec<(String, String)>>,
}

impl Keeper {
    fn set(&mut self, mut addresses: Vec<String>) -> Result<()> {
        let mut seen = BTreeSet::new();
        addresses.retain(|address| seen.insert(address.clone()));
        seen.retain(|_| self.shared.by_lookupd);
        self.pollers.retain(|address, _| seen.contains(address));
        self.shared.sources.send_modify(|sources| {
            sources.given = Some(Ok(addresses));
            sources.lookupds.retain(|address, _| seen.contains(address));
            seen.iter()
                .for_each(|address| _ = sources.lookupds.entry(address.clone()).or_default());
        });
        for address in seen {
            if !self.pollers.contains_key(&address) {
                let lookupd = Lookupd::new(&address, &self.shared.options)?;
                let task = tokio::spawn(self.shared.clone().poll(address.clone(), lookupd));
                self.pollers.insert(address, AbortOnDropHandle::new(task));
            }
        }
        Ok(())
    }

    fn set_from_etcd(&mut self, pairs: Result<Vec<(String, String)>>) {
        let pairs = match pairs {
            Ok(pairs) if self.pairs.as_ref() != Some(&pairs) => pairs,
            Err(error) if self.pairs.is_none() => {
                return self.shared.sources.send_modify(|sources| sources.given = Some(Err(error)));
            }
            _ => return,
        };
        if pairs.is_empty() {
            tracing::warn!("etcd has no keys under the prefix; waiting for some");
        }
        let mut addresses = Vec::new();
        for pair @ (key, address) in &pairs {
            match self.shared.check(address) {
                Ok(()) => addresses.push(address.clone()),
                Err(_) if self.pairs.as_ref().is_some_and(|old| old.contains(pair)) => {}
                Err(error) => tracing::warn!("ignoring etcd key {key:?}: {error}"),
            }
        }
        self.pairs = Some(pairs);
        if let Err(error) = self.set(addresses) {
            tracing::error!("{error}");
        }
    }
}

impl Shared {
    fn check(&self, address: &str) -> Result<()> {
        if self.by_lookupd { parse_url(address).map(drop) } else { host_of(address).map(drop) }
    }

    async fn poll(self: Arc<Self>, address: String, lookupd: Lookupd) {
        let LookupOptions { poll_interval, poll_jitter, .. } = self.options;
        let mut outage = Outage::default();
        let mut calm_rounds = 0u32;
        loop {
            let ask_again = pin!(self.ask_again.notified());
            let found = match &self.topic {
                Some(topic) => lookupd.lookup(topic).await,
                None => lookupd.nodes().await,
            };
            self.sources.send_modify(|sources| {
                let Some(answer) = sources.lookupds.get_mut(&address) else { return };
                answer.status = Some(found.as_ref().map(drop).map_err(Error::clone));
                if let Ok(nodes) = &found {
                    answer.nodes = nodes.iter().map(Node::tcp_address).collect();
                    answer.doubted.clear();
                }
            });
            let longest = match found {
                Ok(nodes) if nodes.is_empty() => poll_interval.min(WHILE_EMPTY),
                Ok(_) => poll_interval,
                Err(error) => {
                    sleep(outage.failed("lookupd", &error)).await;
                    calm_rounds = 0;
                    continue;
                }
            };
            outage.ended("lookupd", lookupd.name());
            calm_rounds = calm_rounds.saturating_add(1);
            let wait = doubling(2 * EAGER, calm_rounds, longest);
            let wait = wait.mul_f64(1.0 - poll_jitter * fastrand::f64());
            sleep(EAGER.min(poll_interval)).await;
            if timeout(wait.saturating_sub(EAGER), ask_again).await.is_ok() {
                calm_rounds = 0;
            }
        }
    }
}
