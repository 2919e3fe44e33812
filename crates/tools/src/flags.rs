//! Flags and value parsers that several tools share.

use std::path::PathBuf;
use std::time::Duration;

pub use weirmq_client::connection::fetch::http_address;
use weirmq_client::kubemq::Options;
use weirmq_client::{Compression, ConnectOptions, Secret, TlsOptions};
pub use weirmq_wire::duration::parse_positive as positive_duration;
use weirmq_wire::nsq::{NAME_RULE, is_valid_name};

pub const LOCAL_TCP: &str = "127.0.0.1:4150";
pub const USER_AGENT: &str = concat!("weir/", env!("CARGO_PKG_VERSION"));

/// A topic's or a channel's.
pub fn name(text: &str) -> Result<String, &'static str> {
    is_valid_name(text).then(|| text.into()).ok_or(NAME_RULE)
}

/// The most that `--count` allows: 0 is no limit.
pub fn limit(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

#[derive(Debug, clap::Args)]
pub struct HttpTimeouts {
    /// How long an HTTP connection may take to open
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = positive_duration)]
    pub http_client_connect_timeout: Duration,
    /// How long an HTTP request may take
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = positive_duration)]
    pub http_client_request_timeout: Duration,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct TlsFiles {
    /// Trust these authorities (PEM) in place of the system's
    #[arg(long, value_name = "FILE")]
    tls_root_ca_file: Option<PathBuf>,
    /// Present this client certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept any certificate, an impostor's included
    #[arg(long)]
    tls_insecure_skip_verify: bool,
}

impl TlsFiles {
    pub fn options(&self) -> TlsOptions {
        TlsOptions {
            root_ca_file: self.tls_root_ca_file.clone(),
            cert: self.tls_cert.clone(),
            key: self.tls_key.clone(),
            insecure_skip_verify: self.tls_insecure_skip_verify,
            ..TlsOptions::default()
        }
    }

    /// How to reach KubeMQ's port. What is not given comes from the environment.
    pub fn kubemq(&self, address: Option<&str>, tls: bool, token: Option<Secret>) -> Options {
        let options = address.map(Options::from).unwrap_or_default();
        let given = tls || self.any();
        let from_env = options.tls.as_ref().and_then(|tls| tls.root_ca_file.clone());
        let root_ca_file = self.tls_root_ca_file.clone().or(from_env);
        let tls = given.then(|| TlsOptions { root_ca_file, ..self.options() }).or(options.tls);
        Options { tls, token, ..options }
    }

    pub fn any(&self) -> bool {
        self.tls_root_ca_file.is_some() || self.tls_cert.is_some() || self.tls_insecure_skip_verify
    }
}

/// How to reach a broker's TCP port.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Link {
    /// Use TLS; any --tls-* flag implies this
    #[arg(long)]
    tls: bool,
    #[command(flatten)]
    pub tls_files: TlsFiles,
    /// Compress with snappy
    #[arg(long, conflicts_with = "deflate")]
    snappy: bool,
    /// Compress with deflate
    #[arg(long)]
    deflate: bool,
    /// From 1 (fastest) to 9 (smallest)
    #[arg(long, value_name = "N", default_value_t = 6, requires = "deflate")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=9))]
    deflate_level: u32,
    /// The secret for a broker that asks for AUTH
    #[arg(long, value_name = "SECRET", env = "WEIR_AUTH_SECRET", hide_env_values = true)]
    auth_secret: Option<Secret>,
}

impl Link {
    pub fn options(&self) -> ConnectOptions {
        let deflate = self.deflate.then_some(Compression::Deflate(self.deflate_level));
        ConnectOptions {
            user_agent: USER_AGENT.into(),
            tls: (self.tls || self.tls_files.any()).then(|| self.tls_files.options()),
            compression: if self.snappy { Some(Compression::Snappy) } else { deflate },
            auth_secret: self.auth_secret.clone(),
            ..ConnectOptions::default()
        }
    }
}
