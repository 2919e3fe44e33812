use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "cannot sync {path}: {cause}. The disk may have dropped what was written, so nothing \
         more is confirmed; check the disk, then restart"
    )]
    Sync { path: PathBuf, cause: io::Error },
    #[error("{dir} is in use by another broker; stop it or choose another --data-path")]
    Locked { dir: PathBuf },
    #[error(
        "{path} is damaged at offset {at}: {what}. Nothing was changed; restore the data \
         directory from a backup"
    )]
    Damaged { path: PathBuf, at: u64, what: &'static str },
    #[error(
        "{path} is missing. Nothing was changed; put it back or restore the data directory \
         from a backup"
    )]
    Missing { path: PathBuf },
    #[error("{path} has format version {found}, which this release cannot read; use a newer Weir")]
    Version { path: PathBuf, found: u32 },
    #[error(
        "{dir} belongs to a replica group; start it with --peers, or make it a single node's with \
         `weir cluster detach`"
    )]
    InGroup { dir: PathBuf },
    #[error("the data directory has been closed")]
    Closed,
}

impl Error {
    /// Whether something that was stored is not there as it was written.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing { .. })
    }

    /// Whether the same step can succeed once there is room. A failed sync never can.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}
