//! KubeMQ's five patterns over gRPC, for Weir or KubeMQ.
//!
//! ```no_run
//! use weirmq_client::kubemq::{Client, Start};
//!
//! # async fn example() -> weirmq_client::Result<()> {
//! let orders = Client::from_env()?.store("orders");
//! orders.send("tea").await?;
//! let mut replay = orders.subscribe(Start::First).await?;
//! println!("{:?}", replay.next().await?.body);
//! # Ok(())
//! # }
//! ```

mod channels;
mod client;
mod events;
pub mod grpc;
mod message;
mod options;
mod queue;
mod requests;
mod subscription;
mod transaction;

pub use channels::{ChannelInfo, Pattern, Traffic};
pub use client::{Client, ServerInfo};
pub use events::{Event, EventSubscription, Events, Start, Store};
pub use message::{Message, Tags};
pub use options::Options;
pub use queue::{Policy, Queue, QueueInfo, QueueMessage, Sent};
pub use requests::{Reply, Request, RequestSubscription, Requests};
pub use transaction::{Batch, Delivery};
