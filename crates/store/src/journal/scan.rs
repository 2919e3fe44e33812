//! Reading the journal back. Every block of every file is looked at, so no damage can hide the
//! batches after it. Entries are then replayed in order until one is absent or fails its checksum:
//!
//! | That entry is                        | Later batches | Outcome                      |
//! |--------------------------------------|---------------|------------------------------|
//! | known synced, by a batch, seal or epoch after it | any | damage: stop, change nothing |
//! | absent                               | none          | the end of the journal       |
//! | absent                               | some          | torn tail: save it, cut it   |
//! | failing its checksum                 | any           | torn tail: save it, cut it   |

use std::collections::BTreeMap;
use std::sync::Arc;

use super::batch::{Buffer, HEADER_LEN, Header};
use super::layout::Layout;
use super::{Durability, Index, Journal, JournalFiles, Place};
use crate::disk::{Access, BLOCK};
use crate::file::{self, Dir, File, Name};
use crate::{Error, Result, Sizes};

#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub header: Header,
    pub file: u64,
    pub at: u64,
}

impl Batch {
    pub fn end(&self) -> u64 {
        self.at + self.header.size()
    }

    pub fn is_entry_after(&self, index: Index) -> bool {
        self.header.index > index && !self.header.is_seal()
    }

    /// Sorts as written: a seal comes before the entry whose index it names.
    pub fn order(&self) -> (Index, bool) {
        (self.header.index, !self.header.is_seal())
    }
}

pub(crate) struct Scan {
    dir: Dir,
    layout: Layout,
    /// Each with its length.
    files: BTreeMap<u64, (File, u64)>,
    /// From the checkpoint's own batch on, in order.
    batches: Vec<Batch>,
    checkpoint: Index,
    /// The last entry replayed.
    last: Index,
}

impl Scan {
    pub fn new(dir: Dir, checkpoint: Index) -> Result<Self> {
        let layout = Layout::read(&dir, Name::Layout)?;
        let (mut files, mut batches) = (BTreeMap::new(), Vec::new());
        let mut chunk = vec![0; 256 << 10];
        for (&number, &listed) in &layout.files {
            let name = Name::Journal(number);
            let (file, len) = (dir.open(name, Access::Read)?, dir.len(name)?);
            if len < file.check_header()?.max(listed) {
                return Err(dir.damaged(name, len, "the file is cut short"));
            }
            for start in (BLOCK..len).step_by(chunk.len()) {
                let size = chunk.len().min((len - start) as usize);
                file.read_at(start, &mut chunk[..size])?;
                let blocks =
                    chunk[..size].chunks(BLOCK as usize).zip((start..).step_by(BLOCK as _));
                batches.extend(blocks.filter_map(|(block, at)| {
                    let header = Header::decode(block, number, at)?;
                    let current = layout.epoch_of(header.index) == Some(header.epoch);
                    (current && header.index >= checkpoint).then_some(Batch {
                        header,
                        file: number,
                        at,
                    })
                }));
            }
            files.insert(number, (file, len));
        }
        batches.sort_by_key(Batch::order);
        Ok(Self { dir, layout, files, batches, checkpoint, last: checkpoint })
    }

    pub fn lists(&self, number: u64) -> bool {
        self.layout.files.contains_key(&number)
    }

    /// Hands `apply` each entry after the checkpoint. It answers `None` to one that makes no sense.
    pub fn replay(&mut self, mut apply: impl FnMut(&[u8]) -> Option<()>) -> Result<()> {
        let mut entry = Vec::new();
        for batch in self.batches.iter().filter(|batch| batch.is_entry_after(self.checkpoint)) {
            if batch.header.index != self.last.next() {
                break;
            }
            self.read(batch, &mut entry)?;
            let Some(entry) = batch.header.entry(&entry) else { break };
            apply(entry).ok_or_else(|| self.files[&batch.file].0.unintelligible(batch.at))?;
            self.last = self.last.next();
        }
        let claims = self.batches.iter().map(|batch| batch.header.synced);
        if claims.fold(self.layout.synced(), Ord::max) > self.last {
            return Err(self.damage());
        }
        Ok(())
    }

    /// Reads as much of a batch as its file holds.
    fn read(&self, batch: &Batch, bytes: &mut Vec<u8>) -> Result<()> {
        let (file, len) = &self.files[&batch.file];
        bytes.resize((HEADER_LEN as u64 + batch.header.len).min(len - batch.at) as usize, 0);
        file.read_at(batch.at, bytes)
    }

    /// The batches before the first entry that was not replayed, and the rest.
    fn split(&self) -> (&[Batch], &[Batch]) {
        let first_bad = (self.last.next(), true);
        self.batches.split_at(self.batches.partition_point(|batch| batch.order() < first_bad))
    }

    fn replayed(&self) -> impl Iterator<Item = &Batch> {
        self.split().0.iter().filter(|batch| batch.is_entry_after(self.checkpoint))
    }

    pub fn replayed_bytes(&self) -> u64 {
        self.replayed().map(|batch| batch.header.size()).sum()
    }

    pub fn places(&self) -> Result<Vec<Place>> {
        let open =
            |&number| Ok((number, self.dir.open(Name::Journal(number), Access::WriteDirect)?));
        let files = self.files.keys().map(open).collect::<Result<BTreeMap<_, _>>>()?;
        let place = |batch: &Batch| Place::new(files[&batch.file].clone(), batch.at, batch.header);
        Ok(self.replayed().map(place).collect())
    }

    /// Says where the first bad entry is, or should be.
    fn damage(&self) -> Error {
        let (good, bad) = self.split();
        let (file, at) = match (good.last(), bad.first()) {
            (_, Some(next)) if next.header.index == self.last.next() => (next.file, next.at),
            (Some(last), Some(next)) if last.file != next.file && next.at > BLOCK => {
                (next.file, BLOCK)
            }
            (Some(last), _) => (last.file, last.end()),
            (None, Some(next)) => (next.file, BLOCK),
            (None, None) => (self.layout.files.keys().next().copied().unwrap_or(1), BLOCK),
        };
        self.dir.damaged(Name::Journal(file), at, "a synced batch fails its checksum")
    }

    fn save_torn_tail(&self) -> Result<()> {
        let Some(first) = self.split().1.first() else { return Ok(()) };
        let name = Name::Cut(first.header.epoch);
        let saved = self.dir.open(name, Access::Create)?;
        saved.write_at(0, &file::header(name, 0))?;
        let (mut at, mut bytes) = (file::HEADER_LEN, Vec::new());
        for batch in self.split().1 {
            self.read(batch, &mut bytes)?;
            saved.write_at(at, &bytes)?;
            at += bytes.len() as u64;
        }
        tracing::warn!(
            "the journal ends in a write that a crash interrupted, at offset {} of {}; it is set \
             aside in {}, which can be deleted",
            first.at,
            Name::Journal(first.file),
            self.dir.path(name).display(),
        );
        saved.sync()
    }

    /// Makes what was replayed durable, disowns the rest, and carries on from there.
    pub fn resume(
        self,
        sizes: Sizes,
        durability: Durability,
    ) -> Result<(Journal, Arc<JournalFiles>)> {
        self.save_torn_tail()?;
        // Each file that holds replayed entries, with the last of them, in order.
        let mut used: Vec<&Batch> = Vec::new();
        for batch in self.replayed() {
            used.pop_if(|earlier| earlier.file == batch.file);
            used.push(batch);
        }

        let files = JournalFiles::new(self.dir.clone(), sizes, durability, self.layout.clone());
        let mut current = None;
        for &number in self.files.keys().filter(|&&n| used.iter().all(|batch| batch.file != n)) {
            files.pool.lock().spare.push(files.open(number)?);
        }
        for batch in used {
            let file = files.open(batch.file)?;
            // After a kill, what was replayed may be in the page cache only.
            file.file.sync()?;
            if let Some((earlier, filled)) = current.replace((batch, file)) {
                files.pool.lock().filled.push_back((earlier.header.index, filled));
            }
        }
        let (at, current) = match current {
            Some((batch, file)) => (batch.end(), file),
            None => {
                let spare = files.pool.lock().spare.pop();
                (BLOCK, spare.map_or_else(|| files.create(sizes.first_journal_file()), Ok)?)
            }
        };
        let last = self.last;
        let epoch =
            files.change_layout(|layout| layout.begin_epoch(last.next(), self.checkpoint))?;
        let files = Arc::new(files);
        let journal = Journal {
            files: files.clone(),
            durability,
            epoch,
            current,
            at,
            last,
            synced: last,
            sealed: last,
            unsynced: Vec::new(),
            buffer: Buffer::default(),
        };
        Ok((journal, files))
    }
}
