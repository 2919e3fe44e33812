//! The limit on failed logins.
//!
//! Failures are counted by where they come from, so that nobody can lock a user out from afar.
//! Repeating a wrong secret is no new guess, and counts against that secret alone: a client with a
//! stale one does not shut out its neighbours.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use crate::Peer;

/// How many failures may come at once, and how soon each is forgiven.
struct Allowance(u32, Duration);

const BY_SECRET: Allowance = Allowance(20, Duration::from_secs(3));
const BY_NAME: Allowance = Allowance(20, Duration::from_secs(3));
const BY_HOST: Allowance = Allowance(100, Duration::from_secs(1));
const MOST_COUNTS: usize = 200_000;

#[derive(Default)]
pub(super) struct Throttle {
    /// When each count will be back at nothing.
    cleared: HashMap<u64, Instant>,
    hasher: RandomState,
}

/// Who tried which name and secret.
pub(super) type Attempt<'a> = (Peer, &'a [u8], &'a [u8]);

impl Throttle {
    fn counts(&self, (peer, name, secret): Attempt<'_>) -> [(u64, Allowance); 3] {
        // One machine commonly has a whole /64.
        let host = peer.0.map(|address| match address.ip() {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        });
        [
            (self.hasher.hash_one((host, name, secret)), BY_SECRET),
            (self.hasher.hash_one((host, name)), BY_NAME),
            (self.hasher.hash_one(host), BY_HOST),
        ]
    }

    /// How long the attempt has to wait, if it does.
    pub fn wait(&self, attempt: Attempt<'_>, now: Instant) -> Option<Duration> {
        if self.cleared.is_empty() {
            return None;
        }
        let waits = self.counts(attempt).into_iter().filter_map(|(key, Allowance(burst, each))| {
            self.cleared.get(&key)?.saturating_duration_since(now).checked_sub((burst - 1) * each)
        });
        waits.max().filter(|wait| !wait.is_zero())
    }

    pub fn note_failure(&mut self, attempt: Attempt<'_>, now: Instant) {
        if self.cleared.len() >= MOST_COUNTS {
            // The lightest go, so that a flood does not clear those who are held back.
            let mut times: Vec<_> = self.cleared.values().copied().collect();
            let (_, &mut median, _) = times.select_nth_unstable(MOST_COUNTS / 2);
            self.cleared.retain(|_, cleared| *cleared > median);
        }
        let counts = self.counts(attempt);
        let is_repeat = self.cleared.get(&counts[0].0).is_some_and(|&cleared| cleared > now);
        for (key, Allowance(_, each)) in &counts[..if is_repeat { 1 } else { 3 }] {
            let cleared = self.cleared.entry(*key).or_insert(now);
            *cleared = now.max(*cleared) + *each;
        }
    }

    pub fn tidy(&mut self, now: Instant) {
        self.cleared.retain(|_, cleared| *cleared > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(address: &str) -> Peer {
        Peer(address.parse().ok())
    }

    #[test]
    fn guessing_holds_back_that_name_from_that_host_for_a_while() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        for guess in 0..20 {
            let attempt = (from("[2001:db8::1]:1"), &b"ann"[..], &[guess][..]);
            assert_eq!(throttle.wait(attempt, now), None);
            throttle.note_failure(attempt, now);
        }
        let wait = |host, name: &str, now| throttle.wait((from(host), name.as_bytes(), b"x"), now);
        assert_eq!(wait("[2001:db8::2]:2", "ann", now), Some(Duration::from_secs(3)));
        assert_eq!(wait("[2001:db8::1]:1", "ann", now + Duration::from_secs(3)), None);
        assert_eq!(wait("[2001:db8::1]:1", "bob", now), None);
        assert_eq!(wait("192.0.2.1:1", "ann", now), None);
    }

    #[test]
    fn trying_many_names_holds_back_the_host() {
        let (mut throttle, now, host) = (Throttle::default(), Instant::now(), from("192.0.2.1:1"));
        (0..100).for_each(|name| throttle.note_failure((host, &[name], b"x"), now));
        assert!(throttle.wait((host, b"ann", b"x"), now).is_some());
    }

    #[test]
    fn a_stale_secret_holds_back_only_itself() {
        let (mut throttle, now, host) = (Throttle::default(), Instant::now(), from("192.0.2.1:1"));
        (0..500).for_each(|_| throttle.note_failure((host, b"ann", b"old"), now));
        assert!(throttle.wait((host, b"ann", b"old"), now).is_some());
        assert_eq!(throttle.wait((host, b"ann", b"new"), now), None);
    }
}
