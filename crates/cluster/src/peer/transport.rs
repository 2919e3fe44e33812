//! The connections between members.

use std::io;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use weirmq_wire::Stream;

use super::Secret;

type Connecting<'a> = BoxFuture<'a, io::Result<Box<dyn Stream>>>;

/// A simulation supplies its own.
pub trait Transport: Send + Sync {
    fn dial<'a>(&'a self, address: &'a str) -> Connecting<'a>;

    /// Makes sure that an incoming connection is from the group.
    fn admit(&self, stream: Box<dyn Stream>) -> Connecting<'_>;
}

/// With a secret, each side proves that it has it, and the connection is encrypted. Without one,
/// only loopback is dialled.
pub struct Tcp(pub Option<Secret>);

impl Transport for Tcp {
    fn dial<'a>(&'a self, address: &'a str) -> Connecting<'a> {
        async move {
            let mut found: Vec<_> = tokio::net::lookup_host(address).await?.collect();
            if self.0.is_none() && !found.iter().all(|found| found.ip().is_loopback()) {
                return Err(io::Error::other("beyond loopback, peers need --peer-secret-file"));
            }
            // As a listener prefers IPv4.
            found.sort_by_key(std::net::SocketAddr::is_ipv6);
            let stream = TcpStream::connect(&found[..]).await?;
            weirmq_access::tune(&stream)?;
            match &self.0 {
                Some(secret) => secret.connect(stream).await,
                None => Ok(Box::new(stream) as _),
            }
        }
        .boxed()
    }

    fn admit(&self, stream: Box<dyn Stream>) -> Connecting<'_> {
        async move {
            match &self.0 {
                Some(secret) => secret.accept(stream).await,
                None => Ok(stream),
            }
        }
        .boxed()
    }
}
