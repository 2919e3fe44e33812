//! Weir's files: the journal, segments and checkpoints. `docs/storage.md` describes them.
//!
//! The store keeps bytes safe and knows nothing of what they mean. Every call blocks.

mod backup;
mod checkpoint;
pub mod codec;
pub mod disk;
mod error;
mod file;
mod journal;
mod member;
mod recovery;
mod run;
mod segment;
mod sizes;
mod survey;
mod transfer;

pub use backup::Backup;
pub use checkpoint::{Checkpoints, Note};
pub use error::{Error, Result};
pub use journal::{Durability, Index, Journal, JournalFiles, Place, Remains};
pub use member::MemberFile;
pub use recovery::{Recovery, Store};
pub use run::{Message, Run, Runs};
pub use segment::{Contents, Extent, SegmentId, SegmentReader, SegmentWriter};
pub use sizes::Sizes;
pub use survey::Survey;
pub use transfer::{ArrivingSegment, CheckpointCopy};
