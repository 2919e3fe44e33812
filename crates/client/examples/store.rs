//! The events store: events are kept, and a subscriber that comes later replays them.
//!
//! `KubeMQServerAddress` names the broker, if it is not the local one.

use weirmq_client::kubemq::{Client, Start};

#[tokio::main]
async fn main() -> weirmq_client::Result<()> {
    let history = Client::from_env()?.store("order-history");
    history.send_all(["placed", "paid", "shipped"]).await?;

    let mut replay = history.subscribe(Start::First).await?;
    for _ in 0..3 {
        let event = replay.next().await?;
        println!("{}: {:?}", event.sequence, event.body);
    }
    Ok(())
}
