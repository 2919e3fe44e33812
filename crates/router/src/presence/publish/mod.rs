//! SIP PUBLISH (RFC 3903), for a server whose table is out of reach or cached.
//!
//! A presentity's requests go one at a time, since each needs the tag that the last was given.

mod agent;
mod digest;
mod message;
mod target;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, MissedTickBehavior, interval};

use self::agent::{Agent, Granted};
pub use self::target::Target;
use super::Update;
use super::order::{Order, Version};
use super::update::Presentity;
use crate::event::Stamp;
use crate::fault::{Fault, Printable};
use crate::metrics::Metrics;
use crate::outage::Peer;
use crate::shards::{Job, Jobs, Shards};

/// How many requests one server has to answer at once.
const SHARDS: usize = 16;
const REMEMBERED_SLOTS: usize = 200_000 / SHARDS;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Publisher(Shards<(Stamp, Arc<Update>)>);

impl Publisher {
    pub fn start(target: &Target, timeout: Duration, metrics: &Arc<Metrics>) -> Self {
        let peer = Peer::new(format!("SIP server {target}"));
        metrics.watch(&peer);
        Self(Shards::start(SHARDS, |jobs| {
            let shard = Shard {
                agent: Agent::new(target.clone(), timeout, peer.clone()),
                published: HashMap::default(),
                order: Order::new(REMEMBERED_SLOTS),
                metrics: metrics.clone(),
            };
            shard.run(jobs)
        }))
    }

    pub fn publish(
        &self,
        stamp: Stamp,
        update: &Arc<Update>,
    ) -> impl Future<Output = Result<(), Fault>> {
        self.0.submit(&update.presentity, (stamp, update.clone()))
    }
}

/// A document that the server holds.
struct Publication {
    tag: String,
    version: Version,
    /// When the update said that it should expire.
    ends: Instant,
    /// When to act on it: to renew it if the server granted less than that, or else to forget it.
    due: Instant,
}

struct Shard {
    agent: Agent,
    /// By slot.
    published: HashMap<Presentity, BTreeMap<String, Publication>>,
    order: Order,
    metrics: Arc<Metrics>,
}

impl Shard {
    async fn run(mut self, mut jobs: Jobs<(Stamp, Arc<Update>)>) {
        let mut sweeps = interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                job = jobs.recv() => {
                    let Some(Job { work: (stamp, update), done }) = job else { return };
                    _ = done.send(self.publish(stamp, &update).await);
                }
                _ = sweeps.tick(), if !self.published.is_empty() => self.sweep().await,
            }
        }
    }

    async fn publish(&mut self, stamp: Stamp, update: &Update) -> Result<(), Fault> {
        let is_newest = self.order.admits(update, stamp);
        if is_newest {
            self.replace(stamp, update).await?;
        } else {
            self.metrics.stale.add(1);
        }
        if update.flush && (is_newest || self.order.is_overtaken(update, stamp)) {
            self.flush(stamp, update).await?;
        }
        Ok(())
    }

    async fn replace(&mut self, stamp: Stamp, update: &Update) -> Result<(), Fault> {
        let (presentity, slot) = (&update.presentity, update.slot());
        let slots = self.published.entry(presentity.clone()).or_default();
        let tag = slots.get(slot).map(|publication| publication.tag.as_str());
        let granted =
            self.agent.publish(presentity, tag, update.expires, Some(&update.body)).await?;
        match Publication::new(granted, update.expires, Version::of(update, stamp)) {
            Some(publication) => slots.insert(slot.into(), publication),
            None => slots.remove(slot),
        };
        self.order.record(update, stamp);
        self.metrics.publishes.add(1);
        Ok(())
    }

    async fn flush(&mut self, stamp: Stamp, update: &Update) -> Result<(), Fault> {
        let Some(slots) = self.published.get_mut(&update.presentity) else { return Ok(()) };
        let others: Vec<_> = (slots.iter())
            .filter(|(other, old)| *other != update.slot() && old.version.is_flushed_at(stamp))
            .map(|(other, old)| (other.clone(), old.tag.clone()))
            .collect();
        for (other, tag) in others {
            self.agent.publish(&update.presentity, Some(&tag), 0, None).await?;
            slots.remove(&other);
        }
        Ok(())
    }

    async fn sweep(&mut self) {
        let now = Instant::now();
        for (presentity, slots) in &mut self.published {
            let due: Vec<_> =
                slots.extract_if(.., |_, publication| publication.due <= now).collect();
            for (slot, Publication { tag, version, ends, .. }) in due {
                let left = ends.saturating_duration_since(Instant::now()).as_secs() as u32;
                if left == 0 {
                    continue;
                }
                match self.agent.publish(presentity, Some(&tag), left, None).await {
                    Ok(granted) => slots
                        .extend(Publication::new(granted, left, version).map(|new| (slot, new))),
                    Err(fault) => {
                        tracing::warn!("cannot renew a document: {}", Printable(&fault.to_string()))
                    }
                }
            }
        }
        self.published.retain(|_, slots| !slots.is_empty());
    }
}

impl Publication {
    fn new(granted: Option<Granted>, asked: u32, version: Version) -> Option<Self> {
        let Granted { tag, seconds } = granted?;
        let after = |seconds: u32| Instant::now() + Duration::from_secs(seconds.into());
        let due = if seconds < asked { seconds / 2 } else { seconds };
        Some(Self { tag, version, ends: after(asked), due: after(due) })
    }
}
