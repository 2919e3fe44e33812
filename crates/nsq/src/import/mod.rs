//! Importing a stopped nsqd's data directory, which is only ever read.
//!
//! Invariant: each batch of messages is committed together with bookmarks that say how far their
//! files have been read. So an import can stop anywhere and be run again, and one that has
//! finished finds nothing to do, whatever has become of the messages.

mod directory;
mod diskqueue;
mod merge;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use directory::{Directory, Queue};
pub use diskqueue::Damage;
use diskqueue::Stretch;
use merge::{Batch, Merge};
use tokio::sync::mpsc;
use weirmq_engine::{Broker, Declined, Engine, Lifetime, Now, Refusal, Share, Signal};

/// The most queues that are read side by side, each with a file open.
const MAX_MERGED: usize = 64;
/// Holds the source's path from the start of an import to its end.
const UNFINISHED: &str = "nsqd/unfinished";

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error(
        "{path} is damaged: {cause}. Nothing was imported. Repair it, or move it away to import \
         the queues without their pauses and without the channels that are empty"
    )]
    Listing { path: PathBuf, cause: serde_json::Error },
    #[error(
        "the import needs {} MiB of free disk, and there are {} MiB. Nothing was imported; make \
         room, or use weir import with a --data-path on another volume",
        needed.div_ceil(1 << 20),
        free >> 20
    )]
    NoRoom { free: u64, needed: u64 },
    #[error("the import has stopped for lack of disk space; make room and run it again")]
    Declined(#[from] Declined),
}

/// What is left to import of a directory.
pub struct Import {
    source: PathBuf,
    topics: Vec<TopicPlan>,
    /// The bookmark that tells that this `nsqd.dat` has been applied, unless it has.
    listing: Option<String>,
    jobs: Arc<[Job]>,
    report: Report,
}

/// Names to create, each with whether to pause it.
struct TopicPlan {
    topic: (String, bool),
    channels: Vec<(String, bool)>,
}

/// A topic's own queue, or some of its channels' queues.
struct Job {
    topic: String,
    /// Empty for the topic's own queue.
    channels: Vec<String>,
    queues: Vec<Vec<Stretch>>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub topics: usize,
    pub channels: usize,
    /// Counting each channel's copy, as nsqd's depths do.
    pub messages: u64,
    pub damage: Vec<Damage>,
    /// Files that may hold messages and were passed over, each with the reason.
    pub left_out: Vec<(PathBuf, &'static str)>,
}

impl Job {
    fn batches(&self) -> Merge {
        Merge::new(self.queues.iter().map(Vec::as_slice))
    }

    fn stretches(&self) -> impl Iterator<Item = &Stretch> {
        self.queues.iter().flatten()
    }
}

fn has_messages(stretches: &[Stretch]) -> bool {
    stretches.iter().any(|stretch| !stretch.bytes.is_empty())
}

pub fn has_nsqd_files(path: &Path) -> Result<bool, ImportError> {
    let Directory { topics, checksum, left_out } = Directory::read(path)?;
    Ok(!topics.is_empty() || checksum.is_some() || !left_out.is_empty())
}

impl Import {
    /// Looks at `source`, blocking meanwhile, and changes nothing. The caller holds its lock.
    pub fn plan(source: &Path, broker: &Broker) -> Result<Self, ImportError> {
        let directory = Directory::read(source)?;
        let bookmark = |key: &str| broker.with(|engine, _| engine.bookmark(key).map(Vec::from));
        let imported = |key: &str| Some(u64::from_le_bytes(bookmark(key)?.try_into().ok()?));
        let listing = directory.checksum.map(|checksum| format!("nsqd/listing/{checksum:x}"));
        let listing = listing.filter(|key| bookmark(key).is_none());

        let mut report = Report { left_out: directory.left_out, ..Report::default() };
        let (mut topics, mut jobs) = (Vec::new(), Vec::new());
        for (name, topic) in directory.topics {
            let mut stretches = |name: &str, queue: &Queue| {
                diskqueue::stretches(name, queue, imported, &mut report.damage)
            };
            // What has since been deleted or unpaused here must stay so.
            let is_new = |queue: &Queue| queue.listed && listing.is_some();
            let entry =
                |name: &str, queue: &Queue| (name.to_owned(), queue.paused && is_new(queue));

            let (mut channels, mut backlogs) = (Vec::new(), Vec::new());
            for (channel, queue) in &topic.channels {
                let backlog = stretches(&format!("{name}:{channel}"), queue);
                if is_new(queue) || has_messages(&backlog) {
                    channels.push(entry(channel, queue));
                }
                backlogs.push((channel.clone(), backlog));
            }
            for group in backlogs.chunks(MAX_MERGED) {
                let (channels, queues) = group.iter().cloned().unzip();
                jobs.push(Job { topic: name.clone(), channels, queues });
            }
            // Last, since a paused topic has to go on holding these.
            let own = stretches(&name, &topic.own);
            if is_new(&topic.own) || has_messages(&own) || !channels.is_empty() {
                topics.push(TopicPlan { topic: entry(&name, &topic.own), channels });
            }
            jobs.push(Job { topic: name, channels: Vec::new(), queues: vec![own] });
        }
        let source = std::path::absolute(source).unwrap_or_else(|_| source.into());
        Ok(Self { source, topics, listing, jobs: jobs.into(), report })
    }

    /// The source of an import that was begun and not finished.
    pub fn unfinished(broker: &Broker) -> Option<String> {
        broker.with(|engine, _| Some(String::from_utf8_lossy(engine.bookmark(UNFINISHED)?).into()))
    }

    /// Whether an earlier import has done it all.
    pub fn is_done(&self) -> bool {
        self.topics.is_empty() && self.listing.is_none()
    }

    /// The bytes to be read.
    pub fn size(&self) -> u64 {
        self.jobs.iter().flat_map(Job::stretches).map(|s| s.bytes.end - s.bytes.start).sum()
    }

    /// Returns once everything is durable. `progress` is told of bytes as they are imported.
    /// Dropping the future stops the import, at a point that it can resume from.
    pub async fn run(
        mut self,
        broker: &Broker,
        mut progress: impl FnMut(u64),
    ) -> Result<Report, ImportError> {
        self.check_disk(broker).await?;
        let source = self.source.as_os_str().as_encoded_bytes().to_vec();
        if !self.is_done() {
            broker.with(|engine, now| {
                engine.set_bookmark(UNFINISHED, &source);
                self.create_names(engine, now);
            });
        }

        let mut batches = self.read();
        while let Some((job, mut batch)) = batches.recv().await {
            let job = &self.jobs[job];
            broker.until(|engine, signal, now| store(job, &batch, engine, signal, now)).await?;
            self.report.messages += batch.messages;
            self.report.damage.append(&mut batch.damage);
            progress(batch.bytes_read);
        }

        let finished = broker.change(|engine, _| {
            if engine.bookmark(UNFINISHED) == Some(&source) {
                engine.set_bookmark(UNFINISHED, b"");
            }
        });
        finished.await;
        Ok(self.report)
    }

    async fn check_disk(&self, broker: &Broker) -> Result<(), ImportError> {
        let check = |size| match broker.with(|engine, _| engine.disk_for_import(size)) {
            (free, needed) if size > 0 && free < needed => {
                Err(ImportError::NoRoom { free, needed })
            }
            _ => Ok(()),
        };
        if check(self.size()).is_ok() {
            return Ok(());
        }
        // It may still fit, with the channels' copies stored once. Only reading it all can tell.
        let (mut batches, mut size) = (self.read(), 0);
        while let Some((_, batch)) = batches.recv().await {
            size += batch.bytes_to_store;
        }
        check(size)
    }

    /// Every batch with the number of its job, from a thread that reads a little ahead.
    fn read(&self) -> mpsc::Receiver<(usize, Batch)> {
        let (jobs, (sender, receiver)) = (self.jobs.clone(), mpsc::channel(2));
        tokio::task::spawn_blocking(move || {
            jobs.iter().enumerate().try_for_each(|(number, job)| {
                job.batches().try_for_each(|batch| sender.blocking_send((number, batch)).ok())
            })
        });
        receiver
    }

    fn create_names(&mut self, engine: &mut Engine, now: Now) {
        for TopicPlan { topic: (name, paused), channels } in &self.topics {
            let topic = engine.create_topic(name, Lifetime::Durable, now);
            let was_paused = engine.stats(Some(name), Some("")).iter().any(|topic| topic.paused);
            // A backlog that is here already goes to all the new channels, not just the first.
            engine.pause_topic(topic, true, now);
            for (name, paused) in channels {
                let channel = engine.create_channel(topic, name, Lifetime::Durable, now);
                if let Some(channel) = channel.filter(|_| *paused) {
                    engine.pause_channel(channel, true);
                }
            }
            engine.pause_topic(topic, was_paused || *paused, now);
            self.report.topics += 1;
            self.report.channels += channels.len();
        }
        if let Some(listing) = &self.listing {
            engine.set_bookmark(listing, &[1]);
        }
        // What nsqd had consumed stays consumed, even if the files that say so are removed first.
        for stretch in self.jobs.iter().flat_map(Job::stretches).filter(|s| s.bytes.start > 0) {
            engine.set_bookmark(&stretch.bookmark, &stretch.bytes.start.to_le_bytes());
        }
    }
}

/// `None` if the disk has to catch up first.
fn store(
    job: &Job,
    batch: &Batch,
    engine: &mut Engine,
    signal: &Signal,
    now: Now,
) -> Option<Result<(), Declined>> {
    let topic = engine.create_topic(&job.topic, Lifetime::Durable, now);
    let shares = job.channels.iter().zip(&batch.shares).filter(|(_, share)| !share.is_empty());
    let shares = shares.filter_map(|(name, messages)| {
        Some(Share {
            channel: engine.create_channel(topic, name, Lifetime::Durable, now)?,
            messages,
        })
    });
    let shares: Vec<_> = shares.collect();
    Refusal::unless_busy(engine.import(topic, &batch.runs, &shares, signal, now).map(|()| {
        for (bookmark, offset) in &batch.bookmarks {
            engine.set_bookmark(bookmark, &offset.to_le_bytes());
        }
    }))
}
