use crate::file::blocks;

/// How large the store lets things grow. All sizes follow from one unit, so that a small volume
/// gets a small journal and tests reach every limit quickly.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    unit: u64,
}

impl Sizes {
    pub fn with_unit(unit: u64) -> Self {
        Self { unit }
    }

    pub fn for_volume(total_bytes: u64) -> Self {
        Self::with_unit((total_bytes / 64).clamp(256 << 10, 32 << 20))
    }

    /// Small, so that a fresh node starts at once.
    pub fn first_journal_file(self) -> u64 {
        self.unit / 32
    }

    pub fn journal_file(self) -> u64 {
        self.unit / 2
    }

    /// Published bytes that may wait for a sync before publishers are slowed.
    pub fn unsynced(self) -> u64 {
        self.unit / 4
    }

    /// Bytes of messages in memory that start a checkpoint. At twice this, publishers wait.
    pub fn memory(self) -> u64 {
        self.unit
    }

    /// Bytes of journal that start a checkpoint. At twice this, publishers wait.
    pub fn journal(self) -> u64 {
        4 * self.unit
    }

    /// The least that is read from a segment at a time.
    pub fn segment_block(self) -> u64 {
        self.unit / 512
    }

    pub fn segment_cache(self) -> u64 {
        self.unit / 2
    }

    /// Disk held back for one checkpoint.
    pub fn reserve(self) -> u64 {
        blocks(2 * self.memory() + self.unsynced())
    }

    /// Free disk below which publishes are refused.
    pub fn headroom(self) -> u64 {
        6 * self.unit
    }
}
