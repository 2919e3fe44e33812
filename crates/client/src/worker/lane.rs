//! One unit of a worker's concurrency: takes a message, runs the steps, settles it, and repeats.
//!
//! Invariant: a message is finished only after its steps succeeded and their outputs were
//! confirmed, or after its dead letter was confirmed. Every other path requeues it. Only
//! `finish_on_receipt` gives that up.

use std::ops::AddAssign;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::context::{Common, Output};
use super::failure::Remedy;
use super::{Context, Failure, Pipeline, dead_letter};
use crate::retry::{doubling, pause_after};
use crate::{Error, Message};

/// What a worker did with the deliveries it had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub finished: u64,
    /// Did not match.
    pub skipped: u64,
    pub requeued: u64,
    pub dead_lettered: u64,
}

/// One lane's [`Stats`], on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Tally {
    finished: AtomicU64,
    skipped: AtomicU64,
    requeued: AtomicU64,
    dead_lettered: AtomicU64,
}

impl AddAssign<&Tally> for Stats {
    fn add_assign(&mut self, tally: &Tally) {
        self.finished += tally.finished.load(Relaxed);
        self.skipped += tally.skipped.load(Relaxed);
        self.requeued += tally.requeued.load(Relaxed);
        self.dead_lettered += tally.dead_lettered.load(Relaxed);
    }
}

/// What the lanes of one worker share.
pub(super) struct Lanes<P, S> {
    pub common: Arc<Common<S>>,
    pub pipeline: P,
    pub dead_letter_topic: String,
    pub tallies: Box<[Tally]>,
    /// How many are sitting out an outage.
    pub waiting: AtomicUsize,
}

impl<P: Pipeline<S>, S: Send + Sync> Lanes<P, S> {
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.tallies.iter().for_each(|tally| stats += tally);
        stats
    }

    pub async fn run(self: Arc<Self>, lane: usize) {
        let tally = &self.tallies[lane];
        let mut context = None;
        while let Some(mut message) = self.common.reader.recv().await {
            if self.common.options.finish_on_receipt {
                message.finish_early();
            }
            let mut outcome = self.attempt(&mut context, &message).await;
            if needs_wait(&outcome) {
                outcome = Box::pin(self.sit_out(outcome, &mut context, &message)).await;
            }
            let counter = match outcome {
                Ok(matched) => {
                    message.finish();
                    if matched { &tally.finished } else { &tally.skipped }
                }
                Err(failure) => Box::pin(self.give_up(message, failure, tally)).await,
            };
            counter.fetch_add(1, Relaxed);
        }
    }

    /// Runs the steps and publishes their outputs. `Ok` says whether the message matched.
    async fn attempt(
        &self,
        last: &mut Option<Context<S>>,
        message: &Message,
    ) -> Result<bool, Failure> {
        let context = Context::renew(last, &self.common, message);
        let steps = AssertUnwindSafe(self.pipeline.run(context)).catch_unwind();
        let result = match self.common.options.job_timeout {
            None => steps.await,
            Some(limit) => {
                timeout(limit, steps).await.map_err(|_| format!("took longer than {limit:?}"))?
            }
        };
        let matched = result.map_err(|panic| Failure::panicked(&*panic))??.is_some();
        let outputs = context.take_outputs();
        if !outputs.is_empty() {
            self.publish(outputs).await.map_err(|error| match error {
                Error::Unconfirmed(_) => Failure::unavailable(error),
                refused => refused.into(),
            })?;
        }
        Ok(matched)
    }

    async fn publish(&self, outputs: Vec<Output>) -> crate::Result<()> {
        let mut receipts = Vec::with_capacity(outputs.len());
        for Output { topic, body, delay } in outputs {
            receipts.push(self.common.writer.submit_delayed(&topic, body, delay).await?);
        }
        for receipt in receipts {
            receipt.await?;
        }
        Ok(())
    }

    /// Tries again until the outage is over or the worker stops.
    async fn sit_out(
        &self,
        mut outcome: Result<bool, Failure>,
        context: &mut Option<Context<S>>,
        message: &Message,
    ) -> Result<bool, Failure> {
        let worker = &self.common.name;
        if let (0, Err(failure)) = (self.waiting.fetch_add(1, Relaxed), &outcome) {
            tracing::warn!(worker, reason = ?failure.reason, "waiting for an outage to end");
        }
        let mut failures = 0u32;
        while needs_wait(&outcome) {
            failures = failures.saturating_add(1);
            if timeout(pause_after(failures), self.common.reader.stopped()).await.is_ok() {
                break;
            }
            outcome = self.attempt(context, message).await;
        }
        if self.waiting.fetch_sub(1, Relaxed) == 1 && !needs_wait(&outcome) {
            tracing::info!(worker, "the outage is over");
        }
        outcome
    }

    /// Requeues or dead-letters, and returns the counter for which it did.
    async fn give_up<'t>(
        &self,
        message: Message,
        failure: Failure,
        tally: &'t Tally,
    ) -> &'t AtomicU64 {
        let Common { name: worker, options, .. } = &*self.common;
        let Failure { reason, remedy } = failure;
        let remedy = if options.finish_on_receipt { Remedy::DeadLetter } else { remedy };
        let (id, attempts) = (message.id(), message.attempts());
        let usual_delay =
            doubling(options.retry_delay, attempts.into(), options.consumer.max_requeue_delay);
        match remedy {
            Remedy::Wait => message.requeue(Duration::ZERO),
            Remedy::Retry(delay) if attempts < options.max_attempts => {
                let delay = delay.unwrap_or(usual_delay);
                tracing::warn!(worker, id, attempts, ?reason, "failed; retrying in {delay:?}");
                message.fail_for(delay);
            }
            Remedy::Retry(_) | Remedy::DeadLetter => {
                let topic = &self.dead_letter_topic;
                let Err(error) = dead_letter::publish(&self.common, topic, &message, &reason).await
                else {
                    tracing::error!(worker, id, attempts, ?reason, "moved to topic {topic}");
                    message.dismiss();
                    return &tally.dead_lettered;
                };
                let fate = if options.finish_on_receipt { "lost" } else { "requeued" };
                tracing::error!(worker, id, ?reason, "{fate}, as {topic} is out of reach: {error}");
                message.fail_for(usual_delay);
            }
        }
        &tally.requeued
    }
}

fn needs_wait(outcome: &Result<bool, Failure>) -> bool {
    matches!(outcome, Err(Failure { remedy: Remedy::Wait, .. }))
}
