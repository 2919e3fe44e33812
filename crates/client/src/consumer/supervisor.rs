//! The consumer's own task: keeps a subscription for each listed node, and sets their RDY.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::flow::Flow;
use super::session::Session;
use super::subscription::Subscription;
use crate::Result;
use crate::discovery::Directory;

/// How often to review shares when nothing calls for it.
const CALM: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    directory: Directory,
    nodes: HashMap<String, Node>,
    tasks: JoinSet<()>,
    flow: Flow<Arc<Session>>,
}

struct Node {
    task: tokio::task::Id,
    stop: CancellationToken,
    first_try: Arc<OnceLock<Result<()>>>,
}

impl Supervisor {
    pub fn new(shared: Arc<Shared>, directory: Directory) -> Self {
        let options = &shared.control.options;
        let flow = Flow::new(options.low_rdy_idle_timeout, options.low_rdy_timeout);
        Self { shared, directory, nodes: HashMap::new(), tasks: JoinSet::new(), flow }
    }

    pub async fn run(mut self) {
        let control = self.shared.control.clone();
        self.follow_directory();
        loop {
            self.report_start();
            let next_review = self.spread();
            tokio::select! {
                () = control.stop.cancelled() => break,
                () = control.review.notified() => {}
                () = sleep_until(next_review) => {}
                () = self.directory.changed() => self.follow_directory(),
                Some(ended) = self.tasks.join_next_with_id() => {
                    let task = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    self.nodes.retain(|_, node| node.task != task);
                    self.follow_directory();
                }
            }
        }
        while self.tasks.join_next().await.is_some() {}
    }

    fn follow_directory(&mut self) {
        let Some(Ok(listed)) = self.directory.nodes() else { return };
        if self.directory.is_complete() {
            let unlisted = self.nodes.extract_if(|address, _| !listed.contains(address));
            unlisted.for_each(|(_, node)| node.stop.cancel());
        }
        for address in listed {
            self.nodes.entry(address).or_insert_with_key(|address| {
                let (stop, first_try) = (self.shared.control.stop.child_token(), Arc::default());
                let subscription = Subscription {
                    shared: self.shared.clone(),
                    directory: self.directory.clone(),
                    address: address.clone(),
                    stop: stop.clone(),
                    first_try: Arc::clone(&first_try),
                };
                Node { task: self.tasks.spawn(subscription.run()).id(), stop, first_try }
            });
        }
    }

    /// Answers [`super::Consumer::ready`] once every node listed so far has been tried.
    fn report_start(&mut self) {
        if self.shared.started.initialized() {
            return;
        }
        let Some(listed) = self.directory.nodes() else { return };
        self.follow_directory();
        let tries: Option<Vec<_>> = self.nodes.values().map(|node| node.first_try.get()).collect();
        if let Some(tries) = tries {
            let best = tries.into_iter().cloned().reduce(Result::or);
            _ = self.shared.started.set(best.unwrap_or(listed.map(drop)));
        }
    }

    /// Returns when to do so again.
    fn spread(&mut self) -> Instant {
        let now = Instant::now();
        let control = &self.shared.control;
        let mut joined = self.shared.sessions.lock().clone();
        self.flow.shares.retain(|share| {
            joined.extract_if(.., |session| Arc::ptr_eq(session, &share.node)).next().is_some()
        });
        for session in joined {
            let cap = session.max_ready;
            self.flow.add(session, cap, now);
        }
        for share in &mut self.flow.shares {
            let load = share.node.load();
            share.observe(load.held, load.received, now);
        }

        let (limit, rest_ends) = {
            let backoff = control.backoff.lock();
            (backoff.limit(now), backoff.resting(now))
        };
        let max_in_flight = control.max_in_flight.load(Relaxed);
        // A node refills the slots of messages that time out, so RDY alone does not bound the inbox.
        let overfull = self.shared.inbox.len() > max_in_flight.saturating_mul(2);
        let budget = if overfull { 0 } else { max_in_flight.min(limit) };
        let unsettled = self.flow.spread(budget, now) || overfull;
        self.flow.shares.iter().for_each(|share| share.node.set_ready(share.ready));

        let wait = if unsettled { control.options.rdy_redistribute_interval } else { CALM };
        rest_ends.unwrap_or(now + wait).min(now + wait)
    }
}

/// Also runs when the runtime shuts down under the task, so nobody waits for ever.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.inbox.close();
        _ = self.shared.started.set(Ok(()));
        self.shared.done.cancel();
    }
}
