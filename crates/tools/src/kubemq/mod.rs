//! The tools that speak KubeMQ's protocol, and the flags that they share.

mod answer;
mod emit;
mod listen;
mod output;
mod peek;
mod request;

use std::time::Duration;

use bytes::Bytes;
use weirmq_client::Secret;
use weirmq_client::kubemq::{Client, Message, Options, Requests};

pub use self::answer::Answer;
pub use self::emit::Emit;
pub use self::listen::{Listen, Replay};
pub use self::peek::Peek;
pub use self::request::Request;
use crate::flags::{self, TlsFiles};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
struct Broker {
    /// The broker's KubeMQ port [default: $KubeMQServerAddress, or 127.0.0.1:50000]
    #[arg(long, visible_alias = "address", value_name = "ADDRESS")]
    kubemq_address: Option<String>,
    /// The name to go by [default: the host's]
    #[arg(long, value_name = "NAME")]
    client_id: Option<String>,
    /// How long to wait for a connection, and for a reply
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = flags::positive_duration)]
    timeout: Duration,
    /// Use TLS; any --tls-* flag implies this, as does $KubeMQCertificateFile
    #[arg(long)]
    tls: bool,
    #[command(flatten)]
    tls_files: TlsFiles,
    /// The JWT, for a broker that asks for one
    #[arg(long, value_name = "SECRET", env = "WEIR_AUTH_SECRET", hide_env_values = true)]
    auth_secret: Option<Secret>,
}

impl Broker {
    fn client(&self) -> anyhow::Result<Client> {
        let address = self.kubemq_address.as_deref();
        let options = self.tls_files.kubemq(address, self.tls, self.auth_secret.clone());
        let client_id = self.client_id.clone().unwrap_or(options.client_id);
        Ok(Client::with_options(Options { client_id, timeout: self.timeout, ..options })?)
    }

    fn requests(&self, channel: &str, commands: bool) -> anyhow::Result<Requests> {
        let client = self.client()?;
        Ok(if commands { client.commands(channel) } else { client.queries(channel) })
    }
}

/// What goes with each body that is sent.
#[derive(Debug, clap::Args)]
struct Labels {
    /// Text to send beside the body
    #[arg(long, value_name = "TEXT")]
    metadata: Option<String>,
    /// A tag to send; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = tag)]
    tag: Vec<(String, String)>,
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must be NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

impl Labels {
    fn message(&self, body: &[u8]) -> Message {
        Message {
            metadata: self.metadata.clone().unwrap_or_default(),
            tags: self.tag.iter().cloned().collect(),
            ..Message::new(Bytes::copy_from_slice(body))
        }
    }
}
