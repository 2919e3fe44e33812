#![doc = include_str!("../README.md")]

pub mod connection;
mod consumer;
mod discovery;
mod error;
mod keys;
pub mod kubemq;
mod link;
mod producer;
// Shared with Weir's event router, and no part of the library's interface.
#[doc(hidden)]
pub mod retry;
mod tls;
pub mod worker;

pub use bytes::Bytes;
pub use connection::{ConnectOptions, Secret};
pub use consumer::{BackoffOptions, BackoffStrategy, Consumer, ConsumerOptions, Message};
pub use discovery::{Discovery, Etcd, LookupOptions, Lookupd, Node};
pub use error::{Error, Result};
pub use producer::{Producer, ProducerOptions, Receipt};
pub use tls::{TlsOptions, TlsVersion};
pub use weirmq_wire::nsq::Compression;
pub use worker::{Context, Envelope, Failure, Worker, WorkerOptions};
