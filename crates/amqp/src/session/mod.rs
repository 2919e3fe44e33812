//! An open connection's state, and what each frame does to it.
//!
//! Publishes and settlements gather in a batch. Any other method waits until that batch is
//! committed, so it sees what was sent before it, and its reply follows their confirms.

mod confirms;
mod consume;
mod deliver;
mod exchanges;
mod publish;
mod queues;
mod rights;
mod settle;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use confirms::Confirms;
use consume::Consumer;
use deliver::Knocks;
pub(crate) use exchanges::no_exchange;
use foldhash::HashMap;
use publish::Incoming;
use settle::Transaction;
use tokio::time::Instant;
use weirmq_access::Listed;
use weirmq_engine::{ConsumerId, Deliveries, Index, Signal, TopicId};
use weirmq_wire::amqp::{self, Frame, Put, Reader, method, put_method};

use crate::batch::Batch;
use crate::fault::{Code, Fault, Result, precondition};
use crate::login::Terms;
use crate::node::Node;
use crate::routes::Routes;
use crate::unacked::Unacked;

/// What follows a frame.
pub(crate) enum Step {
    Next,
    /// It cannot be acted on yet, and is to be offered again.
    Wait,
    /// A `basic.get` by this consumer, which may have to read from disk.
    Get(u64),
    /// The connection is to go on under this secret, which may take an auth server.
    UpdateSecret(Vec<u8>),
    Closed,
}

pub(crate) struct Session {
    pub node: Arc<Node>,
    pub terms: Terms,
    pub signal: Signal,
    pub client: Listed,
    channels: HashMap<u16, Channel>,
    /// Those that have been told of a fault, and have yet to answer.
    closing: BTreeSet<u16>,

    routes: Routes,
    batch: Batch,
    /// The bytes of bodies that are partly there, and of transactions that are not committed.
    partial: u64,
    confirms: Confirms,
    /// Nothing is written before this is committed.
    must_sync: Index,
    /// When to try again, while the disk is low.
    blocked_until: Option<Instant>,

    consumers: HashMap<u64, Consumer>,
    last_consumer: u64,
    /// Those that have come (`true`) and gone since the list of clients was told.
    unreported: Vec<(ConsumerId, bool)>,
    knocks: Arc<Knocks>,
    /// Consumers that may have something to take.
    listed: VecDeque<u64>,
    deliveries: Deliveries,
    /// No delivery times out before this.
    first_deadline: Option<Instant>,
    /// Exclusive queues.
    owned: BTreeSet<TopicId>,
    /// The last queue that it deleted itself.
    last_deleted: Option<TopicId>,
}

#[derive(Default)]
struct Channel {
    incoming: Incoming,
    mode: Mode,
    /// For each consumer that starts from now on, and for all of them together. 0 is no limit.
    prefetch: u16,
    shared_prefetch: u16,
    last_tag: u64,
    unacked: Unacked,
    /// All that are running or hold anything.
    consumers: BTreeSet<u64>,
    running: HashMap<Box<[u8]>, u64>,
    last_queue: String,
    /// Where direct replies are to be sent, while there is a consumer for them.
    reply_to: Option<String>,
}

#[derive(Default)]
enum Mode {
    #[default]
    Plain,
    /// With the number of the last publish.
    Confirm(u64),
    Transaction(Box<Transaction>),
}

fn not_open(channel: u16) -> Fault {
    Code::ChannelError.because(format_args!("expected 'channel.open' on channel {channel}"))
}

/// A method, with where its reply goes.
struct Call<'a> {
    channel: u16,
    arguments: Reader<'a>,
    out: &'a mut BytesMut,
}

impl Call<'_> {
    fn reply(&mut self, method: u32, arguments: impl FnOnce(&mut BytesMut)) {
        put_method(self.out, self.channel, method, arguments);
    }

    fn ok(&mut self, method: u32, no_wait: bool) {
        if !no_wait {
            self.reply(method, |_| {});
        }
    }
}

impl Session {
    pub fn new(node: Arc<Node>, client: Listed, terms: Terms) -> Self {
        let signal = client.signal.clone();
        Self {
            knocks: Knocks::new(&signal),
            node,
            terms,
            signal,
            client,
            channels: HashMap::default(),
            closing: BTreeSet::new(),
            routes: Routes::default(),
            batch: Batch::default(),
            partial: 0,
            confirms: Confirms::default(),
            must_sync: Index::default(),
            blocked_until: None,
            consumers: HashMap::default(),
            last_consumer: 0,
            unreported: Vec::new(),
            listed: VecDeque::new(),
            deliveries: Deliveries::default(),
            first_deadline: None,
            owned: BTreeSet::new(),
            last_deleted: None,
        }
    }

    fn channel(&mut self, number: u16) -> Result<&mut Channel> {
        self.channels.get_mut(&number).ok_or_else(|| not_open(number))
    }

    /// When it next has something to do that no signal will tell of.
    pub fn alarm(&self) -> Option<Instant> {
        self.blocked_until.into_iter().chain(self.first_deadline).min()
    }

    /// It cannot be done as they change, which is during turns at the engine.
    pub fn report_consumers(&mut self) {
        if !self.unreported.is_empty() {
            let consumers = &mut self.client.details.lock().consumers;
            for (id, has_come) in self.unreported.drain(..) {
                _ = if has_come { consumers.insert(id) } else { consumers.remove(&id) };
            }
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked_until.is_some()
    }

    /// Waits until the replies that have been made may be sent.
    pub async fn sync(&mut self) {
        if self.must_sync != Index::default() {
            Box::pin(self.node.broker.wait_for(std::mem::take(&mut self.must_sync))).await;
        }
    }

    /// `available` is how much input is waiting. An error closes the connection.
    #[inline]
    pub fn take_frame(
        &mut self,
        frame: Frame<'_>,
        available: usize,
        out: &mut BytesMut,
    ) -> Result<Step> {
        let (channel, mut arguments) = (frame.channel, Reader(frame.payload));
        let id = if frame.kind == amqp::METHOD { arguments.u32()? } else { method::BASIC_PUBLISH };
        if !self.closing.is_empty() && self.closing.contains(&channel) {
            match id {
                method::CHANNEL_CLOSE_OK => _ = self.closing.remove(&channel),
                method::CHANNEL_CLOSE => put_method(out, channel, method::CHANNEL_CLOSE_OK, |_| {}),
                _ => {}
            }
            return Ok(Step::Next);
        }
        let outcome = match (frame.kind, id) {
            (amqp::HEARTBEAT, _) if channel == 0 => Ok(()),
            (amqp::HEARTBEAT, _) => {
                return Err(Code::UnexpectedFrame.because("a heartbeat is not on channel 0"));
            }
            (amqp::HEADER | amqp::BODY, _) if channel == 0 => {
                return Err(Code::UnexpectedFrame.because("content is on channel 0"));
            }
            (amqp::HEADER, _) => self.content_header(channel, arguments, available, out),
            (amqp::BODY, _) => self.content_body(channel, frame.payload, available, out),
            (_, method::BASIC_PUBLISH) => self.publish(channel, arguments),
            (_, method::BASIC_ACK | method::BASIC_NACK | method::BASIC_REJECT) => {
                self.settle(channel, id, arguments)
            }
            _ if !self.submit(out) || !self.confirms.is_empty() => return Ok(Step::Wait),
            _ => match self.call(id, Call { channel, arguments, out }) {
                Ok(step) => return Ok(step),
                Err(fault) => Err(fault),
            },
        };
        outcome.or_else(|fault| self.fail(channel, fault.in_method(id), out)).map(|()| Step::Next)
    }

    /// Closes the channel, or passes on a fault that closes the connection.
    #[cold]
    fn fail(&mut self, channel: u16, fault: Fault, out: &mut BytesMut) -> Result {
        if fault.ends_connection() || channel == 0 {
            return Err(fault);
        }
        tracing::warn!("closing channel {channel} of {}: {fault}", self.client.peer);
        self.submit(out);
        self.must_sync = self.must_sync.max(self.confirms.write_all(out));
        self.close_channel(channel);
        self.closing.insert(channel);
        fault.put_close(out, channel);
        Ok(())
    }

    fn call(&mut self, id: u32, mut call: Call<'_>) -> Result<Step> {
        let number = call.channel;
        let is_for_connection = id >> 16 == method::CONNECTION_OPEN >> 16;
        match id {
            method::CONNECTION_CLOSE if number == 0 => {
                self.close_all();
                call.ok(method::CONNECTION_CLOSE_OK, false);
                return Ok(Step::Closed);
            }
            method::CONNECTION_UPDATE_SECRET if number == 0 => {
                let secret = call.arguments.long()?.to_vec();
                return Ok(Step::UpdateSecret(secret));
            }
            _ if is_for_connection || number == 0 => {
                return Err(Code::CommandInvalid
                    .because(format_args!("that method does not belong on channel {number} now")));
            }
            method::CHANNEL_OPEN => self.open_channel(&mut call)?,
            // The answer to a close that crossed the client's own.
            method::CHANNEL_CLOSE_OK => {}
            _ => {
                self.channel(number)?.incoming.check_idle()?;
                return self.call_on_channel(id, &mut call);
            }
        }
        Ok(Step::Next)
    }

    fn call_on_channel(&mut self, id: u32, call: &mut Call<'_>) -> Result<Step> {
        match id {
            method::CHANNEL_CLOSE => {
                self.close_channel(call.channel);
                call.ok(method::CHANNEL_CLOSE_OK, false);
            }
            method::CHANNEL_FLOW => match call.arguments.flags()? {
                [true] => call.reply(method::CHANNEL_FLOW_OK, |out| out.put_u8(1)),
                [false] => return Err(Code::NotImplemented.because("active=false")),
            },
            method::ACCESS_REQUEST => call.reply(method::ACCESS_REQUEST_OK, |out| out.put_u16(1)),
            method::CONFIRM_SELECT => {
                match &mut self.channel(call.channel)?.mode {
                    Mode::Transaction(_) => {
                        return precondition("cannot switch from tx to confirm mode");
                    }
                    Mode::Confirm(_) => {}
                    plain => *plain = Mode::Confirm(0),
                }
                let [no_wait] = call.arguments.flags()?;
                call.ok(method::CONFIRM_SELECT_OK, no_wait);
            }
            method::EXCHANGE_DECLARE => self.declare_exchange(call)?,
            method::EXCHANGE_DELETE => self.delete_exchange(call)?,
            method::EXCHANGE_BIND
            | method::EXCHANGE_UNBIND
            | method::QUEUE_BIND
            | method::QUEUE_UNBIND => self.bind(id, call)?,
            method::QUEUE_DECLARE => return self.declare_queue(call),
            method::QUEUE_PURGE => self.purge_queue(call)?,
            method::QUEUE_DELETE => self.delete_queue(call)?,
            method::BASIC_QOS => self.qos(call)?,
            method::BASIC_CONSUME => self.consume(call)?,
            method::BASIC_CANCEL => self.cancel(call)?,
            method::BASIC_GET => return self.begin_get(call).map(Step::Get),
            method::BASIC_RECOVER | method::BASIC_RECOVER_ASYNC => self.recover(id, call)?,
            method::TX_SELECT => self.select_transactions(call)?,
            method::TX_COMMIT => return self.commit(call),
            method::TX_ROLLBACK => self.roll_back(call)?,
            _ => {
                return Err(Code::NotImplemented.because(format_args!(
                    "method {}.{} is not one that a client sends",
                    id >> 16,
                    id as u16
                )));
            }
        }
        Ok(Step::Next)
    }

    fn open_channel(&mut self, call: &mut Call<'_>) -> Result {
        if self.channels.contains_key(&call.channel) {
            return Err(Code::ChannelError.because("second 'channel.open' seen"));
        }
        let most = self.terms.channel_max;
        if self.channels.len() + self.closing.len() >= most.into() {
            return Err(Code::NotAllowed
                .because(format_args!("the connection has its channel_max of {most} channels")));
        }
        self.channels.insert(call.channel, Channel::default());
        call.reply(method::CHANNEL_OPEN_OK, |out| out.put_long(""));
        Ok(())
    }

    /// What it has not settled goes back to its place, and an open transaction is dropped.
    fn close_channel(&mut self, number: u16) {
        self.batch.tickets.retain(|&(channel, _)| channel != number);
        // Acknowledgements stay behind publishes that are blocked, which may be their copies.
        let settled =
            if self.is_blocked() { Vec::new() } else { std::mem::take(&mut self.batch.settled) };
        self.node.clone().broker.with(|engine, now| {
            self.apply(settled, engine, now);
            let keys = self.channels.get(&number).map(|channel| channel.consumers.clone());
            keys.into_iter().flatten().for_each(|key| self.remove_consumer(key, engine, now));
        });
        if let Some(channel) = self.channels.remove(&number) {
            self.partial -= channel.incoming.size();
            if let Mode::Transaction(transaction) = channel.mode {
                self.partial -= transaction.size;
            }
        }
    }

    fn close_all(&mut self) {
        self.channels
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|number| self.close_channel(number));
        self.node.broker.with(|engine, _| {
            for topic in std::mem::take(&mut self.owned) {
                self.node.claims.lock().owners.remove(&topic);
                engine.delete_queue(topic);
            }
        });
    }

    /// Keeps and confirms what has been published, if there is room, and lets everything else go.
    pub async fn wind_up(&mut self, out: &mut BytesMut) {
        while !self.submit(out) && !self.is_blocked() {
            self.signal.wait().await;
        }
        self.must_sync = self.must_sync.max(self.confirms.write_all(out));
        self.close_all();
        self.sync().await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close_all();
    }
}
