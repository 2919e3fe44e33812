//! The two halves of a call.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use h2::client::ResponseFuture;
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use prost::Message;
use tokio_util::sync::DropGuard;

use super::Peer;
use crate::error::printable;
use crate::{Error, Result};

/// KubeMQ says nothing to a subscriber until it has a message, so silence has to pass for consent.
const SILENT_CONSENT: Duration = Duration::from_secs(1);

/// Between closing a call's input and cancelling the call. KubeMQ 2.4 can crash if a queue's stream
/// is cancelled while it is still reading from it.
pub const GRACE: Duration = Duration::from_millis(100);

/// Sending never fails: a call that has ended tells its [`Receiver`] why. Dropping this closes the
/// call's input.
pub struct Sender(pub(super) Option<SendStream<Bytes>>);

impl Sender {
    /// Waits until the broker has room for more, then queues the frames. Safe to cancel.
    pub async fn send(&mut self, frames: Bytes) {
        let Some(stream) = self.0.as_mut().filter(|_| !frames.is_empty()) else { return };
        stream.reserve_capacity(frames.len());
        while stream.capacity() == 0 {
            let Some(Ok(_)) = poll_fn(|cx| stream.poll_capacity(cx)).await else { return };
        }
        let _ = stream.send_data(frames, false);
    }

    /// Queues the last frames, and closes the call's input.
    pub fn finish(mut self, frames: Bytes) {
        let _ = self.0.take().map(|mut stream| stream.send_data(frames, true));
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if let Some(mut stream) = self.0.take()
            && stream.send_data(Bytes::new(), true).is_ok()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                tokio::time::sleep(GRACE).await;
                drop(stream);
            });
        }
    }
}

/// Every method is safe to cancel.
pub struct Receiver {
    state: State,
    input: BytesMut,
    /// How much of `input` has been handed out.
    taken: usize,
    peer: Arc<Peer>,
    _in_use: Option<Arc<DropGuard>>,
}

enum State {
    Asked(ResponseFuture),
    Open(RecvStream),
    Ended(Result<()>),
}

impl Receiver {
    pub(super) fn new(
        response: ResponseFuture,
        peer: Arc<Peer>,
        _in_use: Option<Arc<DropGuard>>,
    ) -> Self {
        Self { state: State::Asked(response), input: BytesMut::new(), taken: 0, peer, _in_use }
    }

    /// Waits until a subscription is in place, or has been refused.
    pub async fn subscribed(&mut self) -> Result<()> {
        let _ = tokio::time::timeout(SILENT_CONSENT, self.headers()).await;
        if let State::Ended(outcome) = &self.state { outcome.clone() } else { Ok(()) }
    }

    async fn headers(&mut self) {
        let State::Asked(response) = &mut self.state else { return };
        self.state = match response.await {
            Err(error) => State::Ended(Err(self.peer.broken(error))),
            Ok(response) => match status(&self.peer, response.headers()) {
                Some(outcome) => State::Ended(outcome),
                None if response.status().is_success() => State::Open(response.into_body()),
                None => {
                    let cause = io::Error::other(format!("answered HTTP {}", response.status()));
                    State::Ended(Err(Error::connection(&self.peer.address, cause)))
                }
            },
        };
    }

    /// Waits for more input, and returns `false` if the call has ended well instead.
    pub async fn fill(&mut self) -> Result<bool> {
        self.input.advance(std::mem::take(&mut self.taken));
        self.headers().await;
        if let State::Open(stream) = &mut self.state {
            let before = self.input.len();
            let mut chunk = stream.data().await;
            while let Some(Ok(data)) = chunk {
                self.input.extend_from_slice(&data);
                chunk = stream.data().now_or_never().flatten();
            }
            if self.input.len() > before {
                let _ = stream.flow_control().release_capacity(self.input.len() - before);
                return Ok(true);
            }
            let trailers = match chunk {
                Some(Err(error)) => Err(error),
                _ => stream.trailers().await,
            };
            self.state = State::Ended(match trailers {
                Ok(trailers) => trailers
                    .and_then(|trailers| status(&self.peer, &trailers))
                    .unwrap_or_else(|| Err(self.peer.unfit("ended a call without a gRPC status"))),
                Err(error) => Err(self.peer.broken(error)),
            });
        }
        if let State::Ended(outcome) = &self.state {
            outcome.clone().map(|()| false)
        } else {
            Ok(true)
        }
    }

    /// The next message among those already read, still encoded.
    #[inline]
    pub fn take(&mut self) -> Result<Option<&[u8]>> {
        let Some((&[flags, len @ ..], rest)) = self.input[self.taken..].split_first_chunk::<5>()
        else {
            return Ok(None);
        };
        let len = u32::from_be_bytes(len) as usize;
        if flags != 0 {
            return Err(self.peer.unfit("sent a compressed reply, which was not asked for"));
        } else if len > self.peer.max_reply_size {
            return Err(self.peer.unfit(format!("sent {len} bytes, more than max_reply_size")));
        }
        Ok(rest.get(..len).inspect(|_| self.taken += 5 + len))
    }

    /// As [`Self::take`], but decoded.
    fn try_next<M: Message + Default>(&mut self) -> Result<Option<M>> {
        let decoded = self.take()?.map(M::decode).transpose();
        decoded.map_err(|error| self.peer.unfit(format!("sent a malformed reply: {error}")))
    }

    /// `None` once the call has ended well.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>> {
        loop {
            let message = self.try_next()?;
            if message.is_some() || !self.fill().await? {
                return Ok(message);
            }
        }
    }

    /// The next message of a call that should have one.
    pub async fn expect<M: Message + Default>(&mut self) -> Result<M> {
        self.next().await?.ok_or_else(|| self.ended_early())
    }

    /// As [`Self::fill`], for a call that should have more.
    pub async fn expect_more(&mut self) -> Result<()> {
        if self.fill().await? { Ok(()) } else { Err(self.ended_early()) }
    }

    /// Waits for the call's status.
    pub async fn end(&mut self) -> Result<()> {
        while self.fill().await? {
            self.input.clear();
        }
        Ok(())
    }

    fn ended_early(&self) -> Error {
        let cause = io::Error::new(io::ErrorKind::UnexpectedEof, "ended the call early");
        Error::connection(&self.peer.address, cause)
    }
}

fn status(peer: &Peer, headers: &HeaderMap) -> Option<Result<()>> {
    const OK: &[u8] = b"0";
    const PERMISSION_DENIED: &[u8] = b"7";
    const UNAVAILABLE: &[u8] = b"14";
    const UNAUTHENTICATED: &[u8] = b"16";
    let code = headers.get("grpc-status")?.as_bytes();
    if code == OK {
        return Some(Ok(()));
    }
    let text = headers.get("grpc-message").map_or_else(
        || format!("gRPC status {}", code.escape_ascii()),
        |text| printable(&percent_encoding::percent_decode(text.as_bytes()).decode_utf8_lossy()),
    );
    Some(Err(match code {
        UNAVAILABLE => Error::connection(&peer.address, io::Error::other(text)),
        PERMISSION_DENIED | UNAUTHENTICATED => {
            Error::Denied { address: peer.address.clone(), text }
        }
        _ => Error::kubemq(&peer.address, &text),
    }))
}
