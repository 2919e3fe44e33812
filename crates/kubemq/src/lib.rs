//! KubeMQ's gRPC API, translated to the engine.
//!
//! | Pattern | In the engine |
//! |---|---|
//! | Queues | The channel `default` of a topic in the root namespace |
//! | Events Store | A stream in the namespace `events-store` |
//! | Events, Commands, Queries | Subjects |

mod activity;
mod channels;
mod error;
mod events;
mod grpc;
mod inside;
mod names;
mod node;
mod options;
mod queues;
mod requests;
mod routes;
mod sending;
mod server;
mod service;
mod store;
mod view;

pub use inside::Inside;
pub use options::Options;
pub use server::{Config, Server, StartError};
