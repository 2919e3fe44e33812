//! A blocking gRPC client on bare HTTP/2, which reads only when it is told to.

use std::marker::PhantomData;
use std::sync::{Arc, mpsc};

use bytes::{Buf, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use prost::Message;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use crate::support::{PATIENCE, Weir};

pub const OK: u8 = 0;
pub const UNKNOWN: u8 = 2;
pub const RESOURCE_EXHAUSTED: u8 = 8;
pub const UNIMPLEMENTED: u8 = 12;
pub const INTERNAL: u8 = 13;
pub const UNAVAILABLE: u8 = 14;
pub const UNAUTHENTICATED: u8 = 16;

#[derive(Debug, PartialEq)]
pub struct Status {
    pub code: u8,
    pub text: String,
}

/// One connection. Dropping it cuts that, with no word to the server.
pub struct Client {
    runtime: Arc<Runtime>,
    sender: SendRequest<Bytes>,
    connection: AbortHandle,
    pub token: Option<String>,
}

/// Dropping it cancels it.
pub struct Call<R> {
    runtime: Arc<Runtime>,
    out: SendStream<Bytes>,
    response: ResponseFuture,
    body: Option<(HeaderMap, RecvStream)>,
    unread: BytesMut,
    replies: PhantomData<R>,
}

fn patiently<T>(runtime: &Runtime, work: impl Future<Output = T>) -> T {
    let limited = async { tokio::time::timeout(PATIENCE, work).await };
    runtime.block_on(limited).expect("the server did not answer")
}

impl Client {
    pub fn new(weir: &Weir) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (sender, connection) = patiently(&runtime, async {
            let socket = TcpStream::connect(&weir.kubemq).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let mut builder = h2::client::Builder::new();
            builder.initial_connection_window_size(1 << 30).max_local_error_reset_streams(None);
            builder.handshake(socket).await.unwrap()
        });
        let connection = runtime.spawn(connection).abort_handle();
        Self { runtime: Arc::new(runtime), sender, connection, token: None }
    }

    /// `method` is KubeMQ's, unless it names its service.
    pub fn open<R>(&self, method: &str) -> Call<R> {
        let service = if method.contains('/') { "" } else { "kubemq.kubemq/" };
        let mut request = http::Request::post(format!("http://weir/{service}{method}"))
            .header("content-type", "application/grpc");
        if let Some(token) = &self.token {
            request = request.header("authorization", token);
        }
        let mut sender = patiently(&self.runtime, self.sender.clone().ready()).unwrap();
        let (response, out) = sender.send_request(request.body(()).unwrap(), false).unwrap();
        let (runtime, unread) = (self.runtime.clone(), BytesMut::new());
        Call { runtime, out, response, body: None, unread, replies: PhantomData }
    }

    /// A call with one request.
    pub fn start<R: Message + Default>(&self, method: &str, request: impl Message) -> Call<R> {
        let mut call = self.open(method);
        call.send(request).half_close();
        call
    }

    pub fn unary<R: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<R, Status> {
        let mut call = self.start(method, request);
        let reply = call.next()?;
        assert_eq!(call.end().code, OK);
        Ok(reply)
    }

    /// The connection stays open and answers nothing, until what this returns is dropped.
    pub fn freeze(&self) -> impl Drop + use<> {
        struct Thaw(mpsc::Sender<()>);
        impl Drop for Thaw {
            fn drop(&mut self) {
                _ = self.0.send(());
            }
        }
        let (thaw, thawed) = mpsc::channel();
        self.runtime.spawn(async move { thawed.recv() });
        Thaw(thaw)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl<R: Message + Default> Call<R> {
    /// A call that has ended shows in the next reply.
    pub fn send(&mut self, request: impl Message) -> &mut Self {
        let prefix = [&[0][..], &(request.encoded_len() as u32).to_be_bytes()].concat();
        _ = self.out.send_data([prefix, request.encode_to_vec()].concat().into(), false);
        self
    }

    pub fn half_close(&mut self) -> &mut Self {
        _ = self.out.send_data(Bytes::new(), true);
        self
    }

    /// Waits for the response's headers, by when a subscription is in force.
    pub fn accepted(mut self) -> Self {
        self.read_headers();
        self
    }

    /// Why a subscription was not accepted, if it was not.
    #[allow(dead_code, reason = "the tests of access use it")]
    pub fn refusal(mut self) -> Option<Status> {
        self.read_headers();
        self.body.as_ref()?.0.contains_key("grpc-status").then(|| self.end())
    }

    fn read_headers(&mut self) {
        if self.body.is_none() {
            let (head, body) = patiently(&self.runtime, &mut self.response).unwrap().into_parts();
            self.body = Some((head.headers, body));
        }
    }

    /// The next reply, or the status that the call ends with.
    pub fn next(&mut self) -> Result<R, Status> {
        self.read_headers();
        let (headers, body) = self.body.as_mut().unwrap();
        loop {
            let len = self.unread.get(1..5).map(|mut len| 5 + len.get_u32() as usize);
            if let Some(len) = len.filter(|&len| len <= self.unread.len()) {
                return Ok(R::decode(&self.unread.split_to(len)[5..]).unwrap());
            }
            if !headers.contains_key("grpc-status") {
                if let Some(data) = patiently(&self.runtime, body.data()) {
                    let data = data.unwrap();
                    _ = body.flow_control().release_capacity(data.len());
                    self.unread.extend_from_slice(&data);
                    continue;
                }
                *headers = patiently(&self.runtime, body.trailers()).unwrap().unwrap();
            }
            let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
            let text = percent_decode_str(header("grpc-message")).decode_utf8_lossy().into();
            return Err(Status { code: header("grpc-status").parse().unwrap(), text });
        }
    }

    #[track_caller]
    pub fn reply(&mut self) -> R {
        self.next().unwrap()
    }

    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<R> {
        (0..count).map(|_| self.reply()).collect()
    }

    #[track_caller]
    pub fn ask(&mut self, request: impl Message) -> R {
        self.send(request).reply()
    }

    /// The call must have no more replies.
    #[track_caller]
    pub fn end(&mut self) -> Status {
        self.next().err().expect("there was another reply")
    }
}

impl<R> Drop for Call<R> {
    fn drop(&mut self) {
        self.out.send_reset(Reason::CANCEL);
    }
}
