//! The options of the KubeMQ listener. As flags, config keys and `/config` answers.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, value_parser};
use serde::Serialize;
use weirmq_access::JwtAlgorithm;
use weirmq_wire::duration::{self, nanos};

const KUBEMQ: &str = "KubeMQ";
const LIMITS: &str = "KubeMQ: limits";

#[derive(Args, Clone, Debug, Serialize)]
#[group(id = "kubemq")]
pub struct Options {
    /// Address for KubeMQ clients, or a unix socket's path; empty for none [default: BIND:50000]
    #[arg(long, value_name = "HOST:PORT", help_heading = KUBEMQ)]
    pub kubemq_address: Option<String>,
    /// Admit JWTs signed with this file's secret or public key (PEM). Every client must then log in
    #[arg(long, value_name = "FILE", help_heading = KUBEMQ)]
    pub kubemq_jwt_key: Option<PathBuf>,
    /// The algorithm that tokens must be signed with
    #[arg(long, value_name = "NAME", default_value = "HS256", ignore_case = true, help_heading = KUBEMQ)]
    pub kubemq_jwt_algorithm: JwtAlgorithm,
    /// A JSON list of {"Key", "Routes"}, for `routes:KEY` in a channel's name
    #[arg(long, value_name = "FILE", help_heading = KUBEMQ)]
    pub kubemq_routes: Option<PathBuf>,
    /// Drop stored events older than this; 0 for never
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = duration::parse, help_heading = KUBEMQ)]
    #[serde(serialize_with = "nanos")]
    pub store_max_age: Duration,
    /// Keep about this much of each store, such as 10GiB; 0 for all
    #[arg(long, value_name = "SIZE", default_value = "0", help_heading = KUBEMQ)]
    pub store_max_size: ByteSize,
    /// Keep this many events of each store; 0 for all
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = KUBEMQ)]
    pub store_max_events: u64,

    /// The largest gRPC message that is accepted, up to 1GiB
    #[arg(long, value_name = "SIZE", default_value = "100MiB", value_parser = message_size, help_heading = LIMITS)]
    pub kubemq_max_message_size: ByteSize,
    /// How far a subscriber to live events or requests may fall behind before it misses some
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = message_size, help_heading = LIMITS)]
    pub kubemq_subscriber_buffer: ByteSize,
    /// The memory for cached responses to queries
    #[arg(long, value_name = "SIZE", default_value = "32MiB", help_heading = LIMITS)]
    pub kubemq_cache_size: ByteSize,
    /// Ping a client that has been silent this long, and drop it after three times as long again
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration::parse_positive, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub kubemq_keepalive: Duration,
    /// The most messages that one receive may ask for
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..), help_heading = LIMITS)]
    pub queue_max_messages: u32,
    /// The highest max receive count that a message may have
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..), help_heading = LIMITS)]
    pub queue_max_receive_count: u32,
    /// The longest that a receive may wait
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration::parse_positive, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub queue_max_wait: Duration,
    /// The longest delay that a message may have
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = duration::parse, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub queue_max_delay: Duration,
    /// The longest expiration that a message may have
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = duration::parse, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub queue_max_expiration: Duration,
    /// The longest visibility timeout that a transaction may ask for
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = duration::parse_positive, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub queue_max_visibility: Duration,
    /// The wait of a receive that names none
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration::parse, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub queue_default_wait: Duration,
    /// The visibility timeout of a transaction that names none
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration::parse_positive, help_heading = LIMITS)]
    #[serde(serialize_with = "nanos")]
    pub queue_default_visibility: Duration,
}

fn message_size(text: &str) -> Result<ByteSize, String> {
    let allowed = ByteSize::kib(1)..=ByteSize::gib(1);
    Some(text.parse()?)
        .filter(|size| allowed.contains(size))
        .ok_or("it must be 1KiB to 1GiB".into())
}
