//! Times the producer, or a worker with an empty job. Build it with `--release`.
//!
//! Usage: throughput publish|work|work-json HOST:PORT TOPIC COUNT
//!
//! `publish` sends COUNT envelopes of 200 bytes. The others finish COUNT messages on the channel
//! `throughput`; `work-json` parses each as an envelope first.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use weirmq_client::worker::Pipeline;
use weirmq_client::{Envelope, Producer, Result, Worker};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let usage = "usage: throughput publish|work|work-json HOST:PORT TOPIC COUNT";
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [mode, node, topic, count] = &args[..] else { return Err(usage.into()) };
    let count: u64 = count.parse()?;
    let left = AtomicU64::new(count);

    let start = Instant::now();
    match mode.as_str() {
        "publish" => {
            let body = serde_json::to_vec(&Envelope::new("throughput", "x".repeat(79)))?;
            let producer = Producer::new(node)?;
            for _ in 0..count {
                producer.submit(topic, &body).await?;
            }
            producer.close().await?;
        }
        "work" => work(Worker::raw("throughput").state(left), node, topic).await?,
        "work-json" => {
            let worker = Worker::new("throughput").state(left).matches(|_: &Envelope, _| true);
            work(worker, node, topic).await?;
        }
        _ => return Err(usage.into()),
    }
    println!("{:.0} messages a second", count as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

async fn work<P>(worker: Worker<P, AtomicU64>, node: &str, topic: &str) -> Result<()>
where
    P: Pipeline<AtomicU64>,
{
    let worker = worker.discovery(node).topic(topic).job(|_, cx| async move {
        if cx.state().fetch_sub(1, Ordering::Relaxed) == 1 {
            cx.reader().stop();
        }
        Ok(())
    });
    worker.run_until(std::future::pending::<()>()).await.map(drop)
}
