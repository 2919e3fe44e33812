//! What every pattern carries, and the units of time on the wire.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::{Error, Result};

pub type Tags = BTreeMap<String, String>;

/// Text or bytes convert into a message with that body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// If empty, the broker chooses one. It does not look for duplicates.
    pub id: String,
    pub body: Bytes,
    pub metadata: String,
    pub tags: Tags,
}

impl Message {
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    pub fn with_metadata(self, metadata: impl Into<String>) -> Self {
        Self { metadata: metadata.into(), ..self }
    }

    pub fn with_tag(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.insert(name.into(), value.into());
        self
    }
}

impl<T: Into<Bytes>> From<T> for Message {
    fn from(body: T) -> Self {
        Self::new(body)
    }
}

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MILLISECOND: Duration = Duration::from_millis(1);

/// Rounds up, since zero often means "none" on the wire.
pub(super) fn whole(unit: Duration, name: &str, time: Duration) -> Result<i32> {
    i32::try_from(time.as_nanos().div_ceil(unit.as_nanos()))
        .map_err(|_| Error::Invalid(format!("{name} of {time:?} is too long")))
}

/// From Unix nanoseconds, where 0 is none.
pub(super) fn time(nanos: i64) -> Option<SystemTime> {
    (nanos > 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.unsigned_abs()))
}

pub(super) fn nanos(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(i64::MAX)
}
