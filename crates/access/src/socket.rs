//! A connection's two buffers, and its heartbeats. A large buffer is freed whenever it is empty, so
//! an idle connection holds little, and busy ones keep reusing the same few, which stay in cache.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::io::{poll_read_buf, poll_write_buf};
use weirmq_wire::Stream;

use crate::Output;

const LEAST_READ: usize = 2 << 10;
const MOST_READ: usize = 256 << 10;

pub struct Socket {
    pub stream: Box<dyn Stream>,
    pub input: BytesMut,
    pub output: Output,
    read_size: usize,
    /// Output has been written that the stream may still be holding.
    unflushed: bool,
    pulse: Option<Pulse>,
    timer: Pin<Box<Sleep>>,
    next_beat: Instant,
    last_heard: Instant,
    /// Since when a write has made no progress.
    stalled: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pulse {
    /// Between our heartbeats.
    pub interval: Duration,
    /// How long the client may send nothing, and how long it may take no output.
    pub silence: Duration,
    pub stall: Option<Duration>,
}

pub enum Read {
    /// All that there was.
    Some,
    /// As much as would fit.
    Full,
    End,
}

fn release(buffer: &mut BytesMut) {
    if buffer.is_empty() && buffer.try_reclaim(LEAST_READ + 1) {
        *buffer = BytesMut::new();
    }
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let now = Instant::now();
        Self {
            stream,
            input: BytesMut::new(),
            output: Output::default(),
            read_size: LEAST_READ,
            unflushed: false,
            pulse: None,
            timer: Box::pin(sleep(Duration::ZERO)),
            next_beat: now,
            last_heard: now,
            stalled: None,
        }
    }

    /// Reads until there is no more or no room: TLS and compression hand over a piece at a time.
    pub fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Read> {
        release(&mut self.input);
        if self.input.capacity() - self.input.len() < self.read_size / 4 {
            self.input.reserve(self.read_size);
        }
        let before = self.input.len();
        let read = loop {
            match poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input) {
                Poll::Ready(Ok(1..)) if self.input.len() < self.input.capacity() => {}
                Poll::Ready(Ok(1..)) => break Read::Full,
                Poll::Ready(_) => break Read::End,
                Poll::Pending if self.input.len() > before => break Read::Some,
                Poll::Pending => {
                    release(&mut self.input);
                    return Poll::Pending;
                }
            }
        };
        self.heard();
        let wanted = 2 * self.input.len().next_power_of_two();
        self.read_size = wanted.max(self.read_size / 2).clamp(LEAST_READ, MOST_READ);
        Poll::Ready(read)
    }

    pub fn is_flushed(&self) -> bool {
        !self.output.has_remaining() && !self.unflushed
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = self.poll_write_all(cx);
        if flushed.is_pending() {
            self.stalled.get_or_insert_with(Instant::now);
        } else {
            (self.stalled, self.unflushed) = (None, false);
            self.output.clear();
            release(&mut self.output.frames);
        }
        flushed
    }

    fn poll_write_all(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.output.has_remaining() {
            let stream = Pin::new(&mut self.stream);
            let written = match self.output.frames.len() == self.output.remaining() {
                // A plain write is a little cheaper than a gathering one.
                true => ready!(stream.poll_write(cx, &self.output.frames))
                    .inspect(|&written| self.output.advance(written)),
                false => ready!(poll_write_buf(stream, cx, &mut self.output)),
            };
            if written? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            (self.stalled, self.unflushed) = (None, true);
        }
        if self.unflushed { Pin::new(&mut self.stream).poll_flush(cx) } else { Poll::Ready(Ok(())) }
    }

    /// Restarts the count of silence.
    pub fn heard(&mut self) {
        self.last_heard = Instant::now();
    }

    pub fn set_pulse(&mut self, pulse: Option<Pulse>) {
        if std::mem::replace(&mut self.pulse, pulse) != pulse {
            self.next_beat = Instant::now() + pulse.map_or(Duration::ZERO, |pulse| pulse.interval);
            self.timer.as_mut().reset(self.next_beat);
        }
    }

    /// Says whether a heartbeat is due. Fails once the client has been silent or stalled too long.
    pub fn poll_pulse(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let Some(Pulse { interval, silence, stall }) = self.pulse else { return Poll::Pending };
        ready!(self.timer.as_mut().poll(cx));
        let (now, silence) = (Instant::now(), self.last_heard + silence);
        let patience =
            self.stalled.zip(stall).map_or(silence, |(since, stall)| silence.min(since + stall));
        if now >= patience {
            let why =
                if now >= silence { "it missed two heartbeats" } else { "it stopped reading" };
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, why)));
        }
        let due = now >= self.next_beat;
        if due {
            self.next_beat = (self.next_beat + interval).max(now + interval / 2);
        }
        self.timer.as_mut().reset(self.next_beat.min(patience));
        Poll::Ready(Ok(due))
    }
}
