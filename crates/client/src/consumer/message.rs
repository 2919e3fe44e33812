//! A message that a consumer holds.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::session::Session;
use crate::link::Delivery;

/// One delivery. Settle it from any task or thread with [`finish`](Self::finish),
/// [`fail`](Self::fail) or [`requeue`](Self::requeue); none of them blocks.
///
/// If dropped unsettled it is requeued: at once when the consumer is stopping, and otherwise
/// after the same delay as a failed one. If its connection has been lost, settling does nothing
/// and the node delivers it again.
pub struct Message {
    pub(super) delivery: Delivery,
    pub(super) session: Arc<Session>,
    /// Its place among the session's held messages, until settled.
    pub(super) slot: Option<usize>,
}

impl Message {
    /// Shares a read buffer with its neighbours, so copy it if you keep it for long.
    pub fn body(&self) -> &Bytes {
        &self.delivery.body
    }

    /// Unique within one topic on one node.
    pub fn id(&self) -> &str {
        self.delivery.id()
    }

    /// 1 on the first delivery.
    pub fn attempts(&self) -> u16 {
        self.delivery.attempts
    }

    /// When the node received it.
    pub fn timestamp(&self) -> SystemTime {
        self.delivery.timestamp()
    }

    /// The address of the node that sent it.
    pub fn node(&self) -> &str {
        &self.session.address
    }

    /// Acknowledges it: the channel will not deliver it again.
    pub fn finish(mut self) {
        self.settle(None);
        self.session.control.succeeded();
    }

    /// Requeues it with a delay that grows with its attempts, and makes the consumer back off.
    pub fn fail(self) {
        let delay = self.session.control.options.requeue_delay(self.attempts());
        self.fail_for(delay);
    }

    /// As [`Self::fail`], with a delay of your own.
    pub fn fail_for(mut self, delay: Duration) {
        self.session.control.failed();
        self.settle(Some(delay));
    }

    /// Has it delivered again after `delay`, without slowing the consumer.
    pub fn requeue(mut self, delay: Duration) {
        self.settle(Some(delay));
    }

    /// Restarts its timeout. Needed only with `auto_touch` off.
    pub fn touch(&self) {
        self.session.touch(&self.delivery.id);
    }

    pub(crate) fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    /// Acknowledges it without counting as a success or a failure.
    pub(crate) fn dismiss(mut self) {
        self.settle(None);
    }

    /// Acknowledges it now, so that settling it later does nothing.
    pub(crate) fn finish_early(&mut self) {
        self.settle(None);
    }

    fn settle(&mut self, requeue: Option<Duration>) {
        if let Some(slot) = self.slot.take() {
            self.session.settle(slot, requeue);
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if self.slot.is_some() {
            let control = &self.session.control;
            let delay = control.options.requeue_delay(self.attempts());
            self.settle(Some(if control.stop.is_cancelled() { Duration::ZERO } else { delay }));
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("id", &self.id())
            .field("attempts", &self.attempts())
            .field("body", self.body())
            .finish_non_exhaustive()
    }
}
