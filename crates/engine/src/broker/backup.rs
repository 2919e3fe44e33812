//! Backups of a running node: a fresh checkpoint, whose files are read a piece at a time. Its
//! segments stay on disk meanwhile, so a backup that is abandoned has to end by itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use weirmq_store::Backup;

use super::{Broker, Image, blocking};

const PIECE: u64 = 4 << 20;
const MOST_AT_ONCE: usize = 4;
/// How long a backup may go unread.
const PATIENCE: Duration = Duration::from_secs(60);

/// It is answered with whether a checkpoint has been written since it was made.
type Request = oneshot::Sender<bool>;

#[derive(Default)]
pub(super) struct Backups {
    requests: Vec<Request>,
    /// By id, each with when it ends.
    open: BTreeMap<u64, (Arc<Pinned>, Instant)>,
    last_id: u64,
}

struct Pinned {
    backup: Backup,
    _image: Image,
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("{MOST_AT_ONCE} backups are being taken already")]
    TooMany,
    #[error("the node's disk has no room for the checkpoint that a backup starts with")]
    NoRoom,
    #[error(
        "the backup has ended: it went unread for a minute, or the node stopped or no longer leads"
    )]
    Ended,
    #[error("the backup has no such file, or the file no such byte")]
    NoSuchPiece,
    #[error("{}", .0.summary())]
    Unreadable(#[from] weirmq_store::Error),
}

impl Broker {
    /// Starts a backup that holds everything confirmed so far. Returns its id, and the name and
    /// length of each of its files, in the order to write them in.
    pub async fn begin_backup(&self) -> Result<(u64, Vec<(String, u64)>), BackupError> {
        let (request, reply) = oneshot::channel();
        self.0.backups.lock().with_room()?.requests.push(request);
        self.with(|engine, _| engine.housekeeping.signal.raise());
        match self.0.ended.run_until_cancelled(reply).await {
            Some(Ok(true)) => {}
            Some(Ok(false)) => return Err(BackupError::NoRoom),
            _ => return Err(BackupError::Ended),
        }
        let image = self.image().await?;
        let pinned =
            blocking(|| Pinned { backup: Backup::of(&image.checkpoint), _image: image }).await;
        let files = pinned.backup.files();
        let mut backups = self.0.backups.lock();
        // From the clock, so that a restart or another leader does not give the same id again.
        let id = (self.now().unix_nanos() / 1000).max(backups.last_id + 1);
        backups.last_id = id;
        backups.with_room()?.open.insert(id, (pinned.into(), Instant::now() + PATIENCE));
        tokio::spawn(self.clone().end_when_unread(id));
        Ok((id, files))
    }

    /// The next few MiB of the file that has this place in the list.
    pub async fn backup_piece(&self, id: u64, file: usize, at: u64) -> Result<Bytes, BackupError> {
        let pinned = {
            let mut backups = self.0.backups.lock();
            let (pinned, ends) = backups.open.get_mut(&id).ok_or(BackupError::Ended)?;
            *ends = Instant::now() + PATIENCE;
            pinned.clone()
        };
        let segments = self.0.segments.clone();
        let piece = blocking(move || pinned.backup.piece(&segments, file, at, PIECE)).await;
        Ok(piece.ok_or(BackupError::NoSuchPiece)??)
    }

    pub fn end_backup(&self, id: u64) {
        self.0.backups.lock().open.remove(&id);
    }

    async fn end_when_unread(self, id: u64) {
        let ends = || self.0.backups.lock().open.get(&id).map(|&(_, ends)| ends);
        while let Some(ends) = ends().filter(|&ends| ends > Instant::now())
            && self.0.ended.run_until_cancelled(sleep_until(ends)).await.is_some()
        {}
        self.end_backup(id);
    }

    /// In a group they are made to the broker that serves, and answered by the replica's keeper.
    pub(super) fn take_backup_requests(&self) -> Vec<Request> {
        let leading = self.0.leading.lock().clone();
        std::mem::take(&mut leading.as_ref().unwrap_or(self).0.backups.lock().requests)
    }
}

impl Backups {
    fn with_room(&mut self) -> Result<&mut Self, BackupError> {
        if self.open.len() < MOST_AT_ONCE { Ok(self) } else { Err(BackupError::TooMany) }
    }
}
