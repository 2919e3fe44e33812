//! Discovery: the lookupd, which tells consumers where a topic is, and a node's side of it.

mod backlog;
mod discovery;
mod http;
mod link;
mod options;
mod registry;
mod tcp;

use std::io;
use std::sync::Arc;

pub(crate) use discovery::Discovery;
pub use options::{BuiltInLookupOptions, LookupOptions, LookupTimes};
use parking_lot::Mutex;
use registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;
use weirmq_access::http::Door;
use weirmq_access::{Gate, Listener};

use crate::listen::{announced_host, host_port, hostname, port_of, serve_on};
use crate::{NSQ_VERSION, StartError};

/// The first bytes that a node sends to a lookupd.
const MAGIC: &[u8; 4] = b"  V1";
/// The longest line, IDENTIFY body or reply.
const MAX_PART: usize = 16 << 10;

/// What a node and a lookupd tell each other in IDENTIFY.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Identity {
    pub hostname: String,
    pub broadcast_address: String,
    pub tcp_port: i32,
    pub http_port: i32,
    pub version: String,
}

/// What a node sends in IDENTIFY. nsqlookupd ignores a key that it does not know.
#[derive(Deserialize, Serialize)]
struct Hello {
    #[serde(flatten)]
    identity: Identity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    auth_secret: Option<String>,
}

/// A lookupd's answer to IDENTIFY.
#[derive(Debug, Deserialize, Serialize)]
struct Greeting {
    #[serde(flatten)]
    identity: Identity,
    /// Random. By it, a node that has dialled its own built-in lookupd can tell.
    #[serde(default)]
    weir_instance: u64,
}

/// What a lookupd's connections share.
pub(crate) struct Lookupd {
    greeting: Greeting,
    registry: Mutex<Registry>,
    gate: Arc<Gate>,
    door: Door,
    stopping: CancellationToken,
}

/// A lookupd that is listening and not yet answering.
pub struct LookupServer {
    pub(crate) lookupd: Arc<Lookupd>,
    tcp: Option<Listener>,
    http: Option<Listener>,
}

impl LookupServer {
    /// `bind` is the host of each listener that has no address of its own.
    pub fn bind(options: &LookupOptions, bind: &str, gate: &Arc<Gate>) -> Result<Self, StartError> {
        let listen = |address: &Option<String>, port, flag| {
            Listener::bind_if(Some(&address.clone().unwrap_or_else(|| host_port(bind, port))), flag)
        };
        let tcp = listen(&options.tcp_address, 4160, "tcp-address")?;
        let http = listen(&options.http_address, 4161, "http-address")?;
        Self::new(tcp, http, &options.broadcast_address, options.times, gate)
            .ok_or(StartError::Options("--tcp-address and --http-address are both empty".into()))
    }

    /// `None` if both listeners are off.
    pub(crate) fn new(
        tcp: Option<Listener>,
        http: Option<Listener>,
        broadcast_address: &str,
        times: LookupTimes,
        gate: &Arc<Gate>,
    ) -> Option<Self> {
        tcp.as_ref().or(http.as_ref())?;
        let identity = Identity {
            hostname: hostname(),
            broadcast_address: announced_host(broadcast_address, &http),
            tcp_port: port_of(&tcp).map_or(-1, i32::from),
            http_port: port_of(&http).map_or(-1, i32::from),
            version: NSQ_VERSION.into(),
        };
        let lookupd = Lookupd {
            greeting: Greeting { identity, weir_instance: fastrand::u64(1..1 << 53) },
            registry: Mutex::new(Registry::new(times)),
            gate: gate.clone(),
            door: Door::new(gate, http.as_ref()),
            stopping: CancellationToken::new(),
        };
        Some(Self { lookupd: Arc::new(lookupd), tcp, http })
    }

    /// The listeners that are on, each with its protocol.
    pub fn listeners(&self) -> impl Iterator<Item = (&'static str, &Listener)> {
        let both = [("TCP", &self.tcp), ("HTTP", &self.http)];
        both.into_iter().filter_map(|(name, listener)| Some((name, listener.as_ref()?)))
    }

    /// Serves until `stop`.
    pub async fn run(self, stop: CancellationToken) {
        let Self { lookupd, tcp, http } = self;
        tokio::join!(
            serve_on(tcp, &stop, &lookupd, tcp::serve),
            serve_on(http, &stop, &lookupd, http::serve),
            async {
                stop.cancelled().await;
                lookupd.stopping.cancel();
            },
        );
    }
}

/// IDENTIFY's body, and every reply, comes after its length.
fn put_sized(out: &mut Vec<u8>, data: &[u8]) {
    out.extend_from_slice(&(data.len() as u32).to_be_bytes());
    out.extend_from_slice(data);
}

async fn read_sized(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let len = stream.read_u32().await? as usize;
    if len > MAX_PART {
        return Err(io::Error::other(format!("a length of {len} bytes is over 16 KiB")));
    }
    let mut data = vec![0; len];
    stream.read_exact(&mut data).await?;
    Ok(data)
}
