//! Listening on a TCP port or a unix socket.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{fmt, fs, io};

use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use weirmq_wire::Stream;

/// How long connections get to finish once the server is stopping.
const GRACE: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(60);
const LINGER: Duration = Duration::from_secs(2);

/// One for each connection, to any listener. Some descriptors are left over for the store, which
/// must never fail for want of one.
static SLOTS: LazyLock<Semaphore> = LazyLock::new(|| {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If the limit cannot be raised, it is still read below.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24) as usize;
    Semaphore::new(limit - (limit / 2).min(256))
});

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; choose another address with --{flag}")]
pub struct ListenError {
    address: String,
    flag: &'static str,
    cause: io::Error,
}

pub enum Listener {
    Tcp(TcpListener, SocketAddr),
    Unix(UnixListener, PathBuf),
    /// Stands in for the listener at this address, which outlives it. See [`Listener::stand_in`].
    Fed(mpsc::Receiver<Connection>, Option<SocketAddr>, String),
}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    pub peer: Peer,
    /// It came in at another member of a replica group.
    pub is_relayed: bool,
}

/// The right to hold one socket open.
pub struct Descriptor {
    _slot: SemaphorePermit<'static>,
}

impl Descriptor {
    pub fn take() -> Result<Self, &'static str> {
        let slot = SLOTS.try_acquire();
        let slot = slot.map_err(|_| "the limit on open files is near; raise it with ulimit -n")?;
        Ok(Self { _slot: slot })
    }
}

/// Sets a connection up to send at once, and to notice a host that vanishes even if its protocol
/// has no heartbeats.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    Ok(sockopt::set_tcp_keepidle(stream, KEEPALIVE)?)
}

/// Where a connection comes from; `None` for a unix socket.
#[derive(Clone, Copy, Debug)]
pub struct Peer(pub Option<SocketAddr>);

/// Joins them, with brackets around an IPv6 address.
pub fn host_port(host: &str, port: u16) -> String {
    match host.parse() {
        Ok(IpAddr::V6(_)) => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
}

impl Listener {
    /// Listens on `host:port`, on every interface for `:port`, or else on a unix socket at that
    /// path. `flag` is how the user can choose another address.
    pub fn bind(address: &str, flag: &'static str) -> Result<Self, ListenError> {
        let listener = match address.rsplit_once(':').filter(|_| !address.contains('/')) {
            Some(("", port)) => Self::bind_tcp(&format!("0.0.0.0:{port}")),
            Some(_) => Self::bind_tcp(address),
            None => Self::bind_unix(Path::new(address)),
        };
        listener.map_err(|cause| ListenError { address: address.into(), flag, cause })
    }

    /// The same, unless the address is absent or empty, which turns a listener off.
    pub fn bind_if(address: Option<&str>, flag: &'static str) -> Result<Option<Self>, ListenError> {
        address
            .filter(|address| !address.is_empty())
            .map(|address| Self::bind(address, flag))
            .transpose()
    }

    fn bind_tcp(address: &str) -> io::Result<Self> {
        let address = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let address = socket.local_addr()?;
        Ok(Self::Tcp(socket.listen(4096)?, address))
    }

    fn bind_unix(path: &Path) -> io::Result<Self> {
        // A killed server leaves its socket behind.
        if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
            && std::os::unix::net::UnixStream::connect(path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        Ok(Self::Unix(UnixListener::bind(path)?, path.into()))
    }

    /// `None` for a unix socket.
    pub fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(_, address) => Some(*address),
            Self::Unix(..) => None,
            Self::Fed(_, address, _) => *address,
        }
    }

    /// Gives a maker of listeners that pass for this one, and serve whatever they are sent. So in a
    /// replica group a port stays open while the servers behind it come and go.
    pub fn stand_in(&self) -> impl Fn() -> (mpsc::Sender<Connection>, Self) + Send + Sync + use<> {
        let (address, shown) = (self.address(), self.to_string());
        move || {
            let (sender, receiver) = mpsc::channel(256);
            (sender, Self::Fed(receiver, address, shown.clone()))
        }
    }

    /// Runs `serve` on a task of its own for each connection. After `stop`, it accepts no more
    /// and gives those tasks a short while to end. If it is dropped, they end at once.
    pub async fn run<F>(mut self, stop: &CancellationToken, serve: impl Fn(Connection) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (mut tasks, mut reported) = (JoinSet::new(), false);
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = tasks.join_next() => {}
                (connection, descriptor) = self.accept(&mut reported) => {
                    reported = false;
                    let serving = Box::pin(serve(connection));
                    tasks.spawn(async move {
                        serving.await;
                        drop(descriptor);
                    });
                }
            }
        }
        drop(self);
        _ = tokio::time::timeout(GRACE, async { while tasks.join_next().await.is_some() {} }).await;
    }

    async fn accept(&mut self, reported: &mut bool) -> (Connection, Descriptor) {
        loop {
            let why = match (self.accept_one().await, Descriptor::take()) {
                (Ok(connection), Ok(descriptor)) => return (connection, descriptor),
                (Ok(_), Err(why)) => why.into(),
                (Err(error), _) => {
                    // The cause may last, and would otherwise be met in a busy loop.
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    error.to_string()
                }
            };
            if !std::mem::replace(reported, true) {
                tracing::warn!("refusing connections on {self}: {why}");
            }
        }
    }

    async fn accept_one(&mut self) -> io::Result<Connection> {
        let (stream, from): (Box<dyn Stream>, _) = match self {
            Self::Tcp(listener, _) => {
                let (stream, from) = listener.accept().await?;
                tune(&stream)?;
                (Box::new(stream), Some(SocketAddr::new(from.ip().to_canonical(), from.port())))
            }
            Self::Unix(listener, _) => (Box::new(listener.accept().await?.0), None),
            Self::Fed(connections, ..) => match connections.recv().await {
                Some(connection) => return Ok(connection),
                None => std::future::pending().await,
            },
        };
        Ok(Connection { stream, peer: Peer(from), is_relayed: false })
    }
}

/// Closes a connection. Closing with input unread would reset it, and the client could lose the
/// error that it was just sent. So for a while, input is discarded until the client closes too.
pub async fn linger(mut stream: Box<dyn Stream>) {
    let closing = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    _ = tokio::time::timeout(LINGER, closing).await;
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            _ = fs::remove_file(path);
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(_, address) => address.fmt(f),
            Self::Unix(_, path) => path.display().fmt(f),
            Self::Fed(_, _, shown) => f.write_str(shown),
        }
    }
}

impl Peer {
    /// The IP address alone; empty for a unix socket.
    pub fn ip(self) -> String {
        self.0.map(|address| address.ip().to_string()).unwrap_or_default()
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("@"),
        }
    }
}
