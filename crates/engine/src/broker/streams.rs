//! What streams need that takes reading: finding a time, and retention by age.

use std::collections::HashMap;
use std::time::Duration;

use super::Broker;
use crate::ids::{Offset, TopicId};
use crate::{Deliveries, Gone, Want};

/// How often retention is applied.
const TRIM_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the stream has been deleted")]
    Gone,
    #[error(transparent)]
    Unreadable(weirmq_store::Error),
}

impl From<Gone> for ReadError {
    fn from(Gone: Gone) -> Self {
        Self::Gone
    }
}

impl Broker {
    /// Loads what [`Engine::read`](crate::Engine::read) gave: all of it, or it fails.
    pub async fn load_all(&self, read: &mut Deliveries) -> Result<(), ReadError> {
        self.load(read).await.pop().map_or(Ok(()), |(_, error)| Err(ReadError::Unreadable(error)))
    }

    /// The offset of a stream's first message from this time on, in Unix nanoseconds, or else its
    /// end. Times rise with offsets, so it bisects.
    pub async fn seek(&self, topic: TopicId, time: u64) -> Result<Offset, ReadError> {
        let mut between = self.with(|engine, _| engine.kept(topic))?;
        while !between.is_empty() {
            let middle = between.start.midpoint(between.end);
            match self.time_at(topic, middle).await? {
                Some(found) if found >= time => between.end = middle,
                _ => between.start = middle + 1,
            }
        }
        Ok(between.end)
    }

    /// The time of the first message from `offset` on.
    async fn time_at(&self, topic: TopicId, offset: Offset) -> Result<Option<u64>, ReadError> {
        let mut read = Deliveries::default();
        self.with(|engine, _| engine.read(topic, offset, Want { count: 1, bytes: 1 }, &mut read))?;
        self.load_all(&mut read).await?;
        Ok(read.runs().next().map(|run| run.timestamp))
    }

    pub(super) async fn trim_streams(self) {
        // A time that each stream has no older message than, which saves asking the disk.
        let mut oldest = HashMap::new();
        loop {
            tokio::time::sleep(TRIM_PAUSE).await;
            let known = std::mem::take(&mut oldest);
            for (topic, age) in self.with(|engine, _| engine.trim_streams()) {
                let now = self.now().unix_nanos();
                let cutoff = now.saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX));
                let time = match known.get(&topic) {
                    Some(&time) if time >= cutoff => Ok(Some(time)),
                    _ => self.trim_before(topic, cutoff, age).await,
                };
                // A stream that cannot be read has been reported, and is left for one more age.
                oldest.insert(topic, time.ok().flatten().unwrap_or(now));
            }
        }
    }

    /// Returns the time of the oldest message that is left.
    async fn trim_before(
        &self,
        topic: TopicId,
        time: u64,
        age: Duration,
    ) -> Result<Option<u64>, ReadError> {
        let below = self.seek(topic, time).await?;
        self.with(|engine, _| engine.trim_aged(topic, below, age));
        self.time_at(topic, below).await
    }
}
