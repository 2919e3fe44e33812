//! How connections get in: listeners, TLS and buffered sockets, for every protocol.

mod client_cert;
mod listener;
mod output;
mod socket;
mod tls;

pub use listener::{Connection, ListenError, Listener, Peer, host_port, linger};
pub use output::Output;
pub use socket::{Pulse, Read, Socket};
pub use tls::{ClientAuth, Tls, TlsError, TlsSession, TlsSettings, crypto_provider};
