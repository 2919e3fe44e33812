//! Events, live and stored.

use std::ops::Deref;
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use weirmq_wire::kubemq as wire;
use weirmq_wire::kubemq::subscribe::{EventsStoreType, SubscribeType};

use super::message::{SECOND, nanos, time, whole};
use super::subscription::Subscription;
use super::{Client, Message, grpc};
use crate::Result;

/// A channel of live events, which reach whoever is subscribed and are not kept.
#[derive(Clone)]
pub struct Events(Channel);

/// A channel of events that are kept and numbered, so that they can be replayed.
#[derive(Clone)]
pub struct Store(Channel);

#[derive(Clone)]
struct Channel {
    client: Client,
    name: String,
    store: bool,
}

/// Where a subscription to a store begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// With the next event to be stored.
    New,
    First,
    /// With the latest event.
    Last,
    /// With this sequence. The first is 1.
    Sequence(u64),
    Time(SystemTime),
    /// This long before now, in whole seconds.
    Ago(Duration),
}

/// Dereferences to its message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    pub message: Message,
    /// The name that it was sent to, whatever wildcard matched it.
    pub channel: String,
    /// Its place in a store, from 1. A live event has 0.
    pub sequence: u64,
    pub stored_at: Option<SystemTime>,
}

impl Deref for Event {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Event {
    /// The sender's client id. Weir tells it, and KubeMQ does not.
    pub fn sender(&self) -> Option<&str> {
        self.tags.get(wire::SENDER_TAG).map(String::as_str)
    }
}

impl Client {
    /// To subscribe, the name may have wildcards: `*` for one token, a final `>` for the rest.
    pub fn events(&self, channel: &str) -> Events {
        Events(Channel { client: self.clone(), name: channel.into(), store: false })
    }

    pub fn store(&self, channel: &str) -> Store {
        Store(Channel { client: self.clone(), name: channel.into(), store: true })
    }
}

impl Events {
    pub async fn send(&self, message: impl Into<Message>) -> Result<()> {
        self.0.send(message.into()).await
    }

    /// Sends them in order on one stream. If some fail, the others are still sent, and the first
    /// error is returned.
    pub async fn send_all(&self, messages: impl IntoIterator<Item: Into<Message>>) -> Result<()> {
        self.0.send_all(messages).await
    }

    /// Receives every event from now on.
    pub async fn subscribe(&self) -> Result<EventSubscription> {
        self.join("").await
    }

    /// Shares the events with the other members of a group.
    pub async fn join(&self, group: &str) -> Result<EventSubscription> {
        let Channel { client, name, .. } = &self.0;
        let request = client.subscription(SubscribeType::Events, name, group);
        Subscription::open(client, request).await.map(EventSubscription)
    }
}

impl Store {
    /// Returns once the broker has confirmed it.
    pub async fn send(&self, message: impl Into<Message>) -> Result<()> {
        self.0.send(message.into()).await
    }

    /// As [`Events::send_all`], and returns once all are confirmed.
    pub async fn send_all(&self, messages: impl IntoIterator<Item: Into<Message>>) -> Result<()> {
        self.0.send_all(messages).await
    }

    /// Receives every event from `start` on, whatever this client has read before.
    pub async fn subscribe(&self, start: Start) -> Result<EventSubscription> {
        // An id that the broker knows has a position, which only a sequence overrides. So the id is
        // new, and a replay that breaks before its first event still begins at the first.
        let start = if start == Start::First { Start::Sequence(1) } else { start };
        self.open(self.fresh_id(), "", start).await
    }

    /// Carries on from where a client with this id left off. `start` is for the first time.
    pub async fn resume(&self, start: Start) -> Result<EventSubscription> {
        self.open(self.0.client.id(), "", start).await
    }

    /// Shares the events with the other members of a group. `start` is for its first member ever.
    pub async fn join(&self, group: &str, start: Start) -> Result<EventSubscription> {
        self.open(self.fresh_id(), group, start).await
    }

    fn fresh_id(&self) -> String {
        format!("{}-{:016x}", self.0.client.id(), fastrand::u64(..))
    }

    async fn open(
        &self,
        client_id: String,
        group: &str,
        start: Start,
    ) -> Result<EventSubscription> {
        let Channel { client, name, .. } = &self.0;
        let request = client.subscription(SubscribeType::EventsStore, name, group);
        let mut request = wire::Subscribe { client_id, ..request };
        start.put(&mut request)?;
        Subscription::open(client, request).await.map(EventSubscription)
    }
}

impl Start {
    fn put(self, request: &mut wire::Subscribe) -> Result<()> {
        // Weir reads anything less as seconds. No store is older.
        const EARLIEST: i64 = 100_000_000_000;
        let (kind, value) = match self {
            Self::New => (EventsStoreType::StartNewOnly, 0),
            Self::First => (EventsStoreType::StartFromFirst, 0),
            Self::Last => (EventsStoreType::StartFromLast, 0),
            Self::Sequence(n) => {
                (EventsStoreType::StartAtSequence, n.try_into().unwrap_or(i64::MAX))
            }
            Self::Time(time) => (EventsStoreType::StartAtTime, nanos(time).max(EARLIEST)),
            Self::Ago(ago) => {
                (EventsStoreType::StartAtTimeDelta, whole(SECOND, "a start", ago)?.into())
            }
        };
        request.set_events_store_type_data(kind);
        request.events_store_type_value = value;
        Ok(())
    }
}

impl Channel {
    fn event(&self, Message { id, body, metadata, tags }: Message) -> wire::Event {
        let (client_id, channel, store) = (self.client.id(), self.name.clone(), self.store);
        wire::Event { event_id: id, client_id, channel, metadata, body, store, tags }
    }

    async fn send(&self, message: Message) -> Result<()> {
        let event = self.event(message);
        let result: wire::Result = self.client.unary("SendEvent", &event, Duration::ZERO).await?;
        self.client.check(!result.sent, &result.error)
    }

    async fn send_all(&self, messages: impl IntoIterator<Item: Into<Message>>) -> Result<()> {
        let (mut frames, mut count) = (BytesMut::new(), 0);
        for message in messages {
            grpc::frame(&mut frames, &self.event(message.into()));
            count += 1;
        }
        let client = &self.client;
        let mut results = client.connection().await?.ask("SendEventsStream", frames.freeze())?;
        let (mut outcome, mut answered) = (Ok(()), 0);
        while let Some(result) =
            client.within(Duration::ZERO, results.next::<wire::Result>()).await?
        {
            outcome = outcome.and_then(|()| client.check(!result.sent, &result.error));
            answered += 1;
        }
        if self.store && answered < count {
            return Err(client.malformed(format!("answered for {answered} of {count} events")));
        }
        outcome
    }
}

/// Dropping it unsubscribes.
pub struct EventSubscription(Subscription);

impl EventSubscription {
    /// Waits for an event, through any outage. It fails only if the broker refuses to subscribe it
    /// again. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event> {
        let wire::EventReceive { event_id: id, channel, metadata, body, timestamp, sequence, tags } =
            self.0.next().await?;
        let request = &mut self.0.request;
        // The broker's own position may be past events that were lost on their way here.
        if request.subscribe_type_data() == SubscribeType::EventsStore && request.group.is_empty() {
            Start::Sequence(sequence.saturating_add(1)).put(request)?;
        }
        let message = Message { id, body, metadata, tags };
        Ok(Event { message, channel, sequence, stored_at: time(timestamp) })
    }
}
