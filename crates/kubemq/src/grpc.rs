//! gRPC's four kinds of call. Replies are framed by whoever makes them, so that many can share a
//! buffer and stored attributes can be passed on without being decoded.

use std::convert::Infallible;
use std::future::ready;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Request};
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::codec::BufferSettings;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstDecoder;
use weirmq_engine::Broker;

use crate::error::Error;

pub(crate) type Response = hyper::Response<Body>;
/// Each item is one or more framed messages.
pub(crate) type Replies = BoxStream<'static, Result<Bytes, Status>>;

/// A flag for compression, and a length.
const PREFIX: usize = 5;
/// About how much of a subscription is sent at a time.
pub(crate) const CHUNK: usize = 64 << 10;

/// Starts a message. What is appended until [`end_frame`] is its encoding.
pub(crate) fn begin_frame(out: &mut BytesMut) -> usize {
    out.put_bytes(0, PREFIX);
    out.len()
}

pub(crate) fn end_frame(out: &mut BytesMut, start: usize) {
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}

/// Protobuf merges what is concatenated, so this may follow more fields of the same message.
pub(crate) fn put_fields(out: &mut BytesMut, message: &impl Message) {
    message.encode_raw(out);
}

pub(crate) fn put_frame(out: &mut BytesMut, message: &impl Message) {
    let start = begin_frame(out);
    put_fields(out, message);
    end_frame(out, start);
}

pub(crate) fn frame(message: &impl Message) -> Bytes {
    let mut out = BytesMut::with_capacity(PREFIX + message.encoded_len());
    put_frame(&mut out, message);
    out.freeze()
}

/// One call, before its messages have been read.
pub(crate) struct Call {
    pub request: Request<Incoming>,
    pub max_message_size: usize,
    pub stopping: CancellationToken,
    pub broker: Broker,
}

impl Call {
    fn messages<T: Message + Default + 'static>(self, buffer: usize) -> Streaming<T> {
        let decoder = ProstDecoder::new(BufferSettings::new(buffer, CHUNK));
        Streaming::new_request(decoder, self.request.into_body(), None, Some(self.max_message_size))
    }

    async fn message<T: Message + Default + 'static>(self) -> Result<T, Status> {
        let mut messages = self.messages(512);
        let message = messages.message().await.map_err(unread)?;
        let message = message.ok_or_else(|| Status::internal("the call has no request"))?;
        // A stream that is dropped before its end is reset, which some clients take for a failure.
        messages.trailers().await?;
        Ok(message)
    }

    pub async fn unary<T: Message + Default + 'static, F>(
        self,
        answer: impl FnOnce(T) -> F,
    ) -> Result<Response, Status>
    where
        F: Future<Output = Result<Bytes, Status>>,
    {
        let reply = answer(self.message().await?).await?;
        Ok(respond(stream::iter([Frame::data(reply), trailers(&Status::ok(""))])))
    }

    pub async fn subscription<T: Message + Default + 'static, F>(
        self,
        subscribe: impl FnOnce(T) -> F,
    ) -> Result<Response, Status>
    where
        F: Future<Output = Result<Replies, Status>>,
    {
        let stopping = self.stopping.clone();
        let replies = subscribe(self.message().await?).await?;
        Ok(streamed(replies.take_until(stopping.clone().cancelled_owned()).boxed(), stopping))
    }

    /// `converse` is a task of its own, so that it still carries out the last requests of a client
    /// that has gone.
    pub fn conversation<T: Message + Default + 'static, F>(
        self,
        converse: impl FnOnce(Requests<T>, Replier) -> F,
    ) -> Response
    where
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        let ((sender, mut receiver), stopping) = (mpsc::channel(1), self.stopping.clone());
        let ended = self.broker.ended();
        let messages =
            self.messages(8 << 10).map_err(unread).take_until(stopping.clone().cancelled_owned());
        let requests = Requests { messages: messages.boxed().fuse(), failure: None };
        let talk = converse(requests, Replier(sender.clone()));
        tokio::spawn(async move {
            if let Some(Err(status)) = ended.run_until_cancelled_owned(talk).await {
                _ = sender.send(Err(status)).await;
            }
        });
        streamed(stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed(), stopping)
    }
}

/// Tonic has a code of its own for a message that is too large. SDKs know the one of gRPC's.
fn unread(status: Status) -> Status {
    if status.code() != Code::OutOfRange {
        return status;
    }
    Status::resource_exhausted(format!("{} (--kubemq-max-message-size)", status.message()))
}

/// A conversation's requests. They end when the client half-closes or the server is stopping, and
/// fail when it has gone.
pub(crate) struct Requests<T> {
    messages: stream::Fuse<BoxStream<'static, Result<T, Status>>>,
    /// Met while gathering, and due after what was gathered.
    failure: Option<Status>,
}

impl<T> Requests<T> {
    pub async fn next(&mut self) -> Result<Option<T>, Status> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.messages.next().await.transpose()
    }

    /// The next request, if it has already arrived.
    pub fn next_if_ready(&mut self) -> Option<T> {
        let next = self.messages.next().now_or_never()??;
        next.map_err(|status| self.failure = Some(status)).ok()
    }
}

pub(crate) struct Replier(mpsc::Sender<Result<Bytes, Status>>);

impl Replier {
    /// Waits while the client is not reading. To one that has gone, it sends nothing.
    pub async fn send(&self, framed: Bytes) {
        _ = self.0.send(Ok(framed)).await;
    }

    pub async fn gone(&self) {
        self.0.closed().await;
    }
}

/// SDKs take a stream that ends well for an invitation to open it again at once, so at shutdown
/// none does.
fn streamed(replies: Replies, stopping: CancellationToken) -> Response {
    let end = stream::once(async move {
        Err(if stopping.is_cancelled() { Error::Stopping.into() } else { Status::ok("") })
    });
    respond(replies.chain(end).scan(false, |ended, reply| {
        let had_ended = std::mem::replace(ended, reply.is_err());
        ready((!had_ended).then(|| reply.map_or_else(|status| trailers(&status), Frame::data)))
    }))
}

fn trailers(status: &Status) -> Frame<Bytes> {
    let mut headers = HeaderMap::with_capacity(2);
    // It fails only for binary details, which no status here has.
    _ = status.add_header(&mut headers);
    Frame::trailers(headers)
}

fn respond(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Response {
    let mut response = Response::new(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}
