//! Polling a queue: messages that are held until they are settled.
//!
//! Each poll is a `QueuesDownstream` call of its own. The broker takes back what a call still holds
//! when it ends, so dropping messages, or the poll itself, loses nothing.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use weirmq_wire::kubemq::{
    QueuesDownstreamRequest as Request, QueuesDownstreamRequestType as Kind,
    QueuesDownstreamResponse as Response,
};

use super::grpc::{Receiver, Sender, framed};
use super::message::{MILLISECOND, SECOND, whole};
use super::queue::at_most;
use super::{Client, Queue, QueueMessage};
use crate::{Error, Result};

/// What one poll brought. It dereferences to a slice, and can be iterated.
pub struct Batch {
    deliveries: Vec<Delivery>,
    transaction: Arc<Transaction>,
}

/// A message that nobody else gets while it is held. If it is not settled, it returns to the front
/// of its queue once its batch and all of that batch's deliveries are dropped.
pub struct Delivery {
    message: QueueMessage,
    transaction: Arc<Transaction>,
}

struct Transaction {
    client: Client,
    id: String,
    call: Mutex<Call>,
}

struct Call {
    /// `None` once everything is settled.
    output: Option<Sender>,
    input: Receiver,
    /// How many settlements have been sent.
    sent: u64,
}

impl Queue {
    /// Waits until there are `max` messages or `wait` is over, and holds those that came. Safe to
    /// cancel.
    pub async fn poll(&self, max: u32, wait: Duration) -> Result<Batch> {
        let client = self.client.clone();
        let request = Request {
            request_id: "poll".into(),
            client_id: client.id(),
            request_type_data: Kind::Get.into(),
            channel: self.name.clone(),
            max_items: at_most(max)?,
            wait_timeout: whole(MILLISECOND, "a wait", wait)?,
            ..Request::default()
        };
        let (mut output, mut input) = client.connection().await?.call("QueuesDownstream")?;
        let ask = async {
            output.send(framed(&request)).await;
            input.expect().await
        };
        let reply: Response = client.within(wait + SECOND, ask).await?;
        client.check(reply.is_error, &reply.error)?;
        let output = (!reply.messages.is_empty()).then_some(output);
        let call = Mutex::new(Call { output, input, sent: 0 });
        let transaction = Arc::new(Transaction { client, id: reply.transaction_id, call });
        let hold = |message| Delivery {
            message: QueueMessage::new(message),
            transaction: transaction.clone(),
        };
        Ok(Batch { deliveries: reply.messages.into_iter().map(hold).collect(), transaction })
    }
}

impl Transaction {
    /// Settles one message, or all that are left, and returns once the broker has taken that.
    async fn settle(&self, kind: Kind, sequence: Option<u64>, queue: &str) -> Result<()> {
        let mut call = self.call.lock().await;
        let Call { output: Some(output), input, sent } = &mut *call else {
            let twice = |n| Err(Error::Invalid(format!("message {n} is already settled")));
            return sequence.map_or(Ok(()), twice);
        };
        *sent += 1;
        let request = |name: &str, kind: Kind| Request {
            request_id: format!("{name}-{sent}"),
            client_id: self.client.id(),
            request_type_data: kind.into(),
            ref_transaction_id: self.id.clone(),
            ..Request::default()
        };
        let settlement = Request {
            sequence_range: sequence.map(u64::cast_signed).into_iter().collect(),
            re_queue_channel: queue.into(),
            ..request("settle", kind)
        };
        // A settlement is answered only if it fails, so a question follows that always is.
        let question = request("left", Kind::ActiveOffsets);
        let exchange = async {
            output.send([framed(&settlement), framed(&question)].concat().into()).await;
            let mut outcome = Ok(());
            loop {
                let reply: Response = input.expect().await?;
                if reply.ref_request_id == question.request_id {
                    return outcome.map(|()| reply.active_offsets.is_empty());
                } else if reply.ref_request_id == settlement.request_id {
                    outcome = self.client.check(reply.is_error, &reply.error);
                }
            }
        };
        if self.client.within(Duration::ZERO, exchange).await? {
            call.output = None;
        }
        Ok(())
    }
}

impl Delivery {
    /// Removes it from the queue.
    pub async fn ack(&self) -> Result<()> {
        self.transaction.settle(Kind::AckRange, Some(self.sequence), "").await
    }

    /// Counts a failed delivery, and sends it to the back of the queue or to its dead-letter queue.
    pub async fn nack(&self) -> Result<()> {
        self.transaction.settle(Kind::NAckRange, Some(self.sequence), "").await
    }

    /// Moves it to the back of that queue, as a new message.
    pub async fn requeue(&self, queue: &str) -> Result<()> {
        self.transaction.settle(Kind::ReQueueRange, Some(self.sequence), queue).await
    }
}

/// These apply to the messages that are not yet settled, in one round trip.
impl Batch {
    pub async fn ack_all(&self) -> Result<()> {
        self.transaction.settle(Kind::AckAll, None, "").await
    }

    pub async fn nack_all(&self) -> Result<()> {
        self.transaction.settle(Kind::NAckAll, None, "").await
    }

    pub async fn requeue_all(&self, queue: &str) -> Result<()> {
        self.transaction.settle(Kind::ReQueueAll, None, queue).await
    }
}

impl Deref for Delivery {
    type Target = QueueMessage;

    fn deref(&self) -> &QueueMessage {
        &self.message
    }
}

impl Deref for Batch {
    type Target = [Delivery];

    fn deref(&self) -> &[Delivery] {
        &self.deliveries
    }
}

impl IntoIterator for Batch {
    type Item = Delivery;
    type IntoIter = std::vec::IntoIter<Delivery>;

    fn into_iter(self) -> Self::IntoIter {
        self.deliveries.into_iter()
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = &'a Delivery;
    type IntoIter = std::slice::Iter<'a, Delivery>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
