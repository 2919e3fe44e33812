//! From a batch of updates and the rows that they meet, to what is deleted and written.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::event::Stamp;
use crate::presence::order::{Order, Version};
use crate::presence::{Package, Update, update::Presentity};

pub type Stamped<'a> = (Stamp, &'a Update);

/// A row that is in the table.
pub struct Stored {
    pub id: i64,
    pub presentity: Presentity,
    pub etag: String,
    /// If a router wrote it, to a table that has a column for that.
    pub stamp: Option<Stamp>,
    pub terminated: bool,
}

#[derive(Default)]
pub struct Plan<'a> {
    pub delete: Vec<i64>,
    /// No two have the same key.
    pub write: Vec<Stamped<'a>>,
    /// Those too that a later one in the batch has made it needless to write.
    pub accepted: Vec<Stamped<'a>>,
}

struct Row<'a> {
    id: Option<i64>,
    version: Version,
    update: Option<&'a Update>,
}

/// One presentity's, by etag.
type Rows<'a> = BTreeMap<Cow<'a, str>, Row<'a>>;

impl<'a> Plan<'a> {
    /// `updates` are in the order of their stamps.
    pub fn new(updates: &[Stamped<'a>], stored: Vec<Stored>, order: &Order) -> Self {
        let mut table = HashMap::<Cow<'a, Presentity>, Rows<'a>>::default();
        for Stored { id, presentity, etag, stamp, terminated } in stored {
            let remembered = || order.version(&presentity, &etag).unwrap_or_default().stamp;
            let version = Version { stamp: stamp.unwrap_or_else(remembered), terminated };
            let rows = table.entry(Cow::Owned(presentity)).or_default();
            rows.insert(etag.into(), Row { id: Some(id), version, update: None });
        }
        let mut plan = Self::default();
        for &(stamp, update) in updates {
            let rows = table.entry(Cow::Borrowed(&update.presentity)).or_default();
            plan.add(rows, stamp, update, order);
        }
        let rows = table.values().flat_map(Rows::values);
        plan.write = rows.filter_map(|row| Some((row.version.stamp, row.update?))).collect();
        plan.write.sort_by_key(|&(stamp, _)| stamp);
        plan
    }

    fn add(&mut self, rows: &mut Rows<'a>, stamp: Stamp, update: &'a Update, order: &Order) {
        let (version, etag) = (Version::of(update, stamp), update.etag.as_str());
        let stands_alone = update.presentity.package != Package::Dialog;
        let wins = |row: &Row<'_>| version.replaces(row.version);
        let is_newest = order.admits(update, stamp)
            && if stands_alone { rows.values().all(wins) } else { rows.get(etag).is_none_or(wins) };
        let is_overtaken = || {
            order.is_overtaken(update, stamp)
                || rows.get(etag).is_some_and(|row| row.version.stamp > stamp)
        };
        if (is_newest && stands_alone) || (update.flush && (is_newest || is_overtaken())) {
            let gone =
                rows.extract_if(.., |other, row| other != etag && row.version.is_flushed_at(stamp));
            self.delete.extend(gone.filter_map(|(_, row)| row.id));
        }
        if !is_newest {
            return;
        }
        let id = rows.get(etag).and_then(|row| row.id);
        rows.insert(etag.into(), Row { id, version, update: Some(update) });
        self.accepted.push((stamp, update));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::presence::update::tests::update;

    /// Routers that share only the table take the updates in any order and in any batches.
    #[test]
    fn the_table_ends_the_same_however_updates_are_dealt_out() {
        let call = |id, state| update(json!({"Call-ID": id, "State": state})).unwrap();
        let status = |id| update(json!({"Event-Package": "presence", "Call-ID": id})).unwrap();
        let sent = [
            call("a", "early"),
            status("x"),
            call("b", "early"),
            call("a", "terminated"),
            status("y"),
            call("b", "confirmed"),
            call("a", "early"),
            status("x"),
        ];
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let stamp = |sequence| Stamp { nanos: 1, sequence };
            let mut arrivals: Vec<Stamped<'_>> = (0..).map(stamp).zip(&sent).collect();
            arrivals.extend_from_within(..random.usize(..sent.len()));
            random.shuffle(&mut arrivals);
            let mut table: Vec<Stamped<'_>> = Vec::new();
            for batch in arrivals.chunks_mut(random.usize(1..5)) {
                batch.sort_by_key(|&(stamp, _)| stamp);
                let stored = table.iter().map(|&(stamp, update)| Stored {
                    id: stamp.sequence as i64,
                    presentity: update.presentity.clone(),
                    etag: update.etag.clone(),
                    stamp: Some(stamp),
                    terminated: update.terminated,
                });
                let plan = Plan::new(batch, stored.collect(), &Order::new(1));
                table.retain(|(stamp, old)| {
                    !plan.delete.contains(&(stamp.sequence as i64))
                        && plan.write.iter().all(|(_, new)| new.etag != old.etag)
                });
                table.extend(plan.write);
            }
            let mut left: Vec<_> = table.iter().map(|(stamp, _)| stamp.sequence).collect();
            left.sort_unstable();
            assert_eq!(left, [3, 5, 7], "seed {seed}");
        }
    }
}
