//! Publishing.

mod driver;
mod queue;
mod receipt;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::driver::Driver;
use self::queue::{Kind, Queue};
pub use self::receipt::Receipt;
use crate::discovery::Directory;
use crate::error::{check_name, check_time, require};
use crate::{ConnectOptions, Discovery, Error, LookupOptions, Result};

#[derive(Clone, Debug)]
pub struct ProducerOptions {
    pub connect: ConnectOptions,
    pub lookup: LookupOptions,
    /// How long a publish is retried before it fails. `None` retries for ever.
    pub publish_timeout: Option<Duration>,
    /// How long a node may leave publishes unanswered before the next node is tried.
    pub confirm_timeout: Duration,
    /// Publishes to one topic are merged into commands of up to this size. 0 merges none.
    pub max_batch_bytes: usize,
    /// Publishing waits while this much is unconfirmed.
    pub max_pending_bytes: usize,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            connect: ConnectOptions::default(),
            lookup: LookupOptions::default(),
            publish_timeout: Some(Duration::from_secs(30)),
            confirm_timeout: Duration::from_secs(10),
            max_batch_bytes: 256 << 10,
            max_pending_bytes: 8 << 20,
        }
    }
}

/// Publishes to one node at a time, and fails over to the next.
///
/// Clones share the connection, and publishes that overlap in time are batched and pipelined.
/// Each topic's messages are sent in the order submitted. What a failed node had not confirmed is
/// sent again, so a message may arrive twice.
///
/// ```no_run
/// # async fn example() -> weirmq_client::Result<()> {
/// let producer = weirmq_client::Producer::new("127.0.0.1:4150")?;
/// producer.publish("orders", "tea").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Handle>);

/// Closes the queue when the last clone goes. The driver still sends what is in it.
struct Handle(Arc<Shared>);

struct Shared {
    options: ProducerOptions,
    queue: Mutex<Queue>,
    /// Wakes the driver.
    work: Notify,
    /// Wakes those who wait for the queue to shrink.
    room: Notify,
}

impl Producer {
    /// Connects at the first publish. Call it inside a tokio runtime.
    pub fn new(nodes: impl Into<Discovery>) -> Result<Self> {
        Self::with_options(nodes, ProducerOptions::default())
    }

    pub fn with_options(nodes: impl Into<Discovery>, options: ProducerOptions) -> Result<Self> {
        options.connect.check()?;
        check_time("confirm_timeout", options.confirm_timeout)?;
        options.publish_timeout.iter().try_for_each(|&t| check_time("publish_timeout", t))?;
        let nodes = nodes.into();
        // A list is in order of preference. Among discovered nodes, producers spread out.
        let first = if matches!(nodes, Discovery::Nsqd(_)) { 0 } else { fastrand::u16(..).into() };
        let directory = Directory::start(nodes, None, &options.lookup, &options.connect)?;
        let (queue, work, room) = Default::default();
        let shared = Arc::new(Shared { options, queue, work, room });
        tokio::spawn(Driver::new(shared.clone(), directory, first).run());
        Ok(Self(Arc::new(Handle(shared))))
    }

    /// Returns once a node has confirmed the message.
    pub async fn publish(&self, topic: &str, body: impl AsRef<[u8]>) -> Result<()> {
        self.submit(topic, body).await?.await
    }

    /// Publishes a message that consumers get only after `delay`.
    pub async fn publish_delayed(
        &self,
        topic: &str,
        body: impl AsRef<[u8]>,
        delay: Duration,
    ) -> Result<()> {
        self.submit_delayed(topic, body, delay).await?.await
    }

    /// Publishes in one command, which the node takes or refuses whole.
    pub async fn publish_many(&self, topic: &str, bodies: &[impl AsRef<[u8]>]) -> Result<()> {
        if bodies.is_empty() {
            return check_name("topic", topic);
        }
        self.enqueue(topic, Kind::Atomic, bodies).await?.await
    }

    /// Queues a message, waiting only for room. Await the receipt, or [`Self::flush`], to learn
    /// that it was confirmed. If cancelled, it has queued nothing.
    pub async fn submit(&self, topic: &str, body: impl AsRef<[u8]>) -> Result<Receipt> {
        self.enqueue(topic, Kind::Merged, &[body.as_ref()]).await
    }

    pub async fn submit_delayed(
        &self,
        topic: &str,
        body: impl AsRef<[u8]>,
        delay: Duration,
    ) -> Result<Receipt> {
        let kind = if delay.is_zero() { Kind::Merged } else { Kind::Delayed(delay) };
        self.enqueue(topic, kind, &[body.as_ref()]).await
    }

    /// Waits for the answers to all that has been submitted, and returns the first failure since
    /// the previous flush.
    pub async fn flush(&self) -> Result<()> {
        let queue = &self.0.0.queue;
        let last = queue.lock().last_receipt();
        if let Some(last) = last {
            // Its failure is recorded in the queue too.
            _ = last.await;
        }
        queue.lock().failure.take().map_or(Ok(()), Err)
    }

    /// Refuses further publishes, from every clone, and flushes.
    pub async fn close(&self) -> Result<()> {
        self.0.close();
        self.flush().await
    }

    async fn enqueue(
        &self,
        topic: &str,
        kind: Kind,
        bodies: &[impl AsRef<[u8]>],
    ) -> Result<Receipt> {
        check_name("topic", topic)?;
        let lengths = || bodies.iter().map(|body| body.as_ref().len());
        require(lengths().all(|len| len > 0), "a message cannot be empty")?;
        let size: usize = lengths().map(|len| len + 4).sum();
        require(i32::try_from(size + 4).is_ok(), "a publish cannot exceed 2 GiB")?;
        let Shared { options, queue, work, room } = &*self.0.0;
        loop {
            let room = {
                let mut queue = queue.lock();
                if queue.closed {
                    return Err(Error::Closed);
                }
                if queue.is_empty() || queue.bytes() < options.max_pending_bytes {
                    // With something unsent, the driver is awake or waits for an answer.
                    let wake = !queue.has_unsent();
                    let receipt = queue.push(topic, kind, bodies, options.max_batch_bytes);
                    drop(queue);
                    if wake {
                        work.notify_one();
                    }
                    return Ok(receipt);
                }
                room.notified()
            };
            room.await;
        }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("options", &self.0.0.options).finish_non_exhaustive()
    }
}

impl Handle {
    fn close(&self) {
        self.0.queue.lock().closed = true;
        self.0.work.notify_one();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}
