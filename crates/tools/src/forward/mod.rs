//! `weir forward` and `nsq_to_nsq`. A message is finished only after its copy is confirmed.

mod filter;
mod loops;

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use weirmq_client::{Consumer, Message, Producer, ProducerOptions};

use self::filter::{Dropped, Filter};
use crate::flags::{self, Link};
use crate::pool::{Mode, Pool, Spread};
use crate::process::stop_on_signal;
use crate::source::Source;

/// How long a destination gets before another is tried, or before a stopping tool gives up on it.
const PATIENCE: Duration = Duration::from_secs(2);

/// Copy a topic's messages to another topic or broker
#[derive(Debug, clap::Args)]
#[command(mut_arg("channel", |arg| arg.default_value("forward")))]
pub struct Forward {
    /// The TCP address to publish to; may be repeated
    #[arg(long, visible_alias = "to", value_name = "ADDRESS", default_value = flags::LOCAL_TCP)]
    destination_nsqd_tcp_address: Vec<String>,
    /// The topic to publish to [default: the one read]
    #[arg(long, visible_alias = "to-topic", value_name = "TOPIC", value_parser = flags::name)]
    destination_topic: Option<String>,
    /// An option for the destinations, such as tls_v1 or auth_secret,SECRET; may be repeated
    #[arg(long, value_name = "KEY,VALUE")]
    producer_opt: Vec<String>,
    #[command(flatten)]
    spread: Spread,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: Filter,
}

struct Destinations {
    producers: Vec<Producer>,
    pool: Pool,
}

struct Parcel {
    message: Message,
    body: Bytes,
    /// How many destinations have confirmed it.
    copies: usize,
}

impl Forward {
    pub async fn run(self) -> anyhow::Result<()> {
        let (source, addresses) = (&self.source, &self.destination_nsqd_tcp_address);
        let topics = source.topics();
        let same_topic = self.destination_topic.as_deref().is_none_or(|to| topics.contains(&to));
        if same_topic && source.lookupd_http_address.is_empty() {
            for node in &source.nsqd_tcp_address {
                loops::refuse(node, addresses).await?;
            }
        }

        // The source's secret is not for the destinations, so none of its flags carry over.
        let mut options = ProducerOptions {
            connect: Link::default().options(),
            // With nowhere else to go, waiting is quicker than requeueing.
            publish_timeout: (addresses.len() > 1).then_some(PATIENCE),
            ..ProducerOptions::default()
        };
        options.apply(&self.producer_opt)?;
        let connect = |address| Producer::with_options(address, options.clone());
        let destinations = Destinations {
            producers: addresses.iter().map(connect).collect::<Result<_, _>>()?,
            pool: Pool::new(&self.spread, addresses.iter().cloned()),
        };

        let reader = source.reader("forward", &stop_on_signal()?)?;
        let window = reader.options.max_in_flight.max(1);
        let forward = async |consumer: &Consumer, batch: &mut Vec<Message>| {
            let give_up = async {
                reader.stop.cancelled().await;
                tokio::time::sleep(PATIENCE).await;
            };
            tokio::select! {
                outcome = self.forward(consumer, batch, &destinations, window) => outcome,
                () = give_up => Ok(()),
            }
        };
        reader.read_all(&topics, forward).await
    }

    async fn forward(
        &self,
        consumer: &Consumer,
        batch: &mut Vec<Message>,
        to: &Destinations,
        window: usize,
    ) -> anyhow::Result<()> {
        let topic = self.destination_topic.as_deref().unwrap_or(consumer.topic());
        let malformed = Cell::new(0u64);
        let pack = |message: Message| match self.filter.apply(message.body()) {
            Ok(body) => Some(Parcel { message, body, copies: 0 }),
            Err(why) => {
                if why == Dropped::NotAnObject {
                    malformed.set(malformed.get() + 1);
                    let count = malformed.get();
                    if 10u64.pow(count.ilog10()) == count {
                        let from = consumer.topic();
                        tracing::warn!("not JSON objects, so dropped from {from}: {count} so far");
                    }
                }
                message.finish();
                None
            }
        };
        let (mut sending, mut in_hand) = (FuturesUnordered::new(), 0);
        // A lookupd may list a destination at any time, so each new node is checked.
        let mut checked = Vec::new();
        loop {
            tokio::select! {
                // While a destination is down, messages time out and others take their places.
                // Left with the consumer, those make it ask for no more.
                count = consumer.recv_many(batch, usize::MAX), if in_hand < window => {
                    if count == 0 {
                        break;
                    }
                    for node in batch.iter().map(Message::node) {
                        if topic == consumer.topic() && !checked.iter().any(|known| known == node) {
                            loops::refuse(node, &self.destination_nsqd_tcp_address).await?;
                            checked.push(node.to_owned());
                        }
                    }
                    // Even one large batch is shared out.
                    let share = count.div_ceil(to.producers.len());
                    while !batch.is_empty() {
                        let share = batch.drain(..share.min(batch.len()));
                        let parcels: Vec<_> = share.filter_map(pack).collect();
                        let count = parcels.len();
                        in_hand += count;
                        sending.push(to.send(topic, parcels).map(move |()| count));
                    }
                }
                Some(count) = sending.next() => in_hand -= count,
            }
        }
        sending.count().await;
        Ok(())
    }
}

impl Destinations {
    async fn send(&self, topic: &str, mut parcels: Vec<Parcel>) {
        if parcels.is_empty() {
            return;
        }
        let needed = if self.pool.mode == Mode::All { self.producers.len() } else { 1 };
        for index in self.pool.order(Instant::now()) {
            let began = Instant::now();
            let mut receipts = Vec::with_capacity(parcels.len());
            for parcel in &parcels {
                receipts.push(self.producers[index].submit(topic, &parcel.body).await);
            }
            let mut failure = None;
            for (parcel, receipt) in parcels.iter_mut().zip(receipts) {
                match async { receipt?.await }.await {
                    Ok(()) => parcel.copies += 1,
                    Err(error) => failure = Some(error),
                }
            }
            match failure {
                None => self.pool.succeeded(index, parcels.len(), began, Instant::now()),
                Some(error) => self.pool.failed(index, error, began, Instant::now()),
            }
            parcels.extract_if(.., |p| p.copies == needed).for_each(|p| p.message.finish());
            if parcels.is_empty() {
                return;
            }
        }
        parcels.into_iter().for_each(|parcel| parcel.message.fail());
    }
}
