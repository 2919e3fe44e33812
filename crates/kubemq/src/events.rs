//! Sending events, and subscriptions to what is live: events, commands and queries.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use tonic::Status;
use weirmq_engine::Now;
use weirmq_wire::kubemq::subscribe::{EventsStoreType, SubscribeType};
use weirmq_wire::kubemq::{self as wire, Event, Subscribe};

use crate::error::{Error, Result};
use crate::grpc::{CHUNK, Replier, Replies, Requests, frame, put_frame};
use crate::names::{Pattern, check_subscriber, check_subscription, fill_in};
use crate::node::Node;
use crate::sending::{Parcel, Policy, Sending, Sent, Ticket, pipeline};
use crate::store;
use crate::view::View;

/// The least time between two warnings about one channel's slow subscribers.
const WARNING_PAUSE: Duration = Duration::from_secs(10);

/// Returns the event's id.
fn add(sending: &mut Sending<'_>, event: Event) -> (String, Result<Ticket>) {
    let Event { mut event_id, client_id, channel, metadata, body, store, tags } = event;
    fill_in(&mut event_id);
    let parcel = Parcel { id: event_id.clone(), client_id, metadata, body, tags };
    let own = if store { Pattern::Store } else { Pattern::Events };
    (event_id, sending.add(own, &channel, parcel, &Ok(Policy::default())))
}

pub(crate) async fn send_one(node: &View, event: Event) -> Result<Bytes, Status> {
    let mut sending = Sending::new(node, 0);
    let (event_id, added) = add(&mut sending, event);
    let ticket = added?;
    Sent::outcome(&sending.confirm().await, ticket)?;
    Ok(frame(&wire::Result { event_id, sent: true, error: String::new() }))
}

pub(crate) async fn send_many(
    node: Arc<View>,
    events: Requests<Event>,
    replier: Replier,
) -> Result<(), Status> {
    let add = |sending: &mut Sending<'_>, event: Event| (event.store, add(sending, event));
    let reply = |(stored, (event_id, added)): (bool, (String, Result<Ticket>)),
                 sent: &Result<_>,
                 out: &mut _| {
        let (failed, error) = Error::in_band(&added.and_then(|ticket| Sent::outcome(sent, ticket)));
        if stored || failed {
            put_frame(out, &wire::Result { event_id, sent: !failed, error });
        }
    };
    pipeline(&node, events, replier, add, reply).await
}

/// Hands framed messages to the subscribers of a live channel.
pub(crate) fn broadcast(node: &Node, pattern: Pattern, name: &str, framed: &[Bytes], now: Now) {
    let fanout = node.subjects(pattern).publish(name, framed);
    node.activity.note(pattern, name, now, |counts| {
        counts.incoming.add(framed.len() as u64, framed.iter().map(|one| one.len() as u64).sum());
        counts.outgoing.add(fanout.delivered, fanout.bytes);
        counts.dropped += fanout.dropped;
        if fanout.dropped > 0 && counts.quiet_until <= now.steady {
            counts.quiet_until = now.steady + WARNING_PAUSE;
            tracing::warn!(
                "a slow subscriber to {} {name:?} is missing messages ({} so far); see \
                 --kubemq-subscriber-buffer",
                pattern.name(),
                counts.dropped,
            );
        }
    });
}

pub(crate) async fn subscribe(node: Arc<View>, asked: Subscribe) -> Result<Replies, Status> {
    Ok(match asked.subscribe_type_data() {
        SubscribeType::EventsStore => Box::pin(store::subscribe(node, asked)).await?,
        SubscribeType::Events => listen(&node, Pattern::Events, asked)?,
        _ => return Err(Error::SubscribeType.into()),
    })
}

pub(crate) fn listen(node: &View, pattern: Pattern, asked: Subscribe) -> Result<Replies> {
    check_subscriber(&asked.client_id, &asked.group)?;
    check_subscription(&asked.channel)?;
    if pattern == Pattern::Events && asked.events_store_type_data() != EventsStoreType::Undefined {
        return Err(Error::StartWithoutStore);
    }
    let Subscribe { client_id, channel, group, .. } = asked;
    let reading = node.start_reading(pattern, &channel, &client_id)?;
    let capacity = node.options.kubemq_subscriber_buffer.as_u64() as usize;
    let subscriber = node.subjects(pattern).subscribe(&channel, &group, capacity);
    if pattern.check(&channel).is_ok() {
        node.activity.note(pattern, &channel, node.broker.now(), |_| {});
    }

    let (mut taken, mut missed) = (Vec::new(), 0);
    let chunks = stream::poll_fn(move |cx| {
        let _until_the_stream_ends = &reading;
        let polled = subscriber.poll_take(cx, CHUNK, |message| taken.push(message));
        if polled.is_pending() && missed > 0 {
            let missed = std::mem::take(&mut missed);
            tracing::warn!(
                "{client_id:?} has caught up on {channel:?}, and missed {missed} messages"
            );
        }
        missed += ready!(polled);
        let chunk = if let [only] = &taken[..] {
            only.clone()
        } else {
            let mut chunk = BytesMut::with_capacity(taken.iter().map(Bytes::len).sum());
            taken.iter().for_each(|message| chunk.extend_from_slice(message));
            chunk.freeze()
        };
        taken.clear();
        Poll::Ready(Some(Ok(chunk)))
    });
    Ok(chunks.boxed())
}
