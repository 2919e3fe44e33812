//! nsqd's options. This one definition gives the flags, the config file's keys (the field names)
//! and the answers of `/config`.

use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum, value_parser};
use serde::Serialize;
use weirmq_wire::duration::{self, nanos};

const NETWORK: &str = "NSQ: network";
const LIMITS: &str = "NSQ: limits";
const TLS: &str = "NSQ: TLS and compression";
const METRICS: &str = "NSQ: metrics";
const IGNORED: &str = "NSQ: accepted, with no effect";

/// The most that a length prefix can claim.
const MAX_SIZE: u64 = i32::MAX as u64 - 64;

#[derive(Args, Clone, Serialize)]
#[group(id = "nsq")]
pub struct Options {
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

    /// Address for NSQ clients, or a unix socket's path; empty for none [default: BIND:4150]
    #[arg(long, value_name = "HOST:PORT", help_heading = NETWORK)]
    pub tcp_address: Option<String>,
    /// Address for HTTP, or a unix socket's path; empty for none [default: BIND:4151]
    #[arg(long, value_name = "HOST:PORT", help_heading = NETWORK)]
    pub http_address: Option<String>,
    /// Address for HTTPS, given a certificate; empty for none [default: BIND:4152]
    #[arg(long, value_name = "HOST:PORT", help_heading = NETWORK)]
    pub https_address: Option<String>,
    /// The host that others should reach this node at [default: the one bound, or the hostname]
    #[arg(long, value_name = "HOST", default_value = "", hide_default_value = true, help_heading = NETWORK)]
    pub broadcast_address: String,
    /// The TCP port to announce; 0 for the one listened on
    #[arg(long, value_name = "PORT", default_value_t = 0, help_heading = NETWORK)]
    pub broadcast_tcp_port: u16,
    /// The HTTP port to announce; 0 for the one listened on
    #[arg(long, value_name = "PORT", default_value_t = 0, help_heading = NETWORK)]
    pub broadcast_http_port: u16,
    /// A lookupd to register with; repeatable
    #[arg(long = "lookupd-tcp-address", value_name = "HOST:PORT", help_heading = NETWORK)]
    pub nsqlookupd_tcp_addresses: Vec<String>,
    /// A token or NAME:PASSWORD, for lookupds that need a login
    #[arg(long, env = "WEIR_LOOKUPD_SECRET", hide_env_values = true, value_name = "SECRET", help_heading = NETWORK)]
    #[serde(skip)]
    pub lookupd_secret: Option<String>,
    /// An auth server, as HOST:PORT or a URL; repeatable. Every client must then log in
    #[arg(long = "auth-http-address", value_name = "ADDRESS", help_heading = NETWORK)]
    pub auth_http_addresses: Vec<String>,
    /// Time allowed to connect to an auth server or lookupd
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration::parse_positive, help_heading = NETWORK)]
    #[serde(serialize_with = "nanos")]
    pub http_client_connect_timeout: Duration,
    /// Time allowed for its answer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration::parse_positive, help_heading = NETWORK)]
    #[serde(serialize_with = "nanos")]
    pub http_client_request_timeout: Duration,
    /// 0 to 1023; goes into message ids [default: from the hostname]
    #[arg(long = "node-id", value_name = "N", help_heading = NETWORK)]
    pub id: Option<u16>,

    /// Messages that an #ephemeral topic or channel holds before it drops new ones
    #[arg(long, value_name = "N", default_value_t = 10_000, help_heading = LIMITS)]
    pub mem_queue_size: u64,
    /// How long a consumer may hold a message, unless it asks for another time
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration::parse_positive, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub msg_timeout: Duration,
    /// The longest that it may ask for, or reach by touching
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = duration::parse_positive, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub max_msg_timeout: Duration,
    /// The longest delay of a publish or a requeue
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration::parse, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub max_req_timeout: Duration,
    /// The largest message
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 20, value_parser = value_parser!(u64).range(1..=MAX_SIZE), help_heading = LIMITS)]
    pub max_msg_size: u64,
    /// The largest batch of messages, or other command body
    #[arg(long, value_name = "BYTES", default_value_t = 5 << 20, value_parser = value_parser!(u64).range(1..=MAX_SIZE), help_heading = LIMITS)]
    pub max_body_size: u64,
    /// The most messages in flight on one connection
    #[arg(long, value_name = "N", default_value_t = 2500, help_heading = LIMITS)]
    pub max_rdy_count: u64,
    /// The longest heartbeat interval that a client may ask for
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration::parse_positive, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub max_heartbeat_interval: Duration,
    /// The most consumers on one channel; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = LIMITS)]
    pub max_channel_consumers: usize,
    /// The largest output buffer that a client may ask for
    #[arg(long, value_name = "BYTES", default_value_t = 65536, help_heading = LIMITS)]
    pub max_output_buffer_size: u32,
    /// Whether a busy node may hold messages for up to 10 ms to write them together: 0 for no
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = duration::parse, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub output_buffer_timeout: Duration,
    /// The shortest flush delay that a client may ask for
    #[arg(long, value_name = "TIME", default_value = "25ms", value_parser = duration::parse, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub min_output_buffer_timeout: Duration,
    /// The longest flush delay that a client may ask for
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration::parse, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub max_output_buffer_timeout: Duration,

    /// The server's certificate chain (PEM)
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true, help_heading = TLS)]
    pub tls_cert: String,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true, help_heading = TLS)]
    pub tls_key: String,
    /// The authorities that issue clients' certificates (PEM)
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true, help_heading = TLS)]
    pub tls_root_ca_file: String,
    /// Ask clients for a certificate: `require` takes any, `require-verify` checks its issuer
    #[arg(long, value_name = "POLICY", default_value = "", hide_default_value = true, hide_possible_values = true,
        value_parser = ["", "require", "require-verify"], help_heading = TLS)]
    pub tls_client_auth_policy: String,
    /// Refuse plaintext; `tcp-https` leaves plain HTTP open
    #[arg(long, value_name = "WHERE", default_value = "false", num_args = 0..=1, require_equals = true,
        default_missing_value = "true", ignore_case = true, help_heading = TLS)]
    pub tls_required: TlsRequired,
    /// The oldest TLS to accept. Versions before 1.2 never are
    #[arg(long, value_name = "VERSION", default_value = "tls1.2", ignore_case = true, help_heading = TLS)]
    pub tls_min_version: TlsVersion,
    /// Let clients ask for snappy
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1,
        require_equals = true, default_missing_value = "true", help_heading = TLS)]
    pub snappy: bool,
    /// Let clients ask for deflate
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1,
        require_equals = true, default_missing_value = "true", help_heading = TLS)]
    pub deflate: bool,
    /// The highest deflate level that they get
    #[arg(long, value_name = "1-9", default_value_t = 6, help_heading = TLS)]
    pub max_deflate_level: u32,

    /// How many topics, and how many channels, have series of their own in /metrics
    #[arg(long, value_name = "N", default_value_t = 500, help_heading = METRICS)]
    pub metrics_max_series: usize,
    /// Where to send statistics over UDP
    #[arg(long, value_name = "HOST:PORT", default_value = "", hide_default_value = true, help_heading = METRICS)]
    pub statsd_address: String,
    /// How often
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration::parse_positive, help_heading = METRICS)]
    #[serde(serialize_with = "nanos")]
    pub statsd_interval: Duration,
    /// What their names start with; %s stands for this node
    #[arg(long, value_name = "TEXT", default_value = "nsq.%s", help_heading = METRICS)]
    pub statsd_prefix: String,
    /// Include memory
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1,
        require_equals = true, default_missing_value = "true", help_heading = METRICS)]
    pub statsd_mem_stats: bool,
    /// The largest packet
    #[arg(long, value_name = "BYTES", default_value_t = 508, help_heading = METRICS)]
    pub statsd_udp_packet_size: u16,
    /// Leave out #ephemeral topics and channels
    #[arg(long, value_name = "BOOL", default_value_t = false, action = ArgAction::Set, num_args = 0..=1,
        require_equals = true, default_missing_value = "true", help_heading = METRICS)]
    pub statsd_exclude_ephemeral: bool,
    /// A percentile of the time from publish to finish to report, such as 0.99; repeatable
    #[arg(long = "e2e-processing-latency-percentile", value_name = "FRACTION", value_delimiter = ',',
        value_parser = percentile, help_heading = METRICS)]
    pub e2e_processing_latency_percentiles: Vec<f64>,
    /// How far back those percentiles look
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration::parse_positive, help_heading = METRICS)]
    #[serde(serialize_with = "nanos")]
    pub e2e_processing_latency_window_time: Duration,

    /// Every publish is synced
    #[arg(long, value_name = "N", default_value_t = 2500, help_heading = IGNORED, hide_short_help = true)]
    pub sync_every: i64,
    /// Every publish is synced
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration::parse, help_heading = IGNORED, hide_short_help = true)]
    #[serde(serialize_with = "nanos")]
    pub sync_timeout: Duration,
    /// Files are sized to the volume
    #[arg(long, value_name = "BYTES", default_value_t = 100 << 20, help_heading = IGNORED, hide_short_help = true)]
    pub max_bytes_per_file: i64,
    /// Timers need no scan
    #[arg(long, value_name = "N", default_value_t = 20, help_heading = IGNORED, hide_short_help = true)]
    pub queue_scan_selection_count: i64,
    /// Timers need no scan
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = IGNORED, hide_short_help = true)]
    pub queue_scan_worker_pool_max: i64,
    /// As in nsqd; use --log-level
    #[arg(long, help_heading = IGNORED, hide_short_help = true)]
    #[serde(skip)]
    pub verbose: bool,
    /// As in nsqd; use --node-id
    #[arg(long, help_heading = IGNORED, hide_short_help = true)]
    #[serde(skip)]
    pub worker_id: bool,
}

/// The numbers of these three enums are what `/config` answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(into = "u16")]
pub enum LogLevel {
    Debug = 1,
    Info,
    Warn,
    Error,
    Fatal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(into = "u16")]
pub enum TlsRequired {
    #[value(aliases = ["0", "f"])]
    False,
    TcpHttps,
    #[value(aliases = ["1", "t"])]
    True,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(into = "u16")]
pub enum TlsVersion {
    #[value(name = "tls1.0")]
    Tls10 = 0x301,
    #[value(name = "tls1.1")]
    Tls11,
    #[value(name = "tls1.2", alias = "")]
    Tls12,
    #[value(name = "tls1.3")]
    Tls13,
}

macro_rules! as_number {
    ($($name:ty),*) => {$(
        impl From<$name> for u16 {
            fn from(value: $name) -> u16 {
                value as u16
            }
        }
    )*};
}
as_number!(LogLevel, TlsRequired, TlsVersion);

fn percentile(text: &str) -> Result<f64, &'static str> {
    let fraction = text.trim().parse().ok().filter(|&fraction| fraction > 0.0 && fraction <= 1.0);
    fraction.ok_or("it must be above 0 and at most 1, such as 0.99")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

impl Options {
    /// For requests to auth servers and lookupds: to connect, and in all.
    pub fn http_client_timeouts(&self) -> (Duration, Duration) {
        (self.http_client_connect_timeout, self.http_client_request_timeout)
    }
}
