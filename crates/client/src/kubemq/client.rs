//! The connection that all of a client's calls share, and its reopening.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::Options;
use super::grpc::{self, Connection};
use crate::connection::host_of;
use crate::error::{check_time, require};
use crate::retry::Outage;
use crate::{Error, Result};

/// Connects when first used, and again whenever the connection is lost. Clones share it.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    options: Options,
    /// Held while connecting, so that callers wait for one attempt.
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    connection: Option<Connection>,
    outage: Outage,
    /// When to try again.
    retry_at: Option<Instant>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerInfo {
    pub host: String,
    pub version: String,
    pub uptime: Duration,
}

impl Client {
    /// For the broker at `host:port`.
    pub fn new(address: &str) -> Result<Self> {
        Self::with_options(address.into())
    }

    /// For the broker that `KubeMQServerAddress` names, or else the local one.
    pub fn from_env() -> Result<Self> {
        Self::with_options(Options::default())
    }

    /// Fails only for options that cannot work.
    pub fn with_options(options: Options) -> Result<Self> {
        host_of(&options.address)?;
        check_time("timeout", options.timeout)?;
        require(!options.client_id.is_empty(), "client_id cannot be empty")?;
        options.token.as_ref().map(grpc::authorization).transpose()?;
        options.tls.as_ref().map(|tls| tls.client_config()).transpose()?;
        Ok(Self(Arc::new(Shared { options, link: Mutex::default() })))
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    pub async fn ping(&self) -> Result<ServerInfo> {
        let reply = self.within(Duration::ZERO, self.connection().await?.ping()).await?;
        let uptime = Duration::from_secs(reply.server_up_time_seconds.try_into().unwrap_or(0));
        Ok(ServerInfo { host: reply.host, version: reply.version, uptime })
    }

    pub(super) fn id(&self) -> String {
        self.options().client_id.clone()
    }

    /// Keeps trying for the timeout, unless the broker is there and will not have us.
    pub(super) async fn connection(&self) -> Result<Connection> {
        let mut last = None;
        let connect = async {
            let mut link = self.0.link.lock().await;
            loop {
                if let Some(open) = link.connection.as_ref().filter(|open| !open.is_closed()) {
                    return Ok(open.clone());
                }
                if let Some(due) = link.retry_at {
                    sleep_until(due).await;
                }
                match Connection::open(self.options()).await {
                    Ok(connection) => {
                        link.outage.ended("broker", &self.options().address);
                        (link.connection, link.retry_at) = (Some(connection), None);
                    }
                    Err(error) if error.is_rejection() => return Err(error),
                    Err(error) => {
                        link.retry_at = Some(Instant::now() + link.outage.failed("broker", &error));
                        last = Some(error);
                    }
                }
            }
        };
        let limit = self.options().timeout;
        let connected = timeout(limit, connect).await;
        connected.unwrap_or_else(|_| Err(last.unwrap_or_else(|| self.late("no connection", limit))))
    }

    /// Bounds a call in which the broker may take `wait`.
    pub(super) async fn within<T>(
        &self,
        wait: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = wait.saturating_add(self.options().timeout);
        timeout(limit, call).await.unwrap_or_else(|_| Err(self.late("no reply", limit)))
    }

    /// A call that was sent is never repeated: the broker may have acted on it.
    pub(super) async fn unary<R: prost::Message + Default>(
        &self,
        method: &str,
        request: &impl prost::Message,
        wait: Duration,
    ) -> Result<R> {
        self.within(wait, self.connection().await?.unary(method, request)).await
    }

    /// Judges the outcome that a reply carries in its own fields.
    pub(super) fn check(&self, failed: bool, text: &str) -> Result<()> {
        if failed { Err(Error::kubemq(&self.options().address, text)) } else { Ok(()) }
    }

    pub(super) fn malformed(&self, why: String) -> Error {
        Error::connection(&self.options().address, crate::connection::unfit(why))
    }

    fn late(&self, what: &str, limit: Duration) -> Error {
        let cause = io::Error::new(io::ErrorKind::TimedOut, format!("{what} within {limit:?}"));
        Error::connection(&self.options().address, cause)
    }
}
