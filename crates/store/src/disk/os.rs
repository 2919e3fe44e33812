use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Access, Disk, DiskFile, Space};
use crate::{Error, Result};

/// A real directory, locked for as long as this value lives.
pub struct OsDisk {
    path: PathBuf,
    dir: File,
}

impl OsDisk {
    /// Creates the directory if need be, and locks it as nsqd does, so each excludes the other.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |action| move |cause| Error::Io { action, path: path.into(), cause };
        create_durably(path).map_err(failed("create the data directory"))?;
        let dir = File::open(path).map_err(failed("open"))?;
        match dir.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), dir }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { dir: path.into() }),
            Err(TryLockError::Error(cause)) => Err(failed("lock")(cause)),
        }
    }
}

/// A directory whose own name is not synced can vanish with everything in it.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Disk for OsDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn len(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path.join(name))?.len())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let create = access == Access::Create;
        let file = OpenOptions::new()
            .read(true)
            .write(access != Access::Read)
            .create(create)
            .truncate(create)
            .mode(0o600)
            .open(self.path.join(name))?;
        #[cfg(target_os = "linux")]
        if access == Access::WriteDirect {
            // Only a saving: a file system that refuses it is synced all the same.
            _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
        }
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.dir.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let volume = rustix::fs::fstatvfs(&self.dir)?;
        let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
        Ok(Space { free: bytes(volume.f_bavail), total: bytes(volume.f_blocks) })
    }
}

impl DiskFile for File {
    fn read_at(&self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, at)
    }

    fn write_at(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, at)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_has_one_owner_at_a_time() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("new/data");
        let first = OsDisk::open(&path).unwrap();
        assert!(matches!(OsDisk::open(&path), Err(Error::Locked { .. })));
        drop(first);
        assert!(OsDisk::open(&path).is_ok());
    }
}
