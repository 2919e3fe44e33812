//! The AMQP shapes. Every run declares and binds queues of its own, and deletes them at the end.
//! `amqp-topology` times that, and the others send messages in between.

mod consumer;
mod layout;
mod publisher;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::{BufMut, BytesMut};
use futures_util::future::{join_all, try_join_all};
use tokio::task::LocalSet;
use tokio_util::sync::CancellationToken;
use weirmq_wire::amqp::{Put, Value, method};

use self::consumer::Consumer;
use self::layout::Layout;
use self::publisher::Publisher;
use super::report::{Phase, Rates, Report, TopologyReport};
use super::run::Run;
use super::shape::{AmqpLoad, Load};
pub use crate::amqp_link::Broker;
use crate::amqp_link::Link;
use crate::process;

/// The flag, in both kinds of declare.
const DURABLE: u8 = 2;
/// The most connections that set up and clear away a run of messages.
const CREW: usize = 16;

pub async fn measure(
    load: Load,
    amqp: AmqpLoad,
    broker: Broker,
    patience: Duration,
) -> anyhow::Result<Report> {
    let layout = Layout::new(load.shape, &amqp);
    let drive = async {
        let run = Run::new(load.clone());
        let heads = publisher::heads(&layout, load.size);
        let (mut publishers, mut consumers) = (Vec::new(), Vec::new());
        for queue in (0..amqp.queues).flat_map(|queue| std::iter::repeat_n(queue, load.consumers)) {
            consumers.push(Consumer::connect(&broker, &layout, &load, queue).await?);
        }
        for _ in 0..load.publishers {
            let (run, heads) = (run.clone(), heads.clone());
            publishers.push(Publisher::connect(&broker, run, heads, amqp.window).await?);
        }
        let end_to_end = run.timed("running", publishers, consumers, patience).await?;
        Ok(Report::new(
            load.clone(),
            &run.ledger.borrow(),
            Rates { end_to_end, ..Rates::default() },
        ))
    };
    let crew = layout.bindings.len().clamp(1, CREW);
    // The set owns the connections, so they end before the queues are deleted.
    let drive = async { LocalSet::new().run_until(drive).await };
    Ok(within(&broker, &layout, &amqp, crew, drive).await?.0)
}

pub async fn topology(
    load: Load,
    amqp: AmqpLoad,
    broker: Broker,
) -> anyhow::Result<TopologyReport> {
    let (layout, connections) = (Layout::new(load.shape, &amqp), load.publishers);
    let ((), times) = within(&broker, &layout, &amqp, connections, async { Ok(()) }).await?;
    let AmqpLoad { queues, queue_type, .. } = amqp;
    let [declare, bind, delete] = times.map(|time| Phase::new(queues, time));
    Ok(TopologyReport { shape: load.shape, connections, queues, queue_type, declare, bind, delete })
}

/// Does `work` between making the layout and removing it. Also returns how long declaring, binding
/// and deleting took.
async fn within<T>(
    broker: &Broker,
    layout: &Layout,
    load: &AmqpLoad,
    connections: usize,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<(T, [Duration; 3])> {
    let stop = process::stop_on_signal()?;
    let crew = stop.run_until_cancelled(Crew::connect(broker, connections, stop.clone())).await;
    let mut crew = crew.context("interrupted")??;
    let declared = Cell::new(0);
    let outcome = async {
        if let Some(kind) = layout.exchange_type {
            crew.each(method::EXCHANGE_DECLARE, [kind], |out, kind| {
                out.put_short(&layout.name);
                out.put_short(kind);
                out.put_u8(DURABLE);
                out.put_nested(|_| {});
            })
            .await?;
        }
        let declare = crew.each(method::QUEUE_DECLARE, &layout.queues, |out, queue| {
            declared.set(declared.get() + 1);
            out.put_short(queue);
            out.put_u8(DURABLE);
            out.put_nested(|out| {
                out.put_entry("x-queue-type", Value::text(load.queue_type.name()))
            });
        });
        let declare = declare.await?;
        let bind = crew.each(method::QUEUE_BIND, &layout.bindings, |out, binding| {
            out.put_short(&layout.queues[binding.queue]);
            out.put_short(&layout.name);
            out.put_short(&binding.key);
            out.put_u8(0);
            out.put_nested(|_| {});
        });
        let bind = bind.await?;
        crew.close().await?;
        anyhow::Ok((stop.run_until_cancelled(work).await.context("interrupted")??, declare, bind))
    };
    let outcome = outcome.await;

    let removal = async {
        // New connections, since a refusal ends a channel.
        let mut crew = Crew::connect(broker, connections, CancellationToken::new()).await?;
        let delete = |out: &mut BytesMut, name: &String| {
            out.put_short(name);
            out.put_u8(0);
        };
        let queues = &layout.queues[..declared.get()];
        let time = crew.each(method::QUEUE_DELETE, queues, delete).await?;
        let exchange = layout.exchange_type.map(|_| &layout.name);
        crew.each(method::EXCHANGE_DELETE, exchange, delete).await?;
        crew.close().await.map(|()| time)
    };
    let removal = removal.await.with_context(|| format!("{}* is left behind", layout.name));
    if let (Err(_), Err(error)) = (&outcome, &removal) {
        tracing::warn!("{error:#}");
    }
    let (result, declare, bind) = outcome?;
    Ok((result, [declare, bind, removal?]))
}

/// Connections that share a list of requests. Each waits for an answer before it asks again.
struct Crew {
    links: Vec<Link>,
    stop: CancellationToken,
}

impl Crew {
    async fn connect(
        broker: &Broker,
        count: usize,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        let mut links = Vec::new();
        for _ in 0..count {
            links.push(broker.connect(16 << 10).await?);
        }
        Ok(Self { links, stop })
    }

    /// Makes one request for each item, and returns how long they took.
    async fn each<T>(
        &mut self,
        id: u32,
        items: impl IntoIterator<Item = T>,
        arguments: impl Fn(&mut BytesMut, T),
    ) -> anyhow::Result<Duration> {
        let (items, began) = (RefCell::new(items.into_iter()), Instant::now());
        let next = || items.borrow_mut().next();
        let work = async |link: &mut Link| {
            while let Some(item) = next() {
                ensure!(!self.stop.is_cancelled(), "interrupted");
                link.request(id, |out| {
                    out.put_u16(0);
                    arguments(out, item);
                })
                .await?;
            }
            Ok(())
        };
        // Every answer is awaited, or a late declare could outlive the clearing away.
        let outcomes = join_all(self.links.iter_mut().map(work)).await;
        outcomes.into_iter().collect::<anyhow::Result<()>>().map(|()| began.elapsed())
    }

    async fn close(&mut self) -> anyhow::Result<()> {
        try_join_all(self.links.iter_mut().map(Link::close)).await.map(drop)
    }
}
