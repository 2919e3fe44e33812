//! What an operator asks for that takes reading bodies: ages, and the return of dead letters.

use super::{Broker, ReadError, blocking};
use crate::{ChannelId, Gone, Redrive, Sight, View, Want};

impl Broker {
    /// Call it before asking for statistics, so that they have the ages of backlogs on disk.
    pub async fn learn_ages(&self) {
        const MOST_READS: usize = 256;
        let mut all = self.with(|engine, _| engine.undated(MOST_READS));
        if all.is_empty() {
            return;
        }
        let segments = self.0.segments.clone();
        let read = blocking(move || {
            // Damage is reported to whoever wants the message, not at every look at a chart.
            all.iter_mut().for_each(|undated| _ = undated.message.load(&segments));
            all
        });
        let all = read.await;
        self.with(|engine, _| all.into_iter().for_each(|undated| _ = engine.date(undated)));
    }

    /// Returns the dead letters that are in the queue `from` now. Those that die again meanwhile
    /// stay, so it ends. Each is moved whole or not at all, so it may be given up at any time.
    pub async fn redrive(&self, from: ChannelId, job: &mut Redrive) -> Result<(), ReadError> {
        const PART: Want = Want { count: 4096, bytes: 256 << 10 };
        let end = self.with(|engine, _| engine.kept(from.topic))?.end;
        let first_from =
            |job: &Redrive, at| job.offsets.within(at..end).next().map(|part| part.start);
        let mut next = first_from(job, 0);
        while let Some(start) = next.filter(|_| job.redriven < job.limit) {
            let sight = self.until(|engine, signal, now| {
                if let Err(low) = engine.check_disk(PART.bytes) {
                    return Some(Ok::<_, Gone>(Err(low)));
                }
                let has_room = !engine.hold_back(signal);
                has_room.then(|| engine.browse(from, View::Ready, start..end, PART, now).map(Ok))
            });
            let Sight { mut messages, next: rest, .. } = match sight.await? {
                Ok(sight) => sight,
                Err(low) => {
                    job.why = Some(low.to_string());
                    break;
                }
            };
            self.load_all(&mut messages).await?;
            self.with(|engine, now| engine.redrive(from, &mut messages, job, now));
            next = rest.and_then(|rest| first_from(job, rest));
            tokio::task::yield_now().await;
        }
        self.wait_for(self.with(|engine, _| engine.sync_point())).await;
        Ok(())
    }
}
