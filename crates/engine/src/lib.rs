//! Topics, channels, leases and timers, behind every protocol.
//!
//! [`Engine`] is a state machine: it is told the time, and does no I/O. [`Broker`] shares one
//! among connections and drives its journal, timers and checkpoints.

mod broker;
mod checkpoint;
mod delivery;
mod engine;
mod ids;
mod leases;
mod queue;
mod record;
mod settings;
mod signal;
mod state;
mod time;

pub use broker::{Broker, Driver, Log};
pub use checkpoint::{Snapshot, Written};
pub use delivery::{Deliveries, Delivery};
pub use engine::{
    ChannelStats, ConsumerStats, Engine, Gone, LeaseTerms, LowDisk, Name, Refusal, Settlement,
    Share, TopicStats,
};
pub use ids::{ChannelId, ConsumerId, MessageId, TopicId};
pub use record::{Entry, Lifetime};
pub use settings::Settings;
pub use signal::Signal;
pub use time::Now;
pub use weirmq_store::{Durability, Index, Run, Runs};
