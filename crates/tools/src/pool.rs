//! Choosing among destinations, and telling the user how they are doing.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A failing destination rests for this long, then twice as long, up to [`MAX_REST`].
const FIRST_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(32);
/// The share of sends on which epsilon-greedy tries whichever destination is next.
const EPSILON: f32 = 0.1;
const STATUS_GAP: Duration = Duration::from_secs(1);
const WARNING_GAP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// In turn, resting those that fail
    Hostpool,
    /// Strictly in turn
    RoundRobin,
    /// Mostly the quickest, resting those that fail
    EpsilonGreedy,
    /// Every destination gets every message
    #[value(alias = "multicast")]
    All,
}

#[derive(Debug, clap::Args)]
pub struct Spread {
    /// How messages are spread over several destinations
    #[arg(long, value_enum, default_value = "hostpool")]
    mode: Mode,
    /// Log a destination's progress after this many messages, once a second at most; 0 is never
    #[arg(long, value_name = "N", default_value_t = 250)]
    status_every: usize,
}

pub struct Pool {
    pub mode: Mode,
    status_every: usize,
    state: Mutex<State>,
}

struct State {
    turn: usize,
    hosts: Vec<Host>,
}

#[derive(Default)]
struct Host {
    name: String,
    /// Until when it rests, and for how long it was told to.
    rest: Option<(Instant, Duration)>,
    failed: Option<Instant>,
    /// A moving average of the time that a send takes.
    latency: Duration,
    sent: usize,
    reported: Option<(Instant, usize)>,
    warned: Option<Instant>,
    /// Whether the log's last word on it is a failure.
    known_down: bool,
}

impl Pool {
    /// `names` are for logs, and must not be empty.
    pub fn new(spread: &Spread, names: impl IntoIterator<Item = String>) -> Self {
        let hosts = names.into_iter().map(|name| Host { name, ..Host::default() }).collect();
        let state = Mutex::new(State { turn: 0, hosts });
        Self { mode: spread.mode, status_every: spread.status_every, state }
    }

    /// The destinations to try, best first. Those at rest are left out, unless all are.
    pub fn order(&self, now: Instant) -> Vec<usize> {
        let State { turn, hosts } = &mut *self.state.lock();
        let rests = matches!(self.mode, Mode::Hostpool | Mode::EpsilonGreedy);
        let awake = |&index: &usize| !rests || hosts[index].rest.is_none_or(|(end, _)| end <= now);
        let mut order: Vec<_> = (0..hosts.len()).filter(awake).collect();
        if order.is_empty() {
            order.extend(0..hosts.len());
        }
        let first = *turn % order.len();
        order.rotate_left(first);
        if self.mode == Mode::EpsilonGreedy && fastrand::f32() >= EPSILON {
            order.sort_by_key(|&index| hosts[index].latency);
        } else {
            *turn = turn.wrapping_add(1);
        }
        // One send finds out whether it has recovered, while the others keep away.
        if let Some((end, length)) = &mut hosts[order[0]].rest {
            *end = now + *length;
        }
        order
    }

    pub fn succeeded(&self, index: usize, messages: usize, began: Instant, now: Instant) {
        let host = &mut self.state.lock().hosts[index];
        let took = now - began;
        host.latency = if host.sent == 0 { took } else { (host.latency * 7 + took) / 8 };
        host.sent += messages;
        host.rest = None;
        if std::mem::take(&mut host.known_down) {
            tracing::info!("{} works again", host.name);
        }
        let (at, count) = *host.reported.get_or_insert((began, 0));
        if self.status_every > 0 && host.sent - count >= self.status_every && now - at >= STATUS_GAP
        {
            let rate = (host.sent - count) as f64 / (now - at).as_secs_f64();
            let Host { name, sent, latency, .. } = &*host;
            tracing::info!("{name}: {sent} messages, {rate:.0}/s, {latency:.1?} a send");
            host.reported = Some((now, host.sent));
        }
    }

    pub fn failed(&self, index: usize, cause: impl Display, began: Instant, now: Instant) {
        let host = &mut self.state.lock().hosts[index];
        // Sends that were under way together count as one failure.
        if host.failed.is_none_or(|at| at <= began) {
            let length = host.rest.map_or(FIRST_REST, |(_, length)| MAX_REST.min(length * 2));
            (host.rest, host.failed) = (Some((now + length, length)), Some(now));
        }
        if !host.known_down && host.warned.is_none_or(|at| now - at >= WARNING_GAP) {
            tracing::warn!("{}: {cause:#}; its messages will be tried again", host.name);
            (host.known_down, host.warned) = (true, Some(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(mode: Mode) -> Pool {
        Pool::new(&Spread { mode, status_every: 0 }, ["a", "b", "c"].map(String::from))
    }

    fn firsts(pool: &Pool, now: Instant, sends: usize) -> [usize; 3] {
        let mut counts = [0; 3];
        (0..sends).for_each(|_| counts[pool.order(now)[0]] += 1);
        counts
    }

    #[test]
    fn a_failed_destination_rests_and_gets_one_trial() {
        let (pool, now) = (pool(Mode::Hostpool), Instant::now());
        (0..100).for_each(|_| pool.failed(1, "down", now - FIRST_REST, now));
        assert_eq!(firsts(&pool, now, 30), [15, 0, 15]);
        let later = now + FIRST_REST;
        assert_eq!(firsts(&pool, later, 30)[1], 1);
        pool.succeeded(1, 1, later, later);
        assert_eq!(firsts(&pool, later, 30), [10, 10, 10]);
    }

    #[test]
    fn nothing_rests_in_round_robin_or_when_all_fail() {
        for (mode, failing) in [(Mode::RoundRobin, 0..1), (Mode::Hostpool, 0..3)] {
            let (pool, now) = (pool(mode), Instant::now());
            failing.for_each(|index| pool.failed(index, "down", now, now));
            assert_eq!(firsts(&pool, now, 30), [10, 10, 10]);
        }
    }

    #[test]
    fn epsilon_greedy_favours_the_quickest_but_tries_all() {
        fastrand::seed(1);
        let (pool, now) = (pool(Mode::EpsilonGreedy), Instant::now());
        for (index, millis) in [9, 8, 1].into_iter().enumerate() {
            pool.succeeded(index, 1, now, now + Duration::from_millis(millis));
        }
        let [a, b, c] = firsts(&pool, now, 1000);
        assert!(a > 10 && b > 10 && c > 850, "{a} {b} {c}");
    }
}
