//! nsqd keeps a copy of each message for every channel, and Weir keeps one. The channels' queues
//! are mostly in order of id, so reading them side by side finds most of the copies. One that is
//! out of order is only stored twice.

use std::ops::Range;
use std::sync::Arc;

use weirmq_engine::{Run, Runs};

use super::diskqueue::{Cursor, Damage, Stretch};

/// Small enough for one short turn at the engine.
const BATCH_BYTES: u64 = 512 << 10;
/// About what the store adds to a body.
const OVERHEAD: u64 = 24;

/// Messages that are imported together with their bookmarks, or not at all.
#[derive(Default)]
pub(super) struct Batch {
    pub runs: Vec<Run>,
    /// For each queue, its messages by their place in `runs`, with their attempts.
    pub shares: Vec<Vec<(Range<u64>, u32)>>,
    pub bookmarks: Vec<(Arc<str>, u64)>,
    pub damage: Vec<Damage>,
    /// Counting every queue's copy.
    pub messages: u64,
    pub bytes_read: u64,
    pub bytes_to_store: u64,
}

pub(super) struct Merge(Vec<Cursor>);

impl Merge {
    pub fn new<'a>(queues: impl Iterator<Item = &'a [Stretch]>) -> Self {
        Self(queues.map(Cursor::new).collect())
    }

    /// Adds the message with the lowest id, for each queue that has it next.
    fn step(&mut self, batch: &mut Batch) -> Option<()> {
        let first = self.0.iter().filter_map(Cursor::message).min_by_key(|message| message.id)?;
        let run = Runs::from_iter([first.body]).take().next();
        let (id, mut run) = (first.id, run?);
        run.timestamp = first.timestamp;
        let (place, body) = (batch.runs.len() as u64, run.bodies().next()?);
        for (cursor, share) in self.0.iter_mut().zip(&mut batch.shares) {
            let copy = cursor.message();
            let copy = copy.filter(|m| (m.id, m.timestamp, m.body) == (id, run.timestamp, body));
            let Some(attempts) = copy.map(|copy| u32::from(copy.attempts)) else { continue };
            match share.last_mut() {
                Some((places, same)) if places.end == place && *same == attempts => places.end += 1,
                _ => share.push((place..place + 1, attempts)),
            }
            batch.bytes_read += cursor.advance();
            batch.messages += 1;
        }
        batch.bytes_to_store += run.size() + OVERHEAD;
        batch.runs.push(run);
        Some(())
    }
}

impl Iterator for Merge {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let mut batch = Batch { shares: vec![Vec::new(); self.0.len()], ..Batch::default() };
        while batch.bytes_to_store < BATCH_BYTES && self.step(&mut batch).is_some() {}
        for cursor in &mut self.0 {
            batch.bookmarks.append(&mut cursor.passed);
            batch.damage.append(&mut cursor.damage);
        }
        (!batch.runs.is_empty() || !batch.damage.is_empty()).then_some(batch)
    }
}
