//! The named shapes of load, and the flags that override them.

use std::time::Duration;

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use serde::Serialize;

use super::body;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// 16 publishers, 100 messages a request
    Batch,
    /// As batch, into 8 channels
    Fanout,
    /// 50 publishers, 20 messages a request, over 100 topics
    Topics,
    /// 64 publishers, each waiting for one message at a time
    Single,
    /// 16 publishers, one 64 KiB message a request
    Large,
    /// One message in the whole system at a time, for latency
    Lone,
    /// Fill a channel with 4 million messages, then drain it
    Backlog,
    /// As single, through HTTP /pub
    HttpPub,
    /// As batch, through HTTP /mpub
    HttpMpub,
    /// A KubeMQ queue: sent in batches of 100, polled and acknowledged
    KubemqQueue,
    /// A KubeMQ store: a million confirmed events, then a replay from the first
    KubemqStore,
    /// KubeMQ events, streamed to a subscriber
    KubemqEvents,
    /// KubeMQ queries, from 64 callers to a responder
    KubemqRequests,
    /// An AMQP queue: 2 publishers, each holding 1,000 unconfirmed messages
    AmqpPipeline,
    /// An AMQP queue: 64 publishers, each waiting for its confirm
    AmqpSingle,
    /// An AMQP queue: messages of 64 KiB
    AmqpLarge,
    /// As amqp-pipeline, through a topic exchange with 1,000 bindings
    AmqpTopic,
    /// As amqp-pipeline, through a fanout exchange to 10 queues
    AmqpFanout,
    /// As amqp-pipeline, with messages of 16 bytes
    AmqpTiny,
    /// Declare, bind and delete 10,000 durable AMQP queues
    AmqpTopology,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum QueueType {
    Classic,
    Quorum,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Changing the shape")]
pub struct Overrides {
    /// Publishing connections
    #[arg(long, value_name = "N", value_parser = between(1, 10_000))]
    publishers: Option<usize>,
    /// Consuming connections on each channel
    #[arg(long, value_name = "N", value_parser = between(1, 10_000))]
    consumers: Option<usize>,
    /// Topics, which each publisher visits in turn
    #[arg(long, value_name = "N", value_parser = between(1, 10_000))]
    topics: Option<usize>,
    /// Channels on each topic
    #[arg(long, value_name = "N", value_parser = between(1, 10_000))]
    channels: Option<usize>,
    /// Messages in one publish
    #[arg(long, value_name = "N", value_parser = between(1, 1_000_000))]
    batch: Option<usize>,
    /// Bytes in one message
    #[arg(long, value_name = "BYTES", value_parser = between(body::HEAD as u64, MAX_REQUEST as u64))]
    size: Option<usize>,
    /// Messages that one consumer may hold unfinished
    #[arg(long, visible_alias = "prefetch", value_name = "N", value_parser = between(1, 1_000_000))]
    rdy: Option<usize>,
    /// Messages by which a topic's publishers may lead its slowest channel
    #[arg(long, value_name = "N", value_parser = between(1, 100_000_000))]
    ahead: Option<usize>,
    /// How long to publish [default: 5s]
    #[arg(long, value_parser = crate::flags::positive_duration, conflicts_with = "count")]
    duration: Option<Duration>,
    /// Publish this many messages and stop
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Offer this many messages a second, in place of as many as possible
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// With backlog, kubemq-queue or kubemq-store: consume nothing, and name what is left behind
    #[arg(long)]
    pub fill_only: bool,
    /// With kubemq-queue: delay each message by a random time between half of this and all of it
    #[arg(long, value_name = "DURATION", requires = "fill_only")]
    #[arg(value_parser = crate::flags::positive_duration)]
    delay: Option<Duration>,
    /// With an amqp shape: messages that one publisher may hold unconfirmed
    #[arg(long, value_name = "N", value_parser = between(1, 10_000))]
    window: Option<usize>,
    /// With amqp-topic, amqp-fanout or amqp-topology: how many queues
    #[arg(long, value_name = "N", value_parser = between(1, 1_000_000))]
    queues: Option<usize>,
    /// With an amqp shape: the queues' x-queue-type [default: classic]
    #[arg(long, value_name = "TYPE")]
    queue_type: Option<QueueType>,
}

fn between(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

const MAX_REQUEST: usize = 256 << 20;
/// nsqd's default `--mem-queue-size`: any further ahead, and it is its disk that is measured.
const MAX_AHEAD: usize = 10_000;
const MAX_BYTES_AHEAD: usize = 16 << 20;

/// A shape with every number settled.
#[derive(Clone, Debug, Serialize)]
pub struct Load {
    pub shape: Shape,
    pub publishers: usize,
    pub consumers: usize,
    pub topics: usize,
    pub channels: usize,
    pub batch: usize,
    pub size: usize,
    pub rdy: usize,
    /// `None` when nothing is consumed until all is published.
    pub ahead: Option<usize>,
    pub rate: Option<u64>,
    #[serde(skip)]
    pub delay: Option<Duration>,
    #[serde(skip)]
    pub length: Length,
    #[serde(flatten)]
    pub amqp: Option<AmqpLoad>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct AmqpLoad {
    pub window: usize,
    pub queues: usize,
    pub queue_type: QueueType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Time(Duration),
    Messages(u64),
}

impl Shape {
    pub fn is_http(self) -> bool {
        matches!(self, Self::HttpPub | Self::HttpMpub)
    }

    pub fn is_kubemq(self) -> bool {
        matches!(
            self,
            Self::KubemqQueue | Self::KubemqStore | Self::KubemqEvents | Self::KubemqRequests
        )
    }

    /// Settles what only an AMQP shape has, and refuses the flags that do not apply.
    fn amqp(self, given: &Overrides) -> anyhow::Result<Option<AmqpLoad>> {
        let Overrides { window, queues, queue_type, .. } = *given;
        let (usual_window, usual_queues) = match self {
            Self::AmqpPipeline | Self::AmqpTiny => (1000, None),
            Self::AmqpSingle => (1, None),
            Self::AmqpLarge => (64, None),
            Self::AmqpTopic | Self::AmqpFanout => (1000, Some(10)),
            Self::AmqpTopology => (1, Some(10_000)),
            _ => {
                let none = window.is_none() && queues.is_none() && queue_type.is_none();
                ensure!(none, "--window, --queues and --queue-type are for AMQP's shapes");
                return Ok(None);
            }
        };
        let one = given.topics.is_none() && given.channels.is_none();
        ensure!(one, "--topics and --channels are for NSQ's shapes");
        let many = usual_queues.is_some();
        ensure!(many || queues.is_none(), "--queues is for amqp-topic, -fanout and -topology");
        ensure!(given.rdy <= Some(u16::MAX.into()), "AMQP allows an --rdy of 65535 at most");
        let numbers = [given.consumers, given.batch, given.size, given.rdy, given.ahead, window];
        let pace = given.duration.is_some() || given.count.or(given.rate).is_some();
        ensure!(
            self != Self::AmqpTopology || (numbers == [None; 6] && !pace),
            "amqp-topology sends no messages: it takes --publishers, --queues and --queue-type"
        );
        let window = window.unwrap_or(usual_window);
        ensure!(given.batch <= Some(window), "--batch is more than the --window of {window}");
        Ok(Some(AmqpLoad {
            window,
            queues: queues.or(usual_queues).unwrap_or(1),
            queue_type: queue_type.unwrap_or(QueueType::Classic),
        }))
    }

    /// Refuses the flags that this shape cannot honour.
    fn check(self, given: &Overrides) -> anyhow::Result<()> {
        let fills = matches!(self, Self::Backlog | Self::KubemqQueue | Self::KubemqStore);
        ensure!(fills || !given.fill_only, "--fill-only is for a backlog, a queue or a store");
        if let Some(delay) = given.delay {
            ensure!(self == Self::KubemqQueue, "--delay is for kubemq-queue");
            ensure!(matches!(i32::try_from(delay.as_secs()), Ok(1..)), "--delay is 1s to 68 years");
        }
        let single = given.batch.is_none_or(|batch| batch == 1);
        ensure!(self != Self::HttpPub || single, "/pub takes no --batch; use http-mpub");
        ensure!(self != Self::KubemqRequests || single, "requests take no --batch");
        if self.is_kubemq() {
            let one = given.topics.is_none() && given.channels.is_none();
            ensure!(one, "--topics and --channels are for NSQ's shapes");
            ensure!(self == Self::KubemqQueue || given.rdy.is_none(), "only queues take --rdy");
        }
        Ok(())
    }

    pub fn with(self, given: &Overrides) -> anyhow::Result<Load> {
        self.check(given)?;
        let amqp = self.amqp(given)?;
        // A window is refilled a tenth at a time.
        let (step, queues) = amqp.map_or((1, 1), |amqp| (amqp.window.div_ceil(10), amqp.queues));
        let (publishers, batch, topics, channels, size, rdy) = match self {
            Self::Batch | Self::Backlog | Self::HttpMpub => (16, 100, 1, 1, 200, 2500),
            Self::Fanout => (16, 100, 1, 8, 200, 2500),
            Self::Topics => (50, 20, 100, 1, 200, 2500),
            Self::Single | Self::HttpPub => (64, 1, 1, 1, 200, 2500),
            Self::Large => (16, 1, 1, 1, 64 << 10, 64),
            Self::Lone => (1, 1, 1, 1, 200, 1),
            Self::KubemqQueue | Self::KubemqStore | Self::KubemqEvents => {
                (16, 100, 1, 1, 200, 2500)
            }
            Self::KubemqRequests => (64, 1, 1, 1, 200, 2500),
            Self::AmqpPipeline | Self::AmqpTopic => (2, step, 1, 1, 200, 2500),
            Self::AmqpSingle => (64, step, 1, 1, 200, 2500),
            Self::AmqpLarge => (2, step, 1, 1, 64 << 10, 256),
            Self::AmqpFanout => (2, step, 1, queues, 200, 1000),
            Self::AmqpTiny => (2, step, 1, 1, body::HEAD, 2500),
            Self::AmqpTopology => (64, step, 1, 1, 200, 2500),
        };
        let batch = given.batch.unwrap_or(batch);
        let size = given.size.unwrap_or(size);
        let topics = given.topics.unwrap_or(topics);
        ensure!(batch * size <= MAX_REQUEST, "--batch times --size is more than 256 MiB");
        ensure!(given.ahead.is_none_or(|ahead| ahead >= batch), "--ahead is less than --batch");
        let ahead = match self {
            _ if given.fill_only || matches!(self, Self::Backlog | Self::KubemqStore) => {
                ensure!(given.ahead.is_none(), "--ahead does not apply to a backlog");
                None
            }
            Self::Lone => given.ahead.or(Some(batch)),
            _ => {
                // Never so tight that a consumer's share cannot fill a broker's output buffer.
                let by_bytes = (MAX_BYTES_AHEAD / topics).max(1 << 20) / size;
                given.ahead.or(Some(by_bytes.min(MAX_AHEAD).max(2 * batch)))
            }
        };
        Ok(Load {
            shape: self,
            publishers: given.publishers.unwrap_or(publishers),
            consumers: given.consumers.unwrap_or(1),
            topics,
            channels: given.channels.unwrap_or(channels),
            batch,
            size,
            rdy: given.rdy.unwrap_or(rdy),
            ahead,
            rate: given.rate,
            delay: given.delay,
            amqp,
            length: match (given.count, given.duration) {
                (Some(count), _) => Length::Messages(count),
                (None, Some(duration)) => Length::Time(duration),
                (None, None) if self == Self::Backlog => Length::Messages(4_000_000),
                (None, None) if ahead.is_none() => Length::Messages(1_000_000),
                (None, None) => Length::Time(Duration::from_secs(5)),
            },
        })
    }
}
