//! `QueuesInfo`. Asking creates nothing.

use bytes::Bytes;
use weirmq_engine::{QUEUE_CHANNEL, TopicStats};
use weirmq_wire::kubemq::{QueueInfo, QueuesInfo, QueuesInfoRequest, QueuesInfoResponse};

use crate::grpc::frame;
use crate::view::View;

pub(crate) fn info(node: &View, asked: QueuesInfoRequest) -> Bytes {
    let stats = |name| {
        let mut topics = node.broker.with(|engine, _| engine.stats(name, Some(QUEUE_CHANNEL)));
        topics.retain(|topic| node.may_read(&topic.name));
        topics
    };
    let queues: Vec<_> = match &*asked.queue_name {
        "" => stats(None).iter().filter(|topic| !topic.channels.is_empty()).map(describe).collect(),
        names => {
            let names: std::collections::BTreeSet<_> = names.split(';').collect();
            names
                .into_iter()
                .flat_map(|name| stats(Some(name)))
                .map(|topic| describe(&topic))
                .collect()
        }
    };
    let sum = |field: fn(&QueueInfo) -> i64| queues.iter().map(field).sum();
    let info = QueuesInfo {
        total_queue: queues.len() as i32,
        sent: sum(|queue| queue.sent),
        delivered: sum(|queue| queue.delivered),
        waiting: sum(|queue| queue.waiting),
        queues,
    };
    frame(&QueuesInfoResponse { ref_request_id: asked.request_id, info: Some(info) })
}

/// The counts cover the queue's whole life, as KubeMQ's do until its log ages out.
fn describe(topic: &TopicStats) -> QueueInfo {
    let (queue, sent) = (topic.channels.first(), topic.last_sequence as i64);
    let waiting = (topic.depth + queue.map_or(0, |queue| queue.depth + queue.in_flight)) as i64;
    QueueInfo {
        name: topic.name.to_string(),
        messages: sent,
        bytes: topic.total_bytes as i64,
        first_sequence: sent.min(1),
        last_sequence: sent,
        sent,
        delivered: (sent - waiting).max(0),
        waiting,
        subscribers: queue.map_or(0, |queue| queue.consumers.len() as i64),
    }
}
