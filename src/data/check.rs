//! `weir check`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use weirmq_engine::Check as Checked;
use weirmq_store::Error;
use weirmq_store::disk::{Disk, OsDisk};

use super::report::{Stage, report};
use super::verify;

#[derive(clap::Args)]
pub struct Check {
    /// The data path of a node that is stopped, or a backup
    #[arg(long, value_name = "DIR", default_value = "./weir-data")]
    data_path: PathBuf,
    /// Keep a copy of a damaged directory, then rebuild it from all that is readable
    #[arg(long)]
    repair: bool,
}

impl Check {
    pub fn run(self) -> anyhow::Result<()> {
        let path = self.data_path.display();
        ensure!(self.data_path.is_dir(), "--data-path {path} is not a directory");
        let disk = match OsDisk::open(&self.data_path) {
            Err(Error::Locked { .. }) => bail!(
                "{path} is in use. Stop its node first, or check a running node by taking a \
                 `weir backup`, which verifies what it copies"
            ),
            opened => Arc::new(opened?),
        };
        verify(disk.clone(), |checked| {
            if self.repair && !checked.findings.damage.is_empty() {
                return self.repair(checked, &disk);
            }
            print(&report(&self.data_path, &checked.findings, Stage::Checked))?;
            match &checked.findings {
                found if found.damage.is_empty() => Ok(()),
                found if found.is_in_group => {
                    bail!(
                        "{path} is damaged. Move its files away and start it with --peers, and its \
                         group rebuilds it"
                    )
                }
                _ => bail!("{path} is damaged. Restore a backup, or run this again with --repair"),
            }
        })
    }

    fn repair(&self, checked: Checked<'_>, disk: &OsDisk) -> anyhow::Result<()> {
        checked.check_repairable()?;
        let path = &self.data_path;
        let sizes = crate::serve::sizes(disk)?;
        let mut copies = (1..).map(|number| path.join(format!("weir.before-repair.{number}")));
        let copy = copies.find(|copy| !copy.exists()).unwrap_or_default();
        let text = report(path, &checked.findings, Stage::Repaired);
        keep_copy(disk, &copy, &text).with_context(|| {
            format!("cannot keep a copy in {}, so nothing is repaired", copy.display())
        })?;
        let repaired = checked.repair(sizes);
        give_back(disk).context("cannot give the new files to the directory's owner")?;
        repaired.context("the repair is not finished; it can be run again")?;
        print(&format!(
            "{text}The files as they were, and this report, are in {}; delete it when you are done.\n",
            copy.display()
        ))
    }
}

fn print(text: &str) -> anyhow::Result<()> {
    weirmq_tools::written(io::stdout().write_all(text.as_bytes())).map(drop)
}

/// The store's own files.
fn files(disk: &OsDisk) -> io::Result<Vec<String>> {
    let mut names = disk.list()?;
    names.retain(|name| name.starts_with("weir.") && disk.path().join(name).is_file());
    Ok(names)
}

/// Makes a whole and durable copy, or none.
fn keep_copy(disk: &OsDisk, copy: &Path, report: &str) -> io::Result<()> {
    let keep = |name: &String| {
        let (from, to) = (disk.path().join(name), copy.join(name));
        let duplicate = || fs::copy(&from, &to).and_then(|_| File::open(&to)?.sync_all());
        let link = || {
            _ = fs::remove_file(&to);
            fs::hard_link(&from, &to)
        };
        // A segment never changes, so a link is a copy that takes no room. Any other file is linked
        // only if it cannot be copied, as with a bad sector.
        match name.starts_with("weir.segment.") {
            true => link().or_else(|_| duplicate()),
            false => duplicate().or_else(|_| link()),
        }
    };
    let fill = || {
        files(disk)?.iter().filter(|&name| name != "weir.reserve").try_for_each(keep)?;
        fs::write(copy.join("report.txt"), report)?;
        File::open(copy)?.sync_all()?;
        disk.sync_names()
    };
    DirBuilder::new().mode(0o700).create(copy)?;
    fill().inspect_err(|_| _ = fs::remove_dir_all(copy))
}

/// After `sudo weir check --repair`, the node's own user must still be able to read its files.
fn give_back(disk: &OsDisk) -> io::Result<()> {
    let dir = disk.path().metadata()?;
    for path in files(disk)?.iter().map(|name| disk.path().join(name)) {
        if dir.uid() != 0 && path.symlink_metadata()?.uid() == 0 {
            lchown(path, Some(dir.uid()), Some(dir.gid()))?;
        }
    }
    Ok(())
}
