//! `weir emit`.

use std::ffi::OsString;

use anyhow::Context;

use super::{Broker, Labels};
use crate::input::Framing;
use crate::process::stop_on_signal;

/// Send events: the given messages, or each line of stdin
#[derive(Debug, clap::Args)]
pub struct Emit {
    /// The channel to send to
    channel: String,
    /// The messages; without any, they are read from stdin
    #[arg(value_name = "MESSAGE", allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["delimiter", "null", "whole"])]
    words: Vec<OsString>,
    /// Keep them in the store of that name, for replay
    #[arg(long)]
    store: bool,
    #[command(flatten)]
    framing: Framing,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    broker: Broker,
}

impl Emit {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.broker.client()?;
        let (events, store) = (client.events(&self.channel), client.store(&self.channel));
        let mut sent = 0;
        let send = async |bodies: &[&[u8]]| {
            let messages = bodies.iter().map(|body| self.labels.message(body));
            let outcome = match self.store {
                true => store.send_all(messages).await,
                false => events.send_all(messages).await,
            };
            let first = sent + 1;
            sent += bodies.len();
            outcome.with_context(|| match bodies.len() {
                1 => format!("message {first}"),
                _ => format!("among messages {first} to {sent}"),
            })
        };
        self.framing.each_round(&self.words, &stop_on_signal()?, send).await
    }
}
