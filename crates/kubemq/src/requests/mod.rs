//! Commands and queries. A request goes out as an event does, with a reply channel that is good
//! for one response.

mod cache;

use std::time::Duration;

use bytes::Bytes;
pub(crate) use cache::Cache;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tonic::Status;
use uuid::Uuid;
use weirmq_access::Right;
use weirmq_wire::kubemq::request::RequestType;
use weirmq_wire::kubemq::subscribe::SubscribeType;
use weirmq_wire::kubemq::{Empty, INTERNAL_CHANNEL, Request, Response, Subscribe};

use crate::error::{Error, Result};
use crate::grpc::{Replies, frame};
use crate::names::{Pattern, check_client, fill_in};
use crate::view::View;
use crate::{channels, events};

/// The callers that wait, by reply channel. That is random, so only a responder can answer.
#[derive(Default)]
pub(crate) struct Pending(Mutex<HashMap<Uuid, oneshot::Sender<Response>>>);

/// Dropping it gives the request up.
struct Waiting<'a>(&'a Pending, Uuid);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

fn check(request: &Request) -> Result<Pattern> {
    let pattern = match request.request_type_data() {
        RequestType::Command => Pattern::Commands,
        RequestType::Query => Pattern::Queries,
        RequestType::Unknown => return Err(Error::RequestType),
    };
    check_client(&request.client_id)?;
    pattern.check(&request.channel)?;
    Err(match request {
        Request { timeout: ..=0, .. } => Error::Timeout,
        _ if request.body.is_empty() && request.metadata.is_empty() && request.tags.is_empty() => {
            Error::EmptyRequest
        }
        Request { cache_ttl: ..=0, cache_key, .. } if !cache_key.is_empty() => Error::CacheTtl,
        _ => return Ok(pattern),
    })
}

pub(crate) async fn send(node: &View, mut request: Request) -> Result<Bytes, Status> {
    let pattern = check(&request)?;
    fill_in(&mut request.request_id);
    if request.channel == INTERNAL_CHANNEL {
        return Ok(frame(&Box::pin(channels::manage(node, request)).await));
    }
    node.introduce(&request.client_id);
    node.need(Right::Write, &request.channel)?;
    let (now, caches) =
        (node.broker.now(), pattern == Pattern::Queries && !request.cache_key.is_empty());
    if caches && let Some(cached) = node.cache.get(&request.channel, &request.cache_key, now) {
        return Ok(frame(&Response { request_id: request.request_id, cache_hit: true, ..cached }));
    }

    let (waiting, (sender, receiver)) =
        (Waiting(&node.pending, Uuid::new_v4()), oneshot::channel());
    node.pending.0.lock().insert(waiting.1, sender);
    request.reply_channel = waiting.1.simple().encode_lower(&mut [0; 32]).to_owned();
    events::broadcast(node, pattern, &request.channel, &[frame(&request)], now);
    let Request { channel, cache_key, cache_ttl, timeout, .. } = { request };
    let response = tokio::select! {
        biased;
        Ok(response) = receiver => Response { reply_channel: String::new(), cache_hit: false, ..response },
        () = tokio::time::sleep(Duration::from_millis(timeout as u64)) => return Err(Error::RequestTimeout.into()),
        () = node.stopping.cancelled() => return Err(Error::Stopping.into()),
    };

    let now = node.broker.now();
    node.activity.note(pattern, &channel, now, |counts| counts.responses += 1);
    if caches && response.executed {
        node.cache.put(
            channel,
            cache_key,
            &response,
            now.after(Duration::from_secs(cache_ttl as u64)),
        );
    }
    Ok(frame(&response))
}

/// A late or second response is dropped.
pub(crate) fn respond(node: &View, response: Response) -> Result<Bytes, Status> {
    check_client(&response.client_id)?;
    Pattern::Commands.check(&response.reply_channel)?;
    if response.request_id.is_empty() {
        return Err(Error::NoRequestId.into());
    }
    let caller = response
        .reply_channel
        .parse()
        .ok()
        .and_then(|key: Uuid| node.pending.0.lock().remove(&key));
    if let Some(caller) = caller {
        _ = caller.send(response);
    }
    Ok(frame(&Empty {}))
}

pub(crate) fn subscribe(node: &View, asked: Subscribe) -> Result<Replies, Status> {
    let pattern = match asked.subscribe_type_data() {
        SubscribeType::Commands => Pattern::Commands,
        SubscribeType::Queries => Pattern::Queries,
        _ => return Err(Error::SubscribeType.into()),
    };
    Ok(events::listen(node, pattern, asked)?)
}
