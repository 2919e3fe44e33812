//! What every tool owes its shell: stopping on a signal, and leaving a closed pipe quietly.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::terminal::for_stdout;

/// A token that SIGINT or SIGTERM cancels. A second signal ends the process at once.
pub fn stop_on_signal() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        next().await;
        stop.cancel();
        next().await;
        std::process::exit(130);
    });
    Ok(token)
}

/// Judges a write to stdout: `Break` if its reader has gone.
pub fn written(outcome: io::Result<()>) -> anyhow::Result<ControlFlow<()>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        other => other.map(ControlFlow::Continue).context("cannot write to stdout"),
    }
}

/// Writes on another thread, so that a slow reader does not stop the heartbeats.
pub async fn print(text: Vec<u8>) -> anyhow::Result<ControlFlow<()>> {
    written(tokio::task::spawn_blocking(move || io::stdout().write_all(&for_stdout(&text))).await?)
}

pub fn print_line(line: impl Display) -> anyhow::Result<ControlFlow<()>> {
    written(io::stdout().write_all(&for_stdout(format!("{line}\n").as_bytes())))
}
