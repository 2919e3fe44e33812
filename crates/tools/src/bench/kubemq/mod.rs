//! The KubeMQ shapes. Publishers are calls on one connection, as in an application that uses an
//! SDK, and each consumer has a connection of its own.

mod events;
mod protobuf;
mod queue;
mod requests;

use std::rc::Rc;

use anyhow::{Context, bail};
use bytes::{BufMut, BytesMut};
use prost::Message;
use tokio::task::LocalSet;
use weirmq_client::kubemq::Options;
use weirmq_client::kubemq::grpc::{Connection, GRACE, Receiver, framed};
use weirmq_wire::kubemq::subscribe::SubscribeType;
use weirmq_wire::kubemq::{INTERNAL_CHANNEL, Request, Response, Subscribe, request::RequestType};

use super::report::{Rates, Report};
use super::run::{Batch, Run};
use super::shape::{Load, Shape};
use crate::process;

const CLIENT_ID: &str = "bench";

/// The broker, and the channel on it that is this run's alone.
struct Target {
    options: Options,
    channel: String,
    /// For the publishers.
    connection: Connection,
}

pub async fn measure(load: Load, options: Options, fill_only: bool) -> anyhow::Result<Report> {
    let stop = process::stop_on_signal()?;
    let connection = stop.run_until_cancelled(Connection::open(&options)).await;
    let connection = connection.context("interrupted")??;
    let channel = format!("weir-bench-{:016x}", fastrand::u64(..));
    let target = Target { options, channel, connection };
    let run = Run::new(load.clone());
    let drive = async {
        match load.shape {
            Shape::KubemqQueue => queue::drive(&run, &target).await,
            Shape::KubemqStore => events::drive_store(&run, &target, fill_only).await,
            Shape::KubemqEvents => events::drive_live(&run, &target).await,
            _ => requests::drive(&run, &target).await,
        }
    };
    let rates: Option<anyhow::Result<Rates>> =
        stop.run_until_cancelled(LocalSet::new().run_until(drive)).await;
    if load.shape == Shape::KubemqQueue {
        // Let the calls close in good order before this process ends.
        tokio::time::sleep(GRACE).await;
    }
    let keep = fill_only && matches!(rates, Some(Ok(_)));
    let stored = match load.shape {
        Shape::KubemqQueue => Some("queues"),
        Shape::KubemqStore => Some("events_store"),
        _ => None,
    };
    if let Some(kind) = stored.filter(|_| !keep)
        && let Err(error) = target.delete(kind).await
    {
        tracing::warn!("{} is left behind: {error:#}", target.channel);
    }
    let mut report = Report::new(load, &run.ledger.borrow(), rates.context("interrupted")??);
    if keep {
        report.keep(vec![target.channel]);
    }
    Ok(report)
}

impl Target {
    async fn connect(&self) -> anyhow::Result<Connection> {
        Ok(Connection::open(&self.options).await?)
    }

    /// Several consumers share the messages as a group.
    fn subscription(&self, kind: SubscribeType, load: &Load, index: usize) -> Subscribe {
        Subscribe {
            subscribe_type_data: kind.into(),
            // KubeMQ allows each id one subscription to a store, in all.
            client_id: format!("{}-{index}", self.channel),
            channel: self.channel.clone(),
            group: if load.consumers > 1 { CLIENT_ID.into() } else { String::new() },
            ..Subscribe::default()
        }
    }

    /// Subscribes every consumer, and waits until they all are in place.
    async fn subscribe(
        &self,
        method: &str,
        kind: SubscribeType,
        load: &Load,
    ) -> anyhow::Result<Vec<(Connection, Receiver)>> {
        let one = async |index| {
            let connection = self.connect().await?;
            let mut input =
                connection.ask(method, framed(&self.subscription(kind, load, index)))?;
            input.subscribed().await?;
            anyhow::Ok((connection, input))
        };
        futures_util::future::try_join_all((0..load.consumers).map(one)).await
    }

    async fn delete(&self, kind: &str) -> anyhow::Result<()> {
        let tags = [("channel_type", kind), ("channel", &self.channel), ("client_id", CLIENT_ID)];
        let request = Request {
            request_type_data: RequestType::Query.into(),
            client_id: CLIENT_ID.into(),
            channel: INTERNAL_CHANNEL.into(),
            metadata: "delete-channel".into(),
            timeout: 1000,
            tags: tags.map(|(name, value)| (name.into(), value.into())).into(),
            ..Request::default()
        };
        let reply = self.connection.unary::<Response>("SendRequest", &request);
        match tokio::time::timeout(self.options.timeout, reply).await? {
            Err(error) if error.number() == Some(301) => bail!("this broker deletes no channels"),
            reply => refused(reply?.error.as_bytes()),
        }
    }
}

/// Fails if `error`, a field of a reply, says anything.
#[inline]
fn refused(error: &[u8]) -> anyhow::Result<()> {
    anyhow::ensure!(error.is_empty(), "the broker answered {}", error.escape_ascii());
    Ok(())
}

/// What the messages of a run have in common, encoded once.
#[derive(Clone)]
struct Template(Rc<[u8]>);

impl Template {
    const ID_LEN: usize = 16;

    /// `body` is the number of that field. The id is field 1 in every kind of message.
    fn new(common: &impl Message, body: u32, load: &Load) -> Self {
        let mut fields = BytesMut::from(&common.encode_to_vec()[..]);
        protobuf::begin_field(&mut fields, body, load.size);
        Self(fields[..].into())
    }

    fn message_len(&self, batch: &Batch) -> usize {
        2 + Self::ID_LEN + self.0.len() + batch.size
    }

    /// Every message has an id of its own, as those of the SDKs do.
    #[inline]
    fn put(&self, out: &mut BytesMut, batch: &Batch, index: usize) {
        let sequence = batch.sequence(index);
        let mut id = [Self::ID_LEN as u8; 2 + Self::ID_LEN];
        id[0] = 1 << 3 | 2;
        for (place, letter) in id[2..].iter_mut().enumerate() {
            *letter = b'a' + (sequence >> (4 * place) & 15) as u8;
        }
        out.put_slice(&id);
        out.put_slice(&self.0);
        batch.put_body(out, index);
    }
}
