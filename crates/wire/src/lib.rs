//! Wire formats shared by Weir's server and clients.

pub mod amqp;
pub mod attributes;
pub mod duration;
mod gather;
pub mod kubemq;
pub mod nsq;

pub use gather::{Flusher, gathered};
use tokio::io::{AsyncRead, AsyncWrite};

/// A connection's bytes, under whatever TLS and compression it has negotiated.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
