//! The options of the AMQP listeners. As flags, config keys and `/config` answers.

use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use serde::Serialize;
use weirmq_access::NameAndPassword;
use weirmq_wire::duration::{self, nanos};

const AMQP: &str = "AMQP";

#[derive(Args, Clone, Serialize)]
#[group(id = "amqp")]
pub struct Options {
    /// Address for AMQP clients, or a unix socket's path; empty for none [default: BIND:5672]
    #[arg(long, value_name = "HOST:PORT", help_heading = AMQP)]
    pub amqp_address: Option<String>,
    /// Address for AMQP over TLS, given a certificate; empty for none [default: BIND:5671]
    #[arg(long, value_name = "HOST:PORT", help_heading = AMQP)]
    pub amqps_address: Option<String>,
    /// A vhost besides `/`; repeatable
    #[arg(long, value_name = "NAME", value_parser = vhost, help_heading = AMQP)]
    pub amqp_vhost: Vec<String>,
    /// A user with rights on every name, who is not stored; repeatable. Every client must then log in
    #[arg(long, value_name = "NAME:PASSWORD", value_parser = NameAndPassword, help_heading = AMQP)]
    #[serde(skip)]
    pub amqp_user: Vec<(String, String)>,
    /// The heartbeat that is offered; the client has the last word
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = heartbeat, help_heading = AMQP)]
    #[serde(serialize_with = "nanos")]
    pub amqp_heartbeat: Duration,
    /// The largest body that is accepted, up to 512MiB
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = message_size, help_heading = AMQP)]
    pub amqp_max_message_size: ByteSize,
}

fn vhost(text: &str) -> Result<String, &'static str> {
    weirmq_engine::Engine::check_vhost(text).map(|()| text.into())
}

fn heartbeat(text: &str) -> Result<Duration, String> {
    let time = duration::parse(text).map_err(|why| why.to_string())?;
    let fits = time.subsec_nanos() == 0 && time.as_secs() <= u16::MAX.into();
    fits.then_some(time).ok_or("it must be whole seconds, 65535 at most".into())
}

fn message_size(text: &str) -> Result<ByteSize, String> {
    Some(text.parse()?)
        .filter(|&size| size <= ByteSize::mib(512))
        .ok_or("it must be 512MiB at most".into())
}
