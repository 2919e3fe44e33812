//! Load over NSQ's TCP protocol, on raw frames: one read and one write for each wake-up.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::{BufMut, BytesMut};
use futures_util::FutureExt;
use weirmq_client::ConnectOptions;
use weirmq_client::connection::connect;
use weirmq_wire::nsq::{Frame, HEARTBEAT, IdentifyReply, command};

use super::run::{self, Batch, Run};
use super::shape::Load;
use crate::socket::Socket;

impl Socket {
    async fn open(
        address: &str,
        options: &ConnectOptions,
        read_size: usize,
    ) -> anyhow::Result<(Self, IdentifyReply)> {
        let connection = connect(address, options).await?;
        let reply = connection.reply;
        if options.compression.is_some() && !reply.snappy && !reply.deflate {
            bail!("{address} has that compression turned off");
        }
        let mut socket = Self::new(connection.stream, read_size);
        socket.input.extend_from_slice(&connection.input);
        Ok((socket, reply))
    }

    async fn request(&mut self) -> anyhow::Result<()> {
        self.send().await?;
        loop {
            match Frame::parse(&self.input)? {
                None => self.receive().await?,
                Some((Frame::Response(b"OK"), len)) => {
                    self.discard(len);
                    return Ok(());
                }
                Some((frame, _)) => return Err(unexpected(&frame)),
            }
        }
    }
}

fn unexpected(frame: &Frame<'_>) -> anyhow::Error {
    let text = match frame {
        Frame::Error(text) | Frame::Response(text) => text,
        Frame::Message(_) => &b"with a message"[..],
    };
    anyhow::anyhow!("the broker answered {}", text.escape_ascii())
}

/// The count, then each body after its size: what MPUB and a binary /mpub take.
pub fn put_bodies(out: &mut BytesMut, batch: &Batch<'_>) {
    out.put_u32(batch.count as u32);
    for index in 0..batch.count {
        out.put_u32(batch.size as u32);
        batch.put_body(out, index);
    }
}

pub fn bodies_len(batch: &Batch<'_>) -> usize {
    4 + batch.count * (4 + batch.size)
}

pub struct Publisher {
    socket: Socket,
    topics: Rc<[String]>,
}

impl Publisher {
    pub async fn connect(
        address: &str,
        options: &ConnectOptions,
        topics: Rc<[String]>,
    ) -> anyhow::Result<Self> {
        // At a slow steady rate a publisher sleeps, and could not answer heartbeats.
        let options = ConnectOptions { heartbeat_interval: None, ..options.clone() };
        Ok(Self { socket: Socket::open(address, &options, 4096).await?.0, topics })
    }
}

impl run::Publisher for Publisher {
    async fn publish(&mut self, batch: &Batch<'_>) -> anyhow::Result<()> {
        let out = &mut self.socket.output;
        out.extend_from_slice(if batch.count == 1 { b"PUB " } else { b"MPUB " });
        out.extend_from_slice(self.topics[batch.topic()].as_bytes());
        out.put_u8(b'\n');
        if batch.count == 1 {
            out.put_u32(batch.size as u32);
            batch.put_body(out, 0);
        } else {
            out.put_u32(bodies_len(batch) as u32);
            put_bodies(out, batch);
        }
        self.socket.request().await
    }
}

pub struct Consumer {
    socket: Socket,
    topic: usize,
    channel: usize,
}

impl Consumer {
    /// `topic` and `channel` are each a place in the ledger and a name.
    pub async fn connect(
        address: &str,
        options: &ConnectOptions,
        load: &Load,
        topic: (usize, &str),
        channel: (usize, &str),
    ) -> anyhow::Result<Self> {
        // The largest buffer and the shortest wait that nsqd allows by default.
        let options = ConnectOptions {
            output_buffer_size: 64 << 10,
            output_buffer_timeout: Some(Duration::from_millis(25)),
            ..options.clone()
        };
        let read_size = (256 << 10) + 2 * load.size;
        let (mut socket, reply) = Socket::open(address, &options, read_size).await?;
        let most = reply.max_rdy_count;
        ensure!(load.rdy as u64 <= most, "{address} allows an --rdy of {most} at most");
        command::subscribe(&mut socket.output, topic.1, channel.1);
        socket.request().await?;
        Ok(Self { socket, topic: topic.0, channel: channel.0 })
    }

    /// Accounts for every whole frame and queues the replies. Says whether CLS was answered.
    fn take_frames(&mut self, run: &Run) -> anyhow::Result<bool> {
        let Socket { input, output, .. } = &mut self.socket;
        let mut ledger = run.ledger.borrow_mut();
        let mut arrivals = ledger.arrivals(self.topic, self.channel, run.now());
        let (mut rest, mut closed) = (&input[..], false);
        while let Some((frame, len)) = Frame::parse(rest)? {
            rest = &rest[len..];
            match frame {
                Frame::Message(message) => {
                    arrivals.add(run.bodies.check(self.topic, message.body));
                    command::finish(output, &message.id);
                }
                Frame::Response(HEARTBEAT) => command::nop(output),
                Frame::Response(b"CLOSE_WAIT") => closed = true,
                // The message timed out, and will be counted when it comes again.
                Frame::Error(text) if text.starts_with(b"E_FIN_FAILED") => {}
                frame => return Err(unexpected(&frame)),
            }
        }
        let (advanced, parsed) = (arrivals.close(), input.len() - rest.len());
        drop(ledger);
        run.advance(self.topic, advanced);
        self.socket.discard(parsed);
        Ok(closed)
    }
}

impl run::Consumer for Consumer {
    async fn consume(mut self, run: &Run) -> anyhow::Result<()> {
        command::ready(&mut self.socket.output, run.load.rdy);
        let mut all_arrived = pin!(run.all_arrived().fuse());
        loop {
            self.socket.send().await?;
            tokio::select! {
                biased;
                received = self.socket.receive() => received?,
                // Commands are taken in order, so the answer to CLS vouches for every FIN.
                () = &mut all_arrived => command::close(&mut self.socket.output),
            }
            self.socket.receive_ready();
            if self.take_frames(run)? {
                return Ok(());
            }
        }
    }
}
