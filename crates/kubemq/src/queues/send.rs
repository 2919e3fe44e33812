//! Sending to queues: one message, a batch, or a stream of batches. A bad message fails alone.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tonic::Status;
use weirmq_engine::{Label, Rules};
use weirmq_wire::kubemq::{
    QueueMessage, QueueMessagePolicy, QueueMessagesBatchRequest, QueueMessagesBatchResponse,
    QueuesUpstreamRequest, QueuesUpstreamResponse, SendQueueMessageResult,
};

use super::seconds;
use crate::Options;
use crate::error::{Error, Result};
use crate::grpc::{Replier, Requests, frame, put_frame};
use crate::names::{Pattern, fill_in};
use crate::sending::{Parcel, Policy, Sending, Sent, Ticket, pipeline};
use crate::view::View;

/// A message's id, and its policy if it was taken.
pub(super) struct Added(String, pub Result<(Ticket, Policy)>);

fn policy(asked: QueueMessagePolicy, options: &Options) -> Result<Policy> {
    let ttl = seconds(asked.expiration_seconds, options.queue_max_expiration, Error::Expiration)?;
    let delay =
        seconds(asked.delay_seconds, options.queue_max_delay, Error::Delay)?.unwrap_or_default();
    let most = options.queue_max_receive_count;
    let count = u32::try_from(asked.max_receive_count).ok().filter(|&count| count <= most);
    let dead_letter = Some(asked.max_receive_queue).filter(|name| !name.is_empty());
    let max_attempts = match count.ok_or(Error::MaxReceiveCount(most))? {
        // With nowhere to go and no count of its own, a message is never given up on.
        0 => dead_letter.is_some().then_some(most),
        count => Some(count),
    };
    dead_letter.iter().try_for_each(|name| Pattern::Queues.check(name))?;
    Ok(Policy {
        delay,
        rules: Rules { ttl, max_attempts, dead_letter: dead_letter.map(Into::into) },
    })
}

pub(super) fn add(sending: &mut Sending<'_>, message: QueueMessage, options: &Options) -> Added {
    let QueueMessage {
        mut message_id,
        client_id,
        channel,
        metadata,
        body,
        tags,
        policy: asked,
        ..
    } = message;
    fill_in(&mut message_id);
    let policy = policy(asked.unwrap_or_default(), options);
    let parcel = Parcel { id: message_id.clone(), client_id, metadata, body, tags };
    let ticket = sending.add(Pattern::Queues, &channel, parcel, &policy);
    Added(message_id, ticket.and_then(|ticket| Ok((ticket, policy?))))
}

fn add_all(
    sending: &mut Sending<'_>,
    messages: Vec<QueueMessage>,
    options: &Options,
) -> Vec<Added> {
    messages.into_iter().map(|message| add(sending, message, options)).collect()
}

fn result(Added(message_id, policy): Added, sent: &Result<Sent>) -> SendQueueMessageResult {
    match policy.and_then(|(ticket, policy)| Ok((policy, Sent::outcome(sent, ticket)?))) {
        Ok((Policy { delay, rules }, now)) => SendQueueMessageResult {
            message_id,
            sent_at: now.unix_nanos() as i64,
            expiration_at: Label::new(rules, delay, now).expires_at.unwrap_or(0) as i64,
            delayed_to: if delay.is_zero() { 0 } else { now.after(delay).unix_nanos() as i64 },
            ..Default::default()
        },
        Err(error) => SendQueueMessageResult {
            message_id,
            is_error: true,
            error: error.to_string(),
            ..Default::default()
        },
    }
}

fn results(added: Vec<Added>, sent: &Result<Sent>) -> Vec<SendQueueMessageResult> {
    added.into_iter().map(|added| result(added, sent)).collect()
}

pub(crate) async fn send_one(node: &View, message: QueueMessage) -> Result<Bytes, Status> {
    let mut sending = Sending::new(node, 0);
    let added = add(&mut sending, message, &node.options);
    Ok(frame(&result(added, &sending.confirm().await)))
}

pub(crate) async fn send_batch(
    node: &View,
    batch: QueueMessagesBatchRequest,
) -> Result<Bytes, Status> {
    if batch.messages.is_empty() {
        return Err(Status::unknown("empty messages batch"));
    }
    let mut sending =
        Sending::new(node, batch.messages.iter().map(|message| message.body.len() + 96).sum());
    let added = add_all(&mut sending, batch.messages, &node.options);
    let results = results(added, &sending.confirm().await);
    let have_errors = results.iter().any(|result| result.is_error);
    Ok(frame(&QueueMessagesBatchResponse { batch_id: batch.batch_id, results, have_errors }))
}

pub(crate) async fn upstream(
    node: Arc<View>,
    requests: Requests<QueuesUpstreamRequest>,
    replier: Replier,
) -> Result<(), Status> {
    let add = |sending: &mut Sending<'_>, request: QueuesUpstreamRequest| {
        (request.request_id, add_all(sending, request.messages, &node.options))
    };
    let reply =
        |(ref_request_id, added): (String, Vec<Added>), sent: &Result<Sent>, out: &mut BytesMut| {
            let (is_error, error) = if added.is_empty() {
                (true, "empty messages batch".into())
            } else {
                Default::default()
            };
            put_frame(
                out,
                &QueuesUpstreamResponse {
                    ref_request_id,
                    results: results(added, sent),
                    is_error,
                    error,
                },
            );
        };
    pipeline(&node, requests, replier, add, reply).await
}
