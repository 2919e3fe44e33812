//! Topics, channels, leases and timers, behind every protocol.
//!
//! [`Engine`] is a state machine: it is told the time, and does no I/O. [`Broker`] shares one
//! among connections and drives its journal, timers and checkpoints.

mod broker;
mod checkpoint;
mod delivery;
mod engine;
mod exchanges;
mod ids;
mod leases;
mod offsets;
mod pattern;
mod policy;
mod queue;
mod record;
mod rules;
mod settings;
mod signal;
mod state;
mod subjects;
mod time;

pub use broker::{
    BackupError, Broker, Driver, Image, Log, Opened, ReadError, Replica, Timings, TopicMaker,
    Writer, blocking,
};
pub use checkpoint::{Check, Findings, Loss, Snapshot, StandIn, Written};
pub use delivery::{Deliveries, Delivery};
pub use engine::{
    ChannelStats, ConsumerStats, Declined, Engine, Gone, LeaseTerms, Load, LowDisk, Name, Paused,
    Redrive, Refusal, Route, Settlement, Share, Sight, Standing, Terms, TopicStats, Undated, View,
};
pub use exchanges::{Binding, Destination, ExchangeKind, ExchangeSpec};
pub use ids::{ChannelId, ConsumerId, MessageId, Offset, QUEUE_CHANNEL, ROOT, STORES, TopicId};
pub use offsets::Offsets;
pub use pattern::Pattern;
pub use policy::{Applied, DeadLetter, Limits, Policy};
pub use queue::Want;
pub use record::{Entry, Lifetime};
pub use rules::{Cause, ChannelRules, DeadLetterExchange, Label, Overflow, Retention, Rules};
pub use settings::Settings;
pub use signal::Signal;
pub use subjects::{Fanout, SubjectStats, Subjects, Subscriber};
pub use time::Now;
pub use weirmq_store::{Durability, Index, Message, Run, Runs};
