//! An AMQP queue: one consumer, which reconnects for ever.
//!
//! AMQP cannot put a message off, so the router keeps one that has failed until its next try.

mod consumer;
mod publisher;

use std::sync::Arc;

use bytes::BytesMut;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use weirmq_tools::amqp_link::FRAME_MAX;
use weirmq_wire::amqp::{Properties, Property, Put, Value};

use self::consumer::{Consumer, Delivery, Receipt};
pub use self::publisher::Publisher;
use crate::config::Queue;
use crate::dispatch::Dispatcher;
use crate::event::{Event, Stamp};
use crate::fault::Fault;
use crate::outage::{self, Peer};

const READ_SIZE: usize = 3 * FRAME_MAX;
const OWN_HEADERS: [&str; 3] = ["x-weir-reason", "x-weir-queue", "x-weir-attempts"];

struct Handler {
    dispatcher: Dispatcher,
    publisher: Publisher,
    dead_letter_queue: String,
    /// Bounds the messages that are acknowledged and not yet handled, which prefetch does not.
    room: Semaphore,
}

pub async fn run(dispatcher: Dispatcher, queue: Queue, publisher: Publisher) -> anyhow::Result<()> {
    let (router, source) = (dispatcher.router.clone(), queue.source.clone());
    let peer = Peer::new(format!("queue {:?} at {}", source.name, queue.broker.address()));
    router.metrics.watch_source(&peer);
    let (room, dead_letter_queue) =
        (Semaphore::new(source.policy.window().into()), queue.dead_letter_queue.clone());
    let handler = Arc::new(Handler { dispatcher, publisher, dead_letter_queue, room });
    let (tasks, mut stamp) = (TaskTracker::new(), Stamp::default());
    let drained = async || {
        router.stop.cancelled().await;
        tasks.close();
        tasks.wait().await;
    };
    while let Some(connected) = router.stop.run_until_cancelled(Consumer::start(&queue)).await {
        let ended = async {
            let consumer = connected?;
            peer.answered();
            tracing::info!("consuming {}", peer.name);
            let deliver = |delivery, receipt| {
                if !router.stop.is_cancelled() {
                    stamp = stamp.next();
                    tasks.spawn(handler.clone().handle(delivery, stamp, receipt));
                }
            };
            consumer.run(deliver, drained()).await
        };
        if let Err(error) = ended.await {
            peer.failed(&format!("{error:#}"));
            router.stop.run_until_cancelled(tokio::time::sleep(queue.retry_timeout)).await;
        }
    }
    drained().await;
    Ok(())
}

impl Handler {
    async fn handle(self: Arc<Self>, delivery: Delivery, stamp: Stamp, receipt: Receipt) {
        let Dispatcher { source, counters, .. } = &self.dispatcher;
        counters.received.add(1);
        let properties = Properties::parse(&delivery.properties).unwrap_or_default();
        let id = properties.get(Property::MessageId).map(String::from_utf8_lossy);
        let id = id.unwrap_or_else(|| delivery.tag.to_string().into());
        let event = Event { body: &delivery.body, source, id: &id, attempts: 1, stamp };
        if source.policy.ack_immediately {
            if let Some(_place) = receipt.while_connected(self.room.acquire()).await {
                receipt.acknowledge();
                self.settle(event, properties).await;
            }
        } else if receipt.while_connected(self.settle(event, properties)).await == Some(true) {
            receipt.acknowledge();
        }
    }

    /// Says whether the message has been handled or set aside. If not, the router is stopping.
    async fn settle(&self, mut event: Event<'_>, properties: Properties<'_>) -> bool {
        let Dispatcher { router, source, counters, .. } = &self.dispatcher;
        let outcome =
            router.give_up.run_until_cancelled(self.dispatcher.with_retries(&mut event)).await;
        let reason = match outcome.unwrap_or_else(|| Err(Fault::stopping())) {
            Ok(()) => return true,
            Err(Fault::Outage(_)) if !source.policy.ack_immediately => return false,
            Err(fault) => fault.to_string(),
        };
        let (queue, id, attempts) = (&self.dead_letter_queue, event.id, event.attempts);
        let properties = dead_letter(properties, &source.name, attempts, &reason);
        let mut failures = 0;
        while let Err(fault) = self
            .publisher
            .publish(queue.clone(), Some(properties.clone()), event.body.to_vec().into())
            .await
        {
            if failures == 0 {
                tracing::error!(
                    source = source.name,
                    id,
                    ?reason,
                    "kept until it can be set aside: {fault}"
                );
            }
            if router.stop.run_until_cancelled(outage::pause(&mut failures)).await.is_none() {
                return false;
            }
        }
        tracing::error!(source = source.name, id, attempts, ?reason, "moved to queue {queue}");
        counters.dead_lettered.add(1);
        true
    }
}

/// The message's own properties with the reason added, less those that would have it dropped,
/// refused or copied elsewhere.
fn dead_letter(properties: Properties<'_>, queue: &str, attempts: u16, reason: &str) -> BytesMut {
    let (mut headers, mut encoded) = (BytesMut::new(), BytesMut::new());
    let is_kept =
        |key: &[u8]| !OWN_HEADERS.iter().chain(&["CC", "BCC"]).any(|name| name.as_bytes() == key);
    properties.headers().copy_to(&mut headers, is_kept);
    let attempts = i64::from(attempts).to_be_bytes();
    for (key, value) in
        OWN_HEADERS.iter().zip([Value::text(reason), Value::text(queue), Value::long(&attempts)])
    {
        headers.put_entry(key, value);
    }
    let properties = properties.with(Property::Expiration, None).with(Property::UserId, None);
    publisher::persistent(properties.with(Property::Headers, Some(&headers))).put(&mut encoded);
    encoded
}
