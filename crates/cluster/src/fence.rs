//! What keeps a deposed leader from delivering.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;
use weirmq_wire::Stream;

/// Open only while no other leader can have been elected. It goes by the clock, so a process that
/// wakes from a long pause writes nothing to its clients, even before it learns what has happened.
#[derive(Clone)]
pub(crate) struct Fence {
    since: Instant,
    /// In nanoseconds from `since`.
    open_until: Arc<AtomicU64>,
}

impl Fence {
    pub fn closed() -> Self {
        Self { since: Instant::now(), open_until: Arc::default() }
    }

    pub fn open_until(&self, end: Instant) {
        let end = end.saturating_duration_since(self.since);
        self.open_until.store(end.as_nanos() as u64, Ordering::Relaxed);
    }

    pub fn close(&self) {
        self.open_until(self.since);
    }

    pub fn is_open(&self) -> bool {
        self.since.elapsed() < Duration::from_nanos(self.open_until.load(Ordering::Relaxed))
    }

    pub fn around(&self, stream: Box<dyn Stream>) -> Box<dyn Stream> {
        Box::new(Fenced { stream, fence: self.clone() })
    }
}

struct Fenced {
    stream: Box<dyn Stream>,
    fence: Fence,
}

impl Fenced {
    fn writable(&mut self) -> io::Result<Pin<&mut Box<dyn Stream>>> {
        match self.fence.is_open() {
            true => Ok(Pin::new(&mut self.stream)),
            false => Err(io::Error::new(io::ErrorKind::BrokenPipe, "this node no longer leads")),
        }
    }
}

impl AsyncRead for Fenced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Fenced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writable()?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writable()?.poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writable()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
