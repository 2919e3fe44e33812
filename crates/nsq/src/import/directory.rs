//! What is in an nsqd's data directory: `nsqd.dat`, which lists the topics and channels, and the
//! files of each one's queue.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use weirmq_wire::nsq::{is_ephemeral, is_valid_name};

use super::ImportError;

#[derive(Default)]
pub(super) struct Directory {
    pub topics: BTreeMap<String, Topic>,
    /// The checksum of `nsqd.dat`, if there is one.
    pub checksum: Option<u64>,
    /// Files that may hold messages and are not imported, each with the reason.
    pub left_out: Vec<(PathBuf, &'static str)>,
}

#[derive(Default)]
pub(super) struct Topic {
    /// What the topic has not yet passed to its channels.
    pub own: Queue,
    pub channels: BTreeMap<String, Queue>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Whether `nsqd.dat` has it. After a crash, it may not have the newest.
    pub listed: bool,
    pub paused: bool,
    /// The file that says where reading and writing have got to.
    pub meta: Option<PathBuf>,
    /// By number.
    pub files: BTreeMap<u64, PathBuf>,
}

#[derive(Deserialize)]
struct Listing {
    topics: Option<Vec<Listed>>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    #[serde(default)]
    paused: bool,
    channels: Option<Vec<Listed>>,
}

impl Directory {
    pub fn read(path: &Path) -> Result<Self, ImportError> {
        let unreadable = |cause| ImportError::Read { path: path.into(), cause };
        let (mut directory, mut listing) = (Self::default(), None);
        for entry in fs::read_dir(path).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            // Before 1.0, the name had the node's id in it.
            let id = name.strip_prefix("nsqd.").and_then(|rest| rest.strip_suffix(".dat"));
            if name == "nsqd.dat" {
                listing = Some(entry.path());
            } else if id.is_some_and(|id| id.parse::<u16>().is_ok()) {
                listing.get_or_insert(entry.path());
            } else {
                directory.add_file(&name, entry.path());
            }
        }
        if let Some(listing) = listing {
            directory.add_listing(&listing)?;
        }
        directory.left_out.sort();
        Ok(directory)
    }

    /// A queue's name may itself contain `.diskqueue.`, so file names are read from the right.
    fn add_file(&mut self, name: &str, path: PathBuf) -> Option<()> {
        let (queue, kind) = name.rsplit_once(".diskqueue.")?;
        if kind.ends_with(".dat.bad") {
            self.left_out.push((path, "nsqd set it aside after a read error"));
            return None;
        }
        let number = match kind.strip_suffix(".dat")? {
            "meta" => None,
            number => Some(number.parse().ok()?),
        };
        // The separator is `;` on Windows.
        let (topic, channel) = match queue.split_once([':', ';']) {
            Some((topic, channel)) => (topic, Some(channel)),
            None => (queue, None),
        };
        match (self.queue(topic, channel), number) {
            (Some(queue), Some(number)) => _ = queue.files.insert(number, path),
            (Some(queue), None) => queue.meta = Some(path),
            (None, Some(_)) => self.left_out.push((path, "its name is ephemeral or not valid")),
            (None, None) => {}
        }
        Some(())
    }

    fn add_listing(&mut self, path: &Path) -> Result<(), ImportError> {
        let json = match fs::read(path) {
            // nsqd 1.0 left a link here, whose target may be gone.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            json => json.map_err(|cause| ImportError::Read { path: path.into(), cause })?,
        };
        // An editor may have put a byte order mark in front.
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json);
        let listing: Listing = serde_json::from_slice(json)
            .map_err(|cause| ImportError::Listing { path: path.into(), cause })?;
        self.checksum = Some(crc_fast::crc64_nvme(json));
        for topic in listing.topics.iter().flatten() {
            let channels = topic.channels.iter().flatten().map(|c| (Some(&*c.name), c.paused));
            for (channel, paused) in channels.chain([(None, topic.paused)]) {
                if let Some(queue) = self.queue(&topic.name, channel) {
                    (queue.listed, queue.paused) = (true, paused);
                }
            }
        }
        Ok(())
    }

    /// `None` for names that nsqd would not bring back either.
    fn queue(&mut self, topic: &str, channel: Option<&str>) -> Option<&mut Queue> {
        let lasts = |name: &str| is_valid_name(name) && !is_ephemeral(name);
        if !lasts(topic) || !channel.is_none_or(lasts) {
            return None;
        }
        let topic = self.topics.entry(topic.into()).or_default();
        Some(match channel {
            Some(channel) => topic.channels.entry(channel.into()).or_default(),
            None => &mut topic.own,
        })
    }
}
