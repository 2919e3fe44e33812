//! One event's way: its route, then what the route asked for, then a verdict for its source.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use weirmq_client::Producer;

use crate::config::Source;
use crate::event::{Event, Stamp};
use crate::fault::{Fault, Printable};
use crate::metrics::{Metrics, SourceCounters};
use crate::presence::Presence;
use crate::script::{Effects, Route, Script};
use crate::source::amqp;

/// What all sources share.
pub struct Router {
    /// A run keeps the script that it began with.
    pub script: Mutex<Arc<Script>>,
    pub presence: Presence,
    pub metrics: Arc<Metrics>,
    /// Sources take no more messages.
    pub stop: CancellationToken,
    /// The time for those in hand has run out.
    pub give_up: CancellationToken,
}

/// Where `publish` goes. Each waits out its own outages.
#[derive(Clone)]
pub enum Outlet {
    Nsq(Producer),
    Amqp(amqp::Publisher),
}

/// Handles the events of one source.
pub struct Dispatcher {
    pub router: Arc<Router>,
    pub source: Arc<Source>,
    pub counters: Arc<SourceCounters>,
    workers: Semaphore,
    outlet: Outlet,
}

impl Dispatcher {
    pub fn new(router: &Arc<Router>, source: &Arc<Source>, outlet: Outlet) -> Self {
        Self {
            counters: router.metrics.source(&source.name),
            workers: Semaphore::new(source.policy.workers),
            router: router.clone(),
            source: source.clone(),
            outlet,
        }
    }

    /// For a message that the broker will not deliver again while the router has it. An error is
    /// final, and `event` then has the number of attempts made.
    pub async fn with_retries(&self, event: &mut Event<'_>) -> Result<(), Fault> {
        loop {
            let Err(fault) = self.attempt(event).await else { return Ok(()) };
            let Some(delay) = self.source.policy.retry(&fault, event.attempts) else {
                return Err(fault);
            };
            let (source, id, attempts, reason) =
                (&self.source.name, event.id, event.attempts, fault.to_string());
            tracing::warn!(source, id, attempts, ?reason, "failed; retrying in {delay:?}");
            self.router
                .stop
                .run_until_cancelled(tokio::time::sleep(delay))
                .await
                .ok_or_else(Fault::stopping)?;
            event.attempts += 1;
        }
    }

    /// One attempt, which lasts as long as any outage does.
    pub async fn attempt(&self, event: &Event<'_>) -> Result<(), Fault> {
        let script = self.router.script.lock().clone();
        let Some(route) = script.route_for(event)? else {
            tracing::debug!(source = self.source.name, id = event.id, "no route");
            self.counters.unrouted.add(1);
            return Ok(());
        };
        let outcome = self.run(&script, route, event).await;
        match &outcome {
            Ok(()) => route.counters.succeeded.add(1),
            Err(Fault::Requeued(_)) => route.counters.requeued.add(1),
            Err(Fault::Invalid(_)) => route.counters.invalid.add(1),
            Err(Fault::Failed(_)) => {
                route.counters.failed.add(1);
                self.router.renew_if_full(&script);
            }
            // Only a stop ends an attempt in this way.
            Err(Fault::Outage(_)) => {}
        }
        outcome
    }

    async fn run(&self, script: &Script, route: &Route, event: &Event<'_>) -> Result<(), Fault> {
        // The worker is free again before the commit, which is what lets batches form.
        let worker = match self.workers.try_acquire() {
            Ok(worker) => worker,
            Err(_) => self.workers.acquire().await.map_err(|_| Fault::stopping())?,
        };
        let effects = script.run(route, event).await?;
        drop(worker);
        if effects.updates.is_empty()
            && effects.refreshes.is_empty()
            && effects.publishes.is_empty()
        {
            return Ok(());
        }
        Box::pin(self.carry_out(event.stamp, effects)).await
    }

    async fn carry_out(&self, stamp: Stamp, effects: Effects) -> Result<(), Fault> {
        self.router.presence.apply(stamp, &effects.updates, &effects.refreshes).await?;
        self.outlet.publish(effects.publishes).await
    }
}

impl Router {
    /// A leak in its globals would otherwise make every later message fail.
    fn renew_if_full(&self, script: &Arc<Script>) {
        let mut current = self.script.lock();
        match Arc::ptr_eq(&current, script).then(|| script.renewed_if_full()).flatten() {
            Some(Ok(renewed)) => {
                tracing::error!(
                    "the script's globals have filled script_memory_limit; starting it afresh"
                );
                *current = Arc::new(renewed);
            }
            Some(Err(error)) => tracing::error!("{}", Printable(&error.to_string())),
            None => {}
        }
    }
}

impl Outlet {
    async fn publish(&self, messages: Vec<(String, Bytes)>) -> Result<(), Fault> {
        match self {
            Self::Nsq(producer) => {
                let refused =
                    |error: weirmq_client::Error| Fault::Failed(format!("cannot publish: {error}"));
                let mut receipts = Vec::with_capacity(messages.len());
                for (topic, body) in messages {
                    receipts.push(producer.submit(&topic, body).await.map_err(refused)?);
                }
                try_join_all(receipts).await.map(drop).map_err(refused)
            }
            Self::Amqp(publisher) => {
                let confirms =
                    messages.into_iter().map(|(queue, body)| publisher.publish(queue, None, body));
                try_join_all(confirms).await.map(drop)
            }
        }
    }
}
