//! nsqd's HTTP API.

mod config;
pub(crate) mod inside;
mod manage;
mod publish;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use manage::Change;
use serde_json::json;
use weirmq_access::http::{self as api, Answer, Door, GET, POST, Query, Refused, Response, Route};
use weirmq_access::{Connection, Listener, Need, Pass, Right, readiness};
use weirmq_engine::ROOT;

use crate::NSQ_VERSION;
use crate::node::Node;
use crate::options::TlsRequired;
use crate::stats::{Filter, Stats};

#[derive(Clone, Copy)]
enum Endpoint {
    Pub,
    Mpub,
    Ping,
    Live,
    Ready,
    Metrics,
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
    ("/health/live", GET, Endpoint::Live),
    ("/health/ready", GET, Endpoint::Ready),
    ("/metrics", GET, Endpoint::Metrics),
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

pub(crate) fn door(node: &Node, listener: &Option<Listener>) -> Door {
    Door::new(&node.gate, listener.as_ref()).with_routine(&["/pub", "/mpub"])
}

pub(crate) async fn serve_plain(port: Arc<(Arc<Node>, Door)>, connection: Connection) {
    let node = &port.0;
    if node.options.tls_required != TlsRequired::True {
        return serve(port, connection).await;
    }
    let body =
        json!({ "message": "TLS_REQUIRED", "https_port": node.ports.https.unwrap_or_default() });
    let refuse = |_| std::future::ready(api::with_status(StatusCode::FORBIDDEN, api::json(&body)));
    api::serve(connection.stream, &node.stopping, refuse).await;
}

pub(crate) async fn serve(port: Arc<(Arc<Node>, Door)>, connection: Connection) {
    let (node, door) = &*port;
    door.serve(connection, &node.stopping, |request, caller| {
        respond(node, caller.pass, caller.is_relayed, request)
    })
    .await;
}

async fn respond(
    node: &Node,
    pass: Pass,
    is_relayed: bool,
    request: Request<Incoming>,
) -> Response {
    answer(node, &pass, is_relayed, request).await.unwrap_or_else(|Refused(response)| *response)
}

/// All of this port's rights are checked here. Lists show what the caller may read.
fn authorize(node: &Node, endpoint: Endpoint, head: &Parts, pass: &Pass) -> Result<(), Refused> {
    use Endpoint::*;
    let right = match endpoint {
        Ping | Live | Ready | Info | Stats | Metrics => return Ok(()),
        Config if head.method == Method::GET => return Ok(pass.check(Need::All(Right::Read))?),
        Config if config::redirects_secret(node, head) => return Ok(pass.check(Need::Users)?),
        Config => return Ok(pass.check(Need::All(Right::Admin))?),
        Pub | Mpub => Right::Write,
        CreateTopic | Topic(_) | CreateChannel | Channel(_) => Right::Admin,
    };
    if pass.may(Need::All(right)) {
        return Ok(());
    }
    Ok(pass.check(Need::On(right, ROOT, &Query::of(&head.uri)?.require("topic")?))?)
}

async fn answer(node: &Node, pass: &Pass, is_relayed: bool, request: Request<Incoming>) -> Answer {
    let (head, body) = request.into_parts();
    let uri = &head.uri;
    let endpoint = api::route(ROUTES, &head.method, uri).map_err(Refused)?;
    authorize(node, endpoint, &head, pass)?;
    Ok(match endpoint {
        Endpoint::Pub => publish::one(node, uri, body).await?,
        Endpoint::Mpub => publish::many(node, uri, body).await?,
        Endpoint::Ping => api::health(node.broker.health(), StatusCode::INTERNAL_SERVER_ERROR),
        Endpoint::Live => api::plain("OK"),
        Endpoint::Ready => api::health(readiness(&node.broker), StatusCode::SERVICE_UNAVAILABLE),
        Endpoint::Metrics => Box::pin(node.metrics.scrape(pass, is_relayed)).await.into(),
        Endpoint::Info => info(node),
        Endpoint::Stats => stats(node, pass, &Query::of(uri)?).await,
        Endpoint::Config => config::answer(node, &head, body).await?,
        Endpoint::CreateTopic => manage::create_topic(node, uri).await?,
        Endpoint::Topic(change) => manage::change_topic(node, uri, change).await?,
        Endpoint::CreateChannel => manage::change_channel(node, uri, None).await?,
        Endpoint::Channel(change) => manage::change_channel(node, uri, Some(change)).await?,
    })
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

async fn stats(node: &Node, pass: &Pass, query: &Query<'_>) -> Response {
    let name = |key| query.get(key).filter(|name| !name.is_empty());
    let (topic, channel) = (name("topic"), name("channel"));
    let filter = Filter {
        pass,
        topic: topic.as_deref(),
        channel: channel.as_deref(),
        clients: query.flag("include_clients").unwrap_or(true),
        memory: query.flag("include_mem").unwrap_or(true),
    };
    let (stats, as_json) =
        (Stats::gather(node, &filter), query.get("format").as_deref() == Some("json"));
    if stats.rows() < 1000 {
        return stats.to_response(as_json);
    }
    // Writing it out takes many milliseconds, in which this thread can serve messages.
    let written = tokio::task::spawn_blocking(move || stats.to_response(as_json)).await;
    written.unwrap_or_else(|_| api::with_status(StatusCode::SERVICE_UNAVAILABLE, api::plain("")))
}
