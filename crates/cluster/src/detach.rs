//! Making a member's data directory a single node's: the way back when a majority is gone for good.

use std::sync::Arc;

use weirmq_engine::{Opened, Replica, Settings};
use weirmq_store::disk::Disk;
use weirmq_store::{MemberFile, Note};

use crate::error::Faults;
use crate::machine::Machine;
use crate::raft::log_id_of;
use crate::stored::{Standing, stored_entry};
use crate::{Error, Id, storage};

/// Applies every entry that the directory has, committed or not: any of them may have been
/// confirmed. Returns the group that it has left.
pub async fn detach(disk: Arc<dyn Disk>, settings: Settings) -> Result<Id, Error> {
    let not_member = Error::NotMember(disk.path().display().to_string());
    let member_file = MemberFile::new(disk.clone());
    let Opened { replica, unapplied, .. } = Replica::open_last_copy(disk, settings)?;
    let group = Standing::decode(&replica.note()).ok_or(not_member)?.group;
    let mut machine = Machine::new(replica.clone(), group, Faults::channel().0);
    for place in unapplied {
        machine.apply_one(&stored_entry(log_id_of(&place), place.read()?)?)?;
    }
    replica.apply(replica.applied().next(), &[], Some(Note::default()));
    storage::checkpoint(&replica).await?;
    member_file.remove()?;
    Ok(group)
}
