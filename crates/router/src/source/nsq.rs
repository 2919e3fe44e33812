//! An NSQ subscription: a worker whose one job is to dispatch. The worker finds the nodes, keeps
//! messages from timing out, requeues them and writes dead letters.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use weirmq_client::{Context, Failure, Worker, WorkerOptions};

use crate::dispatch::Dispatcher;
use crate::event::{Event, Stamp};
use crate::fault::Fault;

/// How often a message that is kept waiting looks for an outage.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(dispatcher: Dispatcher, options: WorkerOptions) -> anyhow::Result<()> {
    let stop = dispatcher.router.stop.clone();
    let worker = Worker::raw(&dispatcher.source.name).configure(|usual| *usual = options);
    worker.state(dispatcher).job(job).run_until(stop.cancelled()).await?;
    Ok(())
}

async fn job(body: Bytes, context: Context<Dispatcher>) -> Result<(), Failure> {
    let dispatcher = context.state();
    let policy = &dispatcher.source.policy;
    dispatcher.counters.received.add(1);
    let (id, attempts) = (context.id(), context.attempts());
    // A node's ids rise.
    let stamp = Stamp::at(context.timestamp(), u64::from_str_radix(id, 16).unwrap_or(0));
    let mut event = Event { body: &body, source: &dispatcher.source, id, attempts, stamp };
    let outcome = if policy.ack_immediately {
        watch(&context, Box::pin(dispatcher.with_retries(&mut event)).as_mut()).await
    } else {
        watch(&context, pin!(dispatcher.attempt(&event))).await
    };
    let Err(fault) = outcome else { return Ok(()) };
    Err(match (&fault, policy.retry(&fault, event.attempts)) {
        (Fault::Outage(_), _) if !policy.ack_immediately => Failure::unavailable(fault),
        (_, Some(delay)) if !policy.ack_immediately => Failure::retry_after(delay, fault),
        _ => {
            dispatcher.counters.dead_lettered.add(1);
            Failure::permanent(fault)
        }
    })
}

/// Pauses the subscription while `work` waits during an outage. A node takes back what has been
/// held for too long, and would otherwise deliver it again and again.
async fn watch(
    context: &Context<Dispatcher>,
    mut work: Pin<&mut impl Future<Output = Result<(), Fault>>>,
) -> Result<(), Fault> {
    if let Poll::Ready(outcome) = poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await {
        return outcome;
    }
    Box::pin(async {
        let router = &context.state().router;
        let mut _pause = None;
        loop {
            match tokio::time::timeout(LOOK_INTERVAL, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) if router.give_up.is_cancelled() => return Err(Fault::stopping()),
                Err(_) => _pause = router.metrics.has_outage().then(|| context.pause()),
            }
        }
    })
    .await
}
