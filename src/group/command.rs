//! `weir cluster`. It talks to the peer port, so it works while no client can be served.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use weirmq_cluster::{Operator, Order};
use weirmq_engine::Settings;
use weirmq_store::disk::OsDisk;

use super::options::{SecretFile, peer};
use super::report::describe;

/// Long enough for an election.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Cluster {
    /// Any member of the group [default: 127.0.0.1]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = peer, global = true)]
    peer: Option<String>,
    #[command(flatten)]
    secret: SecretFile,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each member's role and lag; it fails if the member that is asked cannot serve
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make a node a voter, once it has joined as a learner and caught up
    Add {
        #[arg(value_parser = peer)]
        node: String,
    },
    /// Take a node out of the group
    Remove {
        #[arg(value_parser = peer)]
        node: String,
    },
    /// Hand the leadership to a voter, or to whichever is furthest along
    Transfer {
        #[arg(value_parser = peer)]
        node: Option<String>,
    },
    /// Make a stopped member's data a single node's, when a majority is gone for good
    Detach {
        #[arg(long, value_name = "DIR")]
        data_path: PathBuf,
    },
}

impl Cluster {
    pub fn run(self) -> anyhow::Result<()> {
        crate::serve::runtime(Some(1))?.block_on(self.carry_out())
    }

    async fn carry_out(self) -> anyhow::Result<()> {
        let transport = self.secret.transport()?;
        let address = self.peer.as_deref().unwrap_or("127.0.0.1:4180");
        let operator = Operator { transport: &transport, address };
        let (order, patience) = match self.action {
            Action::Status { json } => return show(&operator, json).await,
            Action::Detach { data_path } => {
                ensure!(self.peer.is_none(), "detach works on a directory, and takes no --peer");
                return detach(data_path).await;
            }
            // Catching up takes as long as the backlog is large.
            Action::Add { node } => (Order::Add(node), Duration::from_secs(24 * 3600)),
            Action::Remove { node } => (Order::Remove(node), PATIENCE),
            Action::Transfer { node } => (Order::Transfer(node), PATIENCE),
        };
        let mut told = String::new();
        let waiting = |why: &str| {
            if std::mem::replace(&mut told, why.into()) != why {
                _ = writeln!(std::io::stderr(), "waiting: {}", why.escape_debug());
            }
        };
        operator.order(order, patience, waiting).await.map_err(anyhow::Error::msg)?;
        _ = writeln!(std::io::stdout(), "done");
        Ok(())
    }
}

async fn show(operator: &Operator<'_>, json: bool) -> anyhow::Result<()> {
    let report = operator.report().await.map_err(anyhow::Error::msg)?;
    if let Some(status) = &report.status {
        let text =
            if json { serde_json::to_string_pretty(status)? + "\n" } else { describe(status) };
        _ = std::io::stdout().write_all(text.as_bytes());
    }
    report.trouble.map_or(Ok(()), |why| Err(anyhow!("{} cannot serve: {why}", report.address)))
}

async fn detach(path: PathBuf) -> anyhow::Result<()> {
    ensure!(path.join("weir.checkpoint").exists(), "{} has no data of Weir's", path.display());
    let disk = OsDisk::open(&path)?;
    let settings = Settings::new(crate::serve::sizes(&disk)?);
    let group = weirmq_cluster::detach(Arc::new(disk), settings).await?;
    let path = path.display();
    _ = writeln!(std::io::stdout(), "{path} has left group {group}, and is now a single node's");
    Ok(())
}
