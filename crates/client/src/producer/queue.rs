//! Publishes that no node has confirmed yet, gathered into batches.
//!
//! Invariants: batches are sent and answered in order, and a message joins a batch only if no
//! later one has the same topic, so each topic keeps its order. A batch stays here until it is
//! answered, so it can be sent again on another connection.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use tokio::time::Instant;
use weirmq_wire::nsq::command;

use super::receipt::{Outcome, Receipt};
use crate::{Error, Result};

/// Writes that may await an answer at once. While they do, the next batches grow.
const MAX_FLIGHTS: usize = 4;
/// A write takes no more batches once it is this long.
const FLIGHT_BYTES: usize = 1 << 20;
/// How far back to look for a batch to join.
const LOOK_BACK: usize = 64;
/// What a batch counts for against the limit on pending bytes, besides its messages.
const BATCH_OVERHEAD: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Separate publishes, which share a command only for speed.
    Merged,
    /// One publish of several messages: all or none.
    Atomic,
    Delayed(Duration),
    /// Was `Merged` and refused. Now each goes alone, so that only the guilty fail.
    Split,
}

struct Batch {
    topic: String,
    kind: Kind,
    /// Each unanswered body, after its length.
    bodies: BytesMut,
    count: usize,
    /// Once sent it takes no more messages, even if it is to be sent again.
    sealed: bool,
    ends_flight: bool,
    since: Instant,
    outcome: Arc<Outcome>,
}

#[derive(Default)]
pub(super) struct Queue {
    batches: VecDeque<Batch>,
    /// How many at the front are on the current connection.
    sent: usize,
    flights: usize,
    bytes: usize,
    /// The first failure since this was last taken.
    pub failure: Option<Error>,
    pub closed: bool,
}

impl Queue {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.batches.len()
    }

    pub fn awaits_answer(&self) -> bool {
        self.sent > 0
    }

    /// When the longest-waiting publish was submitted.
    pub fn oldest(&self) -> Option<Instant> {
        self.batches.front().map(|batch| batch.since)
    }

    /// A receipt that resolves after all that is here now.
    pub fn last_receipt(&self) -> Option<Receipt> {
        self.batches.back().map(|batch| batch.outcome.receipt(0))
    }

    pub fn push(
        &mut self,
        topic: &str,
        kind: Kind,
        bodies: &[impl AsRef<[u8]>],
        max_batch: usize,
    ) -> Receipt {
        let size: usize = bodies.iter().map(|body| 4 + body.as_ref().len()).sum();
        let latest = self.batches.iter().enumerate().rev().take(LOOK_BACK);
        let open = latest
            .take_while(|(_, batch)| !batch.sealed)
            .find(|(_, batch)| batch.topic == topic)
            .filter(|(_, batch)| (kind, batch.kind) == (Kind::Merged, Kind::Merged))
            .filter(|(_, batch)| batch.bodies.len() + size <= max_batch)
            .map(|(at, _)| at);
        let at = open.unwrap_or_else(|| {
            self.bytes += BATCH_OVERHEAD;
            self.batches.push_back(Batch {
                topic: topic.into(),
                kind,
                bodies: BytesMut::with_capacity(size),
                count: 0,
                sealed: false,
                ends_flight: false,
                since: Instant::now(),
                outcome: Arc::default(),
            });
            self.batches.len() - 1
        });
        let batch = &mut self.batches[at];
        let receipt = batch.outcome.receipt(batch.count);
        for body in bodies {
            batch.bodies.put_u32(body.as_ref().len() as u32);
            batch.bodies.extend_from_slice(body.as_ref());
        }
        batch.count += bodies.len();
        self.bytes += size;
        receipt
    }

    /// Appends the commands that should go out now.
    pub fn send(&mut self, out: &mut BytesMut) {
        while self.flights < MAX_FLIGHTS && self.has_unsent() {
            let start = out.len();
            while out.len() - start < FLIGHT_BYTES && self.has_unsent() {
                let batch = &mut self.batches[self.sent];
                (batch.sealed, batch.ends_flight) = (true, false);
                batch.encode(out);
                self.sent += 1;
            }
            self.batches[self.sent - 1].ends_flight = true;
            self.flights += 1;
        }
    }

    /// Takes the node's answer to the oldest command. There must be one.
    pub fn answer(&mut self, result: Result<()>) {
        let Some(batch) = self.batches.front_mut() else { return };
        let one_may_be_guilty = matches!(&result, Err(Error::Refused { code, .. })
            if code == "E_BAD_MESSAGE" || code == "E_BAD_BODY");
        match batch.kind {
            Kind::Merged if batch.count > 1 && one_may_be_guilty => batch.kind = Kind::Split,
            Kind::Split if batch.count > 1 => {
                let len = batch.bodies.get_u32() as usize;
                batch.bodies.advance(len);
                batch.count -= 1;
                self.bytes -= 4 + len;
                self.failure = self.failure.take().or(result.clone().err());
                batch.outcome.answer_one(result);
            }
            _ => {
                let refused = result.is_err().then(|| (batch.topic.clone(), batch.kind));
                self.remove_oldest(result.clone());
                // Each would cost a connection of its own, only to get the same answer.
                while let (Some((topic, kind)), Err(error)) = (&refused, &result)
                    && self.batches.front().is_some_and(|next| next.shares(error, topic, *kind))
                {
                    self.remove_oldest(result.clone());
                }
            }
        }
    }

    /// The connection is gone, and what it had not answered goes out again.
    pub fn rewind(&mut self) {
        (self.sent, self.flights) = (0, 0);
    }

    /// Fails what was submitted at or before `time`.
    pub fn fail_until(&mut self, time: Instant, error: &Error) {
        while self.oldest().is_some_and(|since| since <= time) {
            self.remove_oldest(Err(error.clone()));
        }
    }

    fn remove_oldest(&mut self, result: Result<()>) {
        let Some(batch) = self.batches.pop_front() else { return };
        if self.sent > 0 {
            self.sent -= 1;
            self.flights -= usize::from(batch.ends_flight);
        }
        self.bytes -= BATCH_OVERHEAD + batch.bodies.len();
        self.failure = self.failure.take().or(result.clone().err());
        batch.outcome.answer_rest(result);
    }
}

impl Batch {
    /// Whether the `refusal` of a batch with this `topic` and `kind` holds for this one too.
    fn shares(&self, refusal: &Error, topic: &str, kind: Kind) -> bool {
        let Error::Refused { code, .. } = refusal else { return false };
        match (code.as_str(), kind, self.kind) {
            ("E_UNAUTHORIZED", ..) => self.topic == topic,
            ("E_INVALID", Kind::Delayed(too_long), Kind::Delayed(own)) => own >= too_long,
            _ => false,
        }
    }

    fn encode(&self, out: &mut BytesMut) {
        let mut rest = &self.bodies[..];
        let bodies = std::iter::from_fn(|| {
            let len = rest.try_get_u32().ok()? as usize;
            rest.split_off(..len)
        });
        let topic = &self.topic;
        match self.kind {
            Kind::Merged | Kind::Atomic if self.count > 1 => {
                command::publish_many(out, topic, bodies)
            }
            Kind::Delayed(delay) => {
                bodies.for_each(|body| command::publish_delayed(out, topic, delay, body));
            }
            _ => bodies.for_each(|body| command::publish(out, topic, body)),
        }
    }
}
