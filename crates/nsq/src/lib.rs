//! NSQ's protocols, translated to engine calls.

mod http;
pub mod import;
mod listen;
mod lookup;
mod members;
mod node;
mod options;
mod stats;
mod tcp;

pub use http::inside::Inside;
pub use lookup::{BuiltInLookupOptions, Identity, LookupOptions, LookupServer, LookupTimes};
pub use node::{Config, Server, StartError, default_node_id};
pub use options::{LogFormat, LogLevel, Options, TlsRequired};
pub use tcp::refuse;

/// The release of NSQ that Weir stands in for. Clients and nsqadmin compare it.
pub const NSQ_VERSION: &str = "1.3.0";

/// What one of NSQ's programs prints for `--version`.
pub fn version_line(program: &str) -> String {
    format!("{program} v{NSQ_VERSION} (built w/weir {})", env!("CARGO_PKG_VERSION"))
}
