//! One connection's worth of consuming: frames in, acknowledgements and heartbeats out.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BufMut;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use weirmq_tools::amqp_link::{CHANNEL, FRAME_MAX, Link, method_in, unexpected};
use weirmq_wire::amqp::{self, Frame, HEARTBEAT_FRAME, Put, Reader, method, put_method};

use super::READ_SIZE;
use crate::config::Queue;

/// RabbitMQ can be set to take no more than this.
const LARGEST_MESSAGE: u64 = 512 << 20;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Delivery {
    pub tag: u64,
    /// Encoded.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

/// The way to acknowledge a delivery, which lasts as long as its connection.
pub struct Receipt {
    tag: u64,
    acks: mpsc::UnboundedSender<u64>,
}

impl Receipt {
    pub fn acknowledge(self) {
        _ = self.acks.send(self.tag);
    }

    /// Drops `work` when the connection is lost, since the broker will deliver the message again.
    pub async fn while_connected<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.acks.is_closed() {
            return None;
        }
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.acks.closed() => None,
        }
    }
}

pub struct Consumer {
    link: Link,
    heartbeat: Duration,
    arriving: Arriving,
}

/// The delivery whose frames are coming.
#[derive(Default)]
struct Arriving {
    tag: u64,
    size: u64,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl Consumer {
    /// The queue has to exist: only its owner knows the arguments that it should have.
    pub async fn start(queue: &Queue) -> Result<Self> {
        let mut link = queue.broker.connect(READ_SIZE).await?;
        link.request(method::BASIC_QOS, |out| {
            out.put_u32(0);
            out.put_u16(queue.source.policy.window());
            out.put_u8(0);
        })
        .await?;
        link.request(method::BASIC_CONSUME, |out| {
            out.put_u16(0);
            out.put_short(&queue.source.name);
            out.put_short("");
            out.put_u8(u8::from(queue.exclusive) << 2);
            out.put_nested(|_| {});
        })
        .await?;
        let heartbeat = Duration::from_secs(queue.broker.heartbeat.into());
        Ok(Self { link, heartbeat, arriving: Arriving::default() })
    }

    /// Returns `Ok` once `until` has resolved and the broker has had every acknowledgement.
    pub async fn run(
        mut self,
        mut deliver: impl FnMut(Delivery, Receipt),
        until: impl Future,
    ) -> Result<()> {
        let (acks, mut acknowledged) = mpsc::unbounded_channel();
        let (mut until, mut tags, mut heard) = (pin!(until), Vec::new(), Instant::now());
        let mut beats = interval((self.heartbeat / 2).max(Duration::from_millis(500)));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.take_frames(|delivery| {
                let receipt = Receipt { tag: delivery.tag, acks: acks.clone() };
                deliver(delivery, receipt);
            })?;
            let socket = &mut self.link.socket;
            timeout(WRITE_TIMEOUT, socket.send())
                .await
                .context("the broker has stopped reading")??;
            tokio::select! {
                biased;
                _ = acknowledged.recv_many(&mut tags, usize::MAX) => self.acknowledge(&mut tags),
                _ = &mut until => {
                    tags.extend(std::iter::from_fn(|| acknowledged.try_recv().ok()));
                    self.acknowledge(&mut tags);
                    return self.close().await;
                }
                _ = beats.tick(), if !self.heartbeat.is_zero() => {
                    let before = socket.input.len();
                    socket.receive_ready();
                    if socket.input.len() > before {
                        heard = Instant::now();
                    }
                    ensure!(heard.elapsed() < 2 * self.heartbeat, "the broker has missed two heartbeats");
                    socket.output.put_slice(HEARTBEAT_FRAME);
                }
                received = socket.receive() => {
                    received?;
                    heard = Instant::now();
                }
            }
        }
    }

    fn acknowledge(&mut self, tags: &mut Vec<u64>) {
        for tag in tags.drain(..) {
            put_method(&mut self.link.socket.output, CHANNEL, method::BASIC_ACK, |out| {
                out.put_u64(tag);
                out.put_u8(0);
            });
        }
    }

    fn take_frames(&mut self, mut deliver: impl FnMut(Delivery)) -> Result<()> {
        let (socket, arriving) = (&mut self.link.socket, &mut self.arriving);
        let mut rest = &socket.input[..];
        while let Some(frame) = Frame::parse(rest, FRAME_MAX)? {
            rest = &rest[frame.size()..];
            match (frame.kind, method_in(frame)?) {
                (_, Some((method::BASIC_DELIVER, mut arguments))) => {
                    arguments.short()?;
                    arriving.tag = arguments.u64()?;
                    continue;
                }
                (_, Some((method::BASIC_CANCEL, _))) => {
                    bail!("the queue was deleted, or its node has stopped")
                }
                (_, Some((id, arguments))) => return Err(unexpected(id, arguments)),
                (amqp::HEADER, _) => {
                    let mut header = Reader(frame.payload);
                    header.u32()?;
                    arriving.size = header.u64()?;
                    arriving.properties = header.0.into();
                    ensure!(arriving.size <= LARGEST_MESSAGE, "a message is larger than 512 MiB");
                }
                (amqp::BODY, _) => arriving.body.extend_from_slice(frame.payload),
                _ => continue,
            }
            if arriving.body.len() as u64 >= arriving.size {
                let Arriving { tag, properties, body, .. } = std::mem::take(arriving);
                deliver(Delivery { tag, properties, body });
            }
        }
        let parsed = socket.input.len() - rest.len();
        socket.discard(parsed);
        Ok(())
    }

    /// The answer to the channel's close vouches for every acknowledgement before it. Deliveries
    /// that are still on their way go back to the queue.
    async fn close(mut self) -> Result<()> {
        self.link.close_channel().await?;
        self.link.close().await
    }
}
