//! `weir tail` and `nsq_tail`.

use std::cell::Cell;

use anyhow::anyhow;
use weirmq_client::{Consumer, Error, Message};

use crate::flags;
use crate::process::{self, stop_on_signal};
use crate::source::Source;

/// Print a topic's messages, without taking them from anyone
#[derive(Debug, clap::Args)]
#[command(mut_arg("channel", |arg| arg.help("Consume this channel, in place of watching")))]
pub struct Tail {
    /// Stop after this many messages; 0 is no limit
    #[arg(short = 'n', long, alias = "n", value_name = "N", default_value_t = 0)]
    count: usize,
    /// Start each line with "TOPIC | "
    #[arg(long)]
    print_topic: bool,
    #[command(flatten)]
    source: Source,
    #[arg(skip)]
    like_nsq: bool,
}

impl Tail {
    /// `nsq_tail` reads through an ordinary ephemeral channel, and counts each topic apart.
    pub(crate) fn like_nsq(self) -> Self {
        Self { like_nsq: true, ..self }
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let channel = match self.like_nsq {
            true => format!("tail{:06}#ephemeral", fastrand::u32(..1_000_000)),
            false => format!("watch-{:016x}#ephemeral", fastrand::u64(..)),
        };
        let mut reader = self.source.reader(&channel, &stop_on_signal()?)?;
        reader.options.require_watchers = !self.like_nsq && self.source.channel.is_none();
        let limit = flags::limit(self.count);
        reader.options.max_in_flight = reader.options.max_in_flight.min(limit);
        let shared = Cell::new(limit);
        let print = async |consumer: &Consumer, batch: &mut Vec<Message>| {
            let own = Cell::new(limit);
            self.print(consumer, batch, if self.like_nsq { &own } else { &shared }).await
        };
        reader.read_all(&self.source.topics(), print).await.map_err(|error| {
            match error.downcast_ref() {
                Some(Error::NoWatchers { .. }) => {
                    anyhow!("{error}; to accept that, give --channel 'tail#ephemeral'")
                }
                _ => error,
            }
        })
    }

    async fn print(
        &self,
        consumer: &Consumer,
        batch: &mut Vec<Message>,
        wanted: &Cell<usize>,
    ) -> anyhow::Result<()> {
        let prefix = if self.print_topic { format!("{} | ", consumer.topic()) } else { "".into() };
        while wanted.get() > 0 && consumer.recv_many(batch, usize::MAX).await > 0 {
            let count = batch.len().min(wanted.get());
            wanted.set(wanted.get() - count);
            if wanted.get() == 0 {
                consumer.stop();
            }
            let mut text = Vec::new();
            for message in &batch[..count] {
                text.extend_from_slice(prefix.as_bytes());
                text.extend_from_slice(message.body());
                text.push(b'\n');
            }
            if process::print(text).await?.is_break() {
                break;
            }
            batch.drain(..count).for_each(Message::finish);
        }
        Ok(())
    }
}
