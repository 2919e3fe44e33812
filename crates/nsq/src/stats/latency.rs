//! End-to-end latency: the time from a message's publish to its FIN, over a sliding window.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use rangemap::RangeMap;
use serde::Serialize;
use weirmq_engine::{ChannelId, Delivery, Engine, MessageId, Now};

use crate::Options;

#[derive(Default, Serialize)]
pub(super) struct Latency {
    count: u64,
    /// `None` unless percentiles are configured.
    pub percentiles: Option<Vec<Percentile>>,
}

#[derive(Serialize)]
pub(super) struct Percentile {
    pub quantile: f64,
    /// In nanoseconds.
    pub value: u64,
}

pub(crate) struct Latencies {
    quantiles: Vec<f64>,
    span: Duration,
    windows: Mutex<HashMap<ChannelId, Arc<Mutex<Window>>>>,
}

/// Two halves, of which the older is dropped as time passes.
struct Window {
    half: Duration,
    since: Instant,
    current: Histogram<u64>,
    previous: Histogram<u64>,
}

impl Window {
    fn slide(&mut self) {
        let passed = self.since.elapsed();
        if passed >= self.half {
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.reset();
            self.since += self.half;
        }
        if passed >= 2 * self.half {
            self.previous.reset();
            self.since = Instant::now();
        }
    }
}

/// Accurate to 1%, and as large as its values need.
fn histogram() -> Option<Histogram<u64>> {
    Histogram::new(2).ok()
}

impl Latencies {
    pub fn new(options: &Options) -> Self {
        Self {
            quantiles: options.e2e_processing_latency_percentiles.clone(),
            span: options.e2e_processing_latency_window_time,
            windows: Mutex::default(),
        }
    }

    /// For a new consumer of `channel`; `None` unless percentiles are configured.
    pub fn stopwatch(&self, channel: ChannelId, engine: &Engine) -> Option<Stopwatch> {
        self.quantiles.first()?;
        let mut windows = self.windows.lock();
        if windows.len() == windows.capacity() {
            windows.retain(|&channel, _| engine.has_channel(channel));
        }
        let (half, since) = (self.span / 2, Instant::now());
        let new = Window { half, since, current: histogram()?, previous: histogram()? };
        let window = windows.entry(channel).or_insert_with(|| Arc::new(Mutex::new(new))).clone();
        Some(Stopwatch { window, published: RangeMap::new() })
    }

    /// Over these channels together.
    pub(super) fn of(&self, channels: impl IntoIterator<Item = ChannelId>) -> Latency {
        let Some(mut sum) = self.quantiles.first().and_then(|_| histogram()) else {
            return Latency::default();
        };
        for channel in channels {
            let Some(window) = self.windows.lock().get(&channel).cloned() else { continue };
            let window = &mut *window.lock();
            window.slide();
            // Adding fails only for a histogram that cannot grow.
            _ = sum.add(&window.current).and_then(|()| sum.add(&window.previous));
        }
        let percentile =
            |&quantile| Percentile { quantile, value: sum.value_at_quantile(quantile) };
        Latency {
            count: sum.len(),
            percentiles: Some(self.quantiles.iter().map(percentile).collect()),
        }
    }
}

/// Remembers when one consumer's messages in flight were published.
pub(crate) struct Stopwatch {
    window: Arc<Mutex<Window>>,
    published: RangeMap<MessageId, u64>,
}

impl Stopwatch {
    /// Messages that time out are never settled here, so they would pile up without a bound.
    const MOST_RUNS: usize = 1 << 17;

    pub fn delivered(&mut self, delivery: &Delivery) {
        let ids = delivery.first_id..delivery.first_id + delivery.run.count();
        if let Some((oldest, _)) = self.published.first_range_value()
            && self.published.len() >= Self::MOST_RUNS
        {
            self.forget(oldest.clone());
        }
        self.published.insert(ids, delivery.run.timestamp);
    }

    pub fn finished(&mut self, ids: Range<MessageId>, now: Now) {
        let mut window = self.window.lock();
        window.slide();
        for (run, &timestamp) in self.published.overlapping(&ids) {
            let count = run.end.min(ids.end) - run.start.max(ids.start);
            _ = window
                .current
                .record_n((now.wall.as_nanos() as u64).saturating_sub(timestamp), count);
        }
        self.published.remove(ids);
    }

    pub fn forget(&mut self, ids: Range<MessageId>) {
        self.published.remove(ids);
    }
}
