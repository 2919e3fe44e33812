//! nsqd's HTTP API.

mod config;
pub(crate) mod inside;
mod manage;
mod publish;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use manage::Change;
use serde_json::json;
use weirmq_access::Connection;
use weirmq_access::http::{self as api, ApiError, GET, POST, Query, Response, Route};

use crate::NSQ_VERSION;
use crate::node::Node;
use crate::options::TlsRequired;
use crate::stats::{Filter, Stats};

#[derive(Clone, Copy)]
enum Endpoint {
    Pub,
    Mpub,
    Ping,
    Info,
    Stats,
    Config,
    CreateTopic,
    Topic(Change),
    CreateChannel,
    Channel(Change),
}

const ROUTES: &[Route<Endpoint>] = &[
    ("/pub", POST, Endpoint::Pub),
    ("/mpub", POST, Endpoint::Mpub),
    ("/ping", GET, Endpoint::Ping),
    ("/info", GET, Endpoint::Info),
    ("/stats", GET, Endpoint::Stats),
    ("/config/*", &[Method::GET, Method::PUT], Endpoint::Config),
    ("/topic/create", POST, Endpoint::CreateTopic),
    ("/topic/delete", POST, Endpoint::Topic(Change::Delete)),
    ("/topic/empty", POST, Endpoint::Topic(Change::Empty)),
    ("/topic/pause", POST, Endpoint::Topic(Change::Pause(true))),
    ("/topic/unpause", POST, Endpoint::Topic(Change::Pause(false))),
    ("/channel/create", POST, Endpoint::CreateChannel),
    ("/channel/delete", POST, Endpoint::Channel(Change::Delete)),
    ("/channel/empty", POST, Endpoint::Channel(Change::Empty)),
    ("/channel/pause", POST, Endpoint::Channel(Change::Pause(true))),
    ("/channel/unpause", POST, Endpoint::Channel(Change::Pause(false))),
];

pub(crate) async fn serve_plain(node: Arc<Node>, connection: Connection) {
    if node.options.tls_required == TlsRequired::True {
        let body = json!({ "message": "TLS_REQUIRED", "https_port": node.ports.https.unwrap_or_default() });
        let refuse =
            |_| std::future::ready(api::with_status(StatusCode::FORBIDDEN, api::json(&body)));
        api::serve(connection.stream, &node.stopping, refuse).await;
    } else {
        api::serve(connection.stream, &node.stopping, |request| answer(&node, request)).await;
    }
}

pub(crate) async fn serve_tls(node: Arc<Node>, connection: Connection) {
    let Some(tls) = &node.tls else { return };
    match tls.accept(connection.stream).await {
        Ok((stream, _)) => {
            api::serve(stream, &node.stopping, |request| answer(&node, request)).await
        }
        Err(error) => {
            tracing::warn!("closing {}: the TLS handshake failed: {error}", connection.peer)
        }
    }
}

async fn answer(node: &Arc<Node>, request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let uri = &head.uri;
    let outcome = match api::route(ROUTES, &head.method, uri) {
        Err(response) => Ok(*response),
        Ok(Endpoint::Pub) => publish::one(node, uri, body).await,
        Ok(Endpoint::Mpub) => publish::many(node, uri, body).await,
        Ok(Endpoint::Ping) => Ok(ping(node)),
        Ok(Endpoint::Info) => Ok(info(node)),
        Ok(Endpoint::Stats) => Query::of(uri).map(|query| stats(node, &query)),
        Ok(Endpoint::Config) => config::answer(node, &head, body).await,
        Ok(Endpoint::CreateTopic) => manage::create_topic(node, uri).await,
        Ok(Endpoint::Topic(change)) => manage::change_topic(node, uri, change).await,
        Ok(Endpoint::CreateChannel) => manage::change_channel(node, uri, None).await,
        Ok(Endpoint::Channel(change)) => manage::change_channel(node, uri, Some(change)).await,
    };
    outcome.unwrap_or_else(ApiError::into)
}

fn ping(node: &Node) -> Response {
    match node.broker.health() {
        Ok(()) => api::plain("OK"),
        Err(why) => {
            api::with_status(StatusCode::INTERNAL_SERVER_ERROR, api::plain(format!("NOK - {why}")))
        }
    }
}

fn info(node: &Node) -> Response {
    let (options, port) = (&node.options, |port: Option<u16>| port.map_or(-1, i32::from));
    api::json(&json!({
        "version": NSQ_VERSION,
        "weir_version": env!("CARGO_PKG_VERSION"),
        "broadcast_address": options.broadcast_address,
        "hostname": node.hostname,
        "http_port": port(node.ports.http),
        "tcp_port": port(node.ports.tcp),
        "admin_port": node.admin.get().map(|(port, _)| port),
        "admin_tls": node.admin.get().is_some_and(|(_, is_tls)| *is_tls),
        "start_time": node.started.as_second(),
        "max_heartbeat_interval": options.max_heartbeat_interval.as_nanos() as u64,
        "max_output_buffer_size": options.max_output_buffer_size,
        "max_output_buffer_timeout": options.max_output_buffer_timeout.as_nanos() as u64,
        "max_deflate_level": options.max_deflate_level,
    }))
}

fn stats(node: &Node, query: &Query<'_>) -> Response {
    let name = |key| query.get(key).filter(|name| !name.is_empty());
    let (topic, channel) = (name("topic"), name("channel"));
    let filter = Filter {
        topic: topic.as_deref(),
        channel: channel.as_deref(),
        clients: query.flag("include_clients").unwrap_or(true),
        memory: query.flag("include_mem").unwrap_or(true),
    };
    let stats = Stats::gather(node, &filter);
    match query.get("format").as_deref() {
        Some("json") => api::json(&stats),
        _ => api::text(stats.to_string()),
    }
}
