//! `QueuesDownstream`: polls and their settlements, on one long stream. A poll that waits holds up
//! nothing behind it, and a settlement that succeeds gets no reply.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tonic::Status;
use uuid::Uuid;
use weirmq_access::Right;
use weirmq_engine::{Engine, Now};
use weirmq_wire::kubemq::{
    QueuesDownstreamRequest as Request, QueuesDownstreamRequestType as Type,
    QueuesDownstreamResponse as Response,
};

use super::check_receiver;
use super::reply::Reply;
use super::transaction::{ALL, Fate, Transaction};
use crate::error::{Error, Result};
use crate::grpc::{Replier, Requests, frame};
use crate::names::Pattern;
use crate::view::View;

const MESSAGES_FIELD: u32 = 4;
/// For a poll that names no number.
const MOST_ITEMS: u64 = 200_000;
/// On one stream: polls under way, and bytes held unsettled.
const MOST_POLLS: usize = 1024;
const MOST_HELD: u64 = 256 << 20;

/// A stream's random number, and the count of its polls. As a transaction's id it is one UUID.
type Key = (u64, u64);

/// Every stream's open transactions, since some SDKs settle on a stream other than the poll's.
#[derive(Default)]
pub(crate) struct Transactions(Mutex<BTreeMap<Key, Open>>);

struct Open {
    transaction: Transaction,
    size: u64,
    stream_holds: Arc<AtomicU64>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.stream_holds.fetch_sub(self.size, Ordering::Relaxed);
    }
}

struct Session {
    node: Arc<View>,
    number: u64,
    polls: AtomicU64,
    holds: Arc<AtomicU64>,
}

pub(crate) async fn downstream(
    node: Arc<View>,
    mut requests: Requests<Request>,
    replier: Replier,
) -> Result<(), Status> {
    let session = Session {
        node,
        number: Uuid::new_v4().as_u64_pair().1,
        polls: 0.into(),
        holds: Arc::default(),
    };
    let (mut polls, mut listening) = (FuturesUnordered::new(), true);
    while listening || !polls.is_empty() {
        tokio::select! {
            biased;
            request = requests.next(), if listening && polls.len() < MOST_POLLS => match request? {
                None => listening = false,
                Some(request) if request.request_type_data() == Type::Get => polls.push(session.poll(request, polls.len())),
                Some(request) => {
                    if let Some(reply) = session.act(&request).await.transpose() {
                        replier.send(frame(&response(request, reply))).await;
                    }
                }
            },
            () = replier.gone() => break,
            Some(reply) = polls.next() => replier.send(reply).await,
        }
    }
    Ok(())
}

fn response(request: Request, outcome: Result<Vec<i64>>) -> Response {
    let (is_error, error) = Error::in_band(&outcome);
    Response {
        transaction_id: request.ref_transaction_id,
        ref_request_id: request.request_id,
        request_type_data: request.request_type_data,
        active_offsets: outcome.unwrap_or_default(),
        is_error,
        error,
        ..Response::default()
    }
}

fn key(request: &Request) -> Result<Key> {
    Ok(request.ref_transaction_id.parse::<Uuid>().map_err(|_| Error::NoTransaction)?.as_u64_pair())
}

impl Session {
    /// `others` is how many polls are already under way.
    async fn poll(&self, request: Request, others: usize) -> Bytes {
        let key = (self.number, self.polls.fetch_add(1, Ordering::Relaxed));
        let outcome = self.receive(key, &request, others).await;
        let transaction_id = Uuid::from_u64_pair(key.0, key.1).to_string();
        match outcome {
            Ok(reply) => {
                reply.finish(&Response { transaction_id, ..response(request, Ok(Vec::new())) })
            }
            Err(error) => frame(&Response { transaction_id, ..response(request, Err(error)) }),
        }
    }

    async fn receive(&self, key: Key, request: &Request, others: usize) -> Result<Reply> {
        /// What an open transaction takes besides its messages.
        const OVERHEAD: u64 = 2048;
        check_receiver(&self.node, &request.client_id, &request.channel)?;
        if self.holds.load(Ordering::Relaxed) > MOST_HELD {
            return Err(Error::TooMuchHeld(MOST_HELD >> 20));
        }
        let positive = |value: i32| u64::try_from(value).ok().filter(|&value| value > 0);
        let wait = positive(request.wait_timeout)
            .map_or(self.node.options.queue_default_wait, Duration::from_millis)
            .min(self.node.options.queue_max_wait);
        let mut reply = Reply::new(
            MESSAGES_FIELD,
            &request.channel,
            positive(request.max_items).unwrap_or(MOST_ITEMS),
        );
        // Every poll may be filling at once, so all but the first few get less.
        if others >= 32 {
            reply.room = MOST_HELD as usize / 2 / MOST_POLLS;
        }
        let mut transaction =
            Transaction::receive(&self.node, &request.channel, wait, &mut reply).await;
        if request.auto_ack {
            transaction.commit(Fate::Ack).await;
        }
        if !transaction.is_settled() {
            let size = OVERHEAD + reply.size();
            self.holds.fetch_add(size, Ordering::Relaxed);
            let open = Open { transaction, size, stream_holds: self.holds.clone() };
            self.node.transactions.0.lock().insert(key, open);
        }
        Ok(reply)
    }

    /// Anything but a poll. Gives the offsets to reply with, if a reply is due.
    async fn act(&self, request: &Request) -> Result<Option<Vec<i64>>> {
        let (broker, transactions) = (&self.node.broker, &self.node.transactions);
        let fate = match request.request_type_data() {
            Type::AckAll | Type::AckRange => Some(Fate::Ack),
            Type::NAckAll | Type::NAckRange => Some(Fate::Reject),
            Type::ReQueueAll | Type::ReQueueRange => None,
            Type::ActiveOffsets | Type::TransactionStatus => {
                let open = transactions.0.lock();
                let open = open.get(&key(request)?).ok_or(Error::NoTransaction)?;
                return Ok(Some(
                    open.transaction.sequences().map(|sequence| sequence as i64).collect(),
                ));
            }
            Type::CloseByClient => {
                match key(request) {
                    Ok(key) => self.close(key..(key.0, key.1.saturating_add(1))),
                    Err(_) => self.close_all(),
                }
                return Ok(None);
            }
            _ => return Err(Error::UnknownRequest),
        };
        if fate.is_none() {
            Pattern::Queues.check(&request.re_queue_channel)?;
            self.node.need(Right::Write, &request.re_queue_channel)?;
        }

        let key = key(request)?;
        let settled = broker.until(|engine, signal, now| {
            let mut all = transactions.0.lock();
            let Some(open) = all.get_mut(&key) else {
                return Some((Err(Error::NoTransaction), None));
            };
            let fate = match fate {
                Some(fate) => fate,
                None => {
                    Fate::Resend(self.node.queue(&request.re_queue_channel, engine, signal, now)?.0)
                }
            };
            let outcome = settle(&mut open.transaction, request, fate, engine, now);
            Some((outcome, open.transaction.is_settled().then(|| all.remove(&key))))
        });
        // A finished transaction is dropped here, since that takes a turn at the engine.
        settled.await.0.map(|()| None)
    }

    fn close(&self, keys: Range<Key>) {
        let closed: Vec<_> =
            self.node.transactions.0.lock().extract_if(keys, |_, _| true).collect();
        drop(closed);
    }

    fn close_all(&self) {
        self.close((self.number, 0)..(self.number, u64::MAX));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close_all();
    }
}

/// At a sequence that is not held it stops, and those before it stay settled.
fn settle(
    transaction: &mut Transaction,
    request: &Request,
    fate: Fate,
    engine: &mut Engine,
    now: Now,
) -> Result<()> {
    if matches!(request.request_type_data(), Type::AckAll | Type::NAckAll | Type::ReQueueAll) {
        transaction.settle(ALL, fate, engine, now);
        return Ok(());
    }
    if request.sequence_range.is_empty() {
        return Err(Error::NoSequences);
    }
    for row in request.sequence_range.chunk_by(|&a, &b| a.checked_add(1) == Some(b)) {
        let start = u64::try_from(row[0]).map_err(|_| Error::NotInTransaction(row[0]))?;
        let end = transaction.held_until(start..start + row.len() as u64);
        if start < end {
            transaction.settle(start..end, fate, engine, now);
        }
        if let Some(&unknown) = row.get((end - start) as usize) {
            return Err(Error::NotInTransaction(unknown));
        }
    }
    Ok(())
}
