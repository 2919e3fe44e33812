//! Which of two updates wins, and a bounded memory of those that have.
//!
//! Updates are not made to wait for one another: a slow route or a retry would hold up all the
//! rest. Each carries its message's stamp, and one that has been overtaken is left out.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::Update;
use super::update::{Package, Presentity};
use crate::event::Stamp;

/// A version is remembered for at least this long, unless the room runs out.
const MEMORY: Duration = Duration::from_hours(1);

/// What matters about the document that is in a slot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Version {
    pub stamp: Stamp,
    pub terminated: bool,
}

impl Version {
    pub fn of(update: &Update, stamp: Stamp) -> Self {
        Self { stamp, terminated: update.terminated }
    }

    /// The end of a dialog wins whenever it was sent, as senders too get their order wrong.
    /// A tie is the same message again, or a second update from its route.
    pub fn replaces(self, old: Self) -> bool {
        (self.terminated, self.stamp) >= (old.terminated, old.stamp)
    }

    /// A dialog that has ended stays, so that no router revives it.
    pub fn is_flushed_at(self, stamp: Stamp) -> bool {
        !self.terminated && self.stamp <= stamp
    }
}

/// Keys are hashes, so its size does not depend on what messages hold.
pub struct Order {
    hasher: RandomState,
    recent: HashMap<u64, Version>,
    earlier: HashMap<u64, Version>,
    since: Instant,
    room: usize,
}

impl Order {
    /// It remembers between `room` and twice that many slots.
    pub fn new(room: usize) -> Self {
        let (hasher, recent, earlier) = Default::default();
        Self { hasher, recent, earlier, since: Instant::now(), room }
    }

    /// A slot of `None` is the presentity's last flush.
    fn key(&self, presentity: &Presentity, slot: Option<&str>) -> u64 {
        self.hasher.hash_one((presentity, slot))
    }

    fn get(&self, key: u64) -> Option<Version> {
        self.recent.get(&key).or_else(|| self.earlier.get(&key)).copied()
    }

    pub fn version(&self, presentity: &Presentity, slot: &str) -> Option<Version> {
        self.get(self.key(presentity, Some(slot)))
    }

    pub fn admits(&self, update: &Update, stamp: Stamp) -> bool {
        let (presentity, new) = (&update.presentity, Version::of(update, stamp));
        let is_dialog = presentity.package == Package::Dialog;
        let flush = is_dialog.then(|| self.get(self.key(presentity, None))).flatten();
        self.version(presentity, update.slot())
            .into_iter()
            .chain(flush)
            .all(|old| new.replaces(old))
    }

    /// Whether a later update has taken its slot. Its flush is still owed to the other dialogs.
    pub fn is_overtaken(&self, update: &Update, stamp: Stamp) -> bool {
        self.version(&update.presentity, update.slot()).is_some_and(|new| new.stamp > stamp)
    }

    /// For an update that has been carried out.
    pub fn record(&mut self, update: &Update, stamp: Stamp) {
        if self.recent.len() >= self.room || self.since.elapsed() > MEMORY {
            self.earlier = std::mem::take(&mut self.recent);
            self.since = Instant::now();
        }
        let key = self.key(&update.presentity, Some(update.slot()));
        self.recent.insert(key, Version::of(update, stamp));
        if update.flush {
            let key = self.key(&update.presentity, None);
            let stamp = stamp.max(self.get(key).unwrap_or_default().stamp);
            self.recent.insert(key, Version { stamp, terminated: false });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::update::tests::update;
    use super::*;

    fn stamp(sequence: u64) -> Stamp {
        Stamp { nanos: 1, sequence }
    }

    #[test]
    fn a_flush_also_stops_earlier_dialogs_that_are_still_on_their_way() {
        let mut order = Order::new(10);
        order.record(&update(json!({"Call-ID": "new", "Flush-Level": 1})).unwrap(), stamp(5));
        let other = update(json!({})).unwrap();
        assert!(!order.admits(&other, stamp(4)));
        assert!(order.admits(&other, stamp(6)));
    }

    #[test]
    fn its_size_is_bounded_and_the_latest_are_kept() {
        let mut order = Order::new(10);
        let call = |n: u64, state| update(json!({"Call-ID": n, "State": state})).unwrap();
        (0..1000).for_each(|n| order.record(&call(n, "terminated"), stamp(n)));
        assert!(order.recent.len() + order.earlier.len() <= 20);
        assert!((990..1000).all(|n| !order.admits(&call(n, "early"), stamp(2000))));
    }
}
