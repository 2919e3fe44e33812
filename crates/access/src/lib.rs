//! How connections get in: listeners and TLS, for every protocol.

mod client_cert;
mod listener;
mod tls;

pub use listener::{Connection, ListenError, Listener, Peer, host_port, linger};
pub use tls::{ClientAuth, Tls, TlsError, TlsSession, TlsSettings, crypto_provider};
