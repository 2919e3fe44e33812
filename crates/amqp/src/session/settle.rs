//! Acknowledging and rejecting, and the transactions that can hold those back with publishes.

use bytes::BytesMut;
use tokio::time::Instant;
use weirmq_engine::{Engine, Now, Settlement};
use weirmq_wire::amqp::{Reader, method};

use super::consume::Source;
use super::{Call, Mode, Session, Step, not_open};
use crate::batch::{Batch, Settled};
use crate::fault::{Code, Result, precondition};
use crate::unacked::Delivered;

#[derive(Default)]
pub(super) struct Transaction {
    pub batch: Batch,
    /// The frames that return what had no route.
    pub returns: BytesMut,
    /// Its part of the connection's `partial`.
    pub size: u64,
    /// What a rollback makes unsettled again.
    settled: Vec<Delivered>,
}

impl Session {
    #[inline]
    pub(super) fn settle(&mut self, number: u16, id: u32, mut arguments: Reader<'_>) -> Result {
        let channel = self.channels.get_mut(&number).ok_or_else(|| not_open(number))?;
        channel.incoming.check_idle()?;
        let (tag, [first, second]) = (arguments.u64()?, arguments.flags()?);
        let failed = |requeue| if requeue { Settlement::Restore } else { Settlement::Reject };
        let (multiple, how) = match id {
            method::BASIC_ACK => (first, Settlement::Finish),
            method::BASIC_NACK => (first, failed(second)),
            _ => (false, failed(first)),
        };
        let settle = |delivered: Delivered| match &mut channel.mode {
            Mode::Transaction(transaction) => {
                transaction.batch.add_settled(delivered.consumer, delivered.ids(), how);
                transaction.settled.push(delivered);
            }
            _ => self.batch.add_settled(delivered.consumer, delivered.ids(), how),
        };
        if tag == 0 && multiple {
            channel.unacked.take_all().for_each(settle);
        } else if !channel.unacked.remove(tag, multiple, settle) {
            return precondition(format_args!("unknown delivery tag {tag}"));
        }
        Ok(())
    }

    /// Settles messages in the engine. Those of a queue that has been deleted are gone already.
    pub(super) fn apply(
        &mut self,
        settled: impl IntoIterator<Item = Settled>,
        engine: &mut Engine,
        now: Now,
    ) {
        for Settled { consumer: key, ids, how } in settled {
            let Some(consumer) = self.consumers.get_mut(&key) else { continue };
            consumer.held -= ids.end - ids.start;
            if let Source::Queue { id, .. } = consumer.source {
                _ = engine.settle(id, ids, how, |_| {}, now);
            }
            let channel = consumer.channel;
            match (consumer.running, consumer.held) {
                (true, _) => self.list(key),
                (false, 0) => self.remove_consumer(key, engine, now),
                (false, _) => {}
            }
            if self.channels.get(&channel).is_some_and(|channel| channel.shared_prefetch > 0) {
                self.list_all(channel);
            }
        }
    }

    pub(super) fn recover(&mut self, id: u32, call: &mut Call<'_>) -> Result {
        let [true] = call.arguments.flags()? else {
            return Err(Code::NotImplemented.because("requeue=false"));
        };
        for delivered in self.channel(call.channel)?.unacked.take_all() {
            self.batch.add_settled(delivered.consumer, delivered.ids(), Settlement::Restore);
        }
        call.ok(method::BASIC_RECOVER_OK, id == method::BASIC_RECOVER_ASYNC);
        Ok(())
    }

    /// Closes the channels that have held a message for longer than their `x-consumer-timeout`.
    pub(super) fn time_out(&mut self, out: &mut BytesMut) {
        let now = Instant::now();
        let deadlines = self
            .channels
            .iter()
            .filter_map(|(&number, channel)| Some((channel.unacked.first_deadline()?, number)));
        let (late, rest): (Vec<_>, Vec<_>) = deadlines.partition(|&(deadline, _)| deadline <= now);
        self.first_deadline = rest.into_iter().map(|(deadline, _)| deadline).min();
        for (_, number) in late {
            let why = format_args!(
                "delivery acknowledgement on channel {number} timed out (x-consumer-timeout)"
            );
            _ = self.fail(number, Code::PreconditionFailed.because(why), out);
            // Its commit may be what was blocked.
            self.set_blocked(self.is_blocked() && self.batch.needs_room(), out);
        }
    }

    pub(super) fn select_transactions(&mut self, call: &mut Call<'_>) -> Result {
        match &mut self.channel(call.channel)?.mode {
            Mode::Confirm(_) => return precondition("cannot switch from confirm to tx mode"),
            Mode::Transaction(_) => {}
            plain => *plain = Mode::Transaction(Box::default()),
        }
        call.ok(method::TX_SELECT_OK, false);
        Ok(())
    }

    /// Takes the channel's transaction, and starts the next.
    fn end_transaction(&mut self, number: u16) -> Result<Box<Transaction>> {
        let Mode::Transaction(open) = &mut self.channel(number)?.mode else {
            return precondition("channel is not transactional");
        };
        let ended = std::mem::take(open);
        self.partial -= ended.size;
        Ok(ended)
    }

    pub(super) fn commit(&mut self, call: &mut Call<'_>) -> Result<Step> {
        let mut transaction = self.end_transaction(call.channel)?;
        let committed = self.node.clone().broker.with(|engine, now| {
            if !self.has_room(&transaction.batch, engine, call.out) {
                return Ok(false);
            }
            if !transaction.batch.fits(engine) {
                return precondition("a queue is full, so none of the transaction was committed");
            }
            self.hand_over(&mut transaction.batch, engine, now);
            self.must_sync = engine.sync_point();
            Ok(true)
        });
        if !committed? {
            self.partial += transaction.size;
            self.channel(call.channel)?.mode = Mode::Transaction(transaction);
            return Ok(Step::Wait);
        }
        call.out.extend_from_slice(&transaction.returns);
        call.ok(method::TX_COMMIT_OK, false);
        Ok(Step::Next)
    }

    pub(super) fn roll_back(&mut self, call: &mut Call<'_>) -> Result {
        for delivered in self.end_transaction(call.channel)?.settled {
            self.first_deadline = self.first_deadline.into_iter().chain(delivered.deadline).min();
            self.channel(call.channel)?.unacked.insert(delivered);
        }
        call.ok(method::TX_ROLLBACK_OK, false);
        Ok(())
    }
}
