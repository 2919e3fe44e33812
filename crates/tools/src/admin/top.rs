//! `weir top`.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};
use unicode_width::UnicodeWidthChar;

use super::Namespace;
use super::client::{Admin, Client, Query, items};
use super::table::{Column, cell, table};
use crate::flags;
use crate::process::{print_line, stop_on_signal, written};

/// Watch the busiest or most stuck channels, live
#[derive(Debug, clap::Args)]
pub struct Top {
    /// What puts a channel first
    #[arg(long, default_value = "depth")]
    sort: Order,
    /// Only those with this text in a name
    #[arg(short = 'q', long, value_name = "TEXT")]
    search: Option<String>,
    /// The time between reports
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = flags::positive_duration)]
    interval: Duration,
    /// Stop after this many reports
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// How many channels to show [default: what the terminal has room for, or 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rows: Option<u16>,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Order {
    Depth,
    /// The age of its oldest message
    Age,
    /// The most deliveries that one message has had
    Attempts,
    Dead,
    /// Messages arriving each second
    In,
    /// Messages finished each second
    Out,
}

impl Order {
    fn field(self) -> &'static str {
        ["depth", "oldest_age_ms", "most_attempts", "dead", "in_rate", "out_rate"][self as usize]
    }
}

/// Each rate, and the counts that it is of.
const RATES: [(&str, &[&str]); 3] = [
    ("in_rate", &["message_count"]),
    ("out_rate", &["finished_count"]),
    ("retry_rate", &["requeue_count", "timeout_count"]),
];

#[rustfmt::skip]
const COLUMNS: &[Column] = &[
    ("VHOST", "namespace"), ("TOPIC", "topic"), ("CHANNEL", "name"), ("DEPTH", "depth"), ("IN/S", "in_rate"),
    ("OUT/S", "out_rate"), ("RETRY/S", "retry_rate"), ("OLDEST", "oldest_age_ms"), ("ATTEMPTS", "most_attempts"),
    ("IN-FLIGHT", "in_flight"), ("DELAYED", "delayed"), ("DEAD", "dead"), ("CONSUMERS", "consumers"),
    ("PAUSED", "paused"),
];

/// The last report's counts, from which the next one's rates come.
#[derive(Default)]
struct Meter {
    taken: Option<Instant>,
    counts: HashMap<String, [u64; RATES.len()]>,
}

impl Meter {
    fn add_rates<'a>(&mut self, things: impl Iterator<Item = &'a mut Value>) {
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.counts));
        let elapsed = self.taken.replace(now).map(|taken| (now - taken).as_secs_f64());
        for thing in things.filter(|thing| thing.is_object()) {
            let key = json!([thing["namespace"], thing["topic"], thing["name"]]).to_string();
            let counts = RATES.map(|(_, fields)| {
                fields.iter().filter_map(|&field| thing[field].as_u64()).sum::<u64>()
            });
            for (place, (rate, _)) in RATES.into_iter().enumerate() {
                // A count that has fallen is from a restart.
                let more =
                    earlier.get(&key).and_then(|earlier| counts[place].checked_sub(earlier[place]));
                thing[rate] = json!(
                    more.zip(elapsed).map(|(more, seconds)| (more as f64 / seconds).round() as u64)
                );
            }
            self.counts.insert(key, counts);
        }
    }
}

impl Top {
    pub async fn run(self) -> anyhow::Result<()> {
        let (node, mut meter, mut ticks) =
            (self.admin.open()?, Meter::default(), interval(self.interval));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let watch = async {
            for round in 0..self.count.unwrap_or(u64::MAX) {
                ticks.tick().await;
                let screen = terminal_size::terminal_size()
                    .filter(|_| std::io::stdout().is_terminal() && !self.admin.json);
                let screen = screen.map(|(width, height)| (usize::from(width.0), height.0));
                let rows = self
                    .rows
                    .unwrap_or(screen.map_or(20, |(_, height)| height.saturating_sub(5).max(1)));
                let text = match self.report(&node, &mut meter, rows.into()).await {
                    Ok(report) if self.admin.json => report.to_string(),
                    Ok(report) => described(&node, &report),
                    Err(error) if round == 0 => return Err(error),
                    Err(error) if screen.is_some() => format!("{error:#}; trying again"),
                    Err(error) => {
                        tracing::warn!("{error:#}");
                        continue;
                    }
                };
                let flow = match screen {
                    Some((width, _)) => redraw(&text, width)?,
                    None => print_line(if self.admin.json || round == 0 {
                        text
                    } else {
                        format!("\n{text}")
                    })?,
                };
                if flow.is_break() {
                    break;
                }
            }
            Ok(())
        };
        stop_on_signal()?.run_until_cancelled(watch).await.unwrap_or(Ok(()))
    }

    async fn report(&self, node: &Client, meter: &mut Meter, rows: usize) -> anyhow::Result<Value> {
        let (query, field) =
            (self.namespace.query().with("q", self.search.as_ref()), self.sort.field());
        // The node can pick the first by anything but a rate. Some more are taken, so that one which
        // comes into view has a rate already.
        let of_channels = match self.sort {
            Order::In | Order::Out => query.clone().and("limit", 0),
            _ => query.clone().and("sort", format!("-{field}")).and("limit", 4 * rows),
        };
        let of_topics = query.and("kind", "topic").and("sort", "-backlog").and("limit", rows);
        let mut totals = node.get("overview", &Query::default()).await?;
        let mut all = items(&node.get("channels", &of_channels).await?["items"]).to_vec();
        all.extend(
            items(&node.get("topics", &of_topics).await?["items"]).iter().filter_map(own_backlog),
        );
        meter.add_rates(all.iter_mut().chain([&mut totals]));
        all.sort_by_key(|row| std::cmp::Reverse(row[field].as_u64()));
        all.truncate(rows);
        Ok(json!({ "node": totals, "channels": all }))
    }
}

/// What a topic holds itself is shown as a channel with no name.
fn own_backlog(topic: &Value) -> Option<Value> {
    (topic["backlog"] != 0).then(|| {
        json!({
            "namespace": topic["namespace"],
            "topic": topic["name"],
            "depth": topic["backlog"],
            "oldest_age_ms": topic["oldest_age_ms"],
            "message_count": topic["message_count"],
            "paused": topic["paused"],
        })
    })
}

fn described(node: &Client, report: &Value) -> String {
    let total = |field| cell(field, &report["node"][field]);
    let draining = if report["node"]["draining"] == true { ", draining" } else { "" };
    let [health, topics, clients, disk] = ["health", "topics", "clients", "free_disk"].map(total);
    let [arriving, leaving, depth, oldest] =
        ["in_rate", "out_rate", "depth", "oldest_age_ms"].map(total);
    format!(
        "{}  {health}{draining}  topics {topics}  clients {clients}  free disk {disk}\n\
         in {arriving}/s  out {leaving}/s  depth {depth}  oldest {oldest}\n\n{}",
        node.origin(),
        table(COLUMNS, items(&report["channels"]))
    )
}

/// Over what was there, so that nothing flickers. The last report stays when the command ends.
fn redraw(text: &str, width: usize) -> anyhow::Result<ControlFlow<()>> {
    const HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[K";
    const CLEAR_BELOW: &str = "\x1b[J";
    let mut frame = String::from(HOME);
    for line in text.lines() {
        let mut used = 0;
        frame.extend(line.chars().take_while(|c| {
            used += c.width().unwrap_or(0);
            used < width
        }));
        frame.extend([CLEAR_LINE, "\n"]);
    }
    frame.push_str(CLEAR_BELOW);
    let mut stdout = std::io::stdout();
    written(stdout.write_all(frame.as_bytes()).and_then(|()| stdout.flush()))
}
