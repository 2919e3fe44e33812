//! The data directory's files: their names, the header that each starts with, and errors that
//! say which file failed.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use crate::codec;
use crate::disk::{Access, BLOCK, Disk, DiskFile, Space};
use crate::{Error, Result};

const MAGIC: &[u8; 4] = b"WEIR";
const FORMAT_VERSION: u32 = 1;
/// Magic, format version, the file's length when it was made (0 if not known), and a checksum.
pub(crate) const HEADER_LEN: u64 = 4 + 4 + 8 + 4;

/// Every name starts with `weir.`, since the directory may hold other programs' files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Name {
    Checkpoint,
    /// The list of journal files and epochs.
    Layout,
    /// The same bytes again, for a repair: nothing else could tell what these two files do.
    CheckpointMirror,
    LayoutMirror,
    /// A node's identity and vote in a replica group.
    Member,
    /// A file about to be renamed into place. Each kind has its own, since each has its own writer.
    New(u64),
    Journal(u64),
    Segment(u64),
    Reserve,
    /// An unsynced end of the journal, by the epoch that wrote it.
    Cut(u64),
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let number = text.rsplit('.').next().and_then(|n| n.parse().ok()).unwrap_or(0);
        use Name::*;
        let numbered = [New, Journal, Segment, Cut].map(|name| name(number));
        let mut all = [Checkpoint, Layout, CheckpointMirror, LayoutMirror, Member, Reserve]
            .into_iter()
            .chain(numbered);
        all.find(|name| name.to_string() == text)
    }

    /// Where it is written before it gets this name.
    pub(crate) fn draft(self) -> Self {
        Self::New(match self {
            Self::Checkpoint => 1,
            Self::Layout => 2,
            Self::Member => 3,
            Self::CheckpointMirror => 5,
            Self::LayoutMirror => 6,
            _ => 4,
        })
    }

    pub(crate) fn mirror(self) -> Option<Self> {
        match self {
            Self::Checkpoint => Some(Self::CheckpointMirror),
            Self::Layout => Some(Self::LayoutMirror),
            _ => None,
        }
    }

    /// What ties a checksum to this file.
    pub(crate) fn number(self) -> u64 {
        match self {
            Self::Journal(number) | Self::Segment(number) => number,
            _ => 0,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint => write!(f, "weir.checkpoint"),
            Self::Layout => write!(f, "weir.layout"),
            Self::CheckpointMirror => write!(f, "weir.checkpoint.mirror"),
            Self::LayoutMirror => write!(f, "weir.layout.mirror"),
            Self::Member => write!(f, "weir.member"),
            Self::New(kind) => write!(f, "weir.new.{kind}"),
            Self::Journal(number) => write!(f, "weir.journal.{number:06}"),
            Self::Segment(number) => write!(f, "weir.segment.{number:06}"),
            Self::Reserve => write!(f, "weir.reserve"),
            Self::Cut(epoch) => write!(f, "weir.cut.{epoch}"),
        }
    }
}

pub(crate) fn header(name: Name, len: u64) -> Vec<u8> {
    let mut header = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &len.to_le_bytes()].concat();
    codec::put_checksum(&mut header, 0, name.number(), 0);
    header
}

/// A file that is written in one piece: a header, the content and its checksum.
pub(crate) fn whole(name: Name, content: &[u8]) -> Vec<u8> {
    let mut bytes = header(name, HEADER_LEN + content.len() as u64 + 4);
    bytes.extend_from_slice(content);
    codec::put_checksum(&mut bytes, HEADER_LEN as usize, name.number(), HEADER_LEN);
    bytes
}

#[derive(Clone)]
pub(crate) struct Dir(pub(crate) Arc<dyn Disk>);

impl Dir {
    pub(crate) fn path(&self, name: Name) -> PathBuf {
        self.0.path().join(name.to_string())
    }

    pub(crate) fn damaged(&self, name: Name, at: u64, what: &'static str) -> Error {
        Error::Damaged { path: self.path(name), at, what }
    }

    pub(crate) fn failed(&self, action: &'static str, name: Name, cause: io::Error) -> Error {
        match cause.kind() {
            ErrorKind::NotFound => Error::Missing { path: self.path(name) },
            _ => Error::Io { action, path: self.path(name), cause },
        }
    }

    pub(crate) fn dir_failed(&self, action: &'static str, cause: io::Error) -> Error {
        Error::Io { action, path: self.0.path().into(), cause }
    }

    pub(crate) fn list(&self) -> Result<Vec<Name>> {
        let names = self.0.list().map_err(|cause| self.dir_failed("list", cause))?;
        Ok(names.iter().filter_map(|name| Name::parse(name)).collect())
    }

    pub(crate) fn space(&self) -> Result<Space> {
        self.0.space().map_err(|cause| self.dir_failed("measure free space in", cause))
    }

    pub(crate) fn len(&self, name: Name) -> Result<u64> {
        self.0.len(&name.to_string()).map_err(|cause| self.failed("open", name, cause))
    }

    pub(crate) fn open(&self, name: Name, access: Access) -> Result<File> {
        let action = if access == Access::Create { "create" } else { "open" };
        let inner = self.0.open(&name.to_string(), access);
        let inner = inner.map_err(|cause| self.failed(action, name, cause))?.into();
        Ok(File { dir: self.clone(), name, inner })
    }

    /// Removes a file, if it is there.
    pub(crate) fn remove(&self, name: Name) -> Result<()> {
        match self.0.remove(&name.to_string()) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(self.failed("remove", name, cause))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn sync_names(&self) -> Result<()> {
        self.0.sync_names().map_err(|cause| Error::Sync { path: self.0.path().into(), cause })
    }

    /// Makes a durable file of a header and zeros, or leaves none. `len` is in whole blocks, and
    /// `access` is how the zeros are written.
    pub(crate) fn create_blank(&self, name: Name, len: u64, access: Access) -> Result<()> {
        const STEP: u64 = 1 << 20;
        let fill = || {
            let file = self.open(name, Access::Create)?;
            let filling = self.open(name, access)?;
            let zeros = vec![0; (len.min(STEP) + BLOCK) as usize];
            let zeros = &zeros[to_block_start(&zeros)..];
            for at in (0..len).step_by(STEP as usize) {
                filling.write_at(at, &zeros[..(len - at).min(STEP) as usize])?;
            }
            file.write_at(0, &header(name, len))?;
            file.sync()?;
            self.sync_names()
        };
        fill().inspect_err(|_| _ = self.remove(name))
    }

    /// Gives `name` and any mirror of it this content durably. A crash leaves each with the old
    /// content or the new, and a full disk leaves `name` with the old.
    pub(crate) fn replace(&self, name: Name, content: &[u8]) -> Result<()> {
        let names: Vec<_> = name.mirror().into_iter().chain([name]).collect();
        self.replace_each(&names, &whole(name, content))
    }

    pub(crate) fn replace_each(&self, names: &[Name], bytes: &[u8]) -> Result<()> {
        let write = |&name: &Name| {
            let draft = self.open(name.draft(), Access::Create)?;
            draft.write_at(0, bytes).map(|()| (draft, name))
        };
        let drafts: Result<Vec<_>> = names.iter().map(write).collect();
        let discard = |_: &_| names.iter().for_each(|name| _ = self.remove(name.draft()));
        self.put_in_place(&drafts.inspect_err(discard)?)
    }

    /// Durably gives drafts their names.
    pub(crate) fn put_in_place(&self, drafts: &[(File, Name)]) -> Result<()> {
        drafts.iter().try_for_each(|(draft, _)| draft.sync())?;
        for (draft, name) in drafts {
            let renamed = self.0.rename(&draft.name.to_string(), &name.to_string());
            renamed.map_err(|cause| self.failed("replace", *name, cause))?;
        }
        self.sync_names()
    }

    /// The inverse of [`Self::replace`].
    pub(crate) fn read<T>(
        &self,
        name: Name,
        decode: impl FnOnce(&mut codec::Reader<'_>) -> Option<T>,
    ) -> Result<T> {
        let file = self.open(name, Access::Read)?;
        let len = file.check_header()?;
        let content = file.read_verified(HEADER_LEN, len.saturating_sub(HEADER_LEN))?;
        decode(&mut codec::Reader(&content)).ok_or_else(|| file.unintelligible(HEADER_LEN))
    }
}

#[derive(Clone)]
pub(crate) struct File {
    dir: Dir,
    pub(crate) name: Name,
    inner: Arc<dyn DiskFile>,
}

impl File {
    pub(crate) fn read_at(&self, at: u64, buffer: &mut [u8]) -> Result<()> {
        self.inner.read_at(at, buffer).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => self.damaged(at, "the file is cut short"),
            _ => self.dir.failed("read", self.name, cause),
        })
    }

    /// Reads `len` bytes that end in their checksum, and returns them without it.
    pub(crate) fn read_verified(&self, at: u64, len: u64) -> Result<Vec<u8>> {
        const SMALL: u64 = 256 << 10;
        let end = at.checked_add(len).filter(|&end| end < codec::LIMIT);
        let end = end.ok_or_else(|| self.unintelligible(0))?;
        if len > SMALL {
            // Memory is taken only for bytes that are there.
            self.read_at(end - 1, &mut [0])?;
        }
        let mut bytes = vec![0; len as usize];
        self.read_at(at, &mut bytes)?;
        let content = codec::verified(&bytes, self.name.number(), at).map(<[u8]>::len);
        bytes.truncate(content.ok_or_else(|| self.damaged(at, "bad checksum"))?);
        Ok(bytes)
    }

    /// Checks the header, and returns the length that the file was made with.
    pub(crate) fn check_header(&self) -> Result<u64> {
        let header = self.read_verified(0, HEADER_LEN)?;
        let fields = header.strip_prefix(MAGIC).and_then(|rest| rest.split_first_chunk());
        let (version, len) = fields.ok_or_else(|| self.unintelligible(0))?;
        match u32::from_le_bytes(*version) {
            FORMAT_VERSION => Ok(len.try_into().map_or(0, u64::from_le_bytes)),
            found => Err(Error::Version { path: self.dir.path(self.name), found }),
        }
    }

    pub(crate) fn damaged(&self, at: u64, what: &'static str) -> Error {
        self.dir.damaged(self.name, at, what)
    }

    /// For bytes that pass their checksum and still make no sense.
    pub(crate) fn unintelligible(&self, at: u64) -> Error {
        self.damaged(at, "the content is not valid")
    }

    pub(crate) fn write_at(&self, at: u64, bytes: &[u8]) -> Result<()> {
        self.inner.write_at(at, bytes).map_err(|cause| self.dir.failed("write", self.name, cause))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.inner.sync().map_err(|cause| Error::Sync { path: self.dir.path(self.name), cause })
    }
}

/// `len` rounded up to whole blocks.
pub(crate) fn blocks(len: u64) -> u64 {
    len.next_multiple_of(BLOCK)
}

/// How far into `buffer` memory is aligned as direct writes require.
pub(crate) fn to_block_start(buffer: &[u8]) -> usize {
    buffer.as_ptr().addr().wrapping_neg() % BLOCK as usize
}
