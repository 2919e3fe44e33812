//! Reading a whole data directory, whatever state it is in. Where recovery stops at the first damage,
//! a survey notes it and goes on. Nothing is changed before [`Survey::rewrite`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crate::checkpoint::{Manifest, Reserve};
use crate::codec::{LIMIT, Reader};
use crate::disk::{Access, BLOCK, Disk};
use crate::file::{Dir, File, Name};
use crate::journal::Layout;
use crate::{Checkpoints, Error, Extent, Index, Result, SegmentId, SegmentReader, Sizes};

pub struct Survey<'a> {
    pub(crate) dir: Dir,
    names: Vec<Name>,
    /// `None` if the file and its mirror are both unreadable.
    manifest: Option<Manifest>,
    pub(crate) layout: Option<Layout>,
    /// Those of the checkpoint, or else all that there are, each with its length.
    pub segments: BTreeMap<SegmentId, u64>,
    pub damage: Vec<Error>,
    pub damaged_segments: BTreeSet<SegmentId>,
    /// The journal ends in a write that a crash interrupted. That is no damage.
    pub is_torn: bool,
    /// Part of a journal file is gone, which may have held entries that nothing else tells of.
    pub may_lack_end: bool,
    pub(crate) has_terms: bool,
    /// The highest index that anything tells of.
    pub(crate) last: Index,
    pub(crate) readable: BTreeMap<(SegmentId, u64), Vec<Range<u64>>>,
    pub(crate) reader: SegmentReader,
    progress: &'a mut dyn FnMut(u64, u64),
    done: u64,
    /// The bytes of the journal and the segments.
    pub size: u64,
}

impl<'a> Survey<'a> {
    /// Reads the small files, and has `restore` decode the checkpoint's state and give its extents.
    /// `progress` is told how many bytes have been read, and how many there are.
    pub fn begin<S>(
        disk: Arc<dyn Disk>,
        progress: &'a mut dyn FnMut(u64, u64),
        restore: impl Fn(&[u8]) -> Option<S>,
        extents: impl Fn(&S) -> Vec<&Extent>,
    ) -> Result<(Self, Option<S>)> {
        let dir = Dir(disk);
        let names = dir.list()?;
        let is_new = |name| Layout::read(&dir, name).is_ok_and(|layout| layout.is_new());
        if names.iter().all(|&n| matches!(n, Name::New(_)) || (n == Name::Layout && is_new(n))) {
            return Err(Error::NoData { dir: dir.0.path().into() });
        }
        let mut survey = Self {
            reader: SegmentReader::new(dir.clone(), 0),
            dir,
            names,
            manifest: None,
            layout: None,
            segments: BTreeMap::new(),
            damage: Vec::new(),
            damaged_segments: BTreeSet::new(),
            is_torn: false,
            may_lack_end: false,
            has_terms: false,
            last: Index::default(),
            readable: BTreeMap::new(),
            progress,
            done: 0,
            size: 0,
        };
        survey.layout = survey.read_mirrored(Name::Layout, Layout::decode)?;
        let checkpoint = survey.read_mirrored(Name::Checkpoint, |reader| {
            let (manifest, state) = (Manifest::decode(reader)?, restore(reader.0)?);
            extents(&state).iter().all(|e| manifest.holds(e)).then_some((manifest, state))
        })?;
        let state;
        (survey.manifest, state) = checkpoint.unzip();
        survey.check_member_file()?;
        survey.measure()?;
        Ok((survey, state))
    }

    /// Verifies a file and its mirror, and decodes the first that is good. After a crash they may
    /// differ, and either will do.
    fn read_mirrored<T>(
        &mut self,
        name: Name,
        decode: impl Fn(&mut Reader<'_>) -> Option<T>,
    ) -> Result<Option<T>> {
        let (dir, mirror) = (self.dir.clone(), name.mirror().unwrap_or(name));
        let Some(found) = self.attempt(|| dir.read(name, &decode))? else {
            return self.attempt(|| dir.read(mirror, &decode));
        };
        // A crash during the very first start leaves mirrors unwritten.
        let has_started = Layout::read(&dir, Name::Layout).map_or(true, |l| l.has_epochs());
        if has_started || self.names.contains(&mirror) {
            self.attempt(|| dir.read(mirror, |_| Some(())))?;
        }
        Ok(Some(found))
    }

    fn check_member_file(&mut self) -> Result<()> {
        if self.names.contains(&Name::Member) || self.has_note() {
            let dir = self.dir.clone();
            self.attempt(|| dir.read(Name::Member, |reader| (!reader.is_empty()).then_some(())))?;
        }
        Ok(())
    }

    fn measure(&mut self) -> Result<()> {
        for &name in &self.names {
            match name {
                Name::Journal(_) => self.size += self.dir.len(name)?,
                Name::Segment(id) => _ = self.segments.insert(SegmentId(id), self.dir.len(name)?),
                _ => {}
            }
        }
        if let Some(manifest) = &self.manifest {
            self.segments = manifest.segments.clone();
        }
        self.size = self.segments.values().fold(self.size, |sum, &len| sum.saturating_add(len));
        Ok(())
    }

    pub fn is_damaged(&self) -> bool {
        !self.damage.is_empty()
    }

    /// The checkpoint's index, unless it is lost.
    pub fn checkpoint(&self) -> Option<Index> {
        self.manifest.as_ref().map(|manifest| manifest.index)
    }

    fn has_note(&self) -> bool {
        self.manifest.as_ref().is_some_and(|manifest| !manifest.note.is_empty())
    }

    /// A member file alone does not make it so: a single node gets one while it looks for a group.
    pub fn is_in_group(&self) -> bool {
        self.has_note()
            || (self.names.contains(&Name::Member) && (self.manifest.is_none() || self.has_terms))
    }

    /// The offsets that were found whole in an extent that has been examined.
    pub fn readable(&self, extent: &Extent) -> &[Range<u64>] {
        self.readable.get(&extent.key()).map_or(&[], Vec::as_slice)
    }

    /// Notes that the checkpoint needs messages that it has no place for.
    pub fn blame_checkpoint(&mut self) {
        self.damage.push(self.reader.unintelligible_checkpoint());
    }

    /// Has `write` make a checkpoint of what was salvaged, at the index given, from a reader that
    /// skips damage. Then begins an empty journal and removes what is no longer used. If that is
    /// interrupted, a new survey finds all that this one did.
    pub fn rewrite(
        self,
        sizes: Sizes,
        write: impl FnOnce(Index, &mut Checkpoints, &SegmentReader) -> Result<()>,
    ) -> Result<()> {
        self.check_repairable()?;
        // No node counts this far, so numbers above it need not be outdone, and there is room for more.
        const ABSURD: u64 = LIMIT / 4 * 3;
        let Self { dir, names, manifest, segments, reader, last, .. } = self;
        let on_disk = names.iter().filter(|n| matches!(n, Name::Segment(_))).map(|n| n.number());
        let used = on_disk.chain(manifest.map(|manifest| manifest.last_segment));
        let used = used.chain(segments.keys().map(|id| id.0));
        let last_segment = used.filter(|&number| number < ABSURD).max().unwrap_or(0);
        let last = last.min(Index(ABSURD));
        let manifest = Manifest { last_segment, segments, ..Manifest::default() };
        let (reserve, expected) = (Reserve::None, BTreeSet::new());
        let mut checkpoints = Checkpoints { dir: dir.clone(), sizes, manifest, reserve, expected };
        // Its room may be needed, and the node makes another.
        dir.remove(Name::Reserve)?;
        write(last, &mut checkpoints, &reader)?;
        Layout::after(last).write(&dir)?;
        for name in names {
            match name {
                Name::Segment(id) => checkpoints.remove(SegmentId(id))?,
                Name::Journal(_) | Name::Member => dir.remove(name)?,
                _ => {}
            }
        }
        dir.sync_names()
    }

    pub fn check_repairable(&self) -> Result<()> {
        match self.is_in_group() {
            true => Err(Error::RepairInGroup { dir: self.dir.0.path().into() }),
            false => Ok(()),
        }
    }

    /// Has the rewritten checkpoint come after this index too.
    pub fn reach(&mut self, index: Index) {
        self.last = self.last.max(index);
    }

    pub(crate) fn journal_files(&self) -> impl Iterator<Item = u64> {
        self.names.iter().filter(|name| matches!(name, Name::Journal(_))).map(|name| name.number())
    }

    pub(crate) fn advance(&mut self, bytes: u64) {
        self.done = self.done.saturating_add(bytes).min(self.size);
        (self.progress)(self.done, self.size);
    }

    /// `None` for damage, which is noted. What the disk fails to read twice counts as such; any other
    /// error, such as a lack of rights, says nothing about the data and ends the survey.
    pub(crate) fn attempt<T>(&mut self, mut read: impl FnMut() -> Result<T>) -> Result<Option<T>> {
        let is_unreadable = |error: &Error| matches!(error, Error::Io { action: "read", .. });
        match read().or_else(|error| if is_unreadable(&error) { read() } else { Err(error) }) {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_damage() || is_unreadable(&error) => {
                self.damage.push(error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Opens a file that should have `least` bytes, and gives its length. `None` if it is missing.
    pub(crate) fn open_file(&mut self, name: Name, least: u64) -> Result<Option<(File, u64)>> {
        let dir = self.dir.clone();
        let opened = self.attempt(|| Ok((dir.open(name, Access::Read)?, dir.len(name)?)))?;
        if let Some((file, len)) = &opened
            && *len < self.attempt(|| file.check_header())?.unwrap_or(0).max(least)
        {
            self.damage.push(file.damaged(*len, "the file is cut short"));
        }
        Ok(opened)
    }

    /// Gives zeros for the blocks that the disk cannot read, and says whether there were none.
    pub(crate) fn read_around_damage(
        &mut self,
        file: &File,
        at: u64,
        out: &mut [u8],
    ) -> Result<bool> {
        if file.read_at(at, out).is_ok() {
            return Ok(true);
        }
        let before = self.damage.len();
        for (block, at) in out.chunks_mut(BLOCK as _).zip((at..).step_by(BLOCK as _)) {
            if self.attempt(|| file.read_at(at, block))?.is_none() {
                block.fill(0);
            }
        }
        Ok(self.damage.len() == before)
    }
}
