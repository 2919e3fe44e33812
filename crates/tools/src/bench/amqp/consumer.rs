//! A consumer that acknowledges each message by itself: one read and one write for each wake-up.

use std::pin::pin;
use std::rc::Rc;

use bytes::BufMut;
use futures_util::FutureExt;
use weirmq_wire::amqp::{self, Frame, Put, Reader, method};

use super::layout::{Layout, for_message};
use crate::amqp_link::{Broker, CHANNEL, FRAME_MAX, Link, method_in, unexpected};
use crate::bench::body::Label;
use crate::bench::run::{self, Run};
use crate::bench::shape::{Load, Shape};

/// A `basic.ack` frame on our channel, and where its tag goes.
const ACK: [u8; 21] = *b"\x01\0\x01\0\0\0\x0d\0\x3c\0\x50\0\0\0\0\0\0\0\0\0\xce";
const ACK_TAG: std::ops::Range<usize> = 11..19;

pub struct Consumer {
    link: Link,
    /// Its place in the ledger.
    channel: usize,
    /// For each route, whether it leads to this consumer's queue.
    expected: Rc<[bool]>,
    /// The delivery that is arriving: its tag, its size, and its body if that is in pieces.
    tag: u64,
    size: u64,
    pieces: Vec<u8>,
}

impl Consumer {
    pub async fn connect(
        broker: &Broker,
        layout: &Layout,
        load: &Load,
        queue: usize,
    ) -> anyhow::Result<Self> {
        let mut link = broker.connect(3 * FRAME_MAX).await?;
        link.request(method::BASIC_QOS, |out| {
            out.put_u32(0);
            out.put_u16(load.rdy as u16);
            out.put_u8(0);
        })
        .await?;
        link.request(method::BASIC_CONSUME, |out| {
            out.put_u16(0);
            out.put_short(&layout.queues[queue]);
            out.put_short("bench");
            out.put_u8(0);
            out.put_nested(|_| {});
        })
        .await?;
        // A fanout's queues each get everything. Other queues share one channel's messages.
        let copies = load.shape == Shape::AmqpFanout;
        let expected = layout.routes.iter().map(|route| copies || route.queue == queue).collect();
        let channel = if copies { queue } else { 0 };
        Ok(Self { link, channel, expected, tag: 0, size: 0, pieces: Vec::new() })
    }

    /// Accounts for every whole frame and queues the acks. Says whether the close was answered.
    fn take_frames(&mut self, run: &Run) -> anyhow::Result<bool> {
        let socket = &mut self.link.socket;
        let mut ledger = run.ledger.borrow_mut();
        let mut arrivals = ledger.arrivals(0, self.channel, run.now());
        let (mut rest, mut closed, mut ack) = (&socket.input[..], false, ACK);
        let is_ours = |label: &Label| *for_message(&self.expected, label.sequence);
        while let Some(frame) = Frame::parse(rest, FRAME_MAX)? {
            rest = &rest[frame.size()..];
            match (frame.kind, method_in(frame)?) {
                (_, Some((method::BASIC_DELIVER, mut arguments))) => {
                    arguments.short()?;
                    self.tag = arguments.u64()?;
                }
                (_, Some((method::CONNECTION_CLOSE_OK, _))) => closed = true,
                (_, Some((id, arguments))) => return Err(unexpected(id, arguments)),
                (amqp::HEADER, _) => {
                    let mut header = Reader(frame.payload);
                    header.u32()?;
                    self.size = header.u64()?;
                    self.pieces.clear();
                }
                (amqp::BODY, _) => {
                    let mut body = frame.payload;
                    if (body.len() as u64) < self.size {
                        self.pieces.extend_from_slice(body);
                        body = &self.pieces;
                    }
                    if body.len() as u64 >= self.size {
                        arrivals.add(run.bodies.check(0, body).filter(is_ours));
                        ack[ACK_TAG].copy_from_slice(&self.tag.to_be_bytes());
                        socket.output.extend_from_slice(&ack);
                    }
                }
                _ => {}
            }
        }
        let (advanced, parsed) = (arrivals.close(), socket.input.len() - rest.len());
        drop(ledger);
        run.advance(0, advanced);
        socket.discard(parsed);
        Ok(closed)
    }
}

impl run::Consumer for Consumer {
    async fn consume(mut self, run: &Run) -> anyhow::Result<()> {
        const { assert!(ACK[2] as u16 == CHANNEL) };
        let mut all_arrived = pin!(run.all_arrived().fuse());
        loop {
            self.link.socket.send().await?;
            tokio::select! {
                biased;
                received = self.link.socket.receive() => received?,
                // Frames are taken in order, so the answer to a close vouches for every ack.
                () = &mut all_arrived => self.link.begin_closing(),
            }
            self.link.socket.receive_ready();
            if self.take_frames(run)? {
                return Ok(());
            }
        }
    }
}
