//! Publishes three orders to the topic `events`, for the other examples to read.
//!
//! Usage: publish [HOST:PORT]

use serde_json::json;
use weirmq_client::{Discovery, Envelope, Producer};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let producer =
        Producer::new(std::env::args().nth(1).map_or_else(Discovery::default, Into::into))?;
    for (item, count) in [("tea", 2), ("rice", 1), ("unicorn", 1)] {
        let order = Envelope::new("shop", json!({ "item": item, "count": count }));
        producer.submit("events", serde_json::to_vec(&order)?).await?;
    }
    producer.close().await?;
    println!("3 orders confirmed");
    Ok(())
}
