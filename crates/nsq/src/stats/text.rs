//! `/stats` as text. Scripts cut it by column, so the layout is nsqd's.

use std::fmt::{Display, Formatter, Result};

use jiff::Timestamp;

use super::latency::Latency;
use super::{Channel, Client, Stats, Topic};

impl Display for Stats {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, "{}", crate::version_line("nsqd"))?;
        writeln!(f, "start_time {:.0}\nuptime {}", self.start_time, Since(self.start_time))?;
        writeln!(f, "\nHealth: {}", self.health)?;
        if let Some(memory) = &self.memory {
            writeln!(f, "\nMemory:")?;
            memory
                .fields()
                .iter()
                .try_for_each(|(key, value)| writeln!(f, "   {key:25}\t{value}"))?;
        }
        match self.topics.as_deref() {
            None | Some([]) => writeln!(f, "\nTopics: None")?,
            Some(topics) => {
                write!(f, "\nTopics:")?;
                topics.iter().try_for_each(|topic| write!(f, "\n{topic}"))?;
            }
        }
        let Some(producers) = &self.producers else { return writeln!(f, "\nProducers: None") };
        writeln!(f, "\nProducers:")?;
        producers.iter().try_for_each(|producer| writeln!(f, "   {producer}"))
    }
}

fn paused(paused: bool) -> &'static str {
    if paused { "*P " } else { "   " }
}

impl Display for Topic {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}[{:15}] ", paused(self.paused), self.topic_name)?;
        write!(f, "depth: {:<5} be-depth: {:<5} ", self.depth, self.backend_depth)?;
        writeln!(f, "msgs: {:<8} e2e%: {}", self.message_count, self.e2e_processing_latency)?;
        self.channels.iter().try_for_each(|channel| channel.fmt(f))
    }
}

impl Display for Channel {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "   {}[{:25}] ", paused(self.paused), self.channel_name)?;
        write!(f, "depth: {:<5} be-depth: {:<5} ", self.depth, self.backend_depth)?;
        write!(f, "inflt: {:<4} def: {:<4} ", self.in_flight_count, self.deferred_count)?;
        write!(f, "re-q: {:<5} timeout: {:<5} ", self.requeue_count, self.timeout_count)?;
        writeln!(f, "msgs: {:<8} e2e%: {}", self.message_count, self.e2e_processing_latency)?;
        self.clients.iter().flatten().try_for_each(|client| writeln!(f, "        {client}"))
    }
}

impl Display for Client {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let port = self.remote_address.rsplit_once(':').unwrap_or_default().1;
        // A client's own words must not start a line or reach the terminal as controls.
        let who =
            format!("{}:{port} {}", self.hostname, self.user_agent).replace(char::is_control, "?");
        write!(f, "[{} {who:21}] ", self.version)?;
        if self.pub_counts.is_empty() {
            write!(f, "state: {} inflt: {:<4} ", self.state, self.in_flight_count)?;
            write!(f, "rdy: {:<4} fin: {:<8} ", self.ready_count, self.finish_count)?;
            write!(f, "re-q: {:<8} msgs: {:<8} ", self.requeue_count, self.message_count)?;
        } else {
            let total: u64 = self.pub_counts.iter().map(|published| published.count).sum();
            let topics: Vec<_> =
                self.pub_counts.iter().map(|p| format!("{}={}", p.topic, p.count)).collect();
            write!(f, "msgs: {total:<8} topics: {} ", topics.join(","))?;
        }
        write!(f, "connected: {}", Since(self.connect_ts))
    }
}

impl Display for Latency {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        for (i, percentile) in self.percentiles.iter().flatten().enumerate() {
            let nanos = percentile.value as f64;
            let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
            let (size, unit) =
                units.into_iter().find(|&(size, _)| nanos > size).unwrap_or((1.0, "ns"));
            write!(f, "{}{:.1}{unit}", if i > 0 { ", " } else { "" }, nanos / size)?;
        }
        Ok(())
    }
}

/// Whole seconds, such as `1h0m5s`.
struct Since(Timestamp);

impl Display for Since {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match Timestamp::now().duration_since(self.0).as_secs().max(0) {
            seconds @ ..60 => write!(f, "{seconds}s"),
            seconds @ ..3600 => write!(f, "{}m{}s", seconds / 60, seconds % 60),
            seconds => write!(f, "{}h{}m{}s", seconds / 3600, seconds / 60 % 60, seconds % 60),
        }
    }
}
