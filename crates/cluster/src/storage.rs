//! A node's data directory, opened and checked against who the node is.

use std::sync::Arc;

use weirmq_engine::{Opened, Replica, Settings, Writer, blocking};
use weirmq_store::disk::Disk;
use weirmq_store::{Index, JournalFiles, MemberFile, Place, Sizes};

use crate::stored::{Identity, Standing, json};
use crate::{Error, Id};

pub(crate) struct Storage {
    pub identity: Identity,
    pub replica: Replica,
    pub journal: Writer,
    pub journal_files: Arc<JournalFiles>,
    pub unapplied: Vec<Place>,
    pub member_file: MemberFile,
    pub sizes: Sizes,
}

/// What opening can come to, other than an error that ends the node.
pub(crate) enum Found {
    Whole(Box<Storage>),
    /// A member's directory that has to be rebuilt, with its group if that can still be told.
    Damaged(Error, Option<Id>),
}

impl Storage {
    /// A directory that has no identity gets `new`.
    pub async fn open(
        disk: Arc<dyn Disk>,
        settings: Settings,
        new: Identity,
    ) -> Result<Found, Error> {
        blocking(move || Self::read(disk, settings, new)).await
    }

    fn read(disk: Arc<dyn Disk>, settings: Settings, new: Identity) -> Result<Found, Error> {
        let member_file = MemberFile::new(disk.clone());
        let stored = match member_file.read(|bytes| serde_json::from_slice::<Identity>(bytes).ok())
        {
            Err(error) if error.is_damage() => return Ok(Found::Damaged(error.into(), None)),
            outcome => outcome?,
        };
        let stored =
            stored.filter(|stored| stored.group.is_some() || stored.address == new.address);
        if let Some(other) = stored.as_ref().filter(|stored| stored.address != new.address) {
            return Err(Error::OtherMember(other.address.clone()));
        }
        let group = stored.as_ref().and_then(|stored| stored.group);
        let Opened { replica, journal, journal_files, unapplied } =
            match Replica::open(disk, settings) {
                // A single node's data has no other copy to be rebuilt from.
                Err(error) if error.is_damage() && group.is_some() => {
                    return Ok(Found::Damaged(error.into(), group));
                }
                outcome => outcome?,
            };
        let (identity, sizes) = (stored.clone().unwrap_or(new.clone()), settings.sizes);
        let mut storage =
            Self { identity, replica, journal, journal_files, unapplied, member_file, sizes };
        match (storage.standing().map(|standing| standing.group), group) {
            (Some(theirs), _) if stored.is_none() => {
                return Ok(Found::Damaged(storage.member_file.missing().into(), Some(theirs)));
            }
            (Some(own), Some(theirs)) if own != theirs => {
                return Err(Error::OtherGroup { own, theirs });
            }
            // A founder's checkpoint is written before its member file.
            (Some(group), _) => storage.identity.group = Some(group),
            // It has been a single node since that member file was written.
            (None, Some(_)) if storage.has_own_data() => storage.identity = new,
            (None, _) => {}
        }
        storage.member_file.write(&json(&storage.identity))?;
        Ok(Found::Whole(storage.into()))
    }

    /// `None` until the node has its first checkpoint of a group's state.
    pub fn standing(&self) -> Option<Standing> {
        Standing::decode(&self.replica.note())
    }

    pub fn has_own_data(&self) -> bool {
        self.replica.note().is_empty() && self.replica.applied() > Index(0)
    }

    pub async fn enter(&mut self, group: Id) -> Result<(), Error> {
        self.identity.group = Some(group);
        let (file, content) = (self.member_file.clone(), json(&self.identity));
        Ok(blocking(move || file.write(&content)).await?)
    }
}

/// Writes a checkpoint of all that has been applied, or fails.
pub(crate) async fn checkpoint(replica: &Replica) -> Result<(), Error> {
    replica.checkpoint().await?;
    let is_written = replica.checkpointed() == replica.applied();
    is_written.then_some(()).ok_or_else(|| Error::raft("there is no room for a checkpoint"))
}
