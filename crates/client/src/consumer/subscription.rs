//! The task for one node: subscribes, moves messages and commands, reconnects, and drains.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use weirmq_wire::nsq::{command, is_ephemeral};

use super::session::Session;
use super::{Message, Shared};
use crate::discovery::Directory;
use crate::link::{Delivery, Incoming, Link};
use crate::retry::Outage;
use crate::{Error, Result};

/// Answers to a command that came too late. The only errors that leave the connection open.
const LATE: [&str; 3] = ["E_FIN_FAILED", "E_REQ_FAILED", "E_TOUCH_FAILED"];
/// How long a lost node is remembered while nothing lists it.
const FORGET_AFTER: Duration = Duration::from_mins(5);
/// A connection that ends sooner than this continues the outage before it.
const STABLE_AFTER: Duration = Duration::from_secs(5);
/// How long a node gets to read the last commands.
const GOODBYE: Duration = Duration::from_secs(2);

pub(super) struct Subscription {
    pub shared: Arc<Shared>,
    pub directory: Directory,
    pub address: String,
    pub stop: CancellationToken,
    pub first_try: Arc<OnceLock<Result<()>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// CLS has been sent. Requeues wait for its answer, or the node might send them straight back.
    Closing,
    Draining,
}

impl Subscription {
    /// Runs until told to stop, or until the node has been lost and unlisted for a long time.
    pub async fn run(mut self) {
        let stop = self.stop.clone();
        let mut outage = Outage::default();
        while let Some(subscribed) = stop.run_until_cancelled(self.subscribe()).await {
            let served = match subscribed {
                Ok(link) => self.serve(link, &mut outage).await,
                Err(error) => Err(error),
            };
            let Err(error) = served else { return };
            self.tried(Err(error.clone()));
            let pause = outage.failed("node", &error);
            let relisted = timeout(FORGET_AFTER, self.relisted(pause));
            if !matches!(stop.run_until_cancelled(relisted).await, Some(Ok(()))) {
                return;
            }
        }
    }

    fn tried(&self, result: Result<()>) {
        if self.first_try.set(result).is_ok() {
            self.shared.control.review.notify_one();
        }
    }

    async fn relisted(&mut self, pause: Duration) {
        sleep(pause).await;
        self.directory.doubt(&self.address);
        while !self.directory.lists(&self.address) {
            self.directory.changed().await;
        }
    }

    async fn subscribe(&self) -> Result<Link> {
        let Shared { topic, channel, control, .. } = &*self.shared;
        let mut link = Link::open(&self.address, &control.options.connect).await?;
        if control.options.require_watchers && !link.granted.watchers {
            return Err(Error::NoWatchers { address: self.address.clone() });
        }
        command::subscribe(&mut link.output, topic, channel);
        loop {
            match link.next()? {
                None => link.turn().await?,
                Some(Incoming::Response) => return Ok(link),
                Some(Incoming::Refusal(error)) => return Err(error),
                Some(Incoming::Message(_)) => return Err(link.broken("sent a message before RDY")),
            }
        }
    }

    async fn serve(&self, mut link: Link, outage: &mut Outage) -> Result<()> {
        let Shared { topic, channel, control, inbox, .. } = &*self.shared;
        tracing::debug!("subscribed to {topic}/{channel} on {}", self.address);
        let max_ready = usize::try_from(link.granted.max_rdy_count).unwrap_or(usize::MAX).max(1);
        let session = Session::new(&self.address, control.clone(), max_ready);
        self.shared.join(&session);
        self.tried(Ok(()));
        let result = self.pump(&mut link, &session, outage).await;
        self.shared.leave(&session);
        session.abandon(&mut link.output);
        // They can no longer be finished, and will come again. An ephemeral channel's may not.
        if !is_ephemeral(topic) && !is_ephemeral(channel) {
            inbox.remove(|message| Arc::ptr_eq(&message.session, &session));
        }
        if result.is_ok() {
            _ = timeout(GOODBYE, link.close()).await;
        }
        result
    }

    /// Returns `Ok` after a stop, once the held messages are settled or out of time.
    async fn pump(
        &self,
        link: &mut Link,
        session: &Arc<Session>,
        outage: &mut Outage,
    ) -> Result<()> {
        let options = &self.shared.control.options;
        let (mut deliveries, mut messages) = (Vec::new(), Vec::new());
        // A message is first touched after one to two periods: by half its timeout.
        let period = Duration::from_millis(link.granted.msg_timeout / 4);
        let mut touches = interval(period.clamp(Duration::from_millis(50), Duration::from_mins(1)));
        touches.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stopped = pin!(self.stop.cancelled());
        let (mut phase, mut stable) = (Phase::Open, false);
        // Marks first the end of an outage, and later that of the drain.
        let mut alarm = pin!(sleep(STABLE_AFTER));
        let mut late_logged: Option<Instant> = None;
        loop {
            while let Some(incoming) = link.next()? {
                match incoming {
                    Incoming::Message(delivery) => deliveries.push(delivery),
                    Incoming::Response if phase == Phase::Closing => phase = Phase::Draining,
                    Incoming::Response => {}
                    Incoming::Refusal(error) if is_late(&error) => {
                        if late_logged.is_none_or(|at| at.elapsed() > Duration::from_mins(1)) {
                            tracing::warn!("{error}; a message timed out, and may come twice");
                            late_logged = Some(Instant::now());
                        }
                    }
                    Incoming::Refusal(error) => return Err(error),
                }
            }
            if !deliveries.is_empty() {
                self.deliver(session, &mut deliveries, &mut messages);
            }
            if phase != Phase::Closing {
                let held = session.take_commands(&mut link.output);
                if phase == Phase::Draining && held == 0 {
                    return Ok(());
                }
            }
            tokio::select! {
                biased;
                () = &mut stopped, if phase == Phase::Open => {
                    self.shared.leave(session);
                    command::close(&mut link.output);
                    phase = Phase::Closing;
                    alarm.set(sleep(options.drain_timeout));
                }
                () = &mut alarm, if !stable || phase != Phase::Open => {
                    if phase != Phase::Open {
                        let held = session.load().held;
                        tracing::warn!("giving {held} unfinished messages back to {}", self.address);
                        return Ok(());
                    }
                    stable = true;
                    outage.ended("node", &self.address);
                }
                _ = touches.tick(), if options.auto_touch => session.touch_old(),
                turned = link.turn() => turned?,
                () = session.wake.notified() => {}
            }
        }
    }

    fn deliver(
        &self,
        session: &Arc<Session>,
        deliveries: &mut Vec<Delivery>,
        messages: &mut Vec<Message>,
    ) {
        session.hold(deliveries, messages);
        if let Some(limit) = self.shared.control.options.discard_after_attempts {
            for message in messages.extract_if(.., |message| message.attempts() > limit) {
                let (id, topic) = (message.id(), &self.shared.topic);
                tracing::warn!("dropping message {id:?} of {topic} after {limit} attempts");
                message.dismiss();
            }
        }
        self.shared.inbox.put(messages);
    }
}

fn is_late(error: &Error) -> bool {
    matches!(error, Error::Refused { code, .. } if LATE.contains(&code.as_str()))
}
