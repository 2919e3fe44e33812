//! Everything that the store asks of a disk, so that tests can supply one that fails.

mod os;
#[cfg(feature = "sim")]
mod sim;

use std::io;
use std::path::Path;

pub use os::OsDisk;
#[cfg(feature = "sim")]
pub use sim::{Fault, SimDisk};

/// The unit of direct writes. A torn write damages no block but its own.
pub const BLOCK: u64 = 4096;

/// One flat directory. A change to its names is durable only after [`Disk::sync_names`].
pub trait Disk: Send + Sync {
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<String>>;
    fn len(&self, name: &str) -> io::Result<u64>;
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_names(&self) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Write a new or emptied file.
    Create,
    Write,
    /// Write whole blocks from block-aligned memory, past the page cache where that is possible.
    WriteDirect,
}

/// What is written is durable only after [`DiskFile::sync`].
pub trait DiskFile: Send + Sync {
    fn read_at(&self, at: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, at: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// The size of a volume, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}
