//! What a member of a replica group keeps beside its data: who it is and how it has voted.

use std::sync::Arc;

use crate::disk::Disk;
use crate::file::{Dir, Name};
use crate::{Error, Result};

const SET_ASIDE: &str = "weir.damaged.";

#[derive(Clone)]
pub struct MemberFile(Dir);

impl MemberFile {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(Dir(disk))
    }

    /// `None` if there is no such file.
    pub fn read<T>(&self, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<Option<T>> {
        match self.0.read(Name::Member, |reader| decode(reader.0)) {
            Err(Error::Missing { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The error for a directory that has a group's data and not this file.
    pub fn missing(&self) -> Error {
        Error::Missing { path: self.0.path(Name::Member) }
    }

    /// `content` must not be empty.
    pub fn write(&self, content: &[u8]) -> Result<()> {
        self.0.replace(Name::Member, content)
    }

    pub fn remove(&self) -> Result<()> {
        self.0.remove(Name::Member)?;
        self.0.sync_names()
    }

    /// Renames every file, so that the directory opens as a new one. Until that is done an empty
    /// member file marks it as damaged, so a crash cannot leave a part that passes for the whole.
    pub fn set_everything_aside(&self) -> Result<()> {
        self.0.replace(Name::Member, &[])?;
        for name in self.0.list()? {
            match name {
                Name::Member => {}
                Name::New(_) | Name::Reserve => self.0.remove(name)?,
                _ => {
                    let from = name.to_string();
                    let renamed = self.0.0.rename(&from, &from.replacen("weir.", SET_ASIDE, 1));
                    renamed.map_err(|cause| self.0.failed("set aside", name, cause))?;
                }
            }
        }
        self.0.sync_names()?;
        self.remove()
    }

    /// Says whether anything had been set aside.
    pub fn discard_set_aside(&self) -> Result<bool> {
        let failed = |cause| self.0.dir_failed("remove damaged files from", cause);
        let mut names = self.0.0.list().map_err(failed)?;
        names.retain(|name| name.starts_with(SET_ASIDE));
        names.iter().try_for_each(|name| self.0.0.remove(name)).map_err(failed)?;
        Ok(!names.is_empty())
    }
}
