//! One topic's files: their names, their rotation, and getting them safely onto the disk.
//!
//! Invariants: all that was appended is durable once [`Files::sync`] or [`Files::close`] returns,
//! and no existing byte is ever overwritten.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::flags;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Files")]
pub struct Layout {
    /// Where the files go
    #[arg(long, value_name = "DIR", default_value = ".")]
    output_dir: PathBuf,
    /// Where a file stays until it is closed [default: the output directory]
    #[arg(long, value_name = "DIR", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    work_dir: Option<PathBuf>,
    /// A file's name; may use <TOPIC>, <HOST>, <PID>, <DATETIME> and <REV>
    #[arg(long, value_name = "FORMAT", default_value = "<TOPIC>.<HOST><REV>.<DATETIME>.log")]
    filename_format: String,
    /// The strftime format of <DATETIME>, in local time
    #[arg(long, value_name = "FORMAT", default_value = "%Y-%m-%d_%H")]
    datetime_format: String,
    /// The text of <HOST>; may use <SHORT_HOST> and <HOSTNAME>
    #[arg(long, value_name = "TEXT", default_value = "<SHORT_HOST>")]
    host_identifier: String,
    /// Compress the files
    #[arg(long)]
    gzip: bool,
    /// From 1 (fastest) to 9 (smallest)
    #[arg(long, value_name = "N", default_value_t = 6)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=9))]
    gzip_level: u32,
    /// Start a new file once one holds more than this, before compression; 0 is never
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    rotate_size: u64,
    /// Start a new file once one is this old; 0 is never
    #[arg(long, value_name = "DURATION", default_value = "0")]
    #[arg(value_parser = weirmq_wire::duration::parse)]
    rotate_interval: Duration,
    /// Create a file only when there is a message for it
    #[arg(long)]
    skip_empty_files: bool,
    /// The longest that a message waits to be synced and finished
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = flags::positive_duration)]
    pub sync_interval: Duration,
}

impl Layout {
    fn work_dir(&self) -> &Path {
        let given = self.work_dir.as_deref().filter(|dir| !dir.as_os_str().is_empty());
        given.unwrap_or(&self.output_dir)
    }

    fn moves(&self) -> bool {
        self.work_dir() != self.output_dir
    }

    fn numbered(&self) -> bool {
        self.gzip || self.rotate_size > 0 || !self.rotate_interval.is_zero() || self.moves()
    }

    fn datetime(&self) -> anyhow::Result<String> {
        jiff::fmt::strtime::format(&self.datetime_format, &jiff::Zoned::now())
            .context("cannot use --datetime-format")
    }

    /// Creates the directories, and finds what would otherwise fail only with messages in hand.
    pub fn prepare(&self) -> anyhow::Result<()> {
        self.datetime()?;
        ensure!(
            !self.numbered() || self.filename_format.contains("<REV>"),
            "--filename-format needs <REV> with gzip, rotation or a work directory"
        );
        let device = |dir: &Path| {
            let metadata = create_dir(dir).and_then(|()| dir.metadata());
            anyhow::Ok(metadata.with_context(|| format!("cannot create {}", dir.display()))?.dev())
        };
        ensure!(
            device(self.work_dir())? == device(&self.output_dir)?,
            "--work-dir and --output-dir must be on one file system"
        );
        Ok(())
    }
}

pub struct Files {
    layout: Layout,
    /// The name, with only `<DATETIME>` and `<REV>` left to fill in.
    format: String,
    /// The same for the current period, with only `<REV>` left.
    name: String,
    revision: u32,
    open: Option<Open>,
    /// Lines not yet handed to `open`.
    lines: Vec<u8>,
}

struct Open {
    file: File,
    path: PathBuf,
    since: Instant,
    size: u64,
    unsynced: bool,
    /// The gzip member being built. It is written whole, so the file can be read at any time.
    member: Option<GzEncoder<Vec<u8>>>,
}

impl Files {
    pub fn new(layout: &Layout, topic: &str) -> Self {
        let hostname = gethostname::gethostname().to_string_lossy().into_owned();
        let host = Some(&*layout.host_identifier).filter(|text| !text.is_empty());
        // "." and ".." are legal topics, and must not become steps in a path.
        let dots = topic.bytes().all(|byte| byte == b'.');
        let mut format = layout
            .filename_format
            .replace("<HOST>", host.unwrap_or("<SHORT_HOST>"))
            .replace("<SHORT_HOST>", hostname.split('.').next().unwrap_or_default())
            .replace("<HOSTNAME>", &hostname)
            .replace("<PID>", &std::process::id().to_string())
            .replace("<TOPIC>", &topic.replace('.', if dots { "%2E" } else { "." }));
        if !layout.numbered() {
            format = format.replace("<REV>", "");
        }
        if layout.gzip && !format.ends_with(".gz") {
            format += ".gz";
        }
        let (name, lines) = Default::default();
        Self { layout: layout.clone(), format, name, revision: 0, open: None, lines }
    }

    pub fn append<'a>(&mut self, bodies: impl Iterator<Item = &'a [u8]>) -> anyhow::Result<()> {
        self.close_if_due()?;
        for body in bodies {
            if self.open.as_ref().is_some_and(|open| self.is_full(open.size)) {
                self.close()?;
            }
            self.open()?.size += body.len() as u64 + 1;
            self.lines.extend_from_slice(body);
            self.lines.push(b'\n');
        }
        self.write()
    }

    /// Rotates although no message has come.
    pub fn tick(&mut self) -> anyhow::Result<()> {
        self.close_if_due()?;
        if !self.layout.skip_empty_files {
            self.open()?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> anyhow::Result<()> {
        self.write()?;
        let Some(open) = &mut self.open else { return Ok(()) };
        open.sync().with_context(|| format!("cannot sync {}", open.path.display()))
    }

    pub fn close(&mut self) -> anyhow::Result<()> {
        self.sync()?;
        let Some(Open { path, .. }) = self.open.take() else { return Ok(()) };
        if self.layout.moves() {
            self.move_out(&path).with_context(|| format!("cannot move {}", path.display()))?;
        }
        self.revision += 1;
        Ok(())
    }

    fn is_full(&self, size: u64) -> bool {
        (1..size).contains(&self.layout.rotate_size)
    }

    fn close_if_due(&mut self) -> anyhow::Result<()> {
        let name = self.format.replace("<DATETIME>", &self.layout.datetime()?);
        let lifetime = self.layout.rotate_interval;
        let old = |open: &Open| !lifetime.is_zero() && open.since.elapsed() >= lifetime;
        if name != self.name {
            self.close()?;
            (self.name, self.revision) = (name, 0);
        } else if self.open.as_ref().is_some_and(|open| old(open) || self.is_full(open.size)) {
            self.close()?;
        }
        Ok(())
    }

    fn path_in(&self, dir: &Path) -> PathBuf {
        let name = self.name.replace("<REV>", &format!("-{:06}", self.revision));
        dir.join(name.trim_start_matches('/'))
    }

    fn open(&mut self) -> anyhow::Result<&mut Open> {
        loop {
            if let Some(ref mut open) = self.open {
                return Ok(open);
            }
            let path = self.path_in(self.layout.work_dir());
            self.open =
                self.try_open(&path).with_context(|| format!("cannot open {}", path.display()))?;
            self.revision += u32::from(self.open.is_none());
        }
    }

    /// `None` if this revision is taken.
    fn try_open(&self, path: &Path) -> io::Result<Option<Open>> {
        let layout = &self.layout;
        if layout.moves() && self.path_in(&layout.output_dir).try_exists()? {
            return Ok(None);
        }
        create_dir(parent(path))?;
        let fresh = layout.gzip || !layout.rotate_interval.is_zero();
        let mut file =
            match File::options().read(true).append(true).create(true).create_new(fresh).open(path)
            {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
                opened => opened?,
            };
        let size = file.metadata()?.len();
        if self.is_full(size) {
            return Ok(None);
        }
        // A crash may have cut the last line short. Its message will come again, on a new line.
        let mut last = [b'\n'];
        if size > 0 && file.read_at(&mut last, size - 1)? == 1 && last != [b'\n'] {
            file.write_all(b"\n")?;
        }
        sync_dir(parent(path))?;
        tracing::info!("writing to {}", path.display());
        // Even an empty gzip file needs a member.
        let member = layout.gzip.then(|| self.new_member());
        let (path, since) = (path.into(), Instant::now());
        Ok(Some(Open { file, path, since, size, unsynced: layout.gzip, member }))
    }

    fn new_member(&self) -> GzEncoder<Vec<u8>> {
        GzEncoder::new(Vec::new(), Compression::new(self.layout.gzip_level))
    }

    fn write(&mut self) -> anyhow::Result<()> {
        let Some(mut open) = self.open.take_if(|_| !self.lines.is_empty()) else { return Ok(()) };
        let written = match self.layout.gzip {
            true => open.member.get_or_insert_with(|| self.new_member()).write_all(&self.lines),
            false => open.file.write_all(&self.lines),
        };
        written.with_context(|| format!("cannot write to {}", open.path.display()))?;
        self.lines.clear();
        self.open = Some(Open { unsynced: true, ..open });
        Ok(())
    }

    /// A link, unlike a rename, fails where the name is taken.
    fn move_out(&mut self, from: &Path) -> io::Result<()> {
        loop {
            let to = self.path_in(&self.layout.output_dir);
            create_dir(parent(&to))?;
            match fs::hard_link(from, &to) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.revision += 1,
                linked => {
                    linked?;
                    sync_dir(parent(&to))?;
                    return fs::remove_file(from);
                }
            }
        }
    }
}

impl Open {
    fn sync(&mut self) -> io::Result<()> {
        if let Some(member) = self.member.take() {
            self.file.write_all(&member.finish()?)?;
        }
        if std::mem::take(&mut self.unsynced) { self.file.sync_data() } else { Ok(()) }
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

/// As `create_dir_all`, but a power cut does not undo it.
fn create_dir(dir: &Path) -> io::Result<()> {
    let missing = dir.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists());
    let missing: Vec<_> = missing.collect();
    fs::create_dir_all(dir)?;
    missing.into_iter().try_for_each(|dir| sync_dir(parent(dir)))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn files(dir: &Path, topic: &str, flags: &str) -> Files {
        let line = format!("x --output-dir DIR/out {flags}").replace("DIR", dir.to_str().unwrap());
        let matches = Layout::augment_args(Command::new("x")).get_matches_from(line.split(' '));
        let layout = Layout::from_arg_matches(&matches).unwrap();
        layout.prepare().unwrap();
        Files::new(&layout, topic)
    }

    fn append(files: &mut Files, bodies: &[&str]) {
        files.append(bodies.iter().map(|body| body.as_bytes())).unwrap();
    }

    fn read(dir: &Path, name: &str) -> String {
        fs::read_to_string(dir.join(name)).unwrap()
    }

    #[test]
    fn files_rotate_by_size_between_messages() {
        let dir = tempfile::tempdir().unwrap();
        let mut files = files(dir.path(), "t", "--filename-format <TOPIC><REV> --rotate-size 4");
        append(&mut files, &["tea", "rice", "salt", "oil"]);
        let contents = [0, 1, 2].map(|n| read(dir.path(), &format!("out/t-00000{n}")));
        assert_eq!(contents, ["tea\nrice\n", "salt\n", "oil\n"]);
    }

    #[test]
    fn a_line_cut_by_a_crash_does_not_spoil_the_next() {
        let dir = tempfile::tempdir().unwrap();
        let mut files = files(dir.path(), "t", "--filename-format <TOPIC><REV>");
        fs::write(dir.path().join("out/t"), "tea\nri").unwrap();
        append(&mut files, &["rice"]);
        assert_eq!(read(dir.path(), "out/t"), "tea\nri\nrice\n");
    }

    #[test]
    fn moving_out_never_overwrites() {
        let dir = tempfile::tempdir().unwrap();
        let mut files =
            files(dir.path(), "t", "--filename-format <TOPIC><REV> --work-dir DIR/work");
        append(&mut files, &["ours"]);
        fs::write(dir.path().join("out/t-000000"), "theirs").unwrap();
        files.close().unwrap();
        assert_eq!(
            ["out/t-000000", "out/t-000001"].map(|n| read(dir.path(), n)),
            ["theirs", "ours\n"]
        );
        assert_eq!(fs::read_dir(dir.path().join("work")).unwrap().count(), 0);
    }

    #[test]
    fn a_gzip_file_is_readable_up_to_its_last_sync() {
        let dir = tempfile::tempdir().unwrap();
        let mut files = files(dir.path(), "t", "--filename-format <TOPIC><REV> --gzip");
        for body in ["tea", "rice"] {
            append(&mut files, &[body]);
            files.sync().unwrap();
        }
        append(&mut files, &["unsynced"]);
        let (file, mut text) = (File::open(dir.path().join("out/t-000000.gz")), String::new());
        flate2::read::MultiGzDecoder::new(file.unwrap()).read_to_string(&mut text).unwrap();
        assert_eq!(text, "tea\nrice\n");
    }

    #[test]
    fn a_topic_cannot_leave_the_directory() {
        let dir = tempfile::tempdir().unwrap();
        append(&mut files(dir.path(), "..", "--filename-format /<TOPIC>/log"), &["tea"]);
        assert_eq!(read(dir.path(), "out/%2E%2E/log"), "tea\n");
    }
}
