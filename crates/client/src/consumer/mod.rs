//! Consuming.
//!
//! A supervisor runs one subscription for each node. They put messages in the inbox, from which
//! any number of receivers take; settling a message writes a command to its session.

mod backoff;
mod flow;
mod inbox;
mod message;
mod options;
mod session;
mod subscription;
mod supervisor;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::backoff::Backoff;
pub use self::backoff::{BackoffOptions, BackoffStrategy};
use self::inbox::Inbox;
pub use self::message::Message;
pub use self::options::ConsumerOptions;
use self::session::Session;
use self::supervisor::Supervisor;
use crate::discovery::Directory;
use crate::error::check_name;
use crate::{Discovery, Result};

/// Receives a channel's messages from every node that has the topic.
///
/// Clones share the connections, and each message goes to one of them. Lost nodes are retried for
/// ever. End with [`close`](Self::close), or the last acknowledgements may not be sent.
///
/// ```no_run
/// # async fn example() -> weirmq_client::Result<()> {
/// let consumer = weirmq_client::Consumer::new("127.0.0.1:4150", "orders", "billing")?;
/// while let Some(message) = consumer.recv().await {
///     println!("{:?}", message.body());
///     message.finish();
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Consumer(Arc<Handle>);

/// Stops the consumer when the last clone goes.
struct Handle(Arc<Shared>);

struct Shared {
    topic: String,
    channel: String,
    control: Arc<Control>,
    inbox: Inbox,
    /// The connections that may be sent messages.
    sessions: Mutex<Vec<Arc<Session>>>,
    started: SetOnce<Result<()>>,
    done: CancellationToken,
}

/// What decides the flow of messages. Apart from [`Shared`], so that messages form no cycle.
struct Control {
    options: ConsumerOptions,
    max_in_flight: AtomicUsize,
    backoff: Mutex<Backoff>,
    /// Spares successes the lock while all is well.
    troubled: AtomicBool,
    /// Wakes the supervisor.
    review: Notify,
    stop: CancellationToken,
}

impl Consumer {
    /// Starts connecting in the background. Call it inside a tokio runtime.
    pub fn new(nodes: impl Into<Discovery>, topic: &str, channel: &str) -> Result<Self> {
        Self::with_options(nodes, topic, channel, ConsumerOptions::default())
    }

    pub fn with_options(
        nodes: impl Into<Discovery>,
        topic: &str,
        channel: &str,
        options: ConsumerOptions,
    ) -> Result<Self> {
        check_name("topic", topic)?;
        check_name("channel", channel)?;
        options.check()?;
        let directory =
            Directory::start(nodes.into(), Some(topic), &options.lookup, &options.connect)?;
        let control = Control {
            max_in_flight: options.max_in_flight.into(),
            options,
            backoff: Mutex::default(),
            troubled: AtomicBool::new(false),
            review: Notify::new(),
            stop: CancellationToken::new(),
        };
        let shared = Arc::new(Shared {
            topic: topic.into(),
            channel: channel.into(),
            control: Arc::new(control),
            inbox: Inbox::default(),
            sessions: Mutex::default(),
            started: SetOnce::new(),
            done: CancellationToken::new(),
        });
        tokio::spawn(Supervisor::new(shared.clone(), directory).run());
        Ok(Self(Arc::new(Handle(shared))))
    }

    /// Waits until each node has been tried once. Fails if none could be subscribed to, or if no
    /// lookupd or etcd answered; the consumer goes on trying all the same. A topic that no node
    /// has yet is no failure.
    pub async fn ready(&self) -> Result<()> {
        self.0.0.started.wait().await.clone()
    }

    /// The next message, or `None` once stopped and all have been taken. Safe to cancel.
    pub async fn recv(&self) -> Option<Message> {
        self.0.0.inbox.take(|messages| messages.pop_front()).await.flatten()
    }

    /// Waits for a message, then appends all that have arrived, up to `limit`, and returns how
    /// many. With a limit above 0, returns 0 only where [`Self::recv`] returns `None`. Safe to
    /// cancel.
    pub async fn recv_many(&self, batch: &mut Vec<Message>, limit: usize) -> usize {
        let before = batch.len();
        self.0.0.inbox.take(|inbox| batch.extend(inbox.drain(..limit.min(inbox.len())))).await;
        batch.len() - before
    }

    /// Changes the most messages held at once. 0 pauses; nothing held is recalled.
    pub fn set_max_in_flight(&self, max_in_flight: usize) {
        let control = &self.0.0.control;
        if control.max_in_flight.swap(max_in_flight, Relaxed) != max_in_flight {
            control.review.notify_one();
        }
    }

    /// Whether some node will send no more until a message is settled. If you gather messages
    /// into batches, this is the time to process one.
    pub fn is_starved(&self) -> bool {
        let sessions = self.0.0.sessions.lock();
        sessions.iter().map(|s| s.load()).any(|load| load.held > 0 && load.held >= load.ready)
    }

    /// The addresses of the nodes that are connected now.
    pub fn nodes(&self) -> Vec<String> {
        self.0.0.sessions.lock().iter().map(|session| session.address.clone()).collect()
    }

    pub fn topic(&self) -> &str {
        &self.0.0.topic
    }

    pub fn channel(&self) -> &str {
        &self.0.0.channel
    }

    /// Asks for no more messages. Those that have arrived can still be received and settled,
    /// for up to `drain_timeout`.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Stops, gives back the messages that nobody has received, waits for the others to be
    /// settled (for up to `drain_timeout`), and disconnects once the nodes have been told.
    pub async fn close(&self) {
        self.0.give_back();
        self.0.0.done.cancelled().await;
    }

    /// Resolves once a stop has been asked for.
    pub async fn stopped(&self) {
        self.0.0.control.stop.cancelled().await;
    }
}

impl Handle {
    fn stop(&self) {
        self.0.control.stop.cancel();
        self.0.inbox.close();
    }

    fn give_back(&self) {
        self.stop();
        self.0.inbox.remove(|_| true);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl Shared {
    fn join(&self, session: &Arc<Session>) {
        self.sessions.lock().push(session.clone());
        self.control.review.notify_one();
    }

    fn leave(&self, session: &Arc<Session>) {
        self.sessions.lock().retain(|other| !Arc::ptr_eq(other, session));
        self.control.review.notify_one();
    }
}

impl Control {
    #[inline]
    fn succeeded(&self) {
        if self.troubled.load(Relaxed) {
            self.update_backoff(Backoff::succeeded);
        }
    }

    fn failed(&self) {
        self.update_backoff(|backoff, now| {
            if let Some(rest) = backoff.failed(&self.options.backoff, now) {
                tracing::warn!("messages are failing; backing off for {rest:.1?}");
            }
        });
    }

    fn update_backoff(&self, update: impl FnOnce(&mut Backoff, Instant)) {
        let now = Instant::now();
        let mut backoff = self.backoff.lock();
        let limit = backoff.limit(now);
        update(&mut backoff, now);
        self.troubled.store(backoff.is_troubled(), Relaxed);
        if backoff.limit(now) != limit {
            self.review.notify_one();
        }
    }
}
