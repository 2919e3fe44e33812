//! Queues: sending, and the ways of reading that need no acknowledgement.

use std::ops::Deref;
use std::time::{Duration, SystemTime};

use weirmq_wire::kubemq as wire;
pub use weirmq_wire::kubemq::QueueInfo;

use super::message::{SECOND, time, whole};
use super::{Client, Message};
use crate::Result;
use crate::error::require;

/// A queue, whose messages each go to one receiver.
#[derive(Clone)]
pub struct Queue {
    pub(super) client: Client,
    pub(super) name: String,
    policy: Policy,
}

/// What a sender asks for its messages. Times are rounded up to seconds, and zero means none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Hold it back for this long.
    pub delay: Duration,
    /// Drop it if it is still there this long after its delay.
    pub expiration: Duration,
    /// Give up on it when this many deliveries have failed.
    pub max_receive_count: u16,
    /// Then move it to this queue, in place of dropping it.
    pub dead_letter_queue: Option<String>,
}

/// The broker's confirmation of one message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sent {
    pub id: String,
    pub delayed_to: Option<SystemTime>,
    pub expires_at: Option<SystemTime>,
}

/// Dereferences to its message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueMessage {
    pub message: Message,
    /// The sender's client id.
    pub sender: String,
    /// Its place in the queue, from 1.
    pub sequence: u64,
    pub sent_at: Option<SystemTime>,
    pub expires_at: Option<SystemTime>,
    /// 1 on the first delivery.
    pub receive_count: u32,
    /// For a dead letter, the queue that gave up on it.
    pub rerouted_from: Option<String>,
}

impl Deref for QueueMessage {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl QueueMessage {
    pub(super) fn new(message: wire::QueueMessage) -> Self {
        let wire::QueueMessage { message_id: id, body, metadata, tags, .. } = message;
        let attributes = message.attributes.unwrap_or_default();
        Self {
            message: Message { id, body, metadata, tags },
            sender: message.client_id,
            sequence: attributes.sequence,
            sent_at: time(attributes.timestamp),
            expires_at: time(attributes.expiration_at),
            receive_count: attributes.receive_count.try_into().unwrap_or(0),
            rerouted_from: attributes.re_routed.then_some(attributes.re_routed_from_queue),
        }
    }
}

impl Client {
    pub fn queue(&self, name: &str) -> Queue {
        Queue { client: self.clone(), name: name.into(), policy: Policy::default() }
    }
}

impl Queue {
    /// The same queue, with this policy for whatever is sent through the new handle.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self { policy, ..self.clone() }
    }

    /// Returns once the broker has confirmed it.
    pub async fn send(&self, message: impl Into<Message>) -> Result<Sent> {
        let message = self.encode(message.into())?;
        self.sent(self.client.unary("SendQueueMessage", &message, Duration::ZERO).await?)
    }

    /// Returns an outcome for each message, in order: one that is refused fails alone.
    pub async fn send_batch(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Result<Sent>>> {
        let messages = messages.into_iter().map(|message| self.encode(message.into()));
        let messages: Vec<_> = messages.collect::<Result<_>>()?;
        let count = messages.len();
        if count == 0 {
            return Ok(Vec::new());
        }
        let batch = wire::QueueMessagesBatchRequest { messages, ..Default::default() };
        let wire::QueueMessagesBatchResponse { results, .. } =
            self.client.unary("SendQueueMessagesBatch", &batch, Duration::ZERO).await?;
        if results.len() != count {
            let answered = results.len();
            return Err(self
                .client
                .malformed(format!("answered for {answered} of {count} messages")));
        }
        Ok(results.into_iter().map(|result| self.sent(result)).collect())
    }

    /// Removes up to `max` messages and returns them, so they are lost if this process fails.
    /// [`Self::poll`] is the safe way.
    pub async fn receive(&self, max: u32, wait: Duration) -> Result<Vec<QueueMessage>> {
        self.read(max, wait, false).await
    }

    /// Returns up to `max` messages from the front, and leaves them there.
    pub async fn peek(&self, max: u32, wait: Duration) -> Result<Vec<QueueMessage>> {
        self.read(max, wait, true).await
    }

    /// Discards the waiting messages, and returns how many. KubeMQ's SDKs call this "ack all".
    pub async fn purge(&self) -> Result<u64> {
        let request = wire::AckAllQueueMessagesRequest {
            client_id: self.client.id(),
            channel: self.name.clone(),
            ..Default::default()
        };
        let reply: wire::AckAllQueueMessagesResponse =
            self.client.unary("AckAllQueueMessages", &request, SECOND).await?;
        self.client.check(reply.is_error, &reply.error).map(|()| reply.affected_messages)
    }

    /// `None` if there is no such queue.
    pub async fn info(&self) -> Result<Option<QueueInfo>> {
        let request =
            wire::QueuesInfoRequest { queue_name: self.name.clone(), ..Default::default() };
        let reply: wire::QueuesInfoResponse =
            self.client.unary("QueuesInfo", &request, Duration::ZERO).await?;
        Ok(reply.info.unwrap_or_default().queues.into_iter().find(|queue| queue.name == self.name))
    }

    fn encode(&self, Message { id, body, metadata, tags }: Message) -> Result<wire::QueueMessage> {
        let Policy { delay, expiration, max_receive_count, dead_letter_queue } = &self.policy;
        let policy = wire::QueueMessagePolicy {
            expiration_seconds: whole(SECOND, "an expiration", *expiration)?,
            delay_seconds: whole(SECOND, "a delay", *delay)?,
            max_receive_count: (*max_receive_count).into(),
            max_receive_queue: dead_letter_queue.clone().unwrap_or_default(),
        };
        Ok(wire::QueueMessage {
            message_id: id,
            client_id: self.client.id(),
            channel: self.name.clone(),
            metadata,
            body,
            tags,
            attributes: None,
            policy: (self.policy != Policy::default()).then_some(policy),
        })
    }

    fn sent(&self, result: wire::SendQueueMessageResult) -> Result<Sent> {
        self.client.check(result.is_error, &result.error)?;
        let (delayed_to, expires_at) = (time(result.delayed_to), time(result.expiration_at));
        Ok(Sent { id: result.message_id, delayed_to, expires_at })
    }

    async fn read(&self, max: u32, wait: Duration, peek: bool) -> Result<Vec<QueueMessage>> {
        let request = wire::ReceiveQueueMessagesRequest {
            client_id: self.client.id(),
            channel: self.name.clone(),
            max_number_of_messages: at_most(max)?,
            wait_time_seconds: whole(SECOND, "a wait", wait)?,
            is_peak: peek,
            ..Default::default()
        };
        let reply: wire::ReceiveQueueMessagesResponse =
            self.client.unary("ReceiveQueueMessages", &request, wait + SECOND).await?;
        self.client.check(reply.is_error, &reply.error)?;
        Ok(reply.messages.into_iter().map(QueueMessage::new).collect())
    }
}

pub(super) fn at_most(max: u32) -> Result<i32> {
    require(max > 0, "ask for one message at least")?;
    Ok(max.try_into().unwrap_or(i32::MAX))
}
