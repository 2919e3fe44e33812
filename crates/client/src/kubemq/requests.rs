//! Commands and queries: a request, and one responder's reply.

use std::ops::Deref;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use weirmq_wire::kubemq as wire;
use weirmq_wire::kubemq::request::RequestType;
use weirmq_wire::kubemq::subscribe::SubscribeType;

use super::message::{MILLISECOND, SECOND, nanos, whole};
use super::subscription::Subscription;
use super::{Client, Message};
use crate::error::{printable, require};
use crate::{Error, Result};

/// A channel of commands, or of queries.
#[derive(Clone)]
pub struct Requests {
    client: Client,
    channel: String,
    kind: RequestType,
}

/// Dereferences to its message, whose id is the request's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    pub message: Message,
    /// The responder's client id.
    pub responder: String,
    /// Whether it came from the broker's cache.
    pub cached: bool,
}

impl Deref for Reply {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Client {
    /// A command's reply says only that it was executed.
    pub fn commands(&self, channel: &str) -> Requests {
        Requests { client: self.clone(), channel: channel.into(), kind: RequestType::Command }
    }

    /// A query's reply carries data.
    pub fn queries(&self, channel: &str) -> Requests {
        Requests { client: self.clone(), channel: channel.into(), kind: RequestType::Query }
    }
}

impl Requests {
    /// Fails with KubeMQ's number 301 if nobody answers in time, and with [`Error::NotExecuted`] if
    /// the responder fails it.
    pub async fn send(&self, message: impl Into<Message>, timeout: Duration) -> Result<Reply> {
        self.send_cached(message, timeout, "", Duration::ZERO).await
    }

    /// As [`Self::send`], but the broker gives the same reply to every query with this `key` for
    /// `ttl`.
    pub async fn send_cached(
        &self,
        message: impl Into<Message>,
        timeout: Duration,
        key: &str,
        ttl: Duration,
    ) -> Result<Reply> {
        require(key.is_empty() || self.kind == RequestType::Query, "only queries are cached")?;
        let Message { id, body, metadata, tags } = message.into();
        let request = wire::Request {
            request_id: id,
            request_type_data: self.kind.into(),
            client_id: self.client.id(),
            channel: self.channel.clone(),
            metadata,
            body,
            tags,
            timeout: whole(MILLISECOND, "a timeout", timeout)?,
            cache_key: key.into(),
            cache_ttl: whole(SECOND, "a time in the cache", ttl)?,
            ..wire::Request::default()
        };
        let reply: wire::Response = self.client.unary("SendRequest", &request, timeout).await?;
        let wire::Response { request_id: id, body, metadata, tags, .. } = reply;
        if !reply.executed {
            return Err(Error::NotExecuted(printable(&reply.error)));
        }
        let message = Message { id, body, metadata, tags };
        Ok(Reply { message, responder: reply.client_id, cached: reply.cache_hit })
    }

    /// Receives every request. The name may have wildcards, as for events.
    pub async fn subscribe(&self) -> Result<RequestSubscription> {
        self.join("").await
    }

    /// Shares the requests with the other members of a group.
    pub async fn join(&self, group: &str) -> Result<RequestSubscription> {
        let kind = match self.kind {
            RequestType::Command => SubscribeType::Commands,
            _ => SubscribeType::Queries,
        };
        let request = self.client.subscription(kind, &self.channel, group);
        Subscription::open(&self.client, request).await.map(RequestSubscription)
    }
}

/// Dropping it unsubscribes.
pub struct RequestSubscription(Subscription);

impl RequestSubscription {
    /// As [`EventSubscription::next`](super::EventSubscription::next).
    pub async fn next(&mut self) -> Result<Request> {
        let request: wire::Request = self.0.next().await?;
        let wire::Request { request_id: id, body, metadata, tags, channel, .. } = request;
        Ok(Request {
            message: Message { id, body, metadata, tags },
            channel,
            sender: request.client_id,
            timeout: MILLISECOND * request.timeout.try_into().unwrap_or(0),
            client: self.0.client.clone(),
            reply_channel: request.reply_channel,
            span: request.span,
        })
    }
}

/// Dereferences to its message. Dropping it leaves the answer to another responder, if any.
pub struct Request {
    pub message: Message,
    pub channel: String,
    /// The caller's client id.
    pub sender: String,
    /// How long the caller waits, in all.
    pub timeout: Duration,
    client: Client,
    reply_channel: String,
    span: Bytes,
}

impl Deref for Request {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Request {
    /// Answers that it was executed, with data.
    pub async fn reply(self, message: impl Into<Message>) -> Result<()> {
        let Message { body, metadata, tags, .. } = message.into();
        self.respond(wire::Response { executed: true, body, metadata, tags, ..Default::default() })
            .await
    }

    /// Answers that it was executed.
    pub async fn done(self) -> Result<()> {
        self.reply(Message::default()).await
    }

    /// Answers that it was not executed, and why.
    pub async fn fail(self, why: impl Into<String>) -> Result<()> {
        self.respond(wire::Response { error: why.into(), ..Default::default() }).await
    }

    async fn respond(self, response: wire::Response) -> Result<()> {
        let response = wire::Response {
            client_id: self.client.id(),
            request_id: self.message.id,
            reply_channel: self.reply_channel,
            timestamp: nanos(SystemTime::now()),
            span: self.span,
            ..response
        };
        self.client.unary("SendResponse", &response, Duration::ZERO).await.map(|wire::Empty {}| ())
    }
}
