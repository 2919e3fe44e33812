//! Queries: a responder replies with data, which the broker can cache.
//!
//! `KubeMQServerAddress` names the broker, if it is not the local one.

use std::time::Duration;

use weirmq_client::kubemq::{Client, RequestSubscription};

async fn quote(mut queries: RequestSubscription) -> weirmq_client::Result<()> {
    loop {
        let query = queries.next().await?;
        let cents = if query.body == "tea" { "350" } else { "120" };
        query.reply(cents).await?;
    }
}

#[tokio::main]
async fn main() -> weirmq_client::Result<()> {
    let prices = Client::from_env()?.queries("prices");
    tokio::spawn(quote(prices.join("pricing").await?));

    let (timeout, keep) = (Duration::from_secs(5), Duration::from_secs(60));
    for item in ["tea", "rice", "tea"] {
        let reply = prices.send_cached(item, timeout, item, keep).await?;
        println!("{item}: {:?}, cached: {}", reply.body, reply.cached);
    }
    Ok(())
}
