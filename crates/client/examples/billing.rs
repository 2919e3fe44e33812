//! Every kind of step: prices the shop's orders and publishes a bill for each to `bills`.
//! An order for an unknown item goes to `events.billing.dead`.
//!
//! Usage: billing [HOST:PORT]

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use weirmq_client::worker::steps;
use weirmq_client::{Context, Discovery, Envelope, Failure, Worker};

type Prices = HashMap<&'static str, u64>;

#[derive(Deserialize)]
struct Order {
    item: String,
    count: u32,
}

#[derive(Serialize)]
struct Bill {
    cents: u64,
}

async fn price(order: Envelope<Order>, cx: Context<Prices>) -> Result<Envelope<Bill>, Failure> {
    let Order { item, count } = &order.payload;
    let Some(cents) = cx.state().get(item.as_str()) else {
        return Err(Failure::permanent(format!("we do not sell {item}")));
    };
    Ok(order.reply(cx.name(), Bill { cents: cents * u64::from(*count) }))
}

#[tokio::main]
async fn main() -> weirmq_client::Result<()> {
    Worker::new("billing")
        .discovery(std::env::args().nth(1).map_or_else(Discovery::default, Into::into))
        .state(Prices::from([("tea", 350), ("rice", 120)]))
        .matches(|event: &Envelope, _| event.source == "shop")
        .pre(steps::parse)
        .job(price)
        .finish(steps::publish_to("bills"))
        .run()
        .await?;
    Ok(())
}
