//! Producer, consumer and worker library for Weir and NSQ.

pub mod connection;
mod error;
mod tls;

pub use connection::{ConnectOptions, Secret};
pub use error::{Error, Result};
pub use tls::{TlsOptions, TlsVersion};
pub use weirmq_wire::nsq::Compression;
