//! The task that feeds the log: group commit.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Broker, Log};
use crate::{Engine, Signal};

/// How long a record that nobody waits for may go unwritten.
const TICK: Duration = Duration::from_millis(25);
/// A thread that has gone to sleep takes as long to wake as an unsynced publish does to serve. So
/// while publishes come this close together, it stays awake between them.
const LINGER: Duration = Duration::from_micros(80);

pub(super) async fn run<L: Log>(broker: Broker, mut log: L, stop: Signal) -> Result<(), L::Error> {
    let engine = &broker.0.engine;
    let work = engine.lock().outbox.signal.clone();
    let mut tick = pin!(sleep(TICK));
    // The tick runs only from a first record until the log has been sealed.
    let (mut ticking, mut wrote_this_tick) = (true, false);
    let mut last_commit = Instant::now();
    loop {
        tokio::select! {
            biased;
            () = stop.wait() => break,
            () = &mut tick, if ticking => {
                tick.as_mut().reset(Instant::now() + TICK);
                wrote_this_tick |= commit(&broker, &mut log).await?;
                if !std::mem::take(&mut wrote_this_tick) {
                    log.idle().await?;
                    ticking = false;
                }
            }
            () = work.wait() => {}
        }
        let (empty, urgent) = {
            let outbox = &engine.lock().outbox;
            (outbox.is_empty(), outbox.is_urgent())
        };
        if !ticking && !empty {
            tick.as_mut().reset(Instant::now() + TICK);
            ticking = true;
        }
        if urgent {
            let is_brisk = L::IS_LOCAL && last_commit.elapsed() < LINGER;
            // Lets every connection that has something to read join this entry.
            tokio::task::yield_now().await;
            wrote_this_tick |= commit(&broker, &mut log).await?;
            last_commit = Instant::now();
            let (started, is_urgent) =
                (std::time::Instant::now(), || engine.lock().outbox.is_urgent());
            while is_brisk && !is_urgent() && started.elapsed() < LINGER {
                tokio::task::yield_now().await;
            }
            if is_urgent() {
                work.raise();
            }
        }
    }
    engine.lock().stop();
    while commit(&broker, &mut log).await? {}
    log.idle().await
}

/// Commits the next entry, and says whether there was one.
async fn commit<L: Log>(broker: &Broker, log: &mut L) -> Result<bool, L::Error> {
    let Some(entry) = Engine::next_entry(&mut broker.0.engine.lock()) else { return Ok(false) };
    let (index, started) = (entry.index, Instant::now());
    log.append(entry).await?;
    broker.0.commits.lock().note(started.elapsed());
    broker.with(|engine, now| engine.committed(index, now));
    Ok(true)
}
