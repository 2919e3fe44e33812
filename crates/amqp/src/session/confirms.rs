//! Handing the batch to the engine, and confirming it once it is committed.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use tokio::time::Instant;
use weirmq_engine::{Declined, Engine, Index, Now, Refusal};
use weirmq_wire::amqp::{Put, method, put_method};

use super::Session;
use crate::batch::{Batch, Ticket};

const LOW_DISK_RETRY: Duration = Duration::from_millis(200);

struct Confirm {
    channel: u16,
    numbers: Range<u64>,
    taken: bool,
}

/// Publishes that are not yet committed, in order. Each channel's are confirmed in order, so one
/// frame can stand for many.
#[derive(Default)]
pub(super) struct Confirms {
    waiting: VecDeque<(Index, Option<Confirm>)>,
    /// The index at which the engine has been asked to signal.
    awaited: Index,
}

impl Confirms {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    fn push(
        &mut self,
        index: Index,
        tickets: impl Iterator<Item = (u16, Range<u64>)>,
        refused: &BTreeSet<Ticket>,
    ) {
        let before = self.waiting.len();
        for (channel, mut numbers) in tickets {
            let mut add = |numbers: Range<u64>, taken| {
                self.waiting.extend(
                    (!numbers.is_empty())
                        .then_some((index, Some(Confirm { channel, numbers, taken }))),
                );
            };
            for &(_, number) in refused.range((channel, numbers.start)..(channel, numbers.end)) {
                add(numbers.start..number, true);
                add(number..number + 1, false);
                numbers.start = number + 1;
            }
            add(numbers, true);
        }
        // A later method waits even for publishes that are not to be confirmed.
        if self.waiting.len() == before
            && self.waiting.back().map_or(Index::default(), |last| last.0) < index
        {
            self.waiting.push_back((index, None));
        }
    }

    /// Returns the index that has to be committed before they are sent.
    pub fn write_all(&mut self, out: &mut BytesMut) -> Index {
        self.write_while(|_| true, out)
    }

    fn write_while(&mut self, is_due: impl Fn(Index) -> bool, out: &mut BytesMut) -> Index {
        let mut last = Index::default();
        while let Some((index, confirm)) = self.waiting.pop_front_if(|(index, _)| is_due(*index)) {
            last = last.max(index);
            let Some(Confirm { channel, numbers, taken }) = confirm else { continue };
            put_method(
                out,
                channel,
                if taken { method::BASIC_ACK } else { method::BASIC_NACK },
                |out| {
                    out.put_u64(numbers.end - 1);
                    out.put_u8((numbers.end - numbers.start > 1).into());
                },
            );
        }
        last
    }
}

impl Session {
    /// Submits the batch, and writes the confirms that are due. `false` if the batch has to wait.
    pub fn turn(&mut self, out: &mut BytesMut) -> bool {
        if self.first_deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.time_out(out);
        }
        // A blocked commit is not tried again while replies are unread, and the alarm must move on.
        self.set_blocked(self.is_blocked(), out);
        self.submit(out)
    }

    pub(super) fn submit(&mut self, out: &mut BytesMut) -> bool {
        if self.batch.is_empty() && self.confirms.is_empty() {
            return true;
        }
        let mut batch = std::mem::take(&mut self.batch);
        let submitted = self.node.clone().broker.with(|engine, now| {
            let has_room = self.has_room(&batch, engine, out);
            if has_room {
                self.hand_over(&mut batch, engine, now);
            }
            self.confirms.write_while(|index| engine.is_committed(index), out);
            if let Some(&(index, _)) = self.confirms.waiting.front()
                && std::mem::replace(&mut self.confirms.awaited, index) != index
            {
                engine.signal_at(index, &self.signal);
            }
            has_room
        });
        self.batch = batch;
        submitted
    }

    /// If not, the session is woken when there may be. The client is told if that may take long.
    pub(super) fn has_room(
        &mut self,
        batch: &Batch,
        engine: &mut Engine,
        out: &mut BytesMut,
    ) -> bool {
        if !batch.needs_room() {
            return true;
        }
        let room = engine.check_room(batch.size(), &self.signal);
        if let Err(Refusal::Declined(why)) = &room
            && !self.is_blocked()
            && self.terms.client.blocked_notify
        {
            let why = if *why == Declined::Draining { "draining" } else { "low on disk" };
            put_method(out, 0, method::CONNECTION_BLOCKED, |out| out.put_short(why));
        }
        self.set_blocked(matches!(room, Err(Refusal::Declined(_))), out);
        room.is_ok()
    }

    pub(super) fn set_blocked(&mut self, is_low: bool, out: &mut BytesMut) {
        if self.is_blocked() && !is_low && self.terms.client.blocked_notify {
            put_method(out, 0, method::CONNECTION_UNBLOCKED, |_| {});
        }
        self.blocked_until = is_low.then(|| Instant::now() + LOW_DISK_RETRY);
    }

    /// Empties the batch into the engine.
    pub(super) fn hand_over(&mut self, batch: &mut Batch, engine: &mut Engine, now: Now) {
        let (index, refused) = batch.enqueue(engine, now);
        self.confirms.push(index, batch.tickets.drain(..), &refused);
        self.apply(batch.settled.drain(..), engine, now);
        for (token, reply) in batch.replies.drain(..) {
            self.node.replies.publish(&token, &[reply]);
        }
    }
}
