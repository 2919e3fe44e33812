//! Opening a data directory: first read and check everything, and only then change anything.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::checkpoint::{Manifest, Reserve};
use crate::disk::Disk;
use crate::file::{self, Dir, Name};
use crate::journal::{Layout, Scan};
use crate::{
    Checkpoints, Durability, Error, Extent, Journal, JournalFiles, Place, Result, SegmentId,
    SegmentReader, Sizes,
};

/// An open data directory, in parts that different threads can own.
pub struct Store {
    pub journal: Journal,
    pub journal_files: Arc<JournalFiles>,
    pub checkpoints: Checkpoints,
    pub segments: Arc<SegmentReader>,
    /// The journal that no checkpoint covers.
    pub replayed_bytes: u64,
    /// In a group, the entries after the checkpoint. They have been checked and not applied.
    pub unapplied: Vec<Place>,
}

/// A data directory that has been read and not yet written to.
pub struct Recovery {
    dir: Dir,
    sizes: Sizes,
    names: Vec<Name>,
    manifest: Manifest,
    /// The checkpoint, if its mirror differs.
    unmirrored: Option<Vec<u8>>,
    scan: Scan,
    segments: Arc<SegmentReader>,
}

impl Recovery {
    /// Has `restore` decode the checkpoint's state (empty on a new node), then hands `apply` each
    /// journal entry after it. Both answer `None` to bytes that make no sense. A group's entries
    /// are not applied, since only the group knows which of them are committed.
    pub fn replay<S>(
        disk: Arc<dyn Disk>,
        sizes: Sizes,
        restore: impl FnOnce(&[u8]) -> Option<S>,
        mut apply: impl FnMut(&mut S, &[u8]) -> Option<()>,
    ) -> Result<(Self, S)> {
        let dir = Dir(disk);
        let names = dir.list()?;
        if names.iter().all(|&name| matches!(name, Name::New(_))) {
            // The layout comes first: any other file without it is damage.
            create(&dir, Name::Layout, &Layout::default().encode())?;
        }
        if names.iter().all(|&name| matches!(name, Name::New(_) | Name::Layout)) {
            if !Layout::read(&dir, Name::Layout)?.is_new() {
                return Err(Error::Missing { path: dir.path(Name::Checkpoint) });
            }
            create(&dir, Name::Checkpoint, &Manifest::default().with_state(&[]))?;
        }

        let (unmirrored, manifest, mut state) = dir.read(Name::Checkpoint, |reader| {
            let is_same = dir.read(Name::CheckpointMirror, |mirror| Some(mirror.0 == reader.0));
            let unmirrored = (!is_same.unwrap_or(false)).then(|| reader.0.to_vec());
            Some((unmirrored, Manifest::decode(reader)?, restore(reader.0)?))
        })?;
        for (id, &len) in &manifest.segments {
            let name = Name::Segment(id.0);
            let found = dir.len(name)?;
            if found < len {
                return Err(dir.damaged(name, found, "the file is cut short"));
            }
        }
        let mut scan = Scan::new(dir.clone(), manifest.index)?;
        let in_group = !manifest.note.is_empty();
        scan.replay(|entry| if in_group { Some(()) } else { apply(&mut state, entry) })?;
        let segments = Arc::new(SegmentReader::new(dir.clone(), sizes.segment_cache()));
        Ok((Self { dir, sizes, names, manifest, unmirrored, scan, segments }, state))
    }

    pub fn segments(&self) -> &SegmentReader {
        &self.segments
    }

    /// Fails unless the checkpoint's segments have room for all of these.
    pub fn check_places(&self, extents: &[&Extent]) -> Result<()> {
        let fit = extents.iter().all(|extent| self.manifest.holds(extent));
        fit.then_some(()).ok_or_else(|| self.segments.unintelligible_checkpoint())
    }

    pub fn is_in_group(&self) -> bool {
        !self.manifest.note.is_empty()
    }

    /// Clears away what a crash left half done, and opens the directory for writing.
    pub fn resume(self, durability: Durability) -> Result<Store> {
        let in_group = self.is_in_group();
        let Self { dir, sizes, names, manifest, unmirrored, scan, segments } = self;
        // After a kill, the checkpoint just read may not be durable under its name yet.
        dir.sync_names()?;
        let reserve = dir.len(Name::Reserve).map_or(Reserve::None, Reserve::Held);
        for name in names {
            let left_over = match name {
                Name::New(_) => true,
                Name::Journal(number) => !scan.lists(number),
                Name::Segment(number) => !manifest.segments.contains_key(&SegmentId(number)),
                _ => false,
            };
            if left_over {
                dir.remove(name)?;
            }
        }
        let expected = BTreeSet::new();
        let mut checkpoints = Checkpoints { dir, sizes, manifest, reserve, expected };
        if checkpoints.free_space()? < sizes.unsynced() {
            checkpoints.spend_reserve()?;
        }
        if let Some(content) = unmirrored {
            let bytes = file::whole(Name::Checkpoint, &content);
            match checkpoints.dir.replace_each(&[Name::CheckpointMirror], &bytes) {
                // The next checkpoint brings one.
                Err(error) if error.is_disk_full() => tracing::warn!("{error}"),
                outcome => outcome?,
            }
        }
        let (replayed_bytes, unapplied) =
            if in_group { (0, scan.places()?) } else { (scan.replayed_bytes(), Vec::new()) };
        let (journal, journal_files) = scan.resume(sizes, durability)?;
        Ok(Store { journal, journal_files, checkpoints, segments, replayed_bytes, unapplied })
    }
}

/// Writes no mirror, so that a directory that has one is never taken for new.
fn create(dir: &Dir, name: Name, content: &[u8]) -> Result<()> {
    dir.replace_each(&[name], &file::whole(name, content))
}
