//! `weir stat` and `nsq_stat`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use futures_util::future::join_all;
use reqwest::Url;
use tokio::time::{MissedTickBehavior, interval};

use crate::api::Stats;
use crate::cluster::{Cluster, Nodes};
use crate::flags;
use crate::process::{print_line, stop_on_signal};

const HEADER: &str = "\
------rate------+----------------depth----------------+--------------metadata---------------
ingress  egress |   total     mem    disk inflt   def |     req     t-o         msgs clients";

/// List topics and channels, or follow one channel's rates
#[derive(Debug, clap::Args)]
pub struct Stat {
    /// List only this topic
    #[arg(value_name = "TOPIC", value_parser = flags::name)]
    topic_word: Option<String>,
    /// Follow this channel
    #[arg(value_name = "CHANNEL", value_parser = flags::name)]
    channel_word: Option<String>,
    /// The topic, as a flag
    #[arg(long, value_parser = flags::name, conflicts_with = "topic_word")]
    topic: Option<String>,
    /// The channel, as a flag
    #[arg(long, value_parser = flags::name, conflicts_with = "channel_word")]
    channel: Option<String>,
    /// The time between reports
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    #[arg(value_parser = flags::positive_duration)]
    interval: Duration,
    /// Stop after this many reports [default: one list, or no limit for a channel]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    cluster: Cluster,
}

/// What each node that answered said of its topics.
type Poll = BTreeMap<Url, Vec<Stats>>;

struct Poller<'a> {
    nodes: Nodes,
    topic: Option<&'a str>,
    ticks: tokio::time::Interval,
    started: bool,
    /// The last poll's failures, which need not be logged again.
    failures: HashSet<String>,
}

impl Poller<'_> {
    /// Skips the polls that no node answers, unless the first is one.
    async fn next(&mut self) -> anyhow::Result<Poll> {
        loop {
            self.ticks.tick().await;
            let (nodes, mut failures) = self.nodes.find(self.topic).await;
            let answers = nodes.iter().map(|node| self.nodes.api.stats(node, self.topic));
            let mut poll = Poll::new();
            for (node, answer) in nodes.iter().zip(join_all(answers).await) {
                match answer {
                    Ok(topics) => _ = poll.insert(node.clone(), topics),
                    Err(failure) => failures.push(failure),
                }
            }
            let blind = poll.is_empty() && !failures.is_empty();
            if blind && !self.started {
                return Err(failures.swap_remove(0));
            }
            self.started = true;
            let failures: HashSet<_> = failures.iter().map(|error| format!("{error:#}")).collect();
            failures.difference(&self.failures).for_each(|failure| tracing::warn!("{failure}"));
            self.failures = failures;
            if !blind {
                return Ok(poll);
            }
        }
    }
}

impl Stat {
    pub async fn run(self) -> anyhow::Result<()> {
        let topic = self.topic.as_deref().or(self.topic_word.as_deref());
        let mut ticks = interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let nodes = self.cluster.open()?;
        let poller = Poller { nodes, topic, ticks, started: false, failures: HashSet::new() };
        let report = async {
            match (topic, self.channel.as_deref().or(self.channel_word.as_deref())) {
                (_, None) => self.list(poller).await,
                (Some(topic), Some(channel)) => self.follow(poller, topic, channel).await,
                (None, Some(_)) => bail!("--channel needs a topic"),
            }
        };
        stop_on_signal()?.run_until_cancelled(report).await.unwrap_or(Ok(()))
    }

    async fn list(&self, mut poller: Poller<'_>) -> anyhow::Result<()> {
        for _ in 0..self.count.unwrap_or(1) {
            let poll = poller.next().await?;
            if let Some(topic) = poller.topic {
                ensure!(poll.values().flatten().next().is_some(), "there is no topic {topic}");
            }
            if print_line(table(&poll)).map(|flow| flow.is_break())? {
                break;
            }
        }
        Ok(())
    }

    async fn follow(&self, mut poller: Poller<'_>, topic: &str, name: &str) -> anyhow::Result<()> {
        let mut last: Option<(Instant, BTreeMap<Url, Stats>)> = None;
        for index in 0..=self.count.unwrap_or(u64::MAX) {
            let channel = |(node, topics): (Url, Vec<Stats>)| {
                let found = topics.iter().flat_map(Stats::channels).find(|c| c.name == name);
                Some((node, found?.clone()))
            };
            let now: BTreeMap<_, _> =
                poller.next().await?.into_iter().filter_map(channel).collect();
            ensure!(
                !now.is_empty() || (index > 0 && !poller.failures.is_empty()),
                "there is no channel {name} on topic {topic}"
            );
            let header = (index % 25 == 0).then(|| HEADER.to_owned());
            let row = last.map(|(then, before)| row(&before, &now, then.elapsed()));
            for line in header.into_iter().chain(row) {
                if print_line(line)?.is_break() {
                    return Ok(());
                }
            }
            last = Some((Instant::now(), now));
        }
        Ok(())
    }
}

fn row(before: &BTreeMap<Url, Stats>, now: &BTreeMap<Url, Stats>, elapsed: Duration) -> String {
    let (mut ingress, mut growth) = (0, 0);
    for (node, now) in now {
        // A node that has just joined or restarted has nothing to be compared with.
        if let Some(before) = before.get(node).filter(|b| b.message_count <= now.message_count) {
            ingress += now.message_count - before.message_count;
            growth += now.depth - before.depth;
        }
    }
    let rate = |count: i64| (count as f64 / elapsed.as_secs_f64()).round() as i64;
    let sum = |field: fn(&Stats) -> i64| now.values().map(field).sum::<i64>();
    format!(
        "{:7} {:7} | {:7} {:7} {:7} {:5} {:5} | {:7} {:7} {:12} {:7}",
        rate(ingress),
        rate(ingress - growth),
        sum(|c| c.depth),
        sum(|c| c.depth - c.backend_depth),
        sum(|c| c.backend_depth),
        sum(|c| c.in_flight_count),
        sum(|c| c.deferred_count),
        sum(|c| c.requeue_count),
        sum(|c| c.timeout_count),
        sum(|c| c.message_count),
        sum(|c| c.client_count),
    )
}

/// A line for each topic and one for each of its channels, summed over the nodes.
fn table(poll: &Poll) -> String {
    let mut lines = BTreeMap::<_, Vec<&Stats>>::new();
    for topic in poll.values().flatten() {
        lines.entry((&*topic.name, None)).or_default().push(topic);
        for channel in topic.channels() {
            lines.entry((&*topic.name, Some(&*channel.name))).or_default().push(channel);
        }
    }
    let topics = lines.keys().map(|(topic, _)| topic.len()).fold(5, usize::max);
    let channels = lines.keys().filter_map(|(_, name)| name.map(str::len)).fold(7, usize::max);
    let mut text = format!(
        "{:topics$}  {:channels$}       DEPTH   IN-FLIGHT    DEFERRED    MESSAGES     CLIENTS",
        "TOPIC", "CHANNEL"
    );
    for ((topic, channel), nodes) in lines {
        let sum = |field: fn(&Stats) -> i64| nodes.iter().copied().map(field).sum::<i64>();
        // Writing to a String cannot fail.
        _ = write!(
            text,
            "\n{topic:topics$}  {:channels$} {:11} {:11} {:11} {:11} {:11}{}",
            channel.unwrap_or("-"),
            sum(|q| q.depth),
            sum(|q| q.in_flight_count),
            sum(|q| q.deferred_count),
            sum(|q| q.message_count),
            sum(|q| q.client_count),
            if nodes.iter().any(|q| q.paused) { "  paused" } else { "" },
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(counts: &[(i64, i64)]) -> BTreeMap<Url, Stats> {
        let node = |(port, &(message_count, depth))| {
            let url = format!("http://node:{port}").parse().unwrap();
            (url, Stats { message_count, depth, ..Stats::default() })
        };
        counts.iter().enumerate().map(node).collect()
    }

    #[test]
    fn a_node_that_restarts_or_joins_does_not_distort_the_rates() {
        let before = nodes(&[(100, 10), (9000, 5)]);
        let now = nodes(&[(300, 50), (3, 5), (7000, 0)]);
        assert_eq!(
            row(&before, &now, Duration::from_secs(2)),
            "    100      80 |      55      55       0     0     0 |       0       0         7303       0"
        );
    }
}
