//! How connections get in: listeners, TLS and buffered sockets, for every protocol.

mod client_cert;
mod clients;
pub mod http;
mod listener;
mod output;
mod pass;
mod rights;
mod socket;
mod tls;

pub use clients::{Client, Clients, Details, Dismissal, Listed, Protocol};
pub use listener::{Connection, Descriptor, ListenError, Listener, Peer, host_port, linger, tune};
pub use output::Output;
pub use pass::{Forbidden, Pass};
pub use rights::{Grant, Need, Right};
pub use socket::{Pulse, Read, Socket};
pub use tls::{ClientAuth, Tls, TlsError, TlsSession, TlsSettings, crypto_provider};
