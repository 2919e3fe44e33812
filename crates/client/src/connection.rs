//! The handshake: from an address to a stream that is ready for SUB or PUB.
//!
//! Producers and consumers are built on this. Use it directly to drive the protocol by hand,
//! with [`weirmq_wire::nsq::command`] and [`Frame`].

// Shared with Weir's node and tools, and no part of the library's interface.
#[doc(hidden)]
pub mod fetch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use weirmq_wire::Stream;
use weirmq_wire::nsq::{
    Compressed, Compression, Frame, HEARTBEAT, Identify, IdentifyReply, MAGIC, command,
};

use crate::error::{check_time, require};
use crate::{Error, Result, TlsOptions};

/// The longest answer to a step of the handshake.
const MAX_REPLY: usize = 64 << 10;

/// How to connect to a node, and what to ask of it.
#[derive(Clone, Debug)]
pub struct ConnectOptions {
    /// Shown in the node's statistics, as are `hostname` and `user_agent`.
    pub client_id: String,
    pub hostname: String,
    pub user_agent: String,
    /// How often the node checks on this client. `None` turns that off, for producers only.
    pub heartbeat_interval: Option<Duration>,
    /// How long a message may go untouched before it is redelivered. `None`: the node's default.
    pub msg_timeout: Option<Duration>,
    /// Bytes that nsqd may hold back. 0 is its default, and -1 turns buffering off.
    pub output_buffer_size: i64,
    /// How long nsqd may hold them. `None` is its default; zero turns timed flushing off.
    pub output_buffer_timeout: Option<Duration>,
    /// The percentage of the channel to receive, 1 to 99; the rest is discarded. 0 is all.
    pub sample_rate: u8,
    /// When set, a node without TLS is refused.
    pub tls: Option<TlsOptions>,
    /// Used if the node supports it.
    pub compression: Option<Compression>,
    /// Sent if the node asks for AUTH.
    pub auth_secret: Option<Secret>,
    /// For the connection to open.
    pub dial_timeout: Duration,
    /// For the handshake to finish, and then for the node to stay silent before it counts as dead.
    /// The latter is stretched to two heartbeat intervals if need be.
    pub read_timeout: Duration,
    /// For the node to take some of what is waiting to be sent.
    pub write_timeout: Duration,
    /// The address to connect from.
    pub local_addr: Option<SocketAddr>,
    /// The largest message to accept from a node.
    pub max_msg_size: usize,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        let hostname = gethostname::gethostname().to_string_lossy().into_owned();
        Self {
            client_id: hostname.split('.').next().unwrap_or_default().into(),
            hostname,
            user_agent: concat!("weirmq-client/", env!("CARGO_PKG_VERSION")).into(),
            heartbeat_interval: Some(Duration::from_secs(30)),
            msg_timeout: None,
            output_buffer_size: 0,
            output_buffer_timeout: None,
            sample_rate: 0,
            tls: None,
            compression: None,
            auth_secret: None,
            dial_timeout: Duration::from_secs(5),
            read_timeout: Duration::from_secs(60),
            write_timeout: Duration::from_secs(30),
            local_addr: None,
            max_msg_size: 256 << 20,
        }
    }
}

impl ConnectOptions {
    /// Finds what no retry would mend.
    pub(crate) fn check(&self) -> Result<()> {
        require(self.sample_rate < 100, "sample_rate must be 0 to 99")?;
        let level_ok = !matches!(self.compression, Some(Compression::Deflate(0 | 10..)));
        require(level_ok, "deflate_level must be 1 to 9")?;
        check_time("dial_timeout", self.dial_timeout)?;
        check_time("read_timeout", self.read_timeout)?;
        check_time("write_timeout", self.write_timeout)?;
        let times =
            [("heartbeat_interval", self.heartbeat_interval), ("msg_timeout", self.msg_timeout)];
        for (name, time) in times {
            let Some(time) = time else { continue };
            require(time >= Duration::from_secs(1), &format!("{name} must be at least 1s"))?;
            check_time(name, time)?;
        }
        self.tls.iter().try_for_each(|tls| tls.client_config().map(drop))
    }

    fn identify(&self) -> Identify {
        let millis = |time: Duration| i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
        let or_off = |time: Duration| if time.is_zero() { -1 } else { millis(time) };
        Identify {
            client_id: self.client_id.clone(),
            hostname: self.hostname.clone(),
            user_agent: self.user_agent.clone(),
            feature_negotiation: true,
            heartbeat_interval: self.heartbeat_interval.map_or(-1, or_off),
            msg_timeout: self.msg_timeout.map_or(0, millis),
            output_buffer_size: self.output_buffer_size,
            output_buffer_timeout: self.output_buffer_timeout.map_or(0, or_off),
            sample_rate: self.sample_rate.into(),
            tls_v1: self.tls.is_some(),
            snappy: self.compression == Some(Compression::Snappy),
            deflate: matches!(self.compression, Some(Compression::Deflate(_))),
            deflate_level: match self.compression {
                Some(Compression::Deflate(level)) => level.into(),
                _ => 0,
            },
        }
    }
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl<T: Into<String>> From<T> for Secret {
    fn from(secret: T) -> Self {
        Self(secret.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A connection that has finished its handshake.
pub struct Connection {
    /// Flush it after writing: TLS and compression hold bytes back.
    pub stream: Box<dyn Stream>,
    pub reply: IdentifyReply,
    /// Read from `stream` and not yet parsed. Frames start here.
    pub input: BytesMut,
}

/// Connects to `host:port` or to the path of a unix socket, and negotiates what `options` ask for.
pub async fn connect(address: &str, options: &ConnectOptions) -> Result<Connection> {
    let host = host_of(address)?;
    let stream =
        within(options.dial_timeout, "connect", dial(address, host.is_some(), options.local_addr))
            .await
            .flatten()
            .map_err(|cause| Error::connection(address, cause))?;
    let handshake = Handshake { address, stream, input: BytesMut::new() };
    within(options.read_timeout, "finish the handshake", handshake.run(host, options))
        .await
        .map_err(|cause| Error::connection(address, cause))?
}

/// The host of `host:port`, or `None` for a path.
pub(crate) fn host_of(address: &str) -> Result<Option<&str>> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.contains('/') && port.parse::<u16>().is_ok() => {
            Ok(Some(if host.is_empty() { "localhost" } else { host.trim_matches(['[', ']']) }))
        }
        _ if (address.contains('/') || address.ends_with(".sock")) && !address.contains("://") => {
            Ok(None)
        }
        _ => Err(Error::Invalid(format!(
            "{address:?} is not a node's address: give host:port, such as 127.0.0.1:4150, \
             or the path of a unix socket, such as ./nsqd.sock"
        ))),
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    what: &str,
    step: impl Future<Output = T>,
) -> io::Result<T> {
    tokio::time::timeout(limit, step).await.map_err(|_| {
        io::Error::new(io::ErrorKind::TimedOut, format!("could not {what} within {limit:?}"))
    })
}

pub(crate) async fn dial(
    address: &str,
    tcp: bool,
    from: Option<SocketAddr>,
) -> io::Result<Box<dyn Stream>> {
    if !tcp {
        #[cfg(unix)]
        return Ok(Box::new(tokio::net::UnixStream::connect(address).await?));
        #[cfg(not(unix))]
        return Err(io::ErrorKind::Unsupported.into());
    }
    let address = if address.starts_with(':') { &format!("localhost{address}") } else { address };
    let stream = match from {
        None => TcpStream::connect(address).await?,
        Some(local) => {
            let remote = lookup_host(address).await?.find(|a| a.is_ipv4() == local.is_ipv4());
            let remote =
                remote.ok_or_else(|| io::Error::other(format!("not reachable from {local}")))?;
            let socket = if local.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.bind(local)?;
            socket.connect(remote).await?
        }
    };
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

struct Handshake<'a> {
    address: &'a str,
    stream: Box<dyn Stream>,
    input: BytesMut,
}

impl Handshake<'_> {
    async fn run(mut self, host: Option<&str>, options: &ConnectOptions) -> Result<Connection> {
        let address = self.address;
        let failed = |cause| Error::connection(address, cause);

        let mut out = BytesMut::from(&MAGIC[..]);
        command::identify(&mut out, &options.identify());
        let reply: IdentifyReply = serde_json::from_slice(&self.exchange(&out).await?)
            .map_err(|e| failed(unfit(format!("bad reply to IDENTIFY: {e}"))))?;

        if let Some(tls) = &options.tls {
            if !reply.tls_v1 {
                return Err(failed(unfit("TLS was asked for, but this node has none")));
            }
            let name = tls.name_for(host)?;
            let connector = TlsConnector::from(Arc::new(tls.client_config()?));
            self.stream = Box::new(connector.connect(name, self.stream).await.map_err(failed)?);
            // Nothing that arrived in clear may pass for part of the secured stream.
            self.input.clear();
            self.exchange(b"").await?;
        }
        if reply.snappy || reply.deflate {
            let level = reply.deflate_level;
            let kind = if reply.snappy { Compression::Snappy } else { Compression::Deflate(level) };
            self.stream = Box::new(Compressed::new(self.stream, kind, self.input.split()));
            self.exchange(b"").await?;
        }
        if reply.auth_required {
            let Some(Secret(secret)) = &options.auth_secret else {
                return Err(Error::refused(address, b"E_AUTH_FIRST this node needs auth_secret"));
            };
            out.clear();
            command::auth(&mut out, secret);
            self.exchange(&out).await?;
        }
        Ok(Connection { stream: self.stream, reply, input: self.input })
    }

    /// Sends `request`, which may be empty, and returns the next response.
    async fn exchange(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        let failed = |cause| Error::connection(self.address, cause);
        self.stream.write_all(request).await.map_err(failed)?;
        self.stream.flush().await.map_err(failed)?;
        loop {
            match Frame::parse(&self.input) {
                Ok(Some((Frame::Response(data), len))) => {
                    let data = data.to_vec();
                    self.input.advance(len);
                    if data != HEARTBEAT {
                        return Ok(data);
                    }
                }
                Ok(Some((Frame::Error(text), _))) => {
                    return Err(Error::refused(self.address, text));
                }
                Ok(None) if self.input.len() < MAX_REPLY => {
                    self.input.reserve(1024);
                    if self.stream.read_buf(&mut self.input).await.map_err(failed)? == 0 {
                        return Err(failed(hung_up()));
                    }
                }
                _ => {
                    let why = "does not speak NSQ's TCP protocol; is this an HTTP or lookupd port?";
                    return Err(failed(unfit(why)));
                }
            }
        }
    }
}

pub(crate) fn unfit(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

pub(crate) fn hung_up() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the node closed the connection")
}
