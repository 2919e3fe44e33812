//! Weir's files: the journal, segments and checkpoints. `docs/storage.md` describes them.
//!
//! The store keeps bytes safe and knows nothing of what they mean. Every call blocks.

mod checkpoint;
pub mod codec;
pub mod disk;
mod error;
mod file;
mod journal;
mod recovery;
mod run;
mod segment;
mod sizes;

pub use checkpoint::Checkpoints;
pub use error::{Error, Result};
pub use journal::{Durability, Index, Journal, JournalFiles};
pub use recovery::{Recovery, Store};
pub use run::{Message, Run, Runs};
pub use segment::{Extent, SegmentId, SegmentReader, SegmentWriter};
pub use sizes::Sizes;
