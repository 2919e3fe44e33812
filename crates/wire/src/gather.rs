//! One write for all the HTTP/2 frames that are ready together. `h2` flushes after every frame of
//! 256 bytes or more, which would cost each call a system call.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader, BufWriter, WriteHalf};

use crate::Stream;

const BUFFER: usize = 64 << 10;

/// Writes only when the [`Flusher`] says so. `read` is what has been read from `stream` already.
pub fn gathered(
    stream: Box<dyn Stream>,
    read: Vec<u8>,
) -> (impl AsyncRead + AsyncWrite + Send + Unpin, Flusher) {
    let (input, output) = tokio::io::split(stream);
    let output = Arc::new(Mutex::new(BufWriter::with_capacity(BUFFER, output)));
    let input = io::Cursor::new(read).chain(BufReader::with_capacity(BUFFER, input));
    (tokio::io::join(input, Unflushed(output.clone())), Flusher(output))
}

type Output = Arc<Mutex<BufWriter<WriteHalf<Box<dyn Stream>>>>>;

pub struct Flusher(Output);

impl Flusher {
    /// Runs a connection, and flushes whenever it has nothing more to do.
    pub async fn drive<F: Future + Unpin>(&self, mut connection: F) -> F::Output {
        poll_fn(|cx| {
            let ended = Pin::new(&mut connection).poll(cx);
            // After a failed write the next read fails too, once what the peer said has been read.
            let _ = Pin::new(&mut *self.0.lock()).poll_flush(cx);
            ended
        })
        .await
    }
}

struct Unflushed(Output);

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
