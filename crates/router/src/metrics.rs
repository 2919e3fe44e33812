//! Counters, and the page from which Prometheus reads them.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weirmq_access::http::{self, GET};
use weirmq_access::metrics::{Kind, Page, labels};
use weirmq_access::{Connection, Listener};

use crate::outage::Peer;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// How the runs of one route ended.
#[derive(Default)]
pub struct RouteCounters {
    pub succeeded: Counter,
    pub failed: Counter,
    pub requeued: Counter,
    pub invalid: Counter,
}

#[derive(Default)]
pub struct SourceCounters {
    pub received: Counter,
    pub unrouted: Counter,
    pub dead_lettered: Counter,
}

/// Every label comes from the config or the script, and none from a message.
#[derive(Default)]
pub struct Metrics {
    routes: Mutex<BTreeMap<String, Arc<RouteCounters>>>,
    sources: Mutex<BTreeMap<String, Arc<SourceCounters>>>,
    /// Those that a route may have to wait for.
    peers: Mutex<Vec<Arc<Peer>>>,
    source_peers: Mutex<Vec<Arc<Peer>>>,
    pub rows: Counter,
    pub commits: Counter,
    pub stale: Counter,
    pub refreshes: Counter,
    pub publishes: Counter,
    pub reloads: Counter,
    pub failed_reloads: Counter,
}

impl Metrics {
    /// A route keeps its counters when the script is reloaded.
    pub fn route(&self, name: &str) -> Arc<RouteCounters> {
        self.routes.lock().entry(name.into()).or_default().clone()
    }

    pub fn source(&self, name: &str) -> Arc<SourceCounters> {
        self.sources.lock().entry(name.into()).or_default().clone()
    }

    pub fn watch(&self, peer: &Arc<Peer>) {
        self.peers.lock().push(peer.clone());
    }

    /// Its outage is no reason for another source to pause.
    pub fn watch_source(&self, peer: &Arc<Peer>) {
        self.source_peers.lock().push(peer.clone());
    }

    pub fn has_outage(&self) -> bool {
        self.peers.lock().iter().any(|peer| peer.is_down())
    }

    fn page(&self) -> Page {
        let mut page = Page::default();
        page.family("route_events_total", Kind::Counter, "Runs of a route, by how they ended");
        for (route, counters) in &*self.routes.lock() {
            let RouteCounters { succeeded, failed, requeued, invalid } = &**counters;
            let outcomes = ["succeeded", "failed", "requeued", "invalid"];
            for (outcome, count) in outcomes.iter().zip([succeeded, failed, requeued, invalid]) {
                let labels = labels(&[("route", route), ("outcome", outcome)]);
                page.sample("route_events_total", &labels, count.get());
            }
        }
        let mut by_source = |name, help, counter: fn(&SourceCounters) -> &Counter| {
            let name = format!("route_{name}");
            page.family(&name, Kind::Counter, help);
            for (source, counters) in &*self.sources.lock() {
                page.sample(&name, &labels(&[("source", source)]), counter(counters).get());
            }
        };
        by_source("received_total", "Deliveries", |source| &source.received);
        by_source("unrouted_total", "Messages that had no route", |source| &source.unrouted);
        by_source("dead_letters_total", "Messages given up on", |source| &source.dead_lettered);
        for (name, help, counter) in [
            ("presence_rows_total", "Rows written", &self.rows),
            ("presence_commits_total", "Transactions committed", &self.commits),
            ("presence_stale_total", "Updates that a later one had overtaken", &self.stale),
            ("presence_refreshes_total", "Calls to refresh watchers", &self.refreshes),
            ("presence_publishes_total", "SIP PUBLISH requests accepted", &self.publishes),
            ("reloads_total", "Scripts reloaded", &self.reloads),
            ("failed_reloads_total", "Reloads that kept the old script", &self.failed_reloads),
        ] {
            page.counter(&format!("route_{name}"), help, counter.get());
        }
        let help = "1 while a database, SIP server or AMQP broker is waited for";
        page.family("route_peer_down", Kind::Gauge, help);
        let mut peers = BTreeMap::<_, bool>::new();
        for peer in self.peers.lock().iter().chain(&*self.source_peers.lock()) {
            *peers.entry(peer.name.clone()).or_default() |= peer.is_down();
        }
        for (name, down) in peers {
            page.sample("route_peer_down", &labels(&[("peer", &name)]), u8::from(down));
        }
        page
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) {
        // It goes on while the router drains, and ends with the process.
        let never = CancellationToken::new();
        let serve = |connection: Connection| {
            let (metrics, never) = (self.clone(), never.clone());
            async move {
                http::serve(connection.stream, &never, |request| {
                    let found =
                        http::route(&[("/metrics", GET, ())], request.method(), request.uri());
                    ready(found.map_or_else(|other| *other, |()| metrics.page().into()))
                })
                .await;
            }
        };
        listener.run(&never, serve).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_is_missing_pauses_no_other_source() {
        let (metrics, [queue, database]) =
            (Metrics::default(), ["q", "db"].map(|name| Peer::new(name.into())));
        metrics.watch_source(&queue);
        metrics.watch(&database);
        queue.failed("404");
        assert!(!metrics.has_outage());
        database.failed("refused");
        assert!(metrics.has_outage());
    }
}
