//! `weir listen` and `weir replay`.

use futures_util::FutureExt;
use serde_json::json;
use weirmq_client::kubemq::{Event, EventSubscription, Start};

use super::Broker;
use super::output::{Output, time};
use crate::flags;
use crate::process::{print, stop_on_signal};

/// How much text to gather for one write.
const WRITE_SIZE: usize = 64 << 10;

/// Print events as they are sent
#[derive(Debug, clap::Args)]
pub struct Listen {
    /// The channel; `*` stands for one token and a final `>` for the rest
    channel: String,
    #[command(flatten)]
    reader: Reader,
}

/// Print a store's events from some position, and then new ones
#[derive(Debug, clap::Args)]
pub struct Replay {
    /// The store's name
    store: String,
    /// first, last, new, a sequence such as 42, a time such as 2030-01-31T12:00Z, or an age such as 10m
    #[arg(long, value_name = "POSITION", default_value = "first", value_parser = start)]
    from: Start,
    #[command(flatten)]
    reader: Reader,
}

#[derive(Debug, clap::Args)]
struct Reader {
    /// Share the events with the other members of this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Stop after this many events; 0 is no limit
    #[arg(short = 'n', long, value_name = "N", default_value_t = 0)]
    count: usize,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    broker: Broker,
}

fn start(text: &str) -> Result<Start, &'static str> {
    let sequence = || text.parse().ok().filter(|&n| n > 0).map(Start::Sequence);
    let time = || text.parse::<jiff::Timestamp>().ok().map(|time| Start::Time(time.into()));
    match text {
        "first" => Ok(Start::First),
        "last" => Ok(Start::Last),
        "new" => Ok(Start::New),
        _ => {
            sequence().or_else(time).or(flags::positive_duration(text).ok().map(Start::Ago)).ok_or(
                "it must be first, last, new, a sequence from 1, a time with its offset, or an age",
            )
        }
    }
}

impl Listen {
    pub async fn run(self) -> anyhow::Result<()> {
        let events = self.reader.broker.client()?.events(&self.channel);
        let subscribe = async {
            let subscription = events.join(self.reader.group.as_deref().unwrap_or_default()).await;
            subscription.inspect(|_| tracing::info!("listening to {}", self.channel))
        };
        self.reader.print(subscribe).await
    }
}

impl Replay {
    pub async fn run(self) -> anyhow::Result<()> {
        let store = self.reader.broker.client()?.store(&self.store);
        match &self.reader.group {
            Some(group) => self.reader.print(store.join(group, self.from)).await,
            None => self.reader.print(store.subscribe(self.from)).await,
        }
    }
}

impl Reader {
    async fn print(
        &self,
        subscribe: impl Future<Output = weirmq_client::Result<EventSubscription>>,
    ) -> anyhow::Result<()> {
        let stop = stop_on_signal()?;
        let Some(events) = stop.run_until_cancelled(subscribe).await else { return Ok(()) };
        let mut events = events?;
        let mut wanted = flags::limit(self.count);
        while wanted > 0
            && let Some(first) = stop.run_until_cancelled(events.next()).await
        {
            let (mut text, mut next) = (Vec::new(), Some(first));
            while let Some(Ok(event)) = &next {
                self.output.put(&mut text, event, || details(event));
                wanted -= 1;
                let more = wanted > 0 && text.len() < WRITE_SIZE;
                next = more.then(|| events.next().now_or_never()).flatten();
            }
            if print(text).await?.is_break() {
                break;
            }
            next.transpose()?;
        }
        Ok(())
    }
}

fn details(event: &Event) -> serde_json::Value {
    match event.sequence {
        0 => json!({ "channel": event.channel }),
        n => json!({ "channel": event.channel, "sequence": n, "time": time(event.stored_at) }),
    }
}
