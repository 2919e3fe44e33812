//! `weir answer`.

use std::ffi::OsString;
use std::process::Stdio;

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use weirmq_client::kubemq::Request;

use super::Broker;
use super::output::Output;
use crate::flags;
use crate::process::{print, stop_on_signal};

/// Print queries or commands and answer them, with a fixed reply or a program's output
#[derive(Debug, clap::Args)]
pub struct Answer {
    /// The channel; `*` stands for one token and a final `>` for the rest
    channel: String,
    /// The reply to every request
    #[arg(allow_negative_numbers = true, required_unless_present_any = ["program", "command"])]
    reply: Option<OsString>,
    /// Run this for each request, with the body on its stdin, and reply with its stdout
    #[arg(last = true, conflicts_with = "reply")]
    program: Vec<OsString>,
    /// Answer commands, in place of queries
    #[arg(long, conflicts_with = "reply")]
    command: bool,
    /// Share the requests with the other members of this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Stop after this many requests; 0 is no limit
    #[arg(short = 'n', long, value_name = "N", default_value_t = 0)]
    count: usize,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    broker: Broker,
}

impl Answer {
    pub async fn run(self) -> anyhow::Result<()> {
        let channel = self.broker.requests(&self.channel, self.command)?;
        let stop = stop_on_signal()?;
        let subscribe = channel.join(self.group.as_deref().unwrap_or_default());
        let Some(requests) = stop.run_until_cancelled(subscribe).await else { return Ok(()) };
        let mut requests = requests?;
        tracing::info!("answering on {}", self.channel);
        for _ in 0..flags::limit(self.count) {
            let Some(request) = stop.run_until_cancelled(requests.next()).await else { break };
            let (request, mut text) = (request?, Vec::new());
            let details = || json!({ "channel": request.channel, "sender": request.sender });
            self.output.put(&mut text, &request, details);
            let printed = print(text).await?;
            self.answer(request).await?;
            if printed.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Fails only if the program cannot be started, which no later request would mend.
    async fn answer(&self, request: Request) -> anyhow::Result<()> {
        let reply = match self.program.split_first() {
            None => Ok(self.reply.clone().unwrap_or_default().into_encoded_bytes()),
            Some((program, arguments)) => {
                let mut command = Command::new(program);
                command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
                match command.kill_on_drop(true).spawn() {
                    Ok(child) => output_of(child, &request).await,
                    Err(error) => {
                        let _ = request.fail("the responder cannot start its program").await;
                        return Err(error).context(format!("cannot run {}", program.display()));
                    }
                }
            }
        };
        let answered = match reply {
            Ok(body) => request.reply(body).await,
            Err(error) => {
                tracing::warn!("request {:?}: {error}", request.id);
                request.fail(error.to_string()).await
            }
        };
        if let Err(error) = answered {
            tracing::warn!("an answer was not taken: {error}");
        }
        Ok(())
    }
}

async fn output_of(mut child: Child, request: &Request) -> anyhow::Result<Vec<u8>> {
    let mut stdin = child.stdin.take().context("the program has no stdin")?;
    // A program need not read its input.
    let feed = async move { drop(stdin.write_all(&request.body).await) };
    let run = async { tokio::join!(feed, child.wait_with_output()).1 };
    let output = tokio::time::timeout(request.timeout, run).await;
    let output = output.context("the program took longer than the caller would wait")??;
    ensure!(output.status.success(), "the program ended with {}", output.status);
    Ok(output.stdout)
}
