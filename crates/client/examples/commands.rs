//! Commands: the sender learns whether a responder carried one out.
//!
//! `KubeMQServerAddress` names the broker, if it is not the local one.

use std::time::Duration;

use weirmq_client::kubemq::{Client, RequestSubscription};

async fn operate(mut commands: RequestSubscription) -> weirmq_client::Result<()> {
    loop {
        let command = commands.next().await?;
        match &*command.body {
            b"open" | b"close" => command.done().await?,
            _ => command.fail("a door can only open or close").await?,
        }
    }
}

#[tokio::main]
async fn main() -> weirmq_client::Result<()> {
    let door = Client::from_env()?.commands("door");
    tokio::spawn(operate(door.subscribe().await?));

    for command in ["open", "fly"] {
        match door.send(command, Duration::from_secs(5)).await {
            Ok(_) => println!("{command}: done"),
            Err(error) => println!("{command}: {error}"),
        }
    }
    Ok(())
}
