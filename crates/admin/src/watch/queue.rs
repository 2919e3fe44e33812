//! What is known of one topic or channel over time, and the verdict on it.

use std::sync::Arc;

use serde::Serialize;

use super::history::{History, Point};
use super::sample::{Counts, Kind, Levels};

/// Deliveries of one message that make it a poison message.
const POISON_ATTEMPTS: u32 = 5;
/// How long messages may wait with none being finished.
const STALL_MS: u64 = 30_000;
/// How long a growing backlog may take to work off.
const LAG_MS: u64 = 60_000;
/// Rates in tables are smoothed over about this long, or rows sorted by them would never be still.
const SMOOTHING_S: f64 = 5.0;
const TREND_S: f64 = 30.0;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Idle,
    Ok,
    /// Nothing is being finished, but not yet for long enough to worry.
    Waiting,
    Paused,
    DeadLetters,
    Behind,
    /// Messages wait because it is paused, or is a topic without channels.
    Held,
    Unattended,
    Stuck,
    Poison,
}

impl Status {
    pub fn is_problem(self) -> bool {
        self >= Self::DeadLetters
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub levels: Levels,
    #[serde(flatten)]
    pub rates: Rates,
    pub message_count: u64,
}

/// Messages a second.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Rates {
    pub in_rate: f64,
    pub out_rate: f64,
    pub retry_rate: f64,
}

/// A queue's part on one node. Each has counters of its own, which start again when that node does.
pub struct Part {
    pub node: Arc<str>,
    pub figures: Figures,
    /// For how long messages have been waiting and none has been finished.
    pub stalled_ms: u64,
    pub(super) counts: Counts,
    /// What has happened since the rates were last worked out.
    pub(super) recent: Counts,
    pub(super) seen: u64,
}

#[derive(Default)]
pub struct Queue {
    pub kind: Kind,
    pub parts: Vec<Part>,
    pub figures: Figures,
    pub status: Status,
    pub history: Option<Box<History>>,
    /// Since when it has had nothing to chart. Such a queue needs no history.
    pub quiet_since: Option<u64>,
    /// The part of a topic's depth that has reached no channel.
    pub(super) held: u64,
    /// The last sample that had it.
    pub(super) seen: u64,
    /// The depth, smoothed, and for how long the real one has been above that.
    usual_depth: Option<f64>,
    growing_ms: u64,
}

impl Figures {
    pub fn add(&mut self, other: &Self) {
        self.levels.add(&other.levels);
        self.rates.in_rate += other.rates.in_rate;
        self.rates.out_rate += other.rates.out_rate;
        self.rates.retry_rate += other.rates.retry_rate;
        self.message_count = self.message_count.saturating_add(other.message_count);
    }
}

impl Rates {
    fn of(counts: &Counts, seconds: f64) -> Self {
        let [in_rate, out_rate, retry_rate] =
            [counts.received, counts.finished, counts.retried].map(|count| count as f64 / seconds);
        Self { in_rate, out_rate, retry_rate }
    }

    fn approach(&mut self, latest: Self, seconds: f64) {
        for (rate, latest) in [
            (&mut self.in_rate, latest.in_rate),
            (&mut self.out_rate, latest.out_rate),
            (&mut self.retry_rate, latest.retry_rate),
        ] {
            // Traffic that starts or stops is shown at once, unless it is a trickle.
            let is_abrupt = (*rate == 0.0 || latest == 0.0) && rate.max(latest) * seconds > 20.0;
            *rate = if is_abrupt { latest } else { smoothed(*rate, latest, seconds / SMOOTHING_S) };
            if latest == 0.0 && *rate < 0.01 {
                *rate = 0.0;
            }
        }
    }
}

fn smoothed(usual: f64, latest: f64, elapsed: f64) -> f64 {
    latest + (usual - latest) * (-elapsed).exp()
}

impl Queue {
    /// The part that has gone longest without progress. Work on other nodes does nothing for it.
    pub fn slowest(&self) -> Option<&Part> {
        self.parts.iter().max_by_key(|part| part.stalled_ms)
    }

    /// Sums up its parts.
    pub(super) fn total(&mut self) {
        self.figures = Figures::default();
        for part in &self.parts {
            self.figures.add(&part.figures);
            self.figures.levels.paused |= part.figures.levels.paused;
        }
    }

    /// Turns what has happened in the last `elapsed_ms` into rates, and gives the point to chart.
    pub(super) fn tick(&mut self, elapsed_ms: u64) -> Point {
        let (seconds, mut recent) = (elapsed_ms as f64 / 1e3, Counts::default());
        for part in &mut self.parts {
            part.figures.rates.approach(Rates::of(&part.recent, seconds), seconds);
            let (Figures { levels, rates, .. }, step) =
                (part.figures, std::mem::take(&mut part.recent));
            // One slow job is not a stall, but the same ones coming back are.
            let is_retrying =
                rates.retry_rate > 0.0 && (levels.in_flight > 0 || levels.delayed > 0);
            let is_stalled = match self.kind {
                Kind::Channel => step.finished == 0 && (levels.depth > 0 || is_retrying),
                _ => self.held > 0,
            };
            part.stalled_ms = if is_stalled { part.stalled_ms + elapsed_ms } else { 0 };
            recent.add(&step);
        }
        self.total();
        let Levels { depth, in_flight, delayed, oldest_age_ms, .. } = self.figures.levels;
        let usual =
            smoothed(self.usual_depth.unwrap_or(depth as f64), depth as f64, seconds / TREND_S);
        self.usual_depth = Some(usual);
        let is_growing = depth as f64 > usual + 1.0;
        self.growing_ms = if is_growing { self.growing_ms + elapsed_ms } else { 0 };

        let Rates { in_rate, out_rate, retry_rate } = Rates::of(&recent, seconds);
        let [depth, in_flight, delayed] = [depth, in_flight, delayed].map(|level| level as f64);
        let age = oldest_age_ms.unwrap_or_default() as f64 / 1e3;
        [in_rate, out_rate, retry_rate, depth, in_flight, delayed, age].map(|value| value as f32)
    }

    /// The verdict on a channel, or on a topic apart from its channels.
    pub(super) fn judge(&self, of_dead_letters: bool) -> Status {
        let Figures { levels, rates, .. } = self.figures;
        let (stalled_ms, there) =
            self.slowest().map_or((0, levels), |part| (part.stalled_ms, part.figures.levels));
        let is_stalled = stalled_ms >= STALL_MS;
        let is_busy = rates.in_rate > 0.0 || rates.out_rate > 0.0 || levels.in_flight > 0;
        let waiting = if self.kind == Kind::Channel { levels.depth } else { self.held };
        let calm = match waiting > 0 && (stalled_ms >= STALL_MS / 5 || rates.out_rate == 0.0) {
            true => Status::Waiting,
            false if is_busy => Status::Ok,
            false => Status::Idle,
        };
        if levels.paused {
            return if waiting > 0 { Status::Held } else { Status::Paused };
        }
        if of_dead_letters {
            return calm;
        }
        if self.kind != Kind::Channel {
            return if waiting > 0 && is_stalled { Status::Held } else { calm };
        }
        // nsqd does not tell ages, so there it is how long the backlog would take.
        let lag_ms = levels.oldest_age_ms.unwrap_or((waiting as f64 / rates.out_rate * 1e3) as u64);
        let is_unfinished = there.depth > 0 || there.in_flight > 0 || there.delayed > 0;
        if levels.most_attempts >= POISON_ATTEMPTS {
            Status::Poison
        } else if is_stalled && is_unfinished && there.consumers > 0 {
            Status::Stuck
        } else if is_stalled && there.depth > 0 {
            Status::Unattended
        } else if self.growing_ms >= STALL_MS && waiting > 0 && lag_ms >= LAG_MS {
            Status::Behind
        } else if levels.dead > 0 {
            Status::DeadLetters
        } else {
            calm
        }
    }
}
