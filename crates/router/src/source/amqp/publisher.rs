//! Publishing to queues, with confirms. It has a connection of its own, since a broker that is
//! short of room stops reading from publishers, acknowledgements and all.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes, BytesMut};
use weirmq_tools::amqp_link::{
    Broker, CHANNEL, ChannelClosed, FRAME_MAX, Link, method_in, unexpected,
};
use weirmq_wire::amqp::{
    Frame, Properties, Property, Put, Reader, method, put_body, put_content_header, put_method,
};

use super::READ_SIZE;
use crate::fault::Fault;
use crate::metrics::Metrics;
use crate::outage::Peer;
use crate::shards::{Job, Jobs, Shards};

const LARGEST_BATCH: usize = 256;
/// Nothing is read until a batch is written, so what is returned has to fit the socket's buffers.
const BATCH_BYTES: usize = 64 << 10;
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(60);
const MANDATORY: u8 = 1;
const DURABLE: u8 = 2;

#[derive(Clone)]
pub struct Publisher(Arc<Shards<Message>>);

struct Message {
    queue: String,
    properties: BytesMut,
    body: Bytes,
}

pub fn persistent(properties: Properties<'_>) -> Properties<'_> {
    properties.with(Property::DeliveryMode, Some(&[2]))
}

impl Publisher {
    /// It connects when first needed.
    pub fn start(broker: &Broker, metrics: &Metrics) -> Self {
        let mut broker = broker.clone();
        (broker.heartbeat, broker.frame_max) = (0, FRAME_MAX);
        let peer = Peer::new(format!("AMQP broker {}", broker.address()));
        metrics.watch(&peer);
        Self(Arc::new(Shards::one(|jobs| Sender { broker, peer, link: None }.run(jobs))))
    }

    /// Resolves once the queue has the message. A queue that does not exist is made, as durable.
    pub fn publish(
        &self,
        queue: String,
        properties: Option<BytesMut>,
        body: Bytes,
    ) -> impl Future<Output = Result<(), Fault>> + use<> {
        let properties = properties.unwrap_or_else(|| {
            let mut encoded = BytesMut::new();
            persistent(Properties::default()).put(&mut encoded);
            encoded
        });
        self.0.submit((), Message { queue, properties, body })
    }
}

struct Sender {
    broker: Broker,
    peer: Arc<Peer>,
    /// With how many messages it has sent.
    link: Option<(Link, u64)>,
}

/// What the broker has said of one batch.
#[derive(Default)]
struct Confirms {
    waiting: BTreeSet<u64>,
    refused: bool,
    /// There is no such queue.
    returned: bool,
}

impl Sender {
    async fn run(mut self, mut jobs: Jobs<Message>) {
        let mut batch = Vec::new();
        while jobs.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
            // One queue at a time, so that one which refuses takes no other's messages with it.
            while let Some(queue) = batch.first().map(|job| job.work.queue.clone()) {
                let mut bytes = 0;
                let fits = |job: &mut Job<Message>| {
                    let fits = job.work.queue == queue && bytes < BATCH_BYTES;
                    bytes += if fits { job.work.body.len() } else { 0 };
                    fits
                };
                let part: Vec<_> = batch.extract_if(.., fits).collect();
                let outcome = self.until_answered(&queue, &part).await;
                part.into_iter().for_each(|job| _ = job.done.send(outcome.clone()));
            }
        }
    }

    async fn until_answered(&mut self, queue: &str, batch: &[Job<Message>]) -> Result<(), Fault> {
        let mut failures = 0;
        loop {
            let was_open = self.link.is_some();
            let outcome = match self.publish(queue, batch).await {
                Ok(true) => Ok(()),
                Ok(false) => Err(Fault::Failed(format!("the queue {queue:?} refused a message"))),
                Err(error) if error.is::<ChannelClosed>() => {
                    Err(Fault::Failed(format!("cannot publish to {queue:?}: {error}")))
                }
                // It may have been closed long ago, with nobody reading it.
                Err(_) if was_open => continue,
                Err(error) => Err(Fault::Outage(format!("{error:#}"))),
            };
            if let Some(outcome) = self.peer.judge(outcome, &mut failures).await {
                return outcome;
            }
        }
    }

    /// Says whether the queue took them all.
    async fn publish(&mut self, queue: &str, batch: &[Job<Message>]) -> Result<bool> {
        let (mut link, mut sent) = match self.link.take() {
            Some(open) => open,
            None => {
                let mut link = self.broker.connect(READ_SIZE).await?;
                link.request(method::CONFIRM_SELECT, |out| out.put_u8(0)).await?;
                (link, 0)
            }
        };
        let mut confirms = send(&mut link, &mut sent, batch).await?;
        if confirms.returned {
            link.request(method::QUEUE_DECLARE, |out| {
                out.put_u16(0);
                out.put_short(queue);
                out.put_u8(DURABLE);
                out.put_nested(|_| {});
            })
            .await?;
            confirms = send(&mut link, &mut sent, batch).await?;
        }
        self.link = Some((link, sent));
        Ok(!confirms.refused && !confirms.returned)
    }
}

async fn send(link: &mut Link, sent: &mut u64, batch: &[Job<Message>]) -> Result<Confirms> {
    let (socket, mut confirms) = (&mut link.socket, Confirms::default());
    for Job { work: Message { queue, properties, body }, .. } in batch {
        put_method(&mut socket.output, CHANNEL, method::BASIC_PUBLISH, |out| {
            out.put_u16(0);
            out.put_short("");
            out.put_short(queue);
            out.put_u8(MANDATORY);
        });
        put_content_header(&mut socket.output, CHANNEL, body.len(), properties);
        put_body(&mut socket.output, CHANNEL, body, link.frame_max);
        *sent += 1;
        confirms.waiting.insert(*sent);
    }
    let exchange = async {
        socket.send().await?;
        while !confirms.waiting.is_empty() {
            let Some(frame) = Frame::parse(&socket.input, FRAME_MAX)? else {
                socket.receive().await?;
                continue;
            };
            if let Some((id, arguments)) = method_in(frame)? {
                confirms.note(id, arguments)?;
            }
            socket.discard(frame.size());
        }
        Ok(confirms)
    };
    tokio::time::timeout(CONFIRM_TIMEOUT, exchange).await.context("it has confirmed nothing")?
}

impl Confirms {
    fn note(&mut self, id: u32, mut arguments: Reader<'_>) -> Result<()> {
        match id {
            method::BASIC_ACK | method::BASIC_NACK => {
                let (tag, [multiple]) = (arguments.u64()?, arguments.flags()?);
                self.waiting.retain(|&other| other != tag && !(multiple && other < tag));
                self.refused |= id == method::BASIC_NACK;
            }
            method::BASIC_RETURN => self.returned = true,
            _ => return Err(unexpected(id, arguments)),
        }
        Ok(())
    }
}
