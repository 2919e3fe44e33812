//! The listener and its connections.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::grpc;
use futures_util::FutureExt;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use weirmq_access::{Connection, Gate, Jwt, Listener, Protocol, Tls};
use weirmq_engine::{Broker, TopicMaker};
use weirmq_wire::Stream;

use crate::node::Node;
use crate::routes::Routes;
use crate::view::Visitor;
use crate::{Options, service, store};

/// How long a new connection may take over its first bytes, after which keepalives watch it.
const GREETING_LIMIT: Duration = Duration::from_secs(10);
const PREFACE_LEN: usize = 24;
/// Calls under way on one connection. Subscriptions are calls, and a client may have very many.
const MOST_CALLS: u32 = 16 << 10;
/// What a client may send ahead of being read: on one call, and on one connection.
const CALL_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use {path} as --{flag}: {why}")]
    File { flag: &'static str, path: PathBuf, why: String },
}

/// Options with their files read.
#[derive(Clone)]
pub struct Config {
    pub(crate) options: Options,
    /// For the gate, which admits its tokens to every protocol.
    pub jwt: Option<Jwt>,
    pub(crate) routes: Routes,
    pub(crate) tls: Option<Tls>,
}

fn read<T>(
    path: &Path,
    flag: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, StartError> {
    let text = std::fs::read_to_string(path).map_err(|why| why.to_string());
    text.and_then(|text| parse(text.trim_start_matches('\u{feff}')))
        .map_err(|why| StartError::File { flag, path: path.into(), why })
}

impl Config {
    /// With `tls`, the listener accepts nothing else.
    pub fn new(options: Options, tls: Option<&Tls>) -> Result<Self, StartError> {
        let jwt =
            |path| read(path, "kubemq-jwt-key", |key| Jwt::new(options.kubemq_jwt_algorithm, key));
        let routes = |path| read(path, "kubemq-routes", Routes::parse);
        Ok(Self {
            jwt: options.kubemq_jwt_key.as_deref().map(jwt).transpose()?,
            routes: options.kubemq_routes.as_deref().map(routes).transpose()?.unwrap_or_default(),
            tls: tls.map(|tls| tls.offering(b"h2")),
            options,
        })
    }

    /// Fails every call as unavailable, which clients retry, while the node cannot serve.
    pub async fn refuse(&self, mut stream: Box<dyn Stream>, why: &str) -> Option<()> {
        if let Some(tls) = &self.tls {
            stream = tls.accept(stream).await.ok()?.0;
        }
        let (refused, status) = (Notify::new(), Status::unavailable(why));
        let answer = |_| {
            refused.notify_one();
            std::future::ready(Ok::<grpc::Response, Infallible>(status.clone().into_http()))
        };
        let connection = http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(stream), service_fn(answer));
        let mut connection = std::pin::pin!(connection);
        tokio::select! {
            outcome = &mut connection => return outcome.ok(),
            () = refused.notified() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok()
    }
}

/// A listener that is open and not yet answering.
pub struct Server {
    node: Arc<Node>,
    listener: Option<Listener>,
}

impl Server {
    pub fn new(
        config: Config,
        listener: Option<Listener>,
        broker: Broker,
        topics: TopicMaker,
        gate: Arc<Gate>,
    ) -> Self {
        let node = Arc::new(Node::new(config, broker, topics, gate));
        if listener.is_some() {
            store::apply_retention(&node);
        }
        Self { node, listener }
    }

    pub fn inside(&self) -> crate::Inside {
        crate::Inside(self.node.clone())
    }

    /// Serves until `stop`, then answers what has been asked and ends every stream.
    pub async fn run(self, stop: CancellationToken) {
        let (node, Some(listener)) = (self.node, self.listener) else { return };
        tokio::join!(
            listener.run(&node.stopping, |connection| serve(node.clone(), connection)),
            stop.run_until_cancelled(service::report_health(&node)).map(|_| node.stopping.cancel()),
        );
    }
}

async fn serve(node: Arc<Node>, connection: Connection) {
    let peer = connection.peer;
    if let Err(error) = converse(node, connection).await {
        tracing::debug!("closing {peer}: {error}");
    }
}

async fn converse(
    node: Arc<Node>,
    Connection { mut stream, peer, .. }: Connection,
) -> Result<(), Box<dyn std::error::Error>> {
    let client = node.gate.clients.add(Protocol::Kubemq, peer);
    if let Some(tls) = &node.tls {
        let failed =
            |error: &_| tracing::warn!("closing {peer}: the TLS handshake failed: {error}");
        let (secure, session) = tls.accept(stream).await.inspect_err(failed)?;
        (stream, client.details.lock().tls) = (secure, Some(session));
    }
    let mut preface = vec![0; PREFACE_LEN];
    tokio::time::timeout(GREETING_LIMIT, stream.read_exact(&mut preface)).await??;
    let (stream, flusher) = weirmq_wire::gathered(stream, preface);

    let (visitor, keepalive) =
        (Arc::new(Visitor::new(&node, &client)), node.options.kubemq_keepalive);
    let answer = |request| service::answer(visitor.clone(), request).map(Ok::<_, Infallible>);
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .keep_alive_interval(keepalive)
        .keep_alive_timeout(3 * keepalive)
        .max_concurrent_streams(MOST_CALLS)
        .max_pending_accept_reset_streams(MOST_CALLS as usize)
        .initial_stream_window_size(CALL_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(CALL_WINDOW / 4)
        .serve_connection(TokioIo::new(stream), service_fn(answer));
    let mut connection = std::pin::pin!(connection);
    let stopping = node.stopping.child_token();
    tokio::select! {
        biased;
        why = client.dismissed() => return Err(why.into()),
        outcome = flusher.drive(&mut connection) => return Ok(outcome?),
        () = stopping.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    Ok(flusher.drive(connection).await?)
}
