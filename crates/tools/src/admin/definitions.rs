//! `weir definitions`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use reqwest::Method;

use super::client::{Admin, Query, items};
use super::table::cell;
use crate::process::print_line;

/// As much as a node takes.
const LARGEST_MIB: u64 = 32;

#[derive(Debug, clap::Subcommand)]
pub enum Definitions {
    /// Print vhosts, topics, channels, exchanges, bindings and policies as JSON
    Export {
        /// Include users, with the hashes of their passwords and tokens
        #[arg(long)]
        users: bool,
        #[command(flatten)]
        admin: Admin,
    },
    /// Create what such a file, or RabbitMQ's, has; if any of it is wrong, nothing is changed
    Import {
        /// The file, or - for stdin
        file: PathBuf,
        /// The vhost for whatever names none, as in RabbitMQ's export of one vhost [default: /]
        #[arg(long, visible_alias = "namespace", value_name = "NAME")]
        vhost: Option<String>,
        /// Only say what would be done
        #[arg(long)]
        dry_run: bool,
        /// Import its users too; the first turns authentication on
        #[arg(long)]
        users: bool,
        #[command(flatten)]
        admin: Admin,
    },
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(file)?),
    };
    let mut bytes = Vec::new();
    source.take((LARGEST_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_MIB << 20, "it is larger than {LARGEST_MIB} MiB");
    Ok(bytes)
}

impl Definitions {
    pub async fn run(self) -> anyhow::Result<()> {
        let (file, vhost, dry_run, users, admin) = match self {
            Self::Export { users, admin } => {
                let all =
                    admin.open()?.get("definitions", &Query::default().and("users", users)).await?;
                return print_line(format_args!("{all:#}")).map(drop);
            }
            Self::Import { file, vhost, dry_run, users, admin } => {
                (file, vhost, dry_run, users, admin)
            }
        };
        let text = read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let query =
            Query::default().with("namespace", vhost).and("dry_run", dry_run).and("users", users);
        let report = admin.open()?.call(Method::POST, "definitions", &query, text).await;
        let report = report.with_context(|| format!("cannot import {}", file.display()))?;
        items(&report["warnings"])
            .iter()
            .for_each(|warning| tracing::warn!("{}", cell("", warning)));
        admin.print(&report, || {
            let created = Some(cell("", &report["created"])).filter(|text| text != "-");
            let (verb, unchanged) =
                (if dry_run { "would create" } else { "created" }, &report["unchanged"]);
            format!(
                "{verb} {}; {} already there",
                created.as_deref().unwrap_or("nothing"),
                cell("", unchanged)
            )
        })
    }
}
