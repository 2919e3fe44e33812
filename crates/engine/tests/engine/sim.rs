//! What the crash simulations share. From a seed, one interleaves its clients with the journal and
//! checkpoints, stops the disk at a random step, and restarts after a kill or a power cut. The node
//! must come back exactly as the model was at some index, which must cover everything confirmed.
//!
//! `WEIR_SEEDS=0..100000 cargo test --release -p weirmq-engine crashes` runs more seeds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Weak;

use weirmq_engine::{Durability, Entry, Index, Now, Settings, Snapshot, Written};
use weirmq_store::disk::SimDisk;
use weirmq_store::{Error, SegmentId};

use crate::node::{Node, START, settings};
use crate::salvage::check;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

macro_rules! ensure {
    ($condition:expr, $($why:tt)+) => {
        if !$condition {
            return Err(format!($($why)+).into());
        }
    };
}
pub(crate) use ensure;

pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("WEIR_SEEDS") else { return 0..count };
    let (start, end) = range.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

pub fn body(number: u64) -> String {
    let len = [0, 10, 40, 100, 100, 300, 900, 5000][fastrand::Rng::with_seed(number).usize(..8)];
    format!("{number}:{}", char::from(b'a' + (number % 26) as u8).to_string().repeat(len))
}

pub fn number_in(text: &str) -> Outcome<u64> {
    let number = text.split(':').next().unwrap().parse()?;
    ensure!(text == body(number), "message {number} has changed");
    Ok(number)
}

/// What outlives a crash.
pub struct World<M> {
    pub rng: fastrand::Rng,
    disk: SimDisk,
    settings: Settings,
    pub now: Now,
    /// The model as of each index.
    history: BTreeMap<Index, M>,
    /// Recovery must reach this.
    promised: Index,
    pub crashed_at: BTreeSet<String>,
}

/// The broker's own work in one life of the process, a step at a time.
#[derive(Default)]
pub struct Background {
    entry: Option<Entry>,
    appended: Option<Index>,
    snapshot: Option<Snapshot>,
    written: Option<Written>,
    retired: VecDeque<(Weak<()>, Vec<SegmentId>)>,
}

impl<M: Clone + Default> World<M> {
    pub fn new(seed: u64, durability: Durability, disk: SimDisk) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            disk,
            settings: Settings { durability, ..settings() },
            now: START,
            history: [(Index(0), M::default())].into(),
            promised: Index(0),
            crashed_at: BTreeSet::new(),
        }
    }

    /// Recovers, and gives the model that the node must now agree with.
    pub fn recover(&mut self) -> Outcome<(Node, M)> {
        // Whatever a crash leaves is no damage.
        match check(&self.disk) {
            Ok(found) => ensure!(found.damage.is_empty(), "a check finds {found:?}"),
            Err(error) => ensure!(matches!(error, Error::NoData { .. }), "a check fails: {error}"),
        }
        let node = Node::open(self.disk.clone(), self.settings, self.now)?;
        let (index, promised) = (node.store.journal.last_index(), self.promised);
        ensure!(index >= promised, "recovered {index:?}, but {promised:?} was confirmed");
        self.history.retain(|&earlier, _| earlier <= index);
        self.promised = index;
        Ok((node, self.history.get(&index).ok_or("recovered an index never written")?.clone()))
    }

    /// Recovers and runs `live` until the disk stops. Says whether confirmed work may be lost.
    pub fn live_and_crash(
        &mut self,
        live: impl FnOnce(&mut Self, Node, M) -> Outcome,
    ) -> Outcome<bool> {
        // A short life ends during recovery itself.
        let most = if self.rng.u8(..4) == 0 { 16 } else { 250 };
        self.disk.stop_after(self.rng.u64(..most));
        let (stage, outcome) = match self.recover() {
            Ok((node, model)) => ("", live(self, node, model)),
            Err(error) => ("recovery: ", Err(error)),
        };
        let step = self.disk.stopped_at().ok_or(outcome.unwrap_err())?;
        self.crashed_at.insert(format!("{stage}{step}"));
        if self.rng.u8(..3) == 0 {
            self.disk.restart();
            return Ok(false);
        }
        self.disk.cut_power();
        let lossy = self.settings.durability == Durability::Write;
        if lossy {
            self.promised = Index(0);
        }
        Ok(lossy)
    }

    fn remember(&mut self, index: Index, model: &M) {
        self.history.entry(index).or_insert_with(|| model.clone());
    }
}

impl Background {
    /// Whether the next step of the journal closes an entry, if there is one.
    pub fn journal_is_idle(&self) -> bool {
        self.entry.is_none() && self.appended.is_none()
    }

    pub fn checkpoint_is_idle(&self) -> bool {
        self.snapshot.is_none() && self.written.is_none()
    }

    /// Closing an entry, writing it and acting on that are three steps, with others between. Says
    /// whether there was anything to do.
    pub fn journal<M: Clone + Default>(
        &mut self,
        world: &mut World<M>,
        node: &mut Node,
        model: &M,
    ) -> Outcome<bool> {
        if let Some(index) = self.appended.take() {
            node.engine.committed(index, node.now);
            world.promised = index;
        } else if let Some(entry) = self.entry.take() {
            self.appended = Some(node.store.journal.append(|out| entry.encode(out))?);
        } else {
            let Some(entry) = node.engine.next_entry() else { return Ok(false) };
            world.remember(entry.index, model);
            self.entry = Some(entry);
        }
        Ok(true)
    }

    pub fn checkpoint<M: Clone + Default>(
        &mut self,
        world: &mut World<M>,
        node: &mut Node,
        model: &M,
    ) -> Outcome {
        let Node { engine, store, .. } = node;
        if let Some(written) = self.written.take() {
            store.journal_files.release(written.index);
            self.retired.push_back((engine.install(&written), written.unused));
        } else if let Some(snapshot) = self.snapshot.take_if(|s| engine.is_committed(s.index())) {
            self.written = Some(snapshot.write(&mut store.checkpoints, &store.segments)?);
        } else if self.snapshot.is_none() && (engine.needs_checkpoint() || world.rng.bool()) {
            let snapshot = engine.snapshot();
            world.remember(snapshot.index(), model);
            self.snapshot = Some(snapshot);
        }
        while let Some((_, unused)) = self.retired.pop_front_if(|old| old.0.strong_count() == 0) {
            unused.into_iter().try_for_each(|segment| store.checkpoints.remove(segment))?;
        }
        Ok(())
    }
}

pub fn keep_house(node: &mut Node, rng: &mut fastrand::Rng) -> Outcome {
    let store = &mut node.store;
    store.segments.rest();
    Ok(match rng.u8(..10) {
        0 => store.journal_files.shrink(),
        1 => store.checkpoints.keep_reserve(),
        2..5 => store.journal.seal(),
        _ => store.journal_files.prepare_spare(),
    }?)
}
