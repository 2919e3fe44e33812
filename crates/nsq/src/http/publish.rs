//! `/pub` and `/mpub`. `OK` follows the sync.

use std::time::Duration;

use hyper::body::Incoming;
use hyper::{StatusCode, Uri};
use serde_json::json;
use weirmq_engine::Runs;

use crate::members::{BadBatch, Members};
use crate::node::Node;
use weirmq_access::http::{self as api, ApiError, Query, Response};

pub(super) async fn one(node: &Node, uri: &Uri, body: Incoming) -> Result<Response, ApiError> {
    let body = api::read_body(body, node.options.max_msg_size, "MSG_TOO_BIG").await?;
    if body.is_empty() {
        return Err(ApiError::bad_request("MSG_EMPTY"));
    }
    let query = Query::of(uri)?;
    let topic = query.name("topic", "INVALID_TOPIC")?;
    // The runs are a copy: keeping `body` would keep the connection's whole buffer.
    publish(node, &topic, &query, Runs::from_iter([body])).await
}

pub(super) async fn many(node: &Node, uri: &Uri, body: Incoming) -> Result<Response, ApiError> {
    let body = api::read_body(body, node.options.max_body_size, "BODY_TOO_BIG").await?;
    let query = Query::of(uri)?;
    let topic = query.name("topic", "INVALID_TOPIC")?;
    let runs =
        if query.flag("binary") == Some(true) { binary(node, &body) } else { lines(node, &body) }?;
    drop(body);
    publish(node, &topic, &query, runs).await
}

fn binary(node: &Node, mut body: &[u8]) -> Result<Runs, ApiError> {
    let mut members = Members::default();
    let bad = match members.read(&mut body, &node.options) {
        Ok(true) => return Ok(members.runs),
        Ok(false) => members.cut_short(),
        Err(bad) => bad,
    };
    Err(ApiError::too_large(match bad {
        BadBatch::Body(_) => "BAD_BODY",
        BadBatch::Message(_) => "BAD_MESSAGE",
    }))
}

fn lines(node: &Node, body: &[u8]) -> Result<Runs, ApiError> {
    let (mut runs, mut start) = (Runs::default(), 0);
    for end in memchr::memchr_iter(b'\n', body).chain([body.len()]) {
        if (end - start) as u64 > node.options.max_msg_size {
            return Err(ApiError::too_large("MSG_TOO_BIG"));
        }
        if end > start {
            runs.push_expecting(&body[start..end], (body.len() - start) * 9 / 8);
        }
        start = end + 1;
    }
    Ok(runs)
}

async fn publish(
    node: &Node,
    topic: &str,
    query: &Query<'_>,
    runs: Runs,
) -> Result<Response, ApiError> {
    let delay =
        query.get("defer").map_or(Ok(0), |millis| millis.parse()).map(Duration::from_millis);
    let delay = delay.ok().filter(|&delay| delay <= node.options.max_req_timeout);
    let delay = delay.ok_or(ApiError::bad_request("INVALID_DEFER"))?;
    let find = |engine: &mut _, signal: &_, now| node.discovery.topic(topic, engine, signal, now);
    Ok(match node.broker.publish_to(find, runs, delay).await {
        Ok(()) => api::text("OK"),
        Err(why) => {
            let body = json!({ "message": why.code(), "detail": why.to_string() });
            api::with_status(StatusCode::SERVICE_UNAVAILABLE, api::json(&body))
        }
    })
}
