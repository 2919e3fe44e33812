//! What every step is given besides its input.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;

use super::{Failure, WorkerOptions};
use crate::error::{check_name, require};
use crate::link::Delivery;
use crate::{Consumer, Message, Producer, Result};

/// The worker's reader, writer, options and state, and the message in hand. Cheap to clone.
pub struct Context<S = ()>(Arc<Current<S>>);

/// The part that is the same for all messages.
pub(super) struct Common<S> {
    pub name: String,
    pub options: WorkerOptions,
    pub reader: Consumer,
    pub writer: Producer,
    pub state: S,
    /// How many [`Pause`]s there are.
    pub pauses: AtomicUsize,
}

/// While one of these exists, its worker asks for no more messages.
#[must_use = "the pause ends when this is dropped"]
pub struct Pause<'a>(&'a AtomicUsize);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

struct Current<S> {
    common: Arc<Common<S>>,
    delivery: Delivery,
    outbox: Mutex<Vec<Output>>,
}

pub(super) struct Output {
    pub topic: String,
    pub body: Bytes,
    pub delay: Duration,
}

impl<S> Context<S> {
    /// What was given to [`Worker::state`](super::Worker::state).
    pub fn state(&self) -> &S {
        &self.0.common.state
    }

    /// The worker's name.
    pub fn name(&self) -> &str {
        &self.0.common.name
    }

    pub fn options(&self) -> &WorkerOptions {
        &self.0.common.options
    }

    /// The worker's consumer. Stopping it ends the worker.
    pub fn reader(&self) -> &Consumer {
        &self.0.common.reader
    }

    /// The worker's producer, for publishing at once rather than when the steps have succeeded.
    pub fn writer(&self) -> &Producer {
        &self.0.common.writer
    }

    /// For a step that sits out an outage by itself: the backlog stays with the nodes meanwhile.
    pub fn pause(&self) -> Pause<'_> {
        self.0.common.pauses.fetch_add(1, Relaxed);
        Pause(&self.0.common.pauses)
    }

    /// The message as it arrived.
    pub fn body(&self) -> &Bytes {
        &self.0.delivery.body
    }

    /// The id that the node gave the message.
    pub fn id(&self) -> &str {
        self.0.delivery.id()
    }

    /// 1 on the first delivery.
    pub fn attempts(&self) -> u16 {
        self.0.delivery.attempts
    }

    /// When the node received the message.
    pub fn timestamp(&self) -> SystemTime {
        self.0.delivery.timestamp()
    }

    /// Publishes once every step has succeeded, and not at all if one fails. The input is
    /// acknowledged only after this is confirmed.
    pub fn publish(&self, topic: &str, body: impl Into<Bytes>) -> Result<()> {
        self.publish_delayed(topic, body, Duration::ZERO)
    }

    /// As [`Self::publish`], with `value` as JSON.
    pub fn publish_json(&self, topic: &str, value: &impl Serialize) -> Result<(), Failure> {
        Ok(self.publish(topic, serde_json::to_vec(value)?)?)
    }

    /// As [`Self::publish`], for consumers to get only after `delay`.
    pub fn publish_delayed(
        &self,
        topic: &str,
        body: impl Into<Bytes>,
        delay: Duration,
    ) -> Result<()> {
        let body = body.into();
        check_name("topic", topic)?;
        require(!body.is_empty(), "a message cannot be empty")?;
        self.0.outbox.lock().push(Output { topic: topic.into(), body, delay });
        Ok(())
    }

    /// The context for `message`. It takes the place of `last` unless a step has kept a clone of
    /// that, so as a rule nothing is allocated.
    pub(super) fn renew<'a>(
        last: &'a mut Option<Self>,
        common: &Arc<Common<S>>,
        message: &Message,
    ) -> &'a Self {
        let delivery = message.delivery().clone();
        if let Some(current) = last.as_mut().and_then(|context| Arc::get_mut(&mut context.0)) {
            current.delivery = delivery;
            current.outbox.get_mut().clear();
        } else {
            let (common, outbox) = (common.clone(), Mutex::default());
            *last = Some(Self(Arc::new(Current { common, delivery, outbox })));
        }
        last.as_ref().expect("both branches leave a context")
    }

    pub(super) fn take_outputs(&self) -> Vec<Output> {
        std::mem::take(&mut self.0.outbox.lock())
    }
}

impl<S> Clone for Context<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
