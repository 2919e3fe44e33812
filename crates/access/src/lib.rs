//! How connections get in: listeners, TLS, buffered sockets, logins and rights, for every protocol.

mod client_cert;
mod clients;
pub mod fetch;
mod gate;
pub mod http;
mod listener;
pub mod metrics;
mod output;
mod pass;
mod rights;
mod socket;
mod tls;

pub use clients::{Client, Clients, Details, Dismissal, Listed, Protocol};
pub use gate::{
    AccessOptions, AuthServers, Denial, Gate, GateError, GateSettings, Jwt, JwtAlgorithm, Login,
    NameAndPassword, RABBITMQ_HASH_PREFIX, SESSION_LIFETIME, Source, Token, User, UserError, Users,
    audit,
};
pub use listener::{Connection, Descriptor, ListenError, Listener, Peer, host_port, linger, tune};
pub use metrics::{Metrics, readiness};
pub use output::Output;
pub use pass::{Forbidden, Pass};
pub use rights::{Grant, Need, Right};
pub use socket::{Pulse, Read, Socket};
pub use tls::{ClientAuth, Tls, TlsError, TlsSession, TlsSettings, crypto_provider};

/// The log target of what users do as administrators.
pub const AUDIT: &str = "weir_audit";
