//! Counters, and the page from which Prometheus reads them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weirmq_access::http::{self, GET};
use weirmq_access::{Connection, Listener};

use crate::outage::Peer;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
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
    peers: Mutex<Vec<Arc<Peer>>>,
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

    pub fn has_outage(&self) -> bool {
        self.peers.lock().iter().any(|peer| peer.is_down())
    }

    fn page(&self) -> String {
        let mut page = Page::default();
        page.family("events_total", "Runs of a route, by how they ended");
        for (route, counters) in &*self.routes.lock() {
            let RouteCounters { succeeded, failed, requeued, invalid } = &**counters;
            let outcomes = ["succeeded", "failed", "requeued", "invalid"];
            for (outcome, count) in outcomes.iter().zip([succeeded, failed, requeued, invalid]) {
                page.count(&[("route", route), ("outcome", outcome)], count);
            }
        }
        let mut by_source = |name, help, counter: fn(&SourceCounters) -> &Counter| {
            page.family(name, help);
            for (source, counters) in &*self.sources.lock() {
                page.count(&[("source", source)], counter(counters));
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
            page.family(name, help);
            page.count(&[], counter);
        }
        page.family("peer_down", "1 while a database, SIP server or AMQP broker is waited for");
        let mut peers = BTreeMap::<_, bool>::new();
        for peer in &*self.peers.lock() {
            *peers.entry(peer.name.clone()).or_default() |= peer.is_down();
        }
        peers.iter().for_each(|(name, &down)| page.sample(&[("peer", name)], down.into()));
        page.text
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
                    ready(found.map_or_else(|other| *other, |()| http::plain(metrics.page())))
                })
                .await;
            }
        };
        listener.run(&never, serve).await;
    }
}

#[derive(Default)]
struct Page {
    text: String,
    family: String,
}

impl Page {
    fn family(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.family = format!("weir_route_{name}");
        _ = writeln!(self.text, "# HELP {0} {help}\n# TYPE {0} {kind}", self.family);
    }

    fn count(&mut self, labels: &[(&str, &str)], counter: &Counter) {
        self.sample(labels, counter.0.load(Relaxed));
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: u64) {
        let escaped =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text)));
        let pairs = pairs.collect::<Vec<_>>().join(",");
        let labels = if pairs.is_empty() { pairs } else { format!("{{{pairs}}}") };
        _ = writeln!(self.text, "{}{labels} {value}", self.family);
    }
}
