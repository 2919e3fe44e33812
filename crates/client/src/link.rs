//! A connection in use: writes and reads at once, answers heartbeats, and notices a dead node.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::io::poll_read_buf;
use weirmq_wire::Stream;
use weirmq_wire::nsq::{Frame, HEARTBEAT, ID_LEN, IdentifyReply, command};

use crate::connection::{connect, hung_up};
use crate::{ConnectOptions, Error, Result};

/// Bodies are slices of a read buffer of this size, and keep it alive.
const READ_BUFFER: usize = 128 << 10;
const MIN_READ: usize = 16 << 10;
/// More than a frame adds to a body.
const FRAMING: usize = 64;

pub(crate) enum Incoming {
    /// Any response but a heartbeat. What it answers follows from its place in line.
    Response,
    Refusal(Error),
    Message(Delivery),
}

#[derive(Clone)]
pub(crate) struct Delivery {
    pub id: [u8; ID_LEN],
    pub timestamp: u64,
    pub attempts: u16,
    pub body: Bytes,
}

impl Delivery {
    pub fn id(&self) -> &str {
        str::from_utf8(&self.id).unwrap_or("(not text)")
    }

    pub fn timestamp(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.timestamp)
    }
}

pub(crate) struct Link {
    pub address: String,
    pub granted: IdentifyReply,
    /// Commands to send. [`Self::turn`] takes them from here.
    pub output: BytesMut,
    stream: Box<dyn Stream>,
    input: BytesMut,
    unflushed: bool,
    max_frame: usize,
    watchdog: Interval,
    last_read: Instant,
    max_silence: Option<Duration>,
    stalled_since: Option<Instant>,
    max_stall: Duration,
}

impl Link {
    pub async fn open(address: &str, options: &ConnectOptions) -> Result<Self> {
        let connection = connect(address, options).await?;
        let period = options.read_timeout.min(options.write_timeout) / 4;
        let mut watchdog = tokio::time::interval(period.max(Duration::from_millis(1)));
        watchdog.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            address: address.into(),
            granted: connection.reply,
            output: BytesMut::new(),
            stream: connection.stream,
            input: connection.input,
            unflushed: false,
            max_frame: options.max_msg_size.saturating_add(FRAMING),
            watchdog,
            last_read: Instant::now(),
            max_silence: options.heartbeat_interval.map(|beat| options.read_timeout.max(2 * beat)),
            stalled_since: None,
            max_stall: options.write_timeout,
        })
    }

    /// The next frame among those already read.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Incoming>> {
        loop {
            let parsed = Frame::parse(&self.input).map_err(|e| self.broken(e.to_string()))?;
            let Some((frame, len)) = parsed else {
                if self.input.len() > self.max_frame {
                    return Err(self.broken("sent a message larger than max_msg_size"));
                }
                return Ok(None);
            };
            let incoming = match frame {
                Frame::Message(message) => {
                    let (id, timestamp, attempts) =
                        (message.id, message.timestamp, message.attempts);
                    let body_len = message.body.len();
                    self.input.advance(len - body_len);
                    let body = self.input.split_to(body_len).freeze();
                    return Ok(Some(Incoming::Message(Delivery { id, timestamp, attempts, body })));
                }
                Frame::Response(HEARTBEAT) => {
                    command::nop(&mut self.output);
                    None
                }
                Frame::Response(_) => Some(Incoming::Response),
                Frame::Error(text) => Some(Incoming::Refusal(Error::refused(&self.address, text))),
            };
            self.input.advance(len);
            if incoming.is_some() {
                return Ok(incoming);
            }
        }
    }

    /// Sends what it can, and returns once more has been read. Safe to cancel.
    pub async fn turn(&mut self) -> Result<()> {
        let turned = poll_fn(|cx| self.poll_turn(cx)).await;
        turned.map_err(|cause| Error::connection(&self.address, cause))
    }

    /// Sends the rest, then waits for the node to hang up, which shows that it has read it all.
    pub async fn close(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_send(cx)).await?;
        self.stream.shutdown().await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }

    pub fn broken(&self, why: impl Into<String>) -> Error {
        Error::connection(&self.address, io::Error::other(why.into()))
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let sent = self.poll_send(cx);
        if sent.is_pending() {
            self.stalled_since.get_or_insert_with(Instant::now);
        }
        if self.input.capacity() - self.input.len() < MIN_READ {
            self.input.reserve(READ_BUFFER);
        }
        let read = poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input)?;
        match read {
            Poll::Ready(0) => return Poll::Ready(Err(hung_up())),
            Poll::Ready(_) => self.last_read = Instant::now(),
            // A node that refuses a command hangs up, which can fail a write before its reason
            // has been read. The read side is about to end too, so a failed write waits for it.
            Poll::Pending if matches!(sent, Poll::Ready(Err(_))) => {
                self.stalled_since.get_or_insert_with(Instant::now);
            }
            Poll::Pending => {}
        }
        while self.watchdog.poll_tick(cx).is_ready() {
            self.check_alive()?;
        }
        read.map(|_| Ok(()))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.output.advance(written),
            }
            (self.unflushed, self.stalled_since) = (true, None);
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            (self.unflushed, self.stalled_since) = (false, None);
        }
        Poll::Ready(Ok(()))
    }

    fn check_alive(&self) -> io::Result<()> {
        let timed_out = |why| Err(io::Error::new(io::ErrorKind::TimedOut, why));
        if let Some(limit) = self.max_silence.filter(|&limit| self.last_read.elapsed() > limit) {
            return timed_out(format!("silent for {limit:?}"));
        }
        if self.stalled_since.is_some_and(|since| since.elapsed() > self.max_stall) {
            return timed_out(format!("took nothing for {:?}", self.max_stall));
        }
        Ok(())
    }
}
