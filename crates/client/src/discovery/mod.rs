//! Finding nodes: by address, through lookupds, or through etcd.

mod directory;
mod etcd;
mod http;
mod lookupd;

use std::time::Duration;

pub(crate) use directory::Directory;
pub use etcd::Etcd;
pub use lookupd::{Lookupd, Node};

use crate::{Secret, TlsOptions};

/// Where the nodes are. A string converts to the address of one node.
#[derive(Clone, Debug)]
pub enum Discovery {
    /// The nodes' TCP addresses: `host:port`, or the path of a unix socket.
    Nsqd(Vec<String>),
    /// The HTTP addresses of lookupds: `host:port`, or URLs. All of them are asked.
    Lookupd(Vec<String>),
    /// A prefix whose values are nodes' TCP addresses.
    EtcdNsqd(Etcd),
    /// A prefix whose values are lookupds' HTTP addresses.
    EtcdLookupd(Etcd),
}

impl Discovery {
    pub fn nsqd(addresses: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::Nsqd(addresses.into_iter().map(Into::into).collect())
    }

    pub fn lookupd(addresses: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::Lookupd(addresses.into_iter().map(Into::into).collect())
    }
}

/// The node on this machine, `127.0.0.1:4150`.
impl Default for Discovery {
    fn default() -> Self {
        "127.0.0.1:4150".into()
    }
}

impl<T: AsRef<str>> From<T> for Discovery {
    fn from(address: T) -> Self {
        Self::nsqd([address.as_ref()])
    }
}

/// How to ask lookupds and etcd.
#[derive(Clone, Debug)]
pub struct LookupOptions {
    /// The longest wait between questions. They come sooner after a node is lost, and while the
    /// topic has none.
    pub poll_interval: Duration,
    /// The part of each wait, 0 to 1, that is random.
    pub poll_jitter: f64,
    /// For a whole request.
    pub timeout: Duration,
    pub connect_timeout: Duration,
    /// For `https://` addresses.
    pub tls: TlsOptions,
    /// Sent to lookupds as a bearer token. Producers and consumers fall back on their own secret.
    pub auth_secret: Option<Secret>,
    /// Sends no secret to lookupds.
    pub skip_authorization: bool,
}

impl Default for LookupOptions {
    fn default() -> Self {
        Self {
            poll_interval: Duration::from_secs(5),
            poll_jitter: 0.3,
            timeout: Duration::from_secs(5),
            connect_timeout: Duration::from_secs(2),
            tls: TlsOptions::default(),
            auth_secret: None,
            skip_authorization: false,
        }
    }
}
