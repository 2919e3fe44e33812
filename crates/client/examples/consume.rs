//! Prints a topic's messages, in batches, until Ctrl-C.
//!
//! Usage: consume [TOPIC [LOOKUPD_HOST:PORT...]]

use std::io::Write;

use weirmq_client::{Consumer, Discovery};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let topic = std::env::args().nth(1).unwrap_or("events".into());
    let lookupds: Vec<_> = std::env::args().skip(2).collect();
    let nodes =
        if lookupds.is_empty() { Discovery::default() } else { Discovery::Lookupd(lookupds) };
    let consumer = Consumer::new(nodes, &topic, "example")?;
    consumer.ready().await?;

    let stopper = consumer.clone();
    tokio::spawn(async move {
        _ = tokio::signal::ctrl_c().await;
        stopper.stop();
    });

    let mut batch = Vec::new();
    while consumer.recv_many(&mut batch, 200).await > 0 {
        let lines: Vec<_> = batch.iter().flat_map(|message| [&message.body()[..], b"\n"]).collect();
        std::io::stdout().write_all(&lines.concat())?;
        batch.drain(..).for_each(|message| message.finish());
    }
    consumer.close().await;
    Ok(())
}
