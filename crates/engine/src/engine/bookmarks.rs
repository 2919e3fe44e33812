//! Bookmarks: small values by key, as durable as messages. Users and an import's progress are kept
//! in them. Every checkpoint rewrites them all, so they are not for bulk.

use std::ops::Bound;

use bytes::Bytes;

use super::{Engine, Urgency};
use crate::record::Record;

impl Engine {
    pub fn bookmark(&self, key: &str) -> Option<&[u8]> {
        self.state.bookmarks.get(key).map(|value| &**value)
    }

    /// Those whose keys start with `prefix`, in order, each by the rest of its key.
    pub fn bookmarks(&self, prefix: &str) -> impl Iterator<Item = (&str, &[u8])> {
        let from =
            self.state.bookmarks.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, &**value)))
    }

    /// Keeps a few bytes for as long as the data directory, whatever becomes of any topic. An
    /// empty `value` removes the bookmark.
    pub fn set_bookmark(&mut self, key: &str, value: &[u8]) {
        if self.bookmark(key).unwrap_or_default() != value {
            let record = Record::Bookmark { key: key.into(), value: Bytes::copy_from_slice(value) };
            self.decide(record, Urgency::Now);
        }
    }
}
