//! A network that behaves as TCP does: bytes are delayed or held up, never dropped or reordered, and
//! a host that loses power closes nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use weirmq_cluster::Transport;
use weirmq_wire::Stream;

pub type Host = usize;
/// Where clients and the operator are. Their links are never cut.
pub const OUTSIDE: Host = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Peers,
    Clients,
}

type Backlog = mpsc::UnboundedSender<(Port, Box<dyn Stream>)>;

#[derive(Clone)]
pub struct Net(pub Arc<Mutex<Links>>);

pub struct Links {
    rng: fastrand::Rng,
    now: u64,
    /// From, to.
    pub cut: BTreeSet<(Host, Host)>,
    /// The most ticks that bytes take, besides the one that all do.
    pub delay: u64,
    pub listening: BTreeMap<Host, Backlog>,
    pipes: Vec<Weak<Mutex<Pipe>>>,
}

/// One direction of a connection. An empty piece is its end.
#[derive(Default)]
struct Pipe {
    link: (Host, Host),
    sent: Vec<Bytes>,
    under_way: VecDeque<(u64, Bytes)>,
    arrived: VecDeque<Bytes>,
    reader: Option<Waker>,
    is_dead: bool,
}

struct End {
    input: Arc<Mutex<Pipe>>,
    output: Arc<Mutex<Pipe>>,
}

pub fn address(host: Host) -> String {
    format!("node{host}:4180")
}

impl Net {
    pub fn new(seed: u64) -> Self {
        let (rng, cut, listening) = (fastrand::Rng::with_seed(seed), [].into(), [].into());
        Self(Arc::new(Links { rng, now: 0, cut, delay: 0, listening, pipes: Vec::new() }.into()))
    }

    pub fn tick(&self) {
        let Links { rng, now, cut, delay, pipes, .. } = &mut *self.0.lock();
        *now += 1;
        pipes.retain(|pipe| {
            let Some(pipe) = pipe.upgrade() else { return false };
            let Pipe { link, sent, under_way, arrived, reader, is_dead } = &mut *pipe.lock();
            if !sent.is_empty() {
                let due = *now + rng.u64(..=*delay);
                under_way.extend(sent.drain(..).map(|bytes| (due, bytes)));
            }
            while let Some((_, bytes)) =
                under_way.pop_front_if(|piece| piece.0 <= *now && !*is_dead && !cut.contains(link))
            {
                arrived.push_back(bytes);
                reader.take().inspect(|waker| waker.wake_by_ref());
            }
            true
        });
    }

    /// Nothing more is heard from the connections that `host` has now.
    pub fn silence(&self, host: Host) {
        for pipe in self.0.lock().pipes.iter().filter_map(Weak::upgrade) {
            let mut pipe = pipe.lock();
            pipe.is_dead |= pipe.link.0 == host;
        }
    }

    pub fn connect(&self, from: Host, to: Host, port: Port) -> io::Result<Box<dyn Stream>> {
        let mut links = self.0.lock();
        let pipe = |link| Arc::new(Mutex::new(Pipe { link, ..Pipe::default() }));
        let (there, back) = (pipe((from, to)), pipe((to, from)));
        links.pipes.extend([&there, &back].map(Arc::downgrade));
        let theirs = Box::new(End { input: there.clone(), output: back.clone() });
        match links.listening.get(&to).map(|listener| listener.send((port, theirs))) {
            Some(Ok(())) => Ok(Box::new(End { input: back, output: there })),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}

pub struct From(pub Net, pub Host);

impl Transport for From {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        let to = address.trim_start_matches("node").trim_end_matches(":4180").parse().unwrap();
        async move { self.0.connect(self.1, to, Port::Peers) }.boxed()
    }

    fn admit(&self, stream: Box<dyn Stream>) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        async { Ok(stream) }.boxed()
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut pipe = self.input.lock();
        let Some(piece) = pipe.arrived.front_mut() else {
            pipe.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let len = piece.len().min(buffer.remaining());
        buffer.put_slice(&piece[..len]);
        piece.advance(len);
        if len > 0 && piece.is_empty() {
            pipe.arrived.pop_front();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.output.lock().sent.extend((!bytes.is_empty()).then(|| Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output.lock().sent.push(Bytes::new());
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.output.lock().sent.push(Bytes::new());
    }
}
