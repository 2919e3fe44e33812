//! NSQ over TCP. Each connection is one task that goes round one loop: read commands, take a turn
//! at the engine, write what is due, wait.

mod command;
mod identify;
mod reader;
mod session;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use command::Fatal;
pub(crate) use command::shown;
use identify::Upgrade;
use reader::{Action, Errand, Reader};
use session::Session;
use tokio::io::AsyncWriteExt;
use weirmq_access::{Denial, Dismissal, Login, Protocol, Pulse, Read, Socket, Source, linger};
use weirmq_wire::nsq::{Compressed, HEARTBEAT, put_error, put_response};

use crate::node::Node;

/// The bytes of messages that a connection takes at a time.
const BUDGET: u64 = 256 << 10;
/// How often in a row it may do so. With fewer, a crowd of publishers outruns one consumer.
const ROUNDS: u32 = 8;
/// A client with this many replies waiting for the disk, or this many bytes of them waiting for
/// the client itself, is not read from.
const MAX_WAITING_REPLIES: usize = 16 << 10;
const MAX_UNSENT_REPLIES: usize = 256 << 10;
/// How long a client may take to accept the replies that lead up to an upgrade.
const UPGRADE_LIMIT: Duration = Duration::from_secs(5);

struct Connection {
    socket: Socket,
    reader: Reader,
    session: Session,
    unsent_replies: usize,
    /// The client takes no more output, but may have sent acknowledgements before it went.
    deaf: bool,
    /// The client has sent its last byte.
    ended: bool,
}

pub(crate) async fn serve(node: Arc<Node>, accepted: weirmq_access::Connection) {
    let (peer, client) = (accepted.peer, node.gate.clients.add(Protocol::Nsq, accepted.peer));
    client.details.lock().identify(&peer.ip(), &peer.ip(), "");
    tracing::debug!("{peer} connected");
    let mut connection = Connection {
        socket: Socket::new(accepted.stream),
        reader: Reader::new(&node),
        session: Session::new(node, client),
        unsent_replies: 0,
        deaf: false,
        ended: false,
    };
    match connection.run().await {
        Ok(()) => {
            let stopping = connection.session.node.stopping.child_token();
            drop(connection.session);
            Box::pin(stopping.run_until_cancelled(linger(connection.socket.stream))).await;
            tracing::debug!("{peer} disconnected");
        }
        Err(error) => tracing::warn!("closing {peer}: {error}"),
    }
}

impl Connection {
    async fn run(&mut self) -> io::Result<()> {
        let mut rounds = 0;
        loop {
            self.read_commands();
            let can_write = self.socket.is_flushed() && !self.deaf;
            self.session.turn(&mut self.reader.actions, if can_write { BUDGET } else { 0 });
            self.session.prepare().await;
            let before = self.socket.output.frames.len();
            self.session.write_replies(&mut self.socket.output.frames);
            self.unsent_replies += self.socket.output.frames.len() - before;
            self.session.write_messages(&mut self.socket.output);

            if self.session.closed {
                self.reader.close(None);
                self.reader.actions.clear();
                if self.session.waiting_replies() == 0 && self.socket.is_flushed() {
                    return Ok(());
                }
            } else if self.reader.actions.is_empty()
                && self.session.waiting_replies() == 0
                && let Some(errand) = self.reader.errand.take()
            {
                Box::pin(self.run_errand(errand)).await?;
                self.socket.heard();
                continue;
            }
            let busy = poll_fn(|cx| self.poll_wake(cx)).await?;
            rounds = if busy { rounds + 1 } else { 0 };
            if rounds >= if self.session.wants_turn { ROUNDS } else { 1 } {
                // More is ready at once, but others get a turn first.
                rounds = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    fn read_commands(&mut self) {
        let (node, client) = (&self.session.node, &self.session.client);
        if let Some(why) = client.dismissal() {
            let code = if why == Dismissal::Revoked { "E_UNAUTHORIZED" } else { "E_DISCONNECTED" };
            self.reader.close(Some(Fatal::new(code, why)));
        }
        let read = self.reader.read(&self.socket.input, node, client);
        self.socket.input.advance(read);
        let pulse = |interval| Pulse { interval, silence: 2 * interval, stall: Some(interval) };
        self.socket.set_pulse(self.reader.terms.heartbeat.map(pulse));
        if node.is_stopping.load(Ordering::SeqCst) {
            self.reader.close(None);
        } else if self.ended && self.reader.errand.is_none() {
            self.reader.end_of_input();
        }
    }

    /// Writes, and waits for a reason to go round again. Says whether more work is already waiting.
    fn poll_wake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let (mut woken, mut busy) = (false, false);
        if !self.socket.is_flushed()
            && let Poll::Ready(written) = self.socket.poll_flush(cx)
        {
            self.deaf |= written.is_err();
            self.unsent_replies = 0;
            woken = self.session.closed && self.session.waiting_replies() == 0;
        }
        busy |= self.session.wants_turn && self.socket.is_flushed() && !self.deaf;

        let held_back = !self.reader.actions.is_empty()
            || self.reader.errand.is_some()
            || self.session.waiting_replies() >= MAX_WAITING_REPLIES;
        if held_back {
            // The silence is ours.
            self.socket.heard();
        } else if !self.ended
            && !self.reader.is_closed()
            && self.unsent_replies < MAX_UNSENT_REPLIES
            && let Poll::Ready(read) = self.socket.poll_read(cx)
        {
            woken = true;
            self.ended = matches!(read, Read::End);
            busy |= matches!(read, Read::Full);
        }

        woken |= self.session.client.signal.poll_take(cx).is_ready();
        if let Poll::Ready(due) = self.socket.poll_pulse(cx)? {
            woken = true;
            if due && self.reader.has_begun() && self.reader.errand.is_none() {
                put_response(&mut self.socket.output.frames, HEARTBEAT);
            }
        }
        if woken || busy { Poll::Ready(Ok(busy)) } else { Poll::Pending }
    }

    async fn flush(&mut self) -> io::Result<()> {
        tokio::time::timeout(UPGRADE_LIMIT, poll_fn(|cx| self.socket.poll_flush(cx))).await?
    }

    async fn run_errand(&mut self, errand: Errand) -> io::Result<()> {
        let outcome = match errand {
            Errand::Upgrade(upgrade) => return self.upgrade(upgrade).await,
            Errand::Authenticate(secret) => self.authenticate(&secret).await,
            Errand::Renew(pass) => {
                // Confirms that are due should not wait for the auth server.
                _ = poll_fn(|cx| Poll::Ready(self.socket.poll_flush(cx))).await;
                let renewed = self.session.node.gate.renew(&pass).await;
                renewed.map(|pass| self.reader.admit(pass, &self.session.client)).map_err(refusal)
            }
        };
        if let Err(fatal) = outcome {
            self.reader.close(Some(fatal));
        }
        Ok(())
    }

    /// Each layer is announced by an OK sent through it.
    async fn upgrade(&mut self, upgrade: Upgrade) -> io::Result<()> {
        let placeholder = || Box::new(tokio::io::empty());
        self.flush().await?;
        if let Some(tls) = self.session.node.tls.as_ref().filter(|_| upgrade.tls) {
            // What came before the handshake must not pass for something sent inside it.
            self.socket.input.clear();
            let plain = std::mem::replace(&mut self.socket.stream, placeholder());
            let failed = |error| io::Error::other(format!("the TLS handshake failed: {error}"));
            let (stream, session) = tls.accept(plain).await.map_err(failed)?;
            (self.socket.stream, self.reader.upgraded.tls) = (stream, true);
            self.session.client.details.lock().tls = Some(session);
            put_response(&mut self.socket.output.frames, b"OK");
            self.flush().await?;
        }
        if let Some(compression) = upgrade.compression {
            let plain = std::mem::replace(&mut self.socket.stream, placeholder());
            self.socket.stream =
                Box::new(Compressed::new(plain, compression, self.socket.input.split()));
            self.reader.upgraded.compression = Some(compression);
            self.session.client.details.lock().compression = Some(compression);
            put_response(&mut self.socket.output.frames, b"OK");
        }
        Ok(())
    }

    async fn authenticate(&mut self, secret: &[u8]) -> Result<(), Fatal> {
        let (gate, client) = (&self.session.node.gate, &self.session.client);
        if !gate.needs_login() {
            return Err(Fatal::new(
                "E_AUTH_DISABLED",
                "this server has no users and no auth server",
            ));
        }
        let source = Source::new(client.peer, client.details.lock().tls.as_ref());
        let pass = gate.log_in(&Login::with_secret(secret, source)).await.map_err(refusal)?;
        let response = serde_json::to_vec(&pass.auth_reply());
        let response = response.map_err(|why| Fatal::new("E_AUTH_ERROR", why))?;
        self.reader.admit(pass, client);
        self.reader.actions.push_back(Action::Respond(response));
        Ok(())
    }
}

fn refusal(denial: Denial) -> Fatal {
    match denial {
        Denial::NoGrants => Fatal::new("E_UNAUTHORIZED", denial),
        Denial::Throttled(_) => Fatal::new("E_AUTH_FAILED", format_args!("AUTH failed: {denial}")),
        _ => Fatal::new("E_AUTH_FAILED", "AUTH failed"),
    }
}

/// Answers whatever a client sends first with an error, while the node cannot serve.
pub async fn refuse(mut stream: Box<dyn weirmq_wire::Stream>, why: &str) {
    let mut frame = BytesMut::new();
    put_error(&mut frame, format!("E_UNAVAILABLE {why}").as_bytes());
    if stream.write_all(&frame).await.is_ok() {
        linger(stream).await;
    }
}
