//! Weir's command-line clients. They use only the public protocols, so they work with nsqd and
//! KubeMQ too, except for those that operate a node through Weir's admin port.
//!
//! Each tool has one definition. [`Tool`] offers it as a subcommand of `weir`, and [`PROGRAMS`]
//! under its NSQ name, with NSQ's defaults.

pub mod admin;
pub mod amqp_link;
mod api;
mod archive;
pub mod bench;
mod cluster;
mod flags;
mod forward;
mod input;
mod kubemq;
mod manage;
mod pool;
mod process;
mod programs;
mod publish;
mod socket;
mod source;
mod stat;
mod tail;
mod terminal;
mod webhook;

pub use process::{stop_on_signal, written};
pub use programs::{PROGRAMS, Program};

#[derive(Debug, clap::Subcommand)]
pub enum Tool {
    Pub(publish::Publish),
    Tail(tail::Tail),
    Stat(stat::Stat),
    Create(manage::Create),
    Delete(manage::Delete),
    Archive(archive::Archive),
    Forward(forward::Forward),
    Webhook(webhook::Webhook),
    Emit(kubemq::Emit),
    Listen(kubemq::Listen),
    Replay(kubemq::Replay),
    Request(kubemq::Request),
    Answer(kubemq::Answer),
    Peek(kubemq::Peek),
    #[command(flatten)]
    Operation(admin::Operation),
    Bench(bench::Bench),
}

/// How a tool's `tracing` events should be written to stderr.
#[derive(Clone, Debug)]
pub struct Logging {
    pub level: tracing::Level,
    /// Text to start each line with.
    pub prefix: String,
}

impl Tool {
    /// Set this up before [`Self::run`].
    pub fn logging(&self) -> Logging {
        match self {
            Self::Archive(archive) => archive.logging(),
            _ => Logging { level: tracing::Level::INFO, prefix: String::new() },
        }
    }

    /// Meant for `block_on` on a current-thread runtime; the future is not `Send`. It takes over
    /// SIGINT and SIGTERM.
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Pub(tool) => tool.run().await,
            Self::Tail(tool) => tool.run().await,
            Self::Stat(tool) => tool.run().await,
            Self::Create(tool) => tool.run().await,
            Self::Delete(tool) => tool.run().await,
            Self::Archive(tool) => tool.run().await,
            Self::Forward(tool) => tool.run().await,
            Self::Webhook(tool) => tool.run().await,
            Self::Emit(tool) => tool.run().await,
            Self::Listen(tool) => tool.run().await,
            Self::Replay(tool) => tool.run().await,
            Self::Request(tool) => tool.run().await,
            Self::Answer(tool) => tool.run().await,
            Self::Peek(tool) => tool.run().await,
            Self::Operation(tool) => tool.run().await,
            Self::Bench(tool) => tool.run().await,
        }
    }
}
