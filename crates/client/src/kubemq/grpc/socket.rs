//! HTTP/2 on a socket, with one write for all the frames that are ready together.
//!
//! `h2` flushes after every frame of 256 bytes or more, which would cost each call a system call.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, BufReader, BufWriter, WriteHalf};
use weirmq_wire::Stream;

const BUFFER: usize = 64 << 10;
/// What one call may have received and not read.
const CALL_WINDOW: u32 = 4 << 20;
/// The most that HTTP/2 allows, so that idle subscriptions do not hold up other calls.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// The future moves the bytes, and ends with the connection.
pub async fn open(
    stream: Box<dyn Stream>,
) -> Result<(SendRequest<Bytes>, impl Future<Output = ()>), h2::Error> {
    let (input, output) = tokio::io::split(stream);
    let output = Arc::new(Mutex::new(BufWriter::with_capacity(BUFFER, output)));
    let both = tokio::io::join(BufReader::with_capacity(BUFFER, input), Unflushed(output.clone()));
    let (requests, mut connection) = Builder::new()
        .initial_window_size(CALL_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(1 << 20)
        .enable_push(false)
        .handshake(both)
        .await?;
    let run = poll_fn(move |cx| {
        // Its calls are told why it ended.
        let ended = Pin::new(&mut connection).poll(cx).map(drop);
        // After a failed write the next read fails too, once what the broker said has been read.
        let _ = Pin::new(&mut *output.lock()).poll_flush(cx);
        ended
    });
    Ok((requests, run))
}

type Output = BufWriter<WriteHalf<Box<dyn Stream>>>;

struct Unflushed(Arc<Mutex<Output>>);

impl AsyncWrite for Unflushed {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(cx, data)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(cx)
    }
}
