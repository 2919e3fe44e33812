//! A queue: jobs are polled and acknowledged, and one that fails twice becomes a dead letter.
//!
//! `KubeMQServerAddress` names the broker, if it is not the local one.

use std::time::Duration;

use weirmq_client::kubemq::{Client, Policy};

#[tokio::main]
async fn main() -> weirmq_client::Result<()> {
    let client = Client::from_env()?;
    let jobs = client.queue("jobs").with_policy(Policy {
        max_receive_count: 2,
        dead_letter_queue: Some("jobs.dead".into()),
        ..Policy::default()
    });
    for outcome in jobs.send_batch(["resize", "explode"]).await? {
        outcome?;
    }

    let wait = Duration::from_secs(1);
    for _ in 0..2 {
        for job in jobs.poll(10, wait).await? {
            println!("{:?}, attempt {}", job.body, job.receive_count);
            if job.body == "explode" { job.nack().await? } else { job.ack().await? }
        }
    }
    for letter in client.queue("jobs.dead").receive(1, wait).await? {
        println!("{:?} is a dead letter from {:?}", letter.body, letter.rerouted_from);
    }
    Ok(())
}
