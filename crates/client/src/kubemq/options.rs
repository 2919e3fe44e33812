//! Where the broker is, and who is calling.

use std::time::Duration;

use crate::{Secret, TlsOptions};

/// How to reach a broker. The default reads the environment, as KubeMQ's SDKs do.
#[derive(Clone, Debug)]
pub struct Options {
    /// `host:port`. By default `KubeMQServerAddress`, or else `127.0.0.1:50000`.
    pub address: String,
    /// Names the sender of messages, and this client's positions in stores. By default the host.
    pub client_id: String,
    /// By default off, unless `KubeMQCertificateFile` names an authority to trust.
    pub tls: Option<TlsOptions>,
    /// A JWT, sent with every call.
    pub token: Option<Secret>,
    /// How long a call waits for a connection, and then for its reply on top of any wait that it
    /// asked for.
    pub timeout: Duration,
    /// The largest reply to accept.
    pub max_reply_size: usize,
}

impl Default for Options {
    fn default() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let host = gethostname::gethostname();
        Self {
            address: variable("KubeMQServerAddress")
                .map_or("127.0.0.1:50000".into(), |address| address.to_string_lossy().into()),
            // KubeMQ's store takes no other punctuation.
            client_id: host.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
            tls: variable("KubeMQCertificateFile")
                .map(|file| TlsOptions { root_ca_file: Some(file.into()), ..Default::default() }),
            token: None,
            timeout: Duration::from_secs(10),
            max_reply_size: 256 << 20,
        }
    }
}

impl From<&str> for Options {
    fn from(address: &str) -> Self {
        Self { address: address.into(), ..Self::default() }
    }
}
