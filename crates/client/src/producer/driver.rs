//! The producer's task: keeps one node connected, feeds it the queue, and moves on when it fails.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Shared;
use crate::discovery::Directory;
use crate::link::{Incoming, Link};
use crate::retry::{Outage, pause_after};
use crate::{Error, Result};

/// Error codes that blame the node rather than the message.
const NODE_FAULTS: [&str; 4] = ["E_PUB_FAILED", "E_MPUB_FAILED", "E_DPUB_FAILED", "E_AUTH_FAILED"];

pub(super) struct Driver {
    shared: Arc<Shared>,
    directory: Directory,
    /// Picks the node in use from the directory's list. It moves on at each failure.
    cursor: usize,
    outages: HashMap<String, Outage>,
    /// The failures since the last confirmation.
    failures: u32,
    /// The handshakes refused in a row.
    refusals: usize,
    last_error: Option<Error>,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, directory: Directory, cursor: usize) -> Self {
        let outages = HashMap::new();
        Self { shared, directory, cursor, outages, failures: 0, refusals: 0, last_error: None }
    }

    pub async fn run(mut self) {
        let shared = self.shared.clone();
        loop {
            let (idle, closed) = {
                let queue = shared.queue.lock();
                (queue.is_empty(), queue.closed)
            };
            if idle && closed {
                return;
            } else if idle {
                shared.work.notified().await;
                continue;
            }
            let overdue = tokio::select! {
                () = self.use_next_node() => None,
                submitted = shared.overdue() => Some(submitted),
            };
            shared.queue.lock().rewind();
            if let Some(submitted) = overdue {
                let cause = self.last_error.as_ref().map(Error::to_string);
                let error = Error::Unconfirmed(cause.unwrap_or_else(|| "no answer".into()));
                shared.fail_until(submitted, &error);
                self.cursor += 1;
            }
        }
    }

    /// Publishes through one node for as long as that works.
    async fn use_next_node(&mut self) {
        let nodes = self.nodes().await;
        let address = &nodes[self.cursor % nodes.len()];
        let options = &self.shared.options;
        let opened = timeout(options.confirm_timeout, Link::open(address, &options.connect)).await;
        let error = match opened.unwrap_or_else(|_| Err(self.silent(address))) {
            Ok(link) => {
                self.refusals = 0;
                match self.feed(link).await {
                    // A node may drop an idle connection, or restart, with no harm done.
                    Err(error) if !self.shared.queue.lock().is_empty() => error,
                    _ => return,
                }
            }
            Err(error) => {
                self.refusals = if error.is_rejection() { self.refusals + 1 } else { 0 };
                error
            }
        };
        self.outages.retain(|known, _| nodes.contains(known));
        self.outages.entry(address.clone()).or_default().failed("node", &error);
        if self.refusals >= nodes.len() {
            // Every node is up and says no, so waiting would not help.
            self.shared.fail_until(Instant::now(), &error);
        }
        self.last_error = Some(error);
        self.cursor += 1;
        self.failures = self.failures.saturating_add(1);
        if (self.failures as usize).is_multiple_of(nodes.len()) {
            sleep(pause_after(self.failures / nodes.len() as u32)).await;
        }
    }

    /// Waits until there is at least one.
    async fn nodes(&mut self) -> Vec<String> {
        loop {
            match self.directory.nodes() {
                Some(Ok(nodes)) if !nodes.is_empty() => return nodes,
                Some(Ok(_)) => self.last_error = Some(Error::Invalid("no node is listed".into())),
                Some(Err(error)) => self.last_error = Some(error),
                None => {}
            }
            self.directory.changed().await;
        }
    }

    /// Returns `Ok` if the connection ended through no fault of the node.
    async fn feed(&mut self, mut link: Link) -> Result<()> {
        let shared = self.shared.clone();
        let patience = shared.options.confirm_timeout;
        let mut alarm = pin!(sleep(patience));
        let mut waiting_since = None;
        let mut leaving = false;
        loop {
            while let Some(incoming) = link.next()? {
                let result = match incoming {
                    Incoming::Refusal(error) if blames_node(&error) => return Err(error),
                    Incoming::Refusal(error) => Err(error),
                    Incoming::Response => Ok(()),
                    Incoming::Message(_) => return Err(link.broken("sent a producer a message")),
                };
                let refused = result.is_err();
                let mut queue = shared.queue.lock();
                if !queue.awaits_answer() {
                    return result.and(Err(link.broken("answered a command that was not sent")));
                }
                queue.answer(result);
                drop(queue);
                shared.room.notify_waiters();
                waiting_since = None;
                if self.last_error.take().is_some() {
                    self.failures = 0;
                    self.outages
                        .remove(&link.address)
                        .unwrap_or_default()
                        .ended("node", &link.address);
                }
                // The node hangs up after a refusal, without reading further.
                if refused {
                    return Ok(());
                }
            }
            {
                let mut queue = shared.queue.lock();
                if !leaving {
                    queue.send(&mut link.output);
                }
                if queue.awaits_answer() {
                    waiting_since.get_or_insert_with(Instant::now);
                } else if leaving || queue.closed {
                    return Ok(());
                }
            }
            tokio::select! {
                biased;
                turned = link.turn() => turned?,
                () = shared.work.notified() => {}
                () = self.directory.changed() => {
                    leaving = self.directory.is_complete() && !self.directory.lists(&link.address);
                }
                () = &mut alarm => {
                    let now = Instant::now();
                    let deadline = waiting_since.unwrap_or(now) + patience;
                    if deadline <= now {
                        return Err(self.silent(&link.address));
                    }
                    alarm.as_mut().reset(deadline);
                }
            }
        }
    }

    fn silent(&self, address: &str) -> Error {
        let why = format!("no answer for {:?}", self.shared.options.confirm_timeout);
        Error::connection(address, std::io::Error::new(std::io::ErrorKind::TimedOut, why))
    }
}

/// Also runs when the runtime shuts down under the task, so no receipt waits for ever.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.queue.lock().closed = true;
        self.shared.fail_until(Instant::now(), &Error::Closed);
    }
}

fn blames_node(error: &Error) -> bool {
    matches!(error, Error::Refused { code, .. } if NODE_FAULTS.contains(&code.as_str()))
}

impl Shared {
    /// Waits until a publish is out of time. So is all that was submitted by the time returned.
    async fn overdue(&self) -> Instant {
        let Some(limit) = self.options.publish_timeout else { return std::future::pending().await };
        loop {
            let oldest = self.queue.lock().oldest();
            match oldest {
                Some(since) if since.elapsed() >= limit => {
                    return since + (since.elapsed() - limit);
                }
                _ => sleep_until(oldest.unwrap_or_else(Instant::now) + limit).await,
            }
        }
    }

    fn fail_until(&self, time: Instant, error: &Error) {
        self.queue.lock().fail_until(time, error);
        self.room.notify_waiters();
    }
}
