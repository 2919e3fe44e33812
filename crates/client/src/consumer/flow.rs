//! Sharing max-in-flight among nodes.
//!
//! With a slot for every node, each gets an equal part. With fewer, nodes take turns at one slot
//! each. Invariant: a node's share is raised only into room that no other node is using, whether
//! as a share or as messages still held.

use std::time::Duration;

use tokio::time::Instant;

pub(super) struct Share<T> {
    pub node: T,
    /// The node's `max-rdy-count`.
    cap: usize,
    /// What RDY should be.
    pub ready: usize,
    held: usize,
    received: u64,
    turn_began: Instant,
    last_active: Instant,
}

impl<T> Share<T> {
    /// Tells of the messages held now, and of how many have ever been received.
    pub fn observe(&mut self, held: usize, received: u64, now: Instant) {
        if held > 0 || received != self.received {
            self.last_active = now;
        }
        (self.held, self.received) = (held, received);
    }

    fn used(&self) -> usize {
        self.ready.max(self.held)
    }
}

pub(super) struct Flow<T> {
    /// In line for a turn; those who have one are first.
    pub shares: Vec<Share<T>>,
    max_idle: Duration,
    max_turn: Duration,
}

impl<T> Flow<T> {
    pub fn new(max_idle: Duration, max_turn: Duration) -> Self {
        Self { shares: Vec::new(), max_idle, max_turn }
    }

    pub fn add(&mut self, node: T, cap: usize, now: Instant) {
        let (turn_began, last_active) = (now, now);
        self.shares.push(Share {
            node,
            cap,
            ready: 0,
            held: 0,
            received: 0,
            turn_began,
            last_active,
        });
    }

    /// Sets each `ready`, and says whether some node is still waiting for its due.
    pub fn spread(&mut self, budget: usize, now: Instant) -> bool {
        let scarce = (1..self.shares.len()).contains(&budget);
        if scarce {
            self.end_turns(now);
        }
        let targets = self.targets(budget);
        for (share, &target) in self.shares.iter_mut().zip(&targets) {
            share.ready = share.ready.min(target);
        }
        let mut used: usize = self.shares.iter().map(Share::used).sum();
        let mut owed = false;
        for (share, &target) in self.shares.iter_mut().zip(&targets) {
            let others = used - share.used();
            if share.ready == 0 {
                (share.turn_began, share.last_active) = (now, now);
            }
            share.ready = share.ready.max(target.min(budget.saturating_sub(others)));
            used = others + share.used();
            owed |= share.ready < target;
        }
        scarce || owed
    }

    fn end_turns(&mut self, now: Instant) {
        let is_over = |share: &Share<T>| {
            share.ready > 0
                && (now - share.last_active >= self.max_idle
                    || now - share.turn_began >= self.max_turn)
        };
        let ended: Vec<_> = self.shares.extract_if(.., |share| is_over(share)).collect();
        self.shares.extend(ended.into_iter().map(|share| Share { ready: 0, ..share }));
    }

    /// Equal parts, where what a node's cap leaves over goes to the others.
    fn targets(&self, mut budget: usize) -> Vec<usize> {
        let count = self.shares.len();
        if budget < count {
            return (0..count).map(|place| usize::from(place < budget)).collect();
        }
        let mut by_cap: Vec<_> = (0..count).collect();
        by_cap.sort_by_key(|&place| self.shares[place].cap);
        let mut targets = vec![0; count];
        for (served, place) in by_cap.into_iter().enumerate() {
            targets[place] = budget.div_ceil(count - served).min(self.shares[place].cap);
            budget -= targets[place];
        }
        targets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: Duration = Duration::from_millis(250);
    const TURN: Duration = Duration::from_secs(1);

    fn flow(caps: &[usize], now: Instant) -> Flow<usize> {
        let mut flow = Flow::new(IDLE, TURN);
        caps.iter().enumerate().for_each(|(node, &cap)| flow.add(node, cap, now));
        flow
    }

    /// Spreads `budget` while node n holds `held[n]`, and returns each node's RDY.
    fn spread(flow: &mut Flow<usize>, budget: usize, held: &[usize], now: Instant) -> Vec<usize> {
        flow.shares.iter_mut().for_each(|share| share.observe(held[share.node], 0, now));
        flow.spread(budget, now);
        let mut ready = vec![0; held.len()];
        flow.shares.iter().for_each(|share| ready[share.node] = share.ready);
        ready
    }

    #[test]
    fn the_whole_budget_is_shared_evenly_within_caps() {
        let now = Instant::now();
        assert_eq!(spread(&mut flow(&[99, 99, 99], now), 10, &[0; 3], now), [4, 3, 3]);
        assert_eq!(spread(&mut flow(&[99, 2, 99], now), 10, &[0; 3], now), [4, 2, 4]);
        assert_eq!(spread(&mut flow(&[5, 5], now), usize::MAX, &[0; 2], now), [5, 5]);
        assert_eq!(spread(&mut flow(&[5, 5], now), 0, &[0; 2], now), [0, 0]);
    }

    #[test]
    fn a_new_node_gets_its_share_as_the_others_give_it_up() {
        let now = Instant::now();
        let mut flow = flow(&[99], now);
        assert_eq!(spread(&mut flow, 10, &[0], now), [10]);
        flow.add(1, 99, now);
        assert_eq!(spread(&mut flow, 10, &[8, 0], now), [5, 2]);
        assert_eq!(spread(&mut flow, 10, &[5, 2], now), [5, 5]);
    }

    #[test]
    fn an_idle_node_passes_its_turn_on() {
        let now = Instant::now();
        let mut flow = flow(&[99; 3], now);
        let turns = [0, 1, 2, 3].map(|n| spread(&mut flow, 1, &[0; 3], now + n * IDLE));
        assert_eq!(turns, [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]);
    }

    #[test]
    fn a_busy_node_cannot_starve_the_others() {
        let now = Instant::now();
        let mut flow = flow(&[99; 2], now);
        assert_eq!(spread(&mut flow, 1, &[0, 0], now), [1, 0]);
        assert_eq!(spread(&mut flow, 1, &[1, 0], now + 2 * IDLE), [1, 0]);
        assert_eq!(spread(&mut flow, 1, &[1, 0], now + TURN), [0, 0], "its message is still out");
        assert_eq!(spread(&mut flow, 1, &[0, 0], now + 9 * TURN), [0, 1]);
    }

    #[test]
    fn shares_never_exceed_the_budget_and_every_node_is_served() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let caps: Vec<_> = (0..rng.usize(1..9)).map(|_| rng.usize(1..20)).collect();
            let (budget, mut now) = (rng.usize(1..12), Instant::now());
            let mut flow = flow(&caps, now);
            let (mut held, mut served) = (vec![0; caps.len()], vec![false; caps.len()]);
            for _ in 0..100 {
                now += IDLE;
                let ready = spread(&mut flow, budget, &held, now);
                let used = ready.iter().zip(&held).map(|(ready, held)| ready.max(held));
                assert!(used.sum::<usize>() <= budget);
                for node in 0..caps.len() {
                    assert!(ready[node] <= caps[node]);
                    served[node] |= ready[node] > 0;
                    held[node] = rng.usize(..=ready[node].max(held[node]));
                }
            }
            assert!(served.iter().all(|&served| served), "{caps:?} with {budget}");
        }
    }
}
