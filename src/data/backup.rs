//! `weir backup`. The files arrive in a directory of another name, which gets the one that was asked
//! for only once all of them are synced and verified.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use serde_json::{Value, json};
use weirmq_engine::Findings;
use weirmq_store::disk::{Disk, OsDisk};
use weirmq_tools::admin::client::{Admin, Client, Query, items};

use super::report::{Stage, count, report};
use super::{progress_bar, verify};

#[derive(clap::Args)]
pub struct Backup {
    /// A directory to create; to restore it, make it a node's --data-path
    #[arg(value_name = "DIR")]
    target: PathBuf,
    #[command(flatten)]
    admin: Admin,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        let (target, client) = (self.target.display(), self.admin.open()?);
        ensure!(self.target.symlink_metadata().is_err(), "{target} exists; give a new directory");
        let mut name = self.target.file_name().context("give a new directory")?.to_owned();
        name.push(format!(".partial-{}", std::process::id()));
        let partial = self.target.with_file_name(name);
        let stop = weirmq_tools::stop_on_signal()?;
        DirBuilder::new()
            .mode(0o700)
            .create(&partial)
            .with_context(|| format!("cannot create {target}"))?;

        let taken = stop.run_until_cancelled(self.take(&client, &partial)).await;
        let found = taken.context("interrupted").flatten().with_context(|| {
            _ = fs::remove_dir_all(&partial);
            "no backup was made"
        })?;
        let Findings { topics, messages, bytes, .. } = found;
        let reply = json!({ "topics": topics, "messages": messages, "bytes": bytes });
        self.admin.print(&reply, || {
            let (messages, topics) = (count(messages, "message"), count(topics, "topic"));
            format!("{target} has {messages} in {topics}; {} verified.", ByteSize(bytes))
        })
    }

    async fn take(&self, client: &Client, partial: &Path) -> anyhow::Result<Findings> {
        let disk = Arc::new(OsDisk::open(partial)?);
        // Empty, it keeps a node from starting on what a kill leaves here.
        create(&partial.join(weirmq_store::Backup::LAST_FILE))?;
        disk.sync_names()?;
        let begun = client.post("backup", &Query::default()).await?;
        let query = Query::default().and("id", &begun["id"]);
        let copied = copy(client, &query, items(&begun["files"]), &disk).await;
        // If this fails, the node ends it by itself.
        _ = tokio::time::timeout(Duration::from_secs(2), client.delete("backup", &query)).await;
        copied?;

        // On another thread, so that a signal is still noticed.
        let verifying = disk.clone();
        let found =
            tokio::task::spawn_blocking(|| verify(verifying, |it| Ok(it.findings))).await??;
        ensure!(
            found.damage.is_empty(),
            "the copy is damaged, and so most likely is the node; stop it and run `weir check`\n{}",
            report(partial, &found, Stage::Checked).trim_end()
        );
        disk.sync_names()?;
        fs::rename(partial, &self.target).context("cannot give it its name")?;
        let parent = std::path::absolute(&self.target)?.with_file_name("");
        File::open(parent)?.sync_all()?;
        Ok(found)
    }
}

fn create(path: &Path) -> anyhow::Result<File> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot create {}", path.display()))
}

/// A file's name and length, if the name can only be of a file in the directory.
fn listed(file: &Value) -> Option<(&str, u64)> {
    let is_plain = |name: &&str| {
        name.starts_with("weir.") && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'.')
    };
    file["name"].as_str().filter(is_plain).zip(file["size"].as_u64())
}

async fn copy(
    client: &Client,
    query: &Query,
    files: &[Value],
    disk: &OsDisk,
) -> anyhow::Result<()> {
    let files: Option<Vec<_>> = files.iter().map(listed).collect();
    let files = files.context("the node's list of files is not valid")?;
    let size = files.iter().fold(0u64, |sum, &(_, len)| sum.saturating_add(len));
    let free = disk.space()?.free;
    ensure!(size <= free, "it takes {}, and only {} is free", ByteSize(size), ByteSize(free));
    let bar = progress_bar("Copying", size)?;
    for (number, (name, len)) in files.into_iter().enumerate() {
        let path = disk.path().join(name);
        let (mut file, mut at) = (create(&path)?, 0);
        let failed = || format!("cannot write {}", path.display());
        while at < len {
            let piece =
                client.download("backup", &query.clone().and("file", number).and("at", at)).await?;
            at += piece.len() as u64;
            ensure!(
                !piece.is_empty() && at <= len,
                "{name} does not have the length that was listed"
            );
            file.write_all(&piece).with_context(failed)?;
            bar.inc(piece.len() as u64);
        }
        file.sync_all().with_context(failed)?;
    }
    Ok(())
}
