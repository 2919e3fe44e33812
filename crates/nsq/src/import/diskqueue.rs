//! Reading a queue's files. Each is a series of messages, each after its length, with no header
//! and no checksum.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weirmq_wire::nsq::{ID_LEN, Message};

use super::directory::Queue;

/// A length, a timestamp, the attempts and an id.
const HEAD: usize = 4 + 8 + 2 + ID_LEN;

/// A file that could not be imported to its end.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error(
        "{path} is damaged at offset {at}: {what}. The messages before that are imported; the \
         {lost} bytes from there on are not"
    )]
    At { path: PathBuf, at: u64, lost: u64, what: String },
    #[error("{path} cannot be read, and is not imported: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{meta} counts on {count} file(s) from number {first} on, which are missing")]
    Missing { meta: PathBuf, first: u64, count: u64 },
    #[error(
        "{meta} is damaged or does not fit its queue's files, so they are imported from their \
         start; some of those messages may have been consumed already"
    )]
    Meta { meta: PathBuf },
}

/// The part of a file that is still to be imported.
#[derive(Clone)]
pub(super) struct Stretch {
    path: PathBuf,
    /// Where the engine keeps how far the file has been imported. It is made from the file's
    /// first message, so it holds wherever the directory is moved, and tells the file from a later
    /// one of the same name.
    pub bookmark: Arc<str>,
    pub bytes: Range<u64>,
}

/// A file's number and an offset in it.
type Position = (u64, u64);

/// Where nsqd would read next, and where it had last synced its writing. The depth that comes
/// first in the file can be wrong.
fn positions(meta: &Path) -> Option<(Position, Position)> {
    let text = fs::read_to_string(meta).ok()?;
    let mut positions = text.lines().skip(1).map(|line| {
        let (number, offset) = line.trim().split_once(',')?;
        number.parse().ok().zip(offset.parse().ok())
    });
    positions.next()?.zip(positions.next()?)
}

/// Reading cannot be ahead of writing, or past the end of its file. To believe that it is would
/// pass over messages without a word.
fn is_possible(read: Position, written: Position, queue: &Queue) -> bool {
    let file = queue.files.get(&read.0).and_then(|path| path.metadata().ok());
    read <= written && file.is_none_or(|file| read.1 <= file.len())
}

/// What is left to import of `queue`. `imported` gives the offset that a bookmark holds.
pub(super) fn stretches(
    name: &str,
    queue: &Queue,
    imported: impl Fn(&str) -> Option<u64>,
    damage: &mut Vec<Damage>,
) -> Vec<Stretch> {
    let (mut read, mut written) = Default::default();
    if let Some(meta) = queue.meta.clone() {
        match positions(&meta).filter(|&(read, written)| is_possible(read, written, queue)) {
            Some(found) => (read, written) = found,
            None => damage.push(Damage::Meta { meta: meta.clone() }),
        }
        if read < written {
            // The last file is made only when it is first written to.
            let end = written.0.saturating_add((written.1 > 0).into());
            let present = queue.files.range(read.0..end).map(|(&number, _)| number);
            let mut first = read.0;
            for number in present.chain([end]) {
                if number > first {
                    damage.push(Damage::Missing {
                        meta: meta.clone(),
                        first,
                        count: number - first,
                    });
                }
                first = number.saturating_add(1);
            }
        }
    }

    let mut stretches = Vec::new();
    // After a crash there may be whole messages beyond `written`, so every file is read to its end.
    for (&number, path) in queue.files.range(read.0..) {
        let (bookmark, len) = match identify(name, number, path) {
            Ok(found) => found,
            Err(cause) => {
                damage.push(Damage::Unreadable { path: path.clone(), cause });
                continue;
            }
        };
        if number == written.0 && read < written && len < written.1 {
            let (lost, what) = (written.1 - len, "the file is cut short".into());
            damage.push(Damage::At { path: path.clone(), at: len, lost, what });
        }
        let consumed = if number == read.0 { read.1 } else { 0 };
        let start = consumed.max(imported(&bookmark).unwrap_or(0)).min(len);
        let mut stretch = Stretch { path: path.clone(), bookmark, bytes: start..len };
        // Damage that an earlier import stopped at is reported again, and is not work to be done.
        if let Err(found) = stretch.check_start() {
            damage.push(found);
            stretch.bytes.end = start;
        }
        stretches.push(stretch);
    }
    stretches
}

/// A file's bookmark and its length.
fn identify(queue: &str, number: u64, path: &Path) -> io::Result<(Arc<str>, u64)> {
    let (file, mut head) = (File::open(path)?, Vec::new());
    let len = file.metadata()?.len();
    file.take(HEAD as u64).read_to_end(&mut head)?;
    Ok((format!("nsqd/{queue}/{number}/{:x}", crc_fast::crc64_nvme(&head)).into(), len))
}

impl Stretch {
    fn open(&self) -> io::Result<File> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.bytes.start))?;
        Ok(file)
    }

    fn check_start(&self) -> Result<(), Damage> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let head = self.open().and_then(|mut file| self.read_head(&mut file));
        head.map(drop).map_err(|error| self.damaged(&error))
    }

    /// The head of the next message, and the length of its body. Both are checked, so that nothing
    /// is allocated for what a damaged length claims.
    fn read_head(&self, file: &mut impl Read) -> io::Result<([u8; HEAD], usize)> {
        let (left, mut head) = (self.bytes.end - self.bytes.start, [0; HEAD]);
        if left >= HEAD as u64 {
            file.read_exact(&mut head)?;
            let size = 4 + i64::from(i32::from_be_bytes([head[0], head[1], head[2], head[3]]));
            if size < HEAD as i64 || !head[HEAD - ID_LEN..].iter().all(u8::is_ascii_graphic) {
                return Err(io::Error::other("no message starts there"));
            }
            if size as u64 <= left {
                return Ok((head, size as usize - HEAD));
            }
        }
        Err(io::Error::other("the file ends in the middle of a message"))
    }

    fn damaged(&self, error: &io::Error) -> Damage {
        let Range { start: at, end } = self.bytes;
        Damage::At { path: self.path.clone(), at, lost: end - at, what: error.to_string() }
    }
}

/// Goes through a queue's stretches. Damage costs the rest of its file, and no more.
pub(super) struct Cursor {
    /// The first starts at the message in hand.
    stretches: VecDeque<Stretch>,
    file: Option<BufReader<File>>,
    /// The message in hand, without its length; empty at the end.
    record: Vec<u8>,
    /// How far each file has been got through since this was last emptied.
    pub passed: Vec<(Arc<str>, u64)>,
    pub damage: Vec<Damage>,
}

impl Cursor {
    pub fn new(stretches: &[Stretch]) -> Self {
        let stretches = stretches.iter().cloned().collect();
        let (record, passed, damage) = Default::default();
        let mut cursor = Self { stretches, file: None, record, passed, damage };
        cursor.load();
        cursor
    }

    pub fn message(&self) -> Option<Message<'_>> {
        Message::parse(&self.record)
    }

    /// Moves past the message in hand, and returns the bytes that it took up.
    pub fn advance(&mut self) -> u64 {
        let size = 4 + self.record.len() as u64;
        if let Some(Stretch { bookmark, bytes, .. }) = self.stretches.front_mut() {
            bytes.start += size;
            match self.passed.last_mut() {
                Some((last, offset)) if Arc::ptr_eq(last, bookmark) => *offset = bytes.start,
                _ => self.passed.push((bookmark.clone(), bytes.start)),
            }
        }
        self.load();
        size
    }

    fn load(&mut self) {
        while let Some(stretch) = self.stretches.front() {
            if !stretch.bytes.is_empty() {
                match read_record(stretch, &mut self.file, &mut self.record) {
                    Ok(()) => return,
                    Err(error) => self.damage.push(stretch.damaged(&error)),
                }
            }
            self.stretches.pop_front();
            self.file = None;
        }
        self.record.clear();
    }
}

fn read_record(
    stretch: &Stretch,
    file: &mut Option<BufReader<File>>,
    record: &mut Vec<u8>,
) -> io::Result<()> {
    let file = match file {
        Some(file) => file,
        closed => closed.insert(BufReader::with_capacity(128 << 10, stretch.open()?)),
    };
    let (head, body_len) = stretch.read_head(file)?;
    record.resize(HEAD - 4 + body_len, 0);
    let (start, body) = record.split_at_mut(HEAD - 4);
    start.copy_from_slice(&head[4..]);
    file.read_exact(body)
}
