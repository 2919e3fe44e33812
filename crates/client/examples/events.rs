//! Live events: a subscriber with a wildcard hears what is sent to any channel that matches.
//!
//! `KubeMQServerAddress` names the broker, if it is not the local one.

use weirmq_client::kubemq::{Client, Message};

#[tokio::main]
async fn main() -> weirmq_client::Result<()> {
    let client = Client::from_env()?;
    let mut readings = client.events("sensors.*").subscribe().await?;

    client.events("sensors.kitchen").send("21.5").await?;
    client.events("sensors.cellar").send(Message::new("12.0").with_tag("unit", "C")).await?;

    for _ in 0..2 {
        let event = readings.next().await?;
        println!("{}: {:?} {:?}", event.channel, event.body, event.tags.get("unit"));
    }
    Ok(())
}
