//! Reading all that can be read of the journal. Damage is told from a torn tail as in recovery, but
//! reading goes on past it.

use std::collections::BTreeMap;

use super::batch::{HEADER_LEN, Header};
use super::scan::Batch;
use super::{Index, Layout};
use crate::disk::BLOCK;
use crate::file::{File, Name};
use crate::{Result, Survey};

/// What is left of an entry.
pub enum Remains<'a> {
    Whole(&'a [u8]),
    /// Bytes that fail their checksum. They are evidence of what was lost, and no more.
    Damaged(&'a [u8]),
    /// Nothing, of this many entries.
    Nothing(u64),
}

/// By number, each with its length.
type Files = BTreeMap<u64, (File, u64)>;

impl Survey<'_> {
    /// Shows `visit` each entry after the checkpoint, or with no checkpoint each that there is. It
    /// answers `None` to one that makes no sense.
    pub fn replay(
        &mut self,
        mut visit: impl FnMut(Index, Remains<'_>) -> Option<()>,
    ) -> Result<()> {
        let (files, batches, synced) = self.find_batches()?;
        let checkpoint = self.checkpoint().unwrap_or_default();
        self.last =
            batches.iter().map(|batch| batch.header.index).fold(synced.max(checkpoint), Ord::max);
        let (mut next, mut bytes) = (checkpoint.next(), Vec::new());
        let mut expected_at = files.keys().next().map_or((1, BLOCK), |&file| (file, BLOCK));
        for batch in batches.iter().filter(|batch| batch.is_entry_after(checkpoint)) {
            let index = batch.header.index;
            self.has_terms |= batch.header.term > 0;
            if index < next {
                continue;
            }
            if index > next {
                if next > synced {
                    self.is_torn = true;
                    return Ok(());
                }
                self.note_absence(expected_at);
                visit(next, Remains::Nothing(index.0 - next.0));
            }
            let (file, len) = &files[&batch.file];
            bytes.resize((HEADER_LEN as u64 + batch.header.len).min(len - batch.at) as usize, 0);
            self.read_around_damage(file, batch.at, &mut bytes)?;
            match batch.header.entry(&bytes) {
                Some(entry) => {
                    let invalid = visit(index, Remains::Whole(entry)).is_none();
                    self.damage.extend(invalid.then(|| file.unintelligible(batch.at)));
                }
                None if index > synced && !self.may_lack_end => {
                    self.is_torn = true;
                    return Ok(());
                }
                None => {
                    self.damage.push(file.damaged(batch.at, "a synced batch fails its checksum"));
                    visit(index, Remains::Damaged(&bytes[HEADER_LEN..]));
                }
            }
            (next, expected_at) = (index.next(), (batch.file, batch.end()));
        }
        if synced >= next {
            self.note_absence(expected_at);
            visit(next, Remains::Nothing(synced.next().0 - next.0));
        }
        Ok(())
    }

    fn note_absence(&mut self, (file, at): (u64, u64)) {
        // With no checkpoint, there is no telling which entries had been recycled by right.
        if self.checkpoint().is_some() {
            let what = "synced batches are missing from here on";
            self.damage.push(self.dir.damaged(Name::Journal(file), at, what));
        }
    }

    /// The batches that count, in order, and the last index that is known to have been synced.
    fn find_batches(&mut self) -> Result<(Files, Vec<Batch>, Index)> {
        let listed = match &self.layout {
            Some(layout) => layout.files.clone(),
            None => self.journal_files().map(|number| (number, 0)).collect(),
        };
        let (mut files, mut found) = (Files::new(), Vec::new());
        for (number, least) in listed {
            let Some((file, len)) = self.open_file(Name::Journal(number), least)? else {
                self.may_lack_end = true;
                continue;
            };
            self.may_lack_end |= len < least;
            self.scan_file(&file, len, &mut found)?;
            files.insert(number, (file, len));
        }
        let guess = || Layout::guess(found.iter().map(|(b, _)| (b.header.index, b.header.epoch)));
        let (layout, checkpoint) =
            (self.layout.clone().unwrap_or_else(guess), self.checkpoint().unwrap_or_default());
        found.retain(|(Batch { header, .. }, _)| {
            header.index > checkpoint && layout.epoch_of(header.index) == Some(header.epoch)
        });
        found.sort_by_key(|(batch, _)| batch.order());
        for (batch, _) in found.iter().filter(|(_, is_mended)| *is_mended) {
            let what = "a batch's header has a wrong bit";
            self.damage.push(files[&batch.file].0.damaged(batch.at, what));
        }
        let synced = found.iter().map(|(b, _)| b.header.synced).fold(layout.synced(), Ord::max);
        Ok((files, found.into_iter().map(|(batch, _)| batch).collect(), synced))
    }

    /// Adds the file's batches, each with whether its header had to be mended.
    fn scan_file(&mut self, file: &File, len: u64, found: &mut Vec<(Batch, bool)>) -> Result<()> {
        let (number, mut chunk) = (file.name.number(), vec![0; len.clamp(1, 256 << 10) as usize]);
        for start in (BLOCK..len).step_by(chunk.len()) {
            let size = chunk.len().min((len - start) as usize);
            self.may_lack_end |= !self.read_around_damage(file, start, &mut chunk[..size])?;
            self.advance(size as u64);
            for (block, at) in chunk[..size].chunks(BLOCK as _).zip((start..).step_by(BLOCK as _)) {
                let whole = Header::decode(block, number, at);
                let header = whole.or_else(|| Header::mend(block, number, at));
                found.extend(
                    header.map(|header| (Batch { header, file: number, at }, whole.is_none())),
                );
            }
        }
        Ok(())
    }
}
