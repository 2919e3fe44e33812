//! What a run measured, as a table or as JSON.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;

use super::ledger::Ledger;
use super::shape::{AmqpLoad, Load, QueueType, Shape};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    load: Load,
    confirmed: u64,
    delivered: u64,
    pub missing: u64,
    duplicate: u64,
    pub corrupt: u64,
    #[serde(flatten)]
    pub rates: Rates,
    confirm_latency_us: Option<Latency>,
    delivery_latency_us: Option<Latency>,
    /// Topics left on the broker.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kept: Vec<String>,
}

/// A phase that did not run, or lost messages, has no rate.
#[derive(Default, Serialize)]
pub struct Rates {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_to_end: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fill: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Rate>,
}

#[derive(Serialize)]
pub struct Rate {
    seconds: f64,
    messages_per_second: f64,
}

impl Rate {
    pub fn new(messages: u64, time: Duration) -> Self {
        let seconds = time.as_secs_f64();
        Self { seconds, messages_per_second: messages as f64 / seconds }
    }
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Latency {
    fn of(nanos: &Histogram<u64>) -> Option<Self> {
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|q| nanos.value_at_quantile(q) as f64 / 1e3);
        (!nanos.is_empty()).then_some(Self { p50, p90, p99, p999, max })
    }
}

impl Report {
    pub fn new(load: Load, ledger: &Ledger, rates: Rates) -> Self {
        Self {
            confirmed: ledger.tally.confirmed,
            delivered: ledger.tally.delivered,
            missing: ledger.missing(),
            duplicate: ledger.tally.duplicate,
            corrupt: ledger.tally.corrupt,
            rates,
            // Nothing confirms a live event.
            confirm_latency_us: Latency::of(&ledger.to_confirm)
                .filter(|_| load.shape != Shape::KubemqEvents),
            // A message in a backlog waits as long as we leave it there.
            delivery_latency_us: load.ahead.and(Latency::of(&ledger.to_delivery)),
            kept: Vec::new(),
            load,
        }
    }

    /// The messages were left in these topics on purpose.
    pub fn keep(&mut self, topics: Vec<String>) {
        (self.kept, self.missing) = (topics, 0);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Load { publishers, batch, size, topics, channels, consumers, rdy, .. } = self.load;
        write!(f, "load        publishers {publishers}, batch {batch}, size {size}, ")?;
        match self.load.amqp {
            Some(AmqpLoad { window, queues, queue_type }) => writeln!(
                f,
                "window {window}, {} queues {queues}, consumers {consumers}, prefetch {rdy}",
                queue_type.name()
            ),
            None => writeln!(
                f,
                "topics {topics}, channels {channels}, consumers {consumers}, RDY {rdy}"
            ),
        }?;
        let Rates { end_to_end, fill, drain } = &self.rates;
        for (name, rate) in [("end to end", end_to_end), ("fill", fill), ("drain", drain)] {
            if let Some(Rate { seconds, messages_per_second }) = rate {
                let rate = HumanCount(messages_per_second.round() as u64);
                let mib = messages_per_second * size as f64 / f64::from(1 << 20);
                writeln!(f, "{name:<11} {rate} messages/s, {mib:.1} MiB/s, for {seconds:.2} s")?;
            }
        }
        let [confirmed, delivered, missing, duplicate, corrupt] =
            [self.confirmed, self.delivered, self.missing, self.duplicate, self.corrupt]
                .map(HumanCount);
        writeln!(
            f,
            "messages    {confirmed} confirmed, {delivered} delivered, {missing} missing, \
             {duplicate} duplicate, {corrupt} corrupt"
        )?;
        if !self.kept.is_empty() {
            writeln!(f, "kept        {}", self.kept.join(" "))?;
        }
        write!(f, "\nlatency           p50       p90       p99     p99.9       max")?;
        let latencies =
            [("to confirm", &self.confirm_latency_us), ("to delivery", &self.delivery_latency_us)];
        for (name, latency) in latencies {
            let Some(Latency { p50, p90, p99, p999, max }) = *latency else { continue };
            write!(f, "\n{name:<11}")?;
            for micros in [p50, p90, p99, p999, max] {
                write!(f, "{:>10.1?}", Duration::from_secs_f64(micros / 1e6))?;
            }
        }
        Ok(())
    }
}

/// What `amqp-topology` measured.
#[derive(Serialize)]
pub struct TopologyReport {
    pub shape: Shape,
    pub connections: usize,
    pub queues: usize,
    pub queue_type: QueueType,
    pub declare: Phase,
    pub bind: Phase,
    pub delete: Phase,
}

#[derive(Serialize)]
pub struct Phase {
    seconds: f64,
    queues_per_second: f64,
}

impl Phase {
    pub fn new(queues: usize, time: Duration) -> Self {
        let seconds = time.as_secs_f64();
        Self { seconds, queues_per_second: queues as f64 / seconds }
    }
}

impl fmt::Display for TopologyReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connections, queues, queue_type, declare, bind, delete, .. } = self;
        write!(f, "load        connections {connections}, {} queues {queues}", queue_type.name())?;
        for (name, phase) in [("declare", declare), ("bind", bind), ("delete", delete)] {
            let rate = HumanCount(phase.queues_per_second.round() as u64);
            write!(f, "\n{name:<11} {rate} queues/s, for {:.2} s", phase.seconds)?;
        }
        Ok(())
    }
}
