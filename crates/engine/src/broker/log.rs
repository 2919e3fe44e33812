//! The log, as the engine sees it, and the one that a single node has: its own journal.

use weirmq_store::{Error, Result};

use super::Writer;
use crate::Entry;

pub trait Log: Send + 'static {
    type Error: Send;

    /// Whether a commit takes no other node, and so can be over within microseconds.
    const IS_LOCAL: bool;

    /// Resolves once `entry` is committed. Entries come in order, one at a time.
    fn append(&mut self, entry: Entry) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// No entry has come for a while, or none will.
    fn idle(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

impl Log for Writer {
    type Error = Error;

    const IS_LOCAL: bool = true;

    async fn append(&mut self, entry: Entry) -> Result<()> {
        let index = entry.index;
        let size = entry.size();
        let written = self.write(size, move |journal| journal.append(|out| entry.encode(out)));
        written.await.map(|written| debug_assert_eq!(written, index))
    }

    async fn idle(&mut self) -> Result<()> {
        self.seal().await
    }
}
