use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Extent, SegmentId};
use crate::codec::Reader;
use crate::disk::Access;
use crate::file::{Dir, File, Name};
use crate::{Result, Run};

/// An extent's blocks: each one's first offset and its place in the file.
pub(super) type BlockIndex = Arc<[(u64, Range<u64>)]>;
/// A block's runs, each with its first offset.
type Block = Arc<[(u64, Run)]>;

/// Reads messages back from segments, for any number of threads.
pub struct SegmentReader {
    pub(crate) dir: Dir,
    indexes: Mutex<Cache<BlockIndex>>,
    blocks: Mutex<Cache<Block>>,
    /// For a repair: the blocks that are left of each damaged extent.
    pub(super) salvaged: HashMap<Key, BlockIndex>,
}

impl SegmentReader {
    pub(crate) fn new(dir: Dir, cache_size: u64) -> Self {
        let (indexes, blocks) = (Cache::new(cache_size / 8), Cache::new(cache_size));
        let salvaged = HashMap::default();
        Self { dir, indexes: Mutex::new(indexes), blocks: Mutex::new(blocks), salvaged }
    }

    /// The runs of `extent` that have these offsets, each with its first offset.
    pub fn read(&self, extent: &Extent, offsets: &Range<u64>) -> Result<Vec<(u64, Run)>> {
        let mut segment = Segment::new(&self.dir, extent.segment);
        let index = cached(&self.indexes, extent.key(), || segment.index(extent))?;
        gather(offsets, &index, |place| {
            cached(&self.blocks, (extent.segment, place.start), || segment.block(place))
        })
    }

    /// [`Self::read`], if that needs no disk.
    pub fn read_cached(&self, extent: &Extent, offsets: &Range<u64>) -> Option<Vec<(u64, Run)>> {
        let index = self.indexes.lock().get(extent.key())?;
        let mut blocks = self.blocks.lock();
        gather(offsets, &index, |place| blocks.get((extent.segment, place.start)).ok_or(())).ok()
    }

    /// Reads a whole extent past the cache, a block at a time.
    pub fn scan(
        &self,
        extent: &Extent,
        mut visit: impl FnMut(u64, &Run) -> Result<()>,
    ) -> Result<()> {
        let mut segment = Segment::new(&self.dir, extent.segment);
        let index = match self.salvaged.get(&extent.key()) {
            Some(left) => left.clone(),
            None => segment.index(extent)?.0,
        };
        let mut rest = extent.offsets.clone();
        for (_, place) in index.iter() {
            let block = segment.next_block(place, &mut rest)?;
            block.iter().try_for_each(|(first, run)| visit(*first, run))?;
        }
        Ok(())
    }

    /// Gives the cache's memory back.
    pub fn rest(&self) {
        self.indexes.lock().clear();
        self.blocks.lock().clear();
    }
}

fn gather<E>(
    offsets: &Range<u64>,
    index: &BlockIndex,
    mut block: impl FnMut(&Range<u64>) -> Result<Block, E>,
) -> Result<Vec<(u64, Run)>, E> {
    let mut found = Vec::new();
    for (_, place) in covering(index, offsets) {
        let block = block(place)?;
        found.extend(
            covering(&block, offsets).filter_map(|(first, run)| run.within(*first, offsets)),
        );
    }
    Ok(found)
}

/// Of items sorted by their first offset, those that can hold any of `offsets`.
fn covering<'a, T>(
    items: &'a [(u64, T)],
    offsets: &Range<u64>,
) -> impl Iterator<Item = &'a (u64, T)> {
    let start = items.partition_point(|&(first, _)| first <= offsets.start).saturating_sub(1);
    items[start..].iter().take_while(|&&(first, _)| first < offsets.end)
}

/// A segment that is opened when first read, so a backlog holds no file descriptors.
pub(super) struct Segment<'a> {
    dir: &'a Dir,
    id: SegmentId,
    file: Option<File>,
}

impl<'a> Segment<'a> {
    pub fn new(dir: &'a Dir, id: SegmentId) -> Self {
        Self { dir, id, file: None }
    }

    pub fn file(&mut self) -> Result<&File> {
        Ok(match &mut self.file {
            Some(file) => file,
            none => none.insert(self.dir.open(Name::Segment(self.id.0), Access::Read)?),
        })
    }

    fn index(&mut self, extent: &Extent) -> Result<(BlockIndex, u64)> {
        self.file()?.check_header()?;
        self.bare_index(extent)
    }

    pub fn bare_index(&mut self, extent: &Extent) -> Result<(BlockIndex, u64)> {
        self.items(&extent.index, |reader, _| Some((reader.get()?, reader.range()?)))
    }

    fn block(&mut self, place: &Range<u64>) -> Result<(Block, u64)> {
        self.items(place, |reader, bytes| {
            Some((reader.counter()?, Run::decode(reader, |bodies| bytes.slice_ref(bodies))?))
        })
    }

    /// Reads a block whose runs must be in order among the offsets of `rest`, and takes them off.
    pub fn next_block(&mut self, place: &Range<u64>, rest: &mut Range<u64>) -> Result<Block> {
        let (block, mut next) = (self.block(place)?.0, rest.start);
        let in_order = block
            .iter()
            .all(|(first, run)| std::mem::replace(&mut next, first + run.count()) <= *first);
        if !in_order || next > rest.end {
            return Err(self.file()?.unintelligible(place.start));
        }
        rest.start = next;
        Ok(block)
    }

    /// Decodes the items at `place`, and says how much memory they take.
    fn items<T>(
        &mut self,
        place: &Range<u64>,
        decode: impl Fn(&mut Reader<'_>, &Bytes) -> Option<T>,
    ) -> Result<(Arc<[T]>, u64)> {
        let file = self.file()?;
        let bytes = Bytes::from(file.read_verified(place.start, place.end - place.start)?);
        let (mut reader, mut items) = (Reader(&bytes), Vec::new());
        while !reader.is_empty() {
            items
                .push(decode(&mut reader, &bytes).ok_or_else(|| file.unintelligible(place.start))?);
        }
        let size = 128 + bytes.len() + size_of_val(&items[..]);
        Ok((items.into(), size as u64))
    }
}

type Key = (SegmentId, u64);

/// Holds no lock while it loads.
fn cached<T: Clone>(
    cache: &Mutex<Cache<T>>,
    key: Key,
    load: impl FnOnce() -> Result<(T, u64)>,
) -> Result<T> {
    if let Some(hit) = cache.lock().get(key) {
        return Ok(hit);
    }
    let (value, size) = load()?;
    cache.lock().insert(key, value.clone(), size);
    Ok(value)
}

/// Keeps what was used in this generation or the last.
struct Cache<T> {
    young: HashMap<Key, (T, u64)>,
    old: HashMap<Key, (T, u64)>,
    young_size: u64,
    capacity: u64,
}

impl<T: Clone> Cache<T> {
    fn new(capacity: u64) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), young_size: 0, capacity }
    }

    fn get(&mut self, key: Key) -> Option<T> {
        if let Some((value, _)) = self.young.get(&key) {
            return Some(value.clone());
        }
        let (value, size) = self.old.remove(&key)?;
        self.insert(key, value.clone(), size);
        Some(value)
    }

    fn insert(&mut self, key: Key, value: T, size: u64) {
        if self.young_size + size > self.capacity / 2 {
            self.old = std::mem::take(&mut self.young);
            self.young_size = 0;
        }
        self.young_size += size;
        self.young.insert(key, (value, size));
    }

    fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }
}
