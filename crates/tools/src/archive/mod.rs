//! `weir archive` and `nsq_to_file`. A message is finished only after its line is synced.

mod files;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use regex::Regex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tracing::Level;
use weirmq_client::{Consumer, Discovery, Lookupd, Message};
use weirmq_wire::nsq::is_valid_name;

use self::files::{Files, Layout};
use crate::Logging;
use crate::flags::{self, HttpTimeouts};
use crate::process::stop_on_signal;
use crate::source::{Reader, Source};

/// Write a topic's messages to files, one on each line
#[derive(Debug, clap::Args)]
#[command(mut_arg("channel", |arg| arg.default_value("archive")))]
pub struct Archive {
    /// Read every topic that the lookupds list and that matches this
    #[arg(long, value_name = "REGEX")]
    topic_pattern: Option<Regex>,
    /// How often to look for such topics
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    #[arg(value_parser = flags::positive_duration)]
    topic_refresh: Duration,
    #[command(flatten)]
    timeouts: HttpTimeouts,
    /// debug, info, warn, error or fatal
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = log_level)]
    log_level: Level,
    /// Text to start each log line with
    #[arg(long, value_name = "TEXT", default_value = "")]
    log_prefix: String,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    layout: Layout,
}

fn log_level(text: &str) -> Result<Level, &'static str> {
    let text = if text.eq_ignore_ascii_case("fatal") { "error" } else { text };
    text.parse().map_err(|_| "it must be debug, info, warn, error or fatal")
}

/// What to do with the files after appending what has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Then {
    Wait,
    Sync,
    Tick,
    Close,
}

impl Archive {
    pub(crate) fn logging(&self) -> Logging {
        Logging { level: self.log_level, prefix: self.log_prefix.clone() }
    }

    pub async fn run(self) -> anyhow::Result<()> {
        // Taken over at once, so that a SIGHUP before the first topic is not fatal.
        let _hangups = signal(SignalKind::hangup())?;
        let mut reader = self.source.reader("archive", &stop_on_signal()?)?;
        reader.options.lookup.connect_timeout = self.timeouts.http_client_connect_timeout;
        reader.options.lookup.timeout = self.timeouts.http_client_request_timeout;
        self.layout.prepare()?;

        let mut topics = self.source.topics();
        match &self.topic_pattern {
            Some(pattern) if topics.is_empty() => return self.discover(pattern, &reader).await,
            Some(pattern) => {
                topics.retain(|topic| pattern.is_match(topic));
                ensure!(!topics.is_empty(), "none of the topics matches --topic-pattern");
            }
            None => {}
        }
        let window = reader.options.max_in_flight;
        reader.read_all(&topics, async |from, held| self.write(from, held, window).await).await
    }

    /// Reads each matching topic from when it is first listed.
    async fn discover(&self, pattern: &Regex, reader: &Reader) -> anyhow::Result<()> {
        let Discovery::Lookupd(addresses) = &reader.nodes else {
            anyhow::bail!("--topic-pattern needs --lookupd-http-address");
        };
        let mut options = reader.options.lookup.clone();
        options.auth_secret.clone_from(&reader.options.connect.auth_secret);
        let lookupds = addresses.iter().map(|address| Lookupd::new(address, &options));
        let lookupds = lookupds.collect::<Result<Vec<_>, _>>()?;
        let list = async |wait| {
            sleep(wait).await;
            join_all(lookupds.iter().map(Lookupd::topics)).await
        };
        let window = reader.options.max_in_flight;
        let read = async |topic: String| {
            reader.read(&topic, async |from, held| self.write(from, held, window).await).await
        };

        let mut listing = std::pin::pin!(list(Duration::ZERO));
        let (mut known, mut down) = (HashSet::new(), vec![false; lookupds.len()]);
        let mut reading = FuturesUnordered::new();
        let mut outcome = loop {
            tokio::select! {
                () = reader.stop.cancelled() => break Ok(()),
                Some(outcome) = reading.next() => break outcome,
                answers = &mut listing => {
                    for (answer, down) in answers.into_iter().zip(&mut down) {
                        if let (false, Err(error)) = (std::mem::replace(down, answer.is_err()), &answer) {
                            tracing::warn!("lookupd {error}; retrying quietly");
                        }
                        let wanted = |topic: &String| {
                            is_valid_name(topic) && pattern.is_match(topic) && known.insert(topic.clone())
                        };
                        reading.extend(answer.into_iter().flatten().filter(wanted).map(&read));
                    }
                    listing.set(list(self.topic_refresh));
                }
            }
        };
        while let Some(next) = reading.next().await {
            outcome = outcome.and(next);
        }
        outcome
    }

    async fn write(
        &self,
        consumer: &Consumer,
        held: &mut Vec<Message>,
        window: usize,
    ) -> anyhow::Result<()> {
        let mut files = Box::new(Files::new(&self.layout, consumer.topic()));
        let mut hangups = signal(SignalKind::hangup())?;
        let period = self.layout.sync_interval;
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut ended = false;
        while !ended {
            let written = held.len();
            let then = tokio::select! {
                count = consumer.recv_many(held, usize::MAX) => {
                    ended = count == 0;
                    match ended {
                        true => Then::Close,
                        // The other half of the window arrives while this one is synced.
                        false if 2 * held.len() >= window || consumer.is_starved() => Then::Sync,
                        false => Then::Wait,
                    }
                }
                _ = ticks.tick() => Then::Tick,
                _ = hangups.recv() => Then::Close,
            };
            let bodies: Vec<Bytes> = held[written..].iter().map(|m| m.body().clone()).collect();
            let work = move || {
                files.append(bodies.iter().map(|body| &body[..]))?;
                match then {
                    Then::Wait => {}
                    Then::Sync => files.sync()?,
                    Then::Tick => files.tick().and_then(|()| files.sync())?,
                    Then::Close => files.close()?,
                }
                anyhow::Ok(files)
            };
            files = tokio::task::spawn_blocking(work).await??;
            if then != Then::Wait {
                held.drain(..).for_each(Message::finish);
            }
        }
        Ok(())
    }
}
