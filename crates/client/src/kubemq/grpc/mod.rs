//! gRPC calls on one HTTP/2 connection, with no retries.
//!
//! The rest of [`kubemq`](super) is built on this. Use it directly to drive the protocol by hand,
//! with the messages of [`weirmq_wire::kubemq`].

mod call;
mod socket;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use h2::client::SendRequest;
use http::header::{AUTHORIZATION, CONTENT_TYPE, TE};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Uri};
use prost::Message;
use tokio_rustls::TlsConnector;
use tokio_util::sync::{CancellationToken, DropGuard};
use weirmq_wire::kubemq::{Empty, PingResult, SERVICE};

pub use self::call::{GRACE, Receiver, Sender};
use super::Options;
use crate::connection::{dial, host_of, unfit, within};
use crate::error::check_time;
use crate::{Error, Result, Secret};

/// Between the pings that find a dead broker. They are calls, because KubeMQ hangs up on a client
/// that sends HTTP/2's own pings this often.
const HEARTBEAT: Duration = Duration::from_secs(15);
const MAX_SILENCE: Duration = Duration::from_secs(30);

/// Appends a message as gRPC frames it.
pub fn frame(out: &mut BytesMut, message: &impl Message) {
    let len = message.encoded_len();
    out.reserve(5 + len);
    out.put_u8(0);
    out.put_u32(u32::try_from(len).unwrap_or(u32::MAX));
    // A `BytesMut` grows, so there is always room.
    let _ = message.encode(out);
}

pub fn framed(message: &impl Message) -> Bytes {
    let mut out = BytesMut::new();
    frame(&mut out, message);
    out.freeze()
}

/// Clones share the socket, which closes when they and their calls are gone.
#[derive(Clone)]
pub struct Connection {
    requests: SendRequest<Bytes>,
    peer: Arc<Peer>,
    /// `None` in the heartbeat's clone, which must not keep the socket open.
    in_use: Option<Arc<DropGuard>>,
}

struct Peer {
    address: String,
    scheme: Scheme,
    authority: Authority,
    token: Option<HeaderValue>,
    max_reply_size: usize,
    closed: CancellationToken,
}

impl Peer {
    fn broken(&self, error: h2::Error) -> Error {
        if error.is_io() || error.is_go_away() {
            self.closed.cancel();
        }
        let cause = match error.get_io() {
            Some(cause) => io::Error::new(cause.kind(), cause.to_string()),
            None if error.is_library() => unfit(format!("does not speak gRPC: {error}")),
            None => io::Error::other(error),
        };
        Error::connection(&self.address, cause)
    }

    fn unfit(&self, why: impl Into<String>) -> Error {
        Error::connection(&self.address, unfit(why))
    }
}

impl Connection {
    /// Returns once the broker has answered a ping.
    pub async fn open(options: &Options) -> Result<Self> {
        check_time("timeout", options.timeout)?;
        let opened = within(options.timeout, "connect", Self::handshake(options)).await;
        opened.map_err(|cause| Error::connection(&options.address, cause))?
    }

    async fn handshake(options: &Options) -> Result<Self> {
        let address = &options.address;
        let failed = |cause| Error::connection(address, cause);
        let host = host_of(address)?;
        let peer = Arc::new(Peer {
            address: address.clone(),
            scheme: if options.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP },
            authority: address.parse().unwrap_or(Authority::from_static("localhost")),
            token: options.token.as_ref().map(authorization).transpose()?,
            max_reply_size: options.max_reply_size,
            closed: CancellationToken::new(),
        });
        let tls = options.tls.as_ref().map(|tls| Ok((tls.client_config()?, tls.name_for(host)?)));
        let tls = tls.transpose()?;
        let mut stream = dial(address, host.is_some(), None).await.map_err(failed)?;
        if let Some((mut config, name)) = tls {
            config.alpn_protocols = vec![b"h2".into()];
            let connector = TlsConnector::from(Arc::new(config));
            stream = Box::new(connector.connect(name, stream).await.map_err(failed)?);
        }
        let (requests, socket) = socket::open(stream).await.map_err(|e| peer.broken(e))?;
        let mut connection = Self { requests, peer, in_use: None };
        let unused = CancellationToken::new();
        tokio::spawn(connection.clone().serve(socket, unused.clone()));
        connection.in_use = Some(Arc::new(unused.drop_guard()));
        match connection.ping().await {
            Err(Error::Connection { cause, .. }) if connection.is_closed() => {
                let tls = if options.tls.is_some() { "" } else { ", and one without TLS" };
                Err(failed(io::Error::new(
                    cause.kind(),
                    format!("{cause}; is this a gRPC port{tls}?"),
                )))
            }
            outcome => outcome.map(|_| connection),
        }
    }

    async fn serve(self, socket: impl Future, unused: CancellationToken) {
        let _closed = self.peer.closed.clone().drop_guard();
        let give_up = async move {
            if unused.run_until_cancelled(self.silence()).await.is_none() {
                // Without this last clone, the socket sends what is left and closes.
                drop(self);
                tokio::time::sleep(MAX_SILENCE).await;
            }
        };
        tokio::select! {
            _ = socket => {}
            () = give_up => {}
        }
    }

    /// Returns when the broker has stopped answering.
    async fn silence(&self) {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            if tokio::time::timeout(MAX_SILENCE, self.ping()).await.is_err() {
                return;
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        self.peer.closed.is_cancelled()
    }

    pub async fn ping(&self) -> Result<PingResult> {
        self.unary("Ping", &Empty {}).await
    }

    /// Starts a call to a method of KubeMQ's service. Dropping both halves cancels it.
    pub fn call(&self, method: &str) -> Result<(Sender, Receiver)> {
        let peer = &self.peer;
        let uri = Uri::builder().scheme(peer.scheme.clone()).authority(peer.authority.clone());
        let uri = uri.path_and_query(["/", SERVICE, "/", method].concat()).build();
        let mut request = Request::new(());
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = uri.map_err(|_| Error::Invalid(format!("{method:?} is no method")))?;
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
        headers.insert(TE, const { HeaderValue::from_static("trailers") });
        headers.extend(peer.token.clone().map(|token| (AUTHORIZATION, token)));
        let (response, stream) =
            self.requests.clone().send_request(request, false).map_err(|error| {
                // It may linger for its other calls, but it takes no new one.
                peer.closed.cancel();
                peer.broken(error)
            })?;
        let receiver = Receiver::new(response, peer.clone(), self.in_use.clone());
        Ok((Sender(Some(stream)), receiver))
    }

    /// Starts a call whose whole input is these frames.
    pub fn ask(&self, method: &str, frames: Bytes) -> Result<Receiver> {
        let (sender, receiver) = self.call(method)?;
        sender.finish(frames);
        Ok(receiver)
    }

    pub async fn unary<R: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<R> {
        let mut replies = self.ask(method, framed(request))?;
        let reply = replies.expect().await?;
        replies.end().await?;
        Ok(reply)
    }
}

pub(super) fn authorization(Secret(token): &Secret) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(token.trim())
        .map_err(|_| Error::Invalid("the token has characters that no JWT has".into()))?;
    value.set_sensitive(true);
    Ok(value)
}
