//! One run: when to publish, when to stop, and when to give up. It knows no protocol.
//!
//! Every connection is a task on one thread, so the shared state needs no locks.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::BytesMut;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::body::{Bodies, Label};
use super::ledger::Ledger;
use super::report::Rate;
use super::shape::{Length, Load};

/// A connection that publishes in some protocol.
pub trait Publisher: 'static {
    /// It runs ahead of its confirmations, and enters them in the ledger itself.
    const PIPELINED: bool = false;

    /// Returns once the broker has confirmed the whole batch or, if pipelined, once there is room
    /// for another.
    async fn publish(&mut self, batch: &Batch<'_>) -> anyhow::Result<()>;

    /// Attends to the connection during a wait between publishes.
    async fn meanwhile<T>(&mut self, wait: impl Future<Output = T>) -> anyhow::Result<T> {
        Ok(wait.await)
    }

    /// Keeps the connection after the last publish, for what is not confirmed yet or never is.
    async fn linger(&mut self, _: &Run) -> anyhow::Result<()> {
        Ok(())
    }
}

/// A connection subscribed to one channel in some protocol.
pub trait Consumer: 'static {
    /// Acknowledges all that comes, and accounts for it, until [`Run::all_arrived`]. Returns once
    /// the broker has taken the last acknowledgement.
    async fn consume(self, run: &Run) -> anyhow::Result<()>;
}

/// The messages of one publish.
pub struct Batch<'a> {
    bodies: &'a Bodies,
    first: Label,
    pub count: usize,
    pub size: usize,
}

impl Batch<'_> {
    pub fn topic(&self) -> usize {
        self.first.topic
    }

    pub fn sent(&self) -> u64 {
        self.first.sent
    }

    #[inline]
    pub fn sequence(&self, index: usize) -> u64 {
        self.first.sequence + index as u64
    }

    #[inline]
    pub fn put_body(&self, out: &mut BytesMut, index: usize) {
        self.bodies.put(out, Label { sequence: self.sequence(index), ..self.first });
    }
}

pub struct Run {
    pub load: Load,
    pub bodies: Bodies,
    pub ledger: RefCell<Ledger>,
    began: Cell<Instant>,
    /// Messages that publishers have taken on, sent or not.
    claimed: Cell<u64>,
    publishing: Cell<usize>,
    /// For each topic, how many more messages may be sent. Empty if there is no limit.
    leads: Vec<Semaphore>,
    sent: Notify,
    all_arrived: CancellationToken,
}

impl Run {
    pub fn new(load: Load) -> Rc<Self> {
        let leads = (0..load.topics).filter_map(|_| load.ahead.map(Semaphore::new));
        Rc::new(Self {
            bodies: Bodies::new(load.size),
            ledger: RefCell::new(Ledger::new(load.topics, load.channels)),
            began: Cell::new(Instant::now()),
            claimed: Cell::new(0),
            publishing: Cell::new(0),
            leads: leads.collect(),
            sent: Notify::new(),
            all_arrived: CancellationToken::new(),
            load,
        })
    }

    /// Nanoseconds since publishing began.
    pub fn now(&self) -> u64 {
        self.began.get().elapsed().as_nanos() as u64
    }

    /// Lets a topic's publishers follow its slowest channel, which has had `count` more messages.
    pub fn advance(&self, topic: usize, count: u64) {
        if let Some(lead) = self.leads.get(topic) {
            lead.add_permits(count as usize);
        }
        self.notice_end();
    }

    fn notice_end(&self) {
        if self.publishing.get() == 0 && self.ledger.borrow().missing() == 0 {
            self.all_arrived.cancel();
        }
    }

    pub async fn all_arrived(&self) {
        self.all_arrived.cancelled().await;
    }

    /// Waits for the next publish, and returns `false` if everything has arrived instead.
    pub async fn more_sent(&self) -> bool {
        self.all_arrived.run_until_cancelled(self.sent.notified()).await.is_some()
    }

    /// Accounts for the bodies that `read` shows to its argument, in a run with one channel.
    #[inline]
    pub fn account(
        &self,
        read: impl FnOnce(&mut dyn FnMut(&[u8])) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut ledger = self.ledger.borrow_mut();
        let mut arrivals = ledger.arrivals(0, 0, self.now());
        read(&mut |body| arrivals.add(self.bodies.check(0, body)))?;
        let count = arrivals.close();
        drop(ledger);
        self.advance(0, count);
        Ok(())
    }

    /// Runs these connections to their end and returns their rate, or `None` if confirmed
    /// messages were still missing after `patience` without any progress.
    pub async fn timed(
        self: &Rc<Self>,
        name: &'static str,
        publishers: Vec<impl Publisher>,
        consumers: Vec<impl Consumer>,
        patience: Duration,
    ) -> anyhow::Result<Option<Rate>> {
        let began = Instant::now();
        let draining = publishers.is_empty();
        if !draining {
            self.began.set(began);
        }
        self.publishing.set(publishers.len());
        let mut tasks = JoinSet::new();
        for consumer in consumers {
            let run = self.clone();
            tasks.spawn_local(async move { consumer.consume(&run).await });
        }
        for (index, publisher) in publishers.into_iter().enumerate() {
            tasks.spawn_local(self.clone().publish_all(index, publisher));
        }

        let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}% {msg}")?;
        let bar = ProgressBar::new(1000).with_style(style).with_prefix(name);
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        let (mut progress, mut progress_at) = (0, began);
        loop {
            tokio::select! {
                ended = tasks.join_next() => match ended {
                    Some(outcome) => outcome??,
                    None => {
                        let confirmed = self.ledger.borrow().tally.confirmed;
                        return Ok(Some(Rate::new(confirmed, began.elapsed())));
                    }
                },
                _ = ticks.tick() => {
                    self.show(&bar, began.elapsed(), draining);
                    let ledger = self.ledger.borrow();
                    let (tally, missing) = (ledger.tally, ledger.missing());
                    let unconfirmed = tally.sent - tally.confirmed;
                    let owed = missing > 0 && (draining || !self.leads.is_empty());
                    let pacing = self.publishing.get() > 0 && unconfirmed == 0 && !owed;
                    if pacing || progress != tally.confirmed + tally.delivered {
                        (progress, progress_at) = (tally.confirmed + tally.delivered, Instant::now());
                    } else if progress_at.elapsed() > patience {
                        if unconfirmed > 0 || !owed {
                            bail!("the broker has not answered for {patience:?}");
                        }
                        return Ok(None);
                    }
                }
            }
        }
    }

    fn show(&self, bar: &ProgressBar, elapsed: Duration, draining: bool) {
        let tally = self.ledger.borrow().tally;
        let drained = tally.delivered / self.load.channels as u64;
        let done = if draining { drained } else { tally.confirmed };
        let fraction = match self.load.length {
            _ if draining => done as f64 / tally.sent as f64,
            Length::Messages(count) => done as f64 / count as f64,
            Length::Time(duration) => elapsed.div_duration_f64(duration),
        };
        bar.set_position((fraction * 1000.0) as u64);
        let rate = HumanCount((done as f64 / elapsed.as_secs_f64()) as u64);
        bar.set_message(format!("{} messages, {rate}/s", HumanCount(done)));
    }

    async fn publish_all<P: Publisher>(
        self: Rc<Self>,
        index: usize,
        mut to: P,
    ) -> anyhow::Result<()> {
        let load = &self.load;
        let mut topic = index * load.topics / load.publishers;
        let (mut now, mut woke) = (0, 0);
        while let Some((count, due)) = self.claim(now) {
            if let Some(due) = due.filter(|&due| due > now) {
                let due = self.began.get() + Duration::from_nanos(due);
                to.meanwhile(tokio::time::sleep_until(due.into())).await?;
                woke = self.now();
            }
            if let Some(lead) = self.leads.get(topic) {
                to.meanwhile(lead.acquire_many(count as u32)).await??.forget();
            }
            // At a steady rate, time for which the broker held a publisher up counts as latency.
            // The lateness of our own timer does not.
            let sent = due.map_or_else(|| self.now(), |due| due.max(woke));
            let first =
                Label { topic, sequence: self.ledger.borrow_mut().send(topic, count), sent };
            let batch =
                Batch { bodies: &self.bodies, first, count: count as usize, size: load.size };
            self.sent.notify_waiters();
            to.publish(&batch).await?;
            now = self.now();
            if !P::PIPELINED {
                self.ledger.borrow_mut().confirm(count, now.saturating_sub(sent));
            }
            topic = (topic + 1) % load.topics;
        }
        self.publishing.set(self.publishing.get() - 1);
        self.notice_end();
        to.linger(&self).await
    }

    /// The size of the next batch and, at a steady rate, when it is due.
    fn claim(&self, now: u64) -> Option<(u64, Option<u64>)> {
        let (claimed, batch) = (self.claimed.get(), self.load.batch as u64);
        let due = self.load.rate.map(|rate| (claimed as f64 * 1e9 / rate as f64) as u64);
        let count = match self.load.length {
            Length::Messages(count) => batch.min(count - claimed),
            Length::Time(end) if Duration::from_nanos(now.max(due.unwrap_or(0))) < end => batch,
            Length::Time(_) => 0,
        };
        self.claimed.set(claimed + count);
        (count > 0).then_some((count, due))
    }
}
