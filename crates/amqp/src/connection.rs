//! Each connection is one task that goes round one loop: read frames, hand what they published and
//! settled to the engine, write what is due, wait.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_util::sync::WaitForCancellationFutureOwned;
use weirmq_access::{Protocol, Pulse, Read, Socket, linger};
use weirmq_wire::amqp::{self, Frame, HEARTBEAT_FRAME, Reader, method, put_method};

use crate::fault::{Code, Fault, Result};
use crate::login::{self, Refusal};
use crate::node::Node;
use crate::session::{Session, Step};

/// The bytes of messages that a connection takes at a time, and how often in a row it may.
const BUDGET: u64 = 256 << 10;
const ROUNDS: u32 = 8;
/// A client with this many bytes of replies that it has not read is not read from.
const MOST_UNSENT_REPLIES: usize = 1 << 20;
/// How long a client may take to open a connection, and to answer its closing.
const OPENING_LIMIT: Duration = Duration::from_secs(10);
const CLOSING_LIMIT: Duration = Duration::from_secs(2);
/// The pauses between the frames that free a librabbitmq client after a burst: each is twice the last.
const NUDGES: std::ops::Range<Duration> = Duration::from_millis(10)..Duration::from_secs(20);
/// A blocked client is not read from, so only writing to it shows that it has gone.
const PROBE: Duration = Duration::from_secs(1);

struct Connection {
    socket: Socket,
    session: Session,
    unsent_replies: usize,
    /// Input is waiting that cannot be acted on yet.
    held_back: bool,
    /// The client takes no more output, but may have sent more before it went.
    deaf: bool,
    /// The client has sent its last byte.
    ended: bool,
    /// When the next nudge is due, and the pause before it.
    nudge: Option<(Instant, Duration)>,
    alarm: Pin<Box<Sleep>>,
    stopping: Pin<Box<WaitForCancellationFutureOwned>>,
    is_stopping: bool,
}

pub(crate) async fn serve(node: Arc<Node>, accepted: weirmq_access::Connection, tls: bool) {
    let weirmq_access::Connection { mut stream, peer, .. } = accepted;
    let client = node.gate.clients.add(Protocol::Amqp, peer);
    if let Some(tls) = node.tls.as_ref().filter(|_| tls) {
        match tls.accept(stream).await {
            Ok((secure, session)) => (stream, client.details.lock().tls) = (secure, Some(session)),
            Err(error) => {
                return tracing::warn!("closing {peer}: the TLS handshake failed: {error}");
            }
        }
    }
    let mut socket = Socket::new(stream);
    let opened = Box::pin(timeout(OPENING_LIMIT, login::log_in(&node, &mut socket, &client))).await;
    let outcome = match opened.unwrap_or_else(|late| Err(Refusal::Broken(late.into()))) {
        Ok(terms) => {
            let mut connection = Connection::new(socket, Session::new(node, client, terms));
            let outcome = connection.run().await;
            connection.session.wind_up(&mut connection.socket.output.frames).await;
            socket = connection.socket;
            outcome
        }
        Err(refusal) => Err(refusal),
    };
    let fault = match outcome {
        Ok(()) => None,
        // Health checks connect and hang up.
        Err(Refusal::Broken(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return,
        Err(Refusal::Broken(error)) => {
            tracing::warn!("closing {peer}: {error}");
            None
        }
        Err(Refusal::Fault(fault)) => {
            tracing::warn!("closing {peer}: {fault}");
            Some(fault)
        }
    };
    _ = Box::pin(timeout(CLOSING_LIMIT, close(socket, fault))).await;
}

/// Closes a connection with the reason, as early as clients will read one, while the node cannot serve.
pub async fn refuse(stream: Box<dyn weirmq_wire::Stream>, why: &str) {
    let mut socket = Socket::new(stream);
    let greeted = login::greet(&gethostname::gethostname().to_string_lossy(), &mut socket).await;
    _ = close(socket, greeted.ok().map(|_| Code::ConnectionForced.because(why))).await;
}

async fn close(mut socket: Socket, fault: Option<Fault>) -> io::Result<()> {
    if let Some(fault) = fault {
        fault.put_close(&mut socket.output.frames, 0);
        // A client that is cut off before it has answered may report that, and not the cause.
        while let Ok(frame) = Frame::parse(&socket.input, 1 << 20) {
            let Some(frame) = frame else {
                login::exchange(&mut socket).await?;
                continue;
            };
            match Reader(frame.payload).u32().ok().filter(|_| frame.kind == amqp::METHOD) {
                Some(method::CONNECTION_CLOSE_OK) => break,
                Some(method::CONNECTION_CLOSE) => {
                    put_method(&mut socket.output.frames, 0, method::CONNECTION_CLOSE_OK, |_| {});
                    break;
                }
                _ => socket.input.advance(frame.size()),
            }
        }
    }
    poll_fn(|cx| socket.poll_flush(cx)).await?;
    linger(socket.stream).await;
    Ok(())
}

impl Connection {
    fn new(mut socket: Socket, session: Session) -> Self {
        let time = Some(session.terms.heartbeat).filter(|time| !time.is_zero());
        socket.set_pulse(time.map(|time| Pulse {
            interval: time / 2,
            silence: time * 5 / 2,
            stall: None,
        }));
        socket.heard();
        Self {
            socket,
            stopping: Box::pin(session.node.stopping.child_token().cancelled_owned()),
            session,
            unsent_replies: 0,
            held_back: false,
            deaf: false,
            ended: false,
            nudge: None,
            alarm: Box::pin(sleep(Duration::ZERO)),
            is_stopping: false,
        }
    }

    async fn run(&mut self) -> Result<(), Refusal> {
        let mut rounds = 0;
        loop {
            if let Some(why) = self.session.client.dismissal() {
                return Err(Code::ConnectionForced.because(why).into());
            }
            let can_write = self.socket.is_flushed() && !self.deaf;
            let before = self.socket.output.remaining();
            let closed = self.read_frames().await?;
            self.held_back |= !self.session.turn(&mut self.socket.output.frames);
            self.session.sync().await;
            self.unsent_replies += self.socket.output.remaining() - before;
            if closed || (self.ended && !self.held_back) {
                return Ok(());
            }
            if self.is_stopping {
                return Err(Code::ConnectionForced.because("the broker is shutting down").into());
            }
            let delivered = self
                .session
                .deliver(&mut self.socket.output, if can_write { BUDGET } else { 0 })
                .await?;
            if delivered && self.session.terms.client.is_librabbitmq {
                self.nudge = Some((Instant::now() + NUDGES.start, NUDGES.start));
            } else if self.session.is_blocked() {
                self.nudge.get_or_insert((Instant::now() + PROBE, PROBE));
            }

            self.session.report_consumers();
            let busy = poll_fn(|cx| self.poll_wake(cx)).await.map_err(Refusal::Broken)?;
            rounds = if busy { rounds + 1 } else { 0 };
            if rounds >= if self.session.has_more() { ROUNDS } else { 1 } {
                // More is ready at once, but others get a turn first.
                rounds = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    /// Acts on the frames that are whole. Says whether the client has closed the connection.
    async fn read_frames(&mut self) -> Result<bool> {
        let Self { socket: Socket { input, output, .. }, session, .. } = self;
        let (mut rest, mut replies) = (&input[..], self.unsent_replies);
        // As in RabbitMQ, for clients that take frame_max to be the size of the payload.
        let most = session.terms.frame_max + amqp::FRAME_OVERHEAD;
        let outcome = loop {
            if replies >= MOST_UNSENT_REPLIES {
                break Ok(Step::Wait);
            }
            let frame = match Frame::parse(rest, most) {
                Ok(Some(frame)) => frame,
                Ok(None) => break Ok(Step::Next),
                Err(error) => break Err(error.into()),
            };
            let step = session.take_frame(frame, rest.len(), &mut output.frames);
            if !matches!(step, Ok(Step::Wait)) {
                rest = &rest[frame.size()..];
            }
            match step {
                Ok(Step::Next) => {}
                Ok(Step::Get(consumer)) => replies += Box::pin(session.get(consumer, output)).await,
                Ok(Step::UpdateSecret(secret)) => {
                    if let Err(fault) =
                        Box::pin(session.update_secret(secret, &mut output.frames)).await
                    {
                        break Err(fault);
                    }
                }
                outcome => break outcome,
            }
        };
        input.advance(input.len() - rest.len());
        self.held_back = matches!(outcome, Ok(Step::Wait));
        outcome.map(|step| matches!(step, Step::Closed))
    }

    /// Writes, and waits for a reason to go round again. Says whether more work is already waiting.
    fn poll_wake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let (mut woken, mut busy) = (false, false);
        if !self.socket.is_flushed()
            && let Poll::Ready(written) = self.socket.poll_flush(cx)
        {
            self.deaf |= written.is_err();
            busy |= std::mem::take(&mut self.unsent_replies) >= MOST_UNSENT_REPLIES;
        }
        busy |= self.session.has_more() && self.socket.is_flushed() && !self.deaf;

        if self.held_back && self.unsent_replies < MOST_UNSENT_REPLIES {
            if self.deaf && self.session.is_blocked() {
                return Poll::Ready(Err(io::Error::other("it went while it was blocked")));
            }
            // The silence is ours.
            self.socket.heard();
        } else if !self.held_back
            && !self.ended
            && let Poll::Ready(read) = self.socket.poll_read(cx)
        {
            woken = true;
            self.ended = matches!(read, Read::End);
            busy |= matches!(read, Read::Full);
        }

        woken |= self.session.signal.poll_take(cx).is_ready();
        self.is_stopping = self.stopping.as_mut().poll(cx).is_ready();
        let mut beat = false;
        if let Poll::Ready(due) = self.socket.poll_pulse(cx)? {
            (woken, beat) = (true, due);
        }
        if let Some(at) = self.nudge.map(|(at, _)| at).into_iter().chain(self.session.alarm()).min()
        {
            if at < self.alarm.deadline() || self.alarm.is_elapsed() {
                self.alarm.as_mut().reset(at);
            }
            if self.alarm.as_mut().poll(cx).is_ready() {
                woken = true;
                let now = Instant::now();
                if let Some((_, pause)) = self.nudge.take_if(|(at, _)| *at <= now) {
                    beat = true;
                    self.nudge = Some((now + 2 * pause, 2 * pause)).filter(|_| pause < NUDGES.end);
                }
            }
        }
        if beat && self.socket.is_flushed() {
            self.socket.output.frames.extend_from_slice(HEARTBEAT_FRAME);
        }
        if woken || busy || self.is_stopping { Poll::Ready(Ok(busy)) } else { Poll::Pending }
    }
}
