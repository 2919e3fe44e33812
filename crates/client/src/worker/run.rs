//! A worker's life: start, pacing and shutdown.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::context::Common;
use super::lane::{Lanes, Stats, Tally};
use super::{HasJob, Pipeline, Worker};
use crate::{Consumer, ConsumerOptions, Error, Producer, ProducerOptions, Result};

/// A worker keeps about this much work in hand.
const LOOK_AHEAD: Duration = Duration::from_millis(50);
/// How long after a stop it still starts on messages in hand. Giving one back costs it an attempt.
const LAST_STARTS: Duration = Duration::from_millis(500);

impl<P: Pipeline<S>, S: Send + Sync + 'static> Worker<P, S, HasJob> {
    /// Works until SIGINT or SIGTERM, then drains; a second signal cuts that short. Logs to stderr
    /// unless a `tracing` subscriber is already set. Fails only on options that cannot work.
    pub async fn run(self) -> Result<Stats> {
        _ = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).try_init();
        let mut signals = Signals::new()
            .map_err(|error| Error::Invalid(format!("cannot handle signals: {error}")))?;
        let running = self.start()?;
        running.work_until(signals.next()).await;
        Ok(running.drain(signals.next()).await)
    }

    /// Works until `shutdown` resolves or the reader is stopped, then drains. It leaves signals
    /// and logging to the program.
    pub async fn run_until(self, shutdown: impl Future) -> Result<Stats> {
        let running = self.start()?;
        running.work_until(shutdown).await;
        Ok(running.drain(std::future::pending::<()>()).await)
    }

    fn start(self) -> Result<Running<P, S>> {
        let Self { name, options, state, pipeline, .. } = self;
        let dead_letter_topic = options.check()?;
        let ConsumerOptions { connect, lookup, .. } = options.consumer.clone();
        let writer = match options.writer.clone() {
            Some(writer) => writer,
            None => Producer::with_options(
                options.discovery.clone(),
                ProducerOptions { connect, lookup, ..ProducerOptions::default() },
            )?,
        };
        let (topic, channel, concurrency) = (&options.topic, &options.channel, options.concurrency);
        let max_in_flight = options.consumer.max_in_flight.min(concurrency);
        let consumer = ConsumerOptions { max_in_flight, ..options.consumer.clone() };
        let reader = Consumer::with_options(options.discovery.clone(), topic, channel, consumer)?;
        tracing::info!(worker = name, topic, channel, concurrency, "started");

        let lanes = Arc::new(Lanes {
            common: Arc::new(Common { name, options, reader, writer, state, pauses: 0.into() }),
            pipeline,
            dead_letter_topic,
            tallies: (0..concurrency).map(|_| Tally::default()).collect(),
            waiting: AtomicUsize::new(0),
        });
        let tasks = (0..concurrency).map(|lane| lanes.clone().run(lane)).collect();
        Ok(Running { lanes, tasks })
    }
}

struct Running<P, S> {
    lanes: Arc<Lanes<P, S>>,
    tasks: JoinSet<()>,
}

impl<P: Pipeline<S>, S: Send + Sync + 'static> Running<P, S> {
    async fn work_until(&self, shutdown: impl Future) {
        tokio::select! {
            _ = shutdown => {}
            () = self.lanes.common.reader.stopped() => {}
            never = self.pace() => match never {},
        }
    }

    /// Fits max-in-flight to the pace of the jobs: fast ones are fetched in large batches, and
    /// slow ones are not hoarded while other workers stand idle.
    async fn pace(&self) -> Infallible {
        let Common { reader, options, pauses, .. } = &*self.lanes.common;
        let mut before = 0;
        loop {
            sleep(LOOK_AHEAD).await;
            let Stats { finished, skipped, dead_lettered, .. } = self.lanes.stats();
            let done = finished + skipped + dead_lettered;
            let recent = usize::try_from(done - before).unwrap_or(usize::MAX);
            before = done;
            let window = window(options.concurrency, reader.nodes().len(), recent);
            let most = if pauses.load(Relaxed) > 0 { 0 } else { options.consumer.max_in_flight };
            reader.set_max_in_flight(window.min(most));
        }
    }

    async fn drain(mut self, cut_short: impl Future) -> Stats {
        let Common { name: worker, reader, options, .. } = &*self.lanes.common;
        tracing::info!(worker, "stopping once the running jobs are done");
        reader.stop();
        let drained = async {
            // The reader does not wait for the jobs of messages that are already finished.
            let patience = if options.finish_on_receipt {
                options.consumer.drain_timeout
            } else {
                LAST_STARTS
            };
            _ = timeout(patience, join_all(&mut self.tasks)).await;
            reader.close().await;
        };
        tokio::select! {
            () = drained => {}
            _ = cut_short => {}
        }
        // Cancelling a job drops its message, which gives it back.
        self.tasks.abort_all();
        tokio::join!(join_all(&mut self.tasks), reader.close());
        let stats @ Stats { finished, skipped, requeued, dead_lettered } = self.lanes.stats();
        tracing::info!(worker, finished, skipped, requeued, dead_lettered, "stopped");
        stats
    }
}

async fn join_all(tasks: &mut JoinSet<()>) {
    while tasks.join_next().await.is_some() {}
}

/// Enough for any one node to keep every lane busy, plus what was `recently` done, in coarse
/// steps so that RDY seldom changes.
fn window(concurrency: usize, nodes: usize, recently: usize) -> usize {
    concurrency * nodes.max(1) + recently.checked_ilog2().map_or(0, |log| 1 << log)
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
