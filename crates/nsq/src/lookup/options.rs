//! A lookupd's options. The field names are the config file's keys.

use std::time::Duration;

use clap::Args;
use weirmq_access::AccessOptions;
use weirmq_wire::duration;

use crate::{LogFormat, LogLevel};

/// nsqlookupd's options.
#[derive(Args, Clone)]
pub struct LookupOptions {
    /// Address that nodes register at; empty for none [default: BIND:4160]
    #[arg(long, value_name = "HOST:PORT")]
    pub tcp_address: Option<String>,
    /// Address that consumers ask at; empty for none [default: BIND:4161]
    #[arg(long, value_name = "HOST:PORT")]
    pub http_address: Option<String>,
    /// The host that nodes should reach this lookupd at [default: the one bound, or the hostname]
    #[arg(long, value_name = "HOST", default_value = "", hide_default_value = true)]
    pub broadcast_address: String,
    #[command(flatten)]
    pub times: LookupTimes,
    /// The least that is logged
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub log_level: LogLevel,
    /// Text to start each log line with
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub log_prefix: String,
    /// How log lines are written
    #[arg(
        long,
        env = "WEIR_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: LogFormat,
    /// No effect, as in nsqlookupd; use --log-level
    #[arg(long, hide_short_help = true)]
    pub verbose: bool,
    #[command(flatten)]
    pub access: AccessOptions,
    /// An auth server, as HOST:PORT or a URL; repeatable. Nodes and consumers must then log in
    #[arg(long = "auth-http-address", value_name = "ADDRESS", help_heading = "Access")]
    pub auth_http_addresses: Vec<String>,
}

/// The options of the lookupd inside `weir serve`.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Built-in lookupd")]
pub struct BuiltInLookupOptions {
    /// Address that other nodes register at; empty for none [default: BIND:4160]
    #[arg(long, value_name = "HOST:PORT")]
    pub discovery_tcp_address: Option<String>,
    /// Address that consumers ask at; empty for none [default: BIND:4161]
    #[arg(long, value_name = "HOST:PORT")]
    pub discovery_http_address: Option<String>,
    #[command(flatten)]
    pub times: LookupTimes,
}

#[derive(Args, Clone, Copy, Debug)]
pub struct LookupTimes {
    /// How long a node may be silent before it is no longer listed
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration::parse_positive)]
    pub inactive_producer_timeout: Duration,
    /// How long a tombstone hides a node from a topic's consumers
    #[arg(long, value_name = "TIME", default_value = "45s", value_parser = duration::parse)]
    pub tombstone_lifetime: Duration,
}
