//! `weir pub` and `to_nsq`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::{Bytes, BytesMut};
use clap::builder::{OsStringValueParser, TypedValueParser};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use weirmq_client::{Producer, ProducerOptions, Receipt};

use crate::flags::{self, Link};
use crate::process::stop_on_signal;

const READ_SIZE: usize = 256 << 10;
/// Reads that may wait while the previous ones are being confirmed.
const READ_AHEAD: usize = 16;
const MAX_RECORD: usize = 256 << 20;
/// How far a throttled publisher may catch up in a burst. Timers are not exact.
const SLACK: Duration = Duration::from_millis(10);

/// Publish the given messages, or each line of stdin
#[derive(Debug, clap::Args)]
pub struct Publish {
    /// The topic to publish to
    #[arg(value_name = "TOPIC", value_parser = flags::name)]
    #[arg(required_unless_present = "topic", conflicts_with = "topic")]
    topic_word: Option<String>,
    /// The messages; without any, they are read from stdin
    #[arg(value_name = "MESSAGE", allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["delimiter", "null", "whole"])]
    words: Vec<OsString>,
    /// The topic, as a flag
    #[arg(long, value_parser = flags::name)]
    topic: Option<String>,
    /// The byte that ends each message on stdin [default: newline]
    #[arg(long, value_name = "BYTE", value_parser = OsStringValueParser::new().try_map(one_byte))]
    delimiter: Option<u8>,
    /// End each message on stdin with a zero byte
    #[arg(long, conflicts_with = "delimiter")]
    null: bool,
    /// Publish all of stdin as one message
    #[arg(long, conflicts_with_all = ["delimiter", "null"])]
    whole: bool,
    /// Messages a second; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    rate: u32,
    /// Have the broker hold each message back for this long
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    #[arg(value_parser = weirmq_wire::duration::parse)]
    delay: Duration,
    /// How long to keep trying a node that does not confirm
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = flags::positive_duration)]
    timeout: Duration,
    /// A node's TCP address; if repeated, every node gets every message
    #[arg(long, visible_alias = "address", value_name = "ADDRESS", help_heading = "Connection")]
    #[arg(default_value = flags::LOCAL_TCP)]
    nsqd_tcp_address: Vec<String>,
    /// A producer option, such as dial_timeout,2s; may be repeated
    #[arg(long, value_name = "KEY,VALUE", help_heading = "Connection")]
    producer_opt: Vec<String>,
    #[command(flatten)]
    link: Link,
}

fn one_byte(text: OsString) -> Result<u8, &'static str> {
    match text.as_encoded_bytes() {
        &[byte] => Ok(byte),
        _ => Err("it must be a single byte"),
    }
}

impl Publish {
    pub async fn run(mut self) -> anyhow::Result<()> {
        let topic = self.topic.or(self.topic_word).context("name a topic")?;
        let mut options = ProducerOptions {
            connect: self.link.options(),
            publish_timeout: Some(self.timeout),
            confirm_timeout: self.timeout,
            ..ProducerOptions::default()
        };
        options.apply(&self.producer_opt)?;
        self.nsqd_tcp_address.sort_unstable();
        self.nsqd_tcp_address.dedup();
        let connect = |address| Producer::with_options(address, options.clone());
        let mut sender = Sender {
            producers: self.nsqd_tcp_address.iter().map(connect).collect::<Result<_, _>>()?,
            topic,
            delay: self.delay,
            pace: (self.rate > 0).then(|| (Instant::now(), Duration::from_secs(1) / self.rate)),
            stop: stop_on_signal()?,
            receipts: Vec::new(),
            confirmed: 0,
        };

        if self.words.is_empty() {
            let delimiter = if self.null { 0 } else { self.delimiter.unwrap_or(b'\n') };
            return sender.send_stdin((!self.whole).then_some(delimiter)).await;
        }
        anyhow::ensure!(!self.words.iter().any(|w| w.is_empty()), "a message cannot be empty");
        sender.send(self.words.iter().map(|word| word.as_encoded_bytes())).await
    }
}

struct Sender {
    producers: Vec<Producer>,
    topic: String,
    delay: Duration,
    /// When the next message may go, and the gap between messages.
    pace: Option<(Instant, Duration)>,
    stop: CancellationToken,
    /// For each unconfirmed message, one for each producer.
    receipts: Vec<Receipt>,
    confirmed: usize,
}

impl Sender {
    async fn send_stdin(&mut self, delimiter: Option<u8>) -> anyhow::Result<()> {
        let (input, mut reads) = mpsc::channel(READ_AHEAD);
        // Not one of the runtime's threads, which it would wait for at exit.
        std::thread::Builder::new().spawn(move || {
            read_records(io::stdin().lock(), delimiter, |chunk| input.blocking_send(chunk).is_ok())
        })?;
        let mut round = Vec::new();
        loop {
            tokio::select! {
                biased;
                // What has been read is still sent, unless a rate would make that slow.
                () = self.stop.cancelled(), if !reads.is_closed() => reads.close(),
                count = reads.recv_many(&mut round, READ_AHEAD) => if count == 0 {
                    return Ok(());
                }
            }
            self.send(round.iter().flatten().flat_map(|chunk| records(chunk, delimiter))).await?;
            round
                .drain(..)
                .try_for_each(|read| read.map(drop))
                .with_context(|| format!("cannot read stdin after {} messages", self.confirmed))?;
        }
    }

    /// Returns once all are confirmed.
    async fn send(&mut self, messages: impl Iterator<Item = &[u8]>) -> anyhow::Result<()> {
        for body in messages {
            if let Some((due, gap)) = self.pace {
                let now = Instant::now();
                if now < due {
                    self.confirm().await?;
                    self.stop.run_until_cancelled(sleep_until(due)).await;
                }
                if self.stop.is_cancelled() {
                    break;
                }
                let behind = now.saturating_duration_since(due).saturating_sub(SLACK);
                self.pace = Some((due + behind + gap, gap));
            }
            for producer in &self.producers {
                self.receipts.push(producer.submit_delayed(&self.topic, body, self.delay).await?);
            }
        }
        self.confirm().await
    }

    async fn confirm(&mut self) -> anyhow::Result<()> {
        let nodes = self.producers.len();
        let sent = self.confirmed + self.receipts.len() / nodes;
        let (mut first, mut failed, mut last) = (None, 0, 0);
        for (index, receipt) in self.receipts.drain(..).enumerate() {
            if let Err(error) = receipt.await {
                let number = self.confirmed + index / nodes + 1;
                failed += usize::from(std::mem::replace(&mut last, number) != number);
                first.get_or_insert((number, error));
            }
        }
        self.confirmed = sent - failed;
        let Some((number, error)) = first else { return Ok(()) };
        let confirmed = self.confirmed;
        Err(anyhow!("message {number}: {error} ({confirmed} of the {sent} sent were confirmed)"))
    }
}

/// Hands over the input in chunks that end where a record does, until `take` says no more.
fn read_records(
    mut input: impl Read,
    delimiter: Option<u8>,
    mut take: impl FnMut(io::Result<Bytes>) -> bool,
) {
    let (mut pending, mut block) = (BytesMut::new(), vec![0; READ_SIZE]);
    let last = loop {
        let read = match input.read(&mut block) {
            Ok(0) => break Ok(pending.freeze()),
            Ok(len) => &block[..len],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => break Err(error),
        };
        pending.extend_from_slice(read);
        if let Some(end) = delimiter.and_then(|byte| memchr::memrchr(byte, read)) {
            if !take(Ok(pending.split_to(pending.len() - read.len() + end + 1).freeze())) {
                return;
            }
        } else if pending.len() > MAX_RECORD {
            break Err(io::Error::other("the next is longer than 256 MiB"));
        }
    };
    take(last);
}

/// The non-empty records of a chunk, the last of which needs no delimiter.
fn records(chunk: &[u8], delimiter: Option<u8>) -> impl Iterator<Item = &[u8]> {
    let ends = delimiter.into_iter().flat_map(|byte| memchr::memchr_iter(byte, chunk));
    let mut start = 0;
    ends.chain([chunk.len()])
        .map(move |end| &chunk[std::mem::replace(&mut start, end + 1)..end])
        .filter(|record| !record.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_whole_wherever_reads_end() {
        let input = b"tea\n\nrice\r\nlast";
        for cut in 0..=input.len() {
            let mut seen = Vec::new();
            read_records(input[..cut].chain(&input[cut..]), Some(b'\n'), |chunk| {
                seen.extend(records(&chunk.unwrap(), Some(b'\n')).map(<[u8]>::to_vec));
                true
            });
            assert_eq!(seen, [&b"tea"[..], b"rice\r", b"last"]);
        }
    }
}
