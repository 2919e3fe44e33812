//! What the charts show, at three scales. Points are on a grid of clock time, so that any two
//! histories line up.

use std::collections::VecDeque;

/// The names of a point's values.
pub const SERIES: [&str; 7] =
    ["in_rate", "out_rate", "retry_rate", "depth", "in_flight", "delayed", "oldest_age"];
/// The first so many are rates, and are averaged over a step. The others keep their peak.
const RATES: usize = 3;
pub const DEPTH: usize = 3;
pub const OLDEST_AGE: usize = 6;

/// A sample speaks for the time since the one before, if that is no longer than this.
const LONGEST_GAP_MS: u64 = 60_000;

pub type Point = [f32; SERIES.len()];

#[derive(Clone, Copy)]
pub enum Range {
    Minutes,
    Hour,
    Day,
}

impl Range {
    const ALL: [Self; 3] = [Self::Minutes, Self::Hour, Self::Day];

    pub fn step_ms(self) -> u64 {
        [2_000, 20_000, 480_000][self as usize]
    }

    fn len(self) -> u64 {
        [150, 180, 180][self as usize]
    }

    /// The steps up to `now_ms`, numbered from 1970.
    pub fn steps(self, now_ms: u64) -> std::ops::Range<u64> {
        let end = now_ms / self.step_ms() + 1;
        end.saturating_sub(self.len())..end
    }
}

#[derive(Default)]
pub struct History {
    scales: [Scale; Range::ALL.len()],
    latest_ms: u64,
}

#[derive(Default)]
struct Scale {
    points: VecDeque<Option<Point>>,
    /// The step after the last point.
    end: u64,
    /// How many samples are in the last point.
    samples: f32,
}

impl History {
    /// For a queue that has had nothing to show between these times.
    pub fn quiet(from_ms: u64, to_ms: u64) -> Self {
        let scales = Range::ALL.map(|range| {
            let steps = range.steps(to_ms);
            let known = steps.clone().filter(|&step| step >= from_ms / range.step_ms());
            let points = known.map(|_| Some(Point::default())).collect();
            Scale { points, end: steps.end, samples: 0.0 }
        });
        Self { scales, latest_ms: to_ms }
    }

    pub fn record(&mut self, now_ms: u64, point: Point) {
        let filler = (now_ms.abs_diff(self.latest_ms) <= LONGEST_GAP_MS).then_some(point);
        self.latest_ms = now_ms;
        for (scale, range) in self.scales.iter_mut().zip(Range::ALL) {
            let steps = range.steps(now_ms);
            // The clock has been set back, or all that is here is too old.
            if steps.end < scale.end || scale.end < steps.start {
                scale.points.clear();
            }
            match scale.points.back_mut() {
                Some(Some(last)) if scale.end == steps.end => {
                    scale.samples += 1.0;
                    for (index, (kept, new)) in last.iter_mut().zip(point).enumerate() {
                        let mean = *kept + (new - *kept) / scale.samples;
                        *kept = if index < RATES { mean } else { kept.max(new) };
                    }
                }
                last => {
                    let skipped = last.map_or(0, |_| steps.end.saturating_sub(scale.end + 1));
                    for new in (0..skipped).map(|_| filler).chain([Some(point)]) {
                        if scale.points.len() as u64 == range.len() {
                            scale.points.pop_front();
                        }
                        scale.points.push_back(new);
                    }
                    (scale.end, scale.samples) = (steps.end, 1.0);
                }
            }
        }
    }

    /// One point for each of the range's steps; `None` where nothing was measured.
    pub fn read(&self, range: Range, now_ms: u64) -> impl Iterator<Item = Option<Point>> {
        let scale = &self.scales[range as usize];
        let first = scale.end - scale.points.len() as u64;
        range.steps(now_ms).map(move |step| *scale.points.get(step.checked_sub(first)? as usize)?)
    }
}

/// Adds one queue's point to the total of several.
pub fn add(total: &mut Point, point: &Point) {
    for (index, (sum, value)) in total.iter_mut().zip(point).enumerate() {
        *sum = if index == OLDEST_AGE { sum.max(*value) } else { *sum + value };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 480_000 * 1_000_000;

    fn last(history: &History, range: Range, now: u64, series: usize, n: usize) -> Vec<f32> {
        let all: Vec<_> = history.read(range, now).map(|p| p.map_or(-1.0, |p| p[series])).collect();
        all[all.len() - n..].to_vec()
    }

    #[test]
    fn a_coarser_scale_averages_rates_and_keeps_peaks() {
        let mut history = History::default();
        for (tick, value) in [10.0, 50.0, 0.0].into_iter().enumerate() {
            history.record(START + 2_000 * tick as u64, [value; 7]);
        }
        let now = START + 4_000;
        assert_eq!(last(&history, Range::Minutes, now, 0, 4), [-1.0, 10.0, 50.0, 0.0]);
        assert_eq!(last(&history, Range::Hour, now, 0, 2), [-1.0, 20.0]);
        assert_eq!(last(&history, Range::Day, now, DEPTH, 2), [-1.0, 50.0]);
    }

    #[test]
    fn a_late_sample_fills_its_gap_and_an_outage_stays_one() {
        let mut history = History::default();
        history.record(START, [1.0; 7]);
        history.record(START + 6_000, [2.0; 7]);
        assert_eq!(last(&history, Range::Minutes, START + 6_000, 0, 4), [1.0, 2.0, 2.0, 2.0]);
        history.record(START + 100_000, [3.0; 7]);
        assert_eq!(last(&history, Range::Minutes, START + 100_000, 0, 3), [-1.0, -1.0, 3.0]);
    }

    #[test]
    fn it_is_bounded_whatever_the_clock_does() {
        let mut history = History::quiet(0, START);
        let days = (0..100_000).map(|tick| START + tick * 2_000);
        for now in days.chain([START, 5, u64::MAX / 2, START]) {
            history.record(now, [1.0; 7]);
            assert!(history.scales.iter().all(|scale| scale.points.len() <= 180));
        }
        assert_eq!(last(&history, Range::Day, START, 0, 2), [-1.0, 1.0]);
    }
}
