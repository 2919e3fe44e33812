use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const REMEDY: &str = ". Nothing was changed; restore the data directory from a backup, or stop the \
                      node and salvage what is readable with `weir check --repair`";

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
    #[error("{path} is damaged at offset {at}: {what}{REMEDY}")]
    Damaged { path: PathBuf, at: u64, what: &'static str },
    #[error("{path} is missing{REMEDY}")]
    Missing { path: PathBuf },
    #[error("{path} has format version {found}, which this release cannot read; use a newer Weir")]
    Version { path: PathBuf, found: u32 },
    #[error(
        "{dir} belongs to a replica group; start it with --peers, or make it a single node's with \
         `weir cluster detach`"
    )]
    InGroup { dir: PathBuf },
    #[error(
        "{dir} belongs to a replica group, and a repair would make it differ from the other \
         members. Move its files away and start it with --peers, and it is rebuilt from them; or \
         first make it a single node's with `weir cluster detach`"
    )]
    RepairInGroup { dir: PathBuf },
    #[error("{dir} holds no data of Weir's; give the --data-path of a node")]
    NoData { dir: PathBuf },
    #[error("the data directory has been closed")]
    Closed,
}

impl Error {
    /// What is wrong, without what to do about it.
    pub fn summary(&self) -> String {
        self.to_string().trim_end_matches(REMEDY).into()
    }

    /// Whether something that was stored is not there as it was written.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing { .. })
    }

    /// Whether the same step can succeed once there is room. A failed sync never can, and
    /// nor can a failed rename: the file's mirror may have been replaced already.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { action, cause, .. }
            if *action != "replace" && matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}
