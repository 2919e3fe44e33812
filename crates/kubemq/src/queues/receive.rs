//! The unary calls that take from a queue or look at it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use tonic::Status;
use weirmq_access::Right;
use weirmq_engine::{Deliveries, Want};
use weirmq_wire::kubemq::{
    AckAllQueueMessagesRequest, AckAllQueueMessagesResponse, ReceiveQueueMessagesRequest,
    ReceiveQueueMessagesResponse,
};

use super::reply::Reply;
use super::transaction::{Fate, Transaction};
use super::{check_receiver, wait};
use crate::error::{Error, Result};
use crate::grpc::frame;
use crate::names::{Pattern, fill_in};
use crate::view::View;

const MESSAGES_FIELD: u32 = 2;

pub(crate) async fn receive(
    node: &Arc<View>,
    mut asked: ReceiveQueueMessagesRequest,
) -> Result<Bytes, Status> {
    fill_in(&mut asked.request_id);
    let outcome = take_or_peek(node, &asked).await;
    let (is_error, error) = Error::in_band(&outcome);
    let reply = outcome.unwrap_or_else(|_| Reply::new(MESSAGES_FIELD, "", 0));
    let others = ReceiveQueueMessagesResponse {
        request_id: asked.request_id,
        messages: Vec::new(),
        messages_received: reply.count as i32,
        messages_expired: reply.expired.try_into().unwrap_or(i32::MAX),
        is_peak: asked.is_peak,
        is_error,
        error,
    };
    Ok(reply.finish(&others))
}

async fn take_or_peek(node: &Arc<View>, asked: &ReceiveQueueMessagesRequest) -> Result<Reply> {
    check_receiver(node, &asked.client_id, &asked.channel)?;
    let most = node.options.queue_max_messages;
    let count =
        u32::try_from(asked.max_number_of_messages).ok().filter(|count| (1..=most).contains(count));
    let (count, wait) =
        (count.ok_or(Error::MaxMessages(most))?.into(), wait(node, asked.wait_time_seconds)?);
    if asked.is_peak {
        return Ok(peek(node, &asked.channel, count, wait).await);
    }
    let mut reply = Reply::new(MESSAGES_FIELD, &asked.channel, count);
    // The removal is synced first, so that these messages are delivered once only.
    Transaction::receive(node, &asked.channel, wait, &mut reply).await.commit(Fate::Ack).await;
    Ok(reply)
}

/// Looking creates nothing, so there may be nothing to wait on. It looks again now and then.
async fn peek(node: &View, queue: &str, count: u64, wait: Duration) -> Reply {
    let (deadline, mut pause) = (Instant::now() + wait, Duration::from_millis(10));
    loop {
        let reply = look(node, queue, count).await;
        if reply.want().is_none() || Instant::now() >= deadline || node.stopping.is_cancelled() {
            return reply;
        }
        drop(reply);
        node.stopping
            .run_until_cancelled(tokio::time::sleep_until(deadline.min(Instant::now() + pause)))
            .await;
        pause = Duration::from_millis(500).min(2 * pause);
    }
}

async fn look(node: &View, queue: &str, count: u64) -> Reply {
    let (mut reply, mut seen) = (Reply::new(MESSAGES_FIELD, queue, count), 0);
    while let Some(want) = reply.want() {
        // Takes longer strides over a stretch of expired messages.
        let (want, mut shown) =
            (Want { count: want.count.max(reply.expired), ..want }, Deliveries::default());
        node.broker
            .with(|engine, now| engine.peek(engine.topic(queue)?, seen, want, &mut shown, now));
        if shown.is_empty() {
            break;
        }
        seen += node
            .broker
            .load(&mut shown)
            .await
            .iter()
            .map(|(ids, _)| ids.end - ids.start)
            .sum::<u64>();
        let now = node.broker.now();
        for delivery in shown.drain() {
            seen += delivery.run.count();
            match delivery.label().has_expired(now) {
                true => reply.expired += delivery.run.count(),
                false => _ = reply.add(&delivery),
            }
        }
    }
    reply
}

pub(crate) async fn ack_all(
    node: &Arc<View>,
    mut asked: AckAllQueueMessagesRequest,
) -> Result<Bytes, Status> {
    fill_in(&mut asked.request_id);
    let outcome = discard(node, &asked).await;
    let ((is_error, error), affected_messages) = (Error::in_band(&outcome), outcome.unwrap_or(0));
    Ok(frame(&AckAllQueueMessagesResponse {
        request_id: asked.request_id,
        affected_messages,
        is_error,
        error,
    }))
}

/// Drops what is ready, and what becomes ready during the wait.
async fn discard(node: &Arc<View>, asked: &AckAllQueueMessagesRequest) -> Result<u64> {
    check_receiver(node, &asked.client_id, &asked.channel)?;
    node.need(Right::Admin, &asked.channel)?;
    let deadline = Instant::now() + wait(node, asked.wait_time_seconds)?;
    node.audit("AckAllQueueMessages", Pattern::Queues, &asked.channel);
    let (watcher, mut count) = (Transaction::open(node, &asked.channel).await, 0);
    loop {
        count += node.broker.change(|engine, _| engine.purge(watcher.channel)).await;
        let more = watcher.wait_for(Want { count: 1, bytes: 1 }, deadline).await;
        if more != Ok(true) || Instant::now() >= deadline {
            return Ok(count);
        }
    }
}
