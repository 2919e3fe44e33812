//! `/metrics`, and readiness.

mod page;
mod queues;

use std::sync::Arc;

pub use page::{Kind, Page, labels};
use parking_lot::Mutex;
use queues::Totals;
use weirmq_engine::{Broker, Timings};

use crate::{Gate, Need, Pass, Protocol, Right, Tls};

/// Writes series that only another part of the node knows.
pub type Source = Box<dyn Fn(&mut Page) + Send + Sync>;

pub struct Metrics {
    broker: Broker,
    gate: Arc<Gate>,
    tls: Option<Tls>,
    most_labelled: usize,
    started: u64,
    totals: Mutex<Totals>,
    sources: Mutex<Vec<Source>>,
}

/// Why the node should be sent no new publishers, if so.
pub fn readiness(broker: &Broker) -> Result<(), String> {
    broker.health()?;
    let is_draining = broker.with(|engine, _| engine.is_draining());
    if is_draining { Err("the node is draining".into()) } else { Ok(()) }
}

impl Metrics {
    pub fn new(broker: Broker, gate: Arc<Gate>, tls: Option<Tls>, most_labelled: usize) -> Self {
        let started = broker.now().wall.as_secs();
        let (totals, sources) = Default::default();
        Self { broker, gate, tls, most_labelled, started, totals, sources }
    }

    pub fn add(&self, source: Source) {
        self.sources.lock().push(source);
    }

    /// Whoever may not read everything gets the series of what they may, and no totals.
    /// A follower has no series but its role, so that a sum over a group counts each queue once.
    pub async fn scrape(&self, pass: &Pass, by_follower: bool) -> Page {
        let mut page = Page::default();
        page.gauge("leader", "0 on a follower in a replica group.", u8::from(!by_follower));
        if by_follower {
            return page;
        }
        self.broker.learn_ages().await;
        // Held from the survey on, so that counts reach it in order.
        let mut totals = self.totals.lock();
        let (mut topics, now) = self.broker.with(|engine, now| (engine.survey(), now.wall));
        if pass.may(Need::All(Right::Read)) {
            totals.write(&topics, now, &mut page);
            self.write_node(&mut page);
            self.write_clients(&mut page);
            write_timings(&self.broker.commit_timings(), &mut page);
            self.sources.lock().iter().for_each(|source| source(&mut page));
        } else {
            topics.retain(|topic| pass.may(Need::On(Right::Read, &topic.namespace, &topic.name)));
        }
        queues::write_labelled(&topics, self.most_labelled, now, &mut page);
        page
    }

    fn write_node(&self, page: &mut Page) {
        let (free, floor, is_draining) =
            self.broker.with(|e, _| (e.free_disk(), e.disk_floor(), e.is_draining()));
        page.gauge("start_time_seconds", "When the node began to serve.", self.started);
        page.gauge("healthy", "0 while /ping fails.", u8::from(self.broker.health().is_ok()));
        page.gauge("draining", "1 while the node is being drained.", u8::from(is_draining));
        page.gauge("disk_free_bytes", "Free space on the data path's volume.", free);
        page.gauge("disk_floor_bytes", "Publishes are refused below this much free space.", floor);
        if let Some(tls) = &self.tls {
            page.gauge(
                "certificate_expiry_time_seconds",
                "When the certificate ends.",
                tls.expires(),
            );
        }
    }

    fn write_clients(&self, page: &mut Page) {
        let counts = Protocol::ALL.map(|protocol| {
            (labels(&[("protocol", protocol.name())]), self.gate.clients.count(protocol))
        });
        page.family("connections", Kind::Gauge, "Clients that are connected.");
        counts.iter().for_each(|(labels, (now, _))| page.sample("connections", labels, now));
        page.family("connections_total", Kind::Counter, "Connections accepted.");
        counts
            .iter()
            .for_each(|(labels, (_, ever))| page.sample("connections_total", labels, ever));
        page.counter("failed_logins_total", "Logins refused.", self.gate.failed_logins());
    }
}

fn write_timings(timings: &Timings, page: &mut Page) {
    let help = "How long an entry takes to be synced, in a group by a majority.";
    page.family("sync_duration_seconds", Kind::Histogram, help);
    let bounds = Timings::BOUNDS.map(|micros| (micros as f64 / 1e6).to_string());
    let mut count = 0;
    for (bound, more) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(timings.counts) {
        count += more;
        page.sample("sync_duration_seconds_bucket", &labels(&[("le", bound)]), count);
    }
    page.sample("sync_duration_seconds_sum", "", timings.total.as_secs_f64());
    page.sample("sync_duration_seconds_count", "", count);
}
