//! `weir links`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, bail};

#[derive(clap::Args)]
pub struct Links {
    /// Where to put them; it is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Links {
    pub fn run(self) -> anyhow::Result<()> {
        let binary = std::env::current_exe()?.canonicalize()?;
        let links: Vec<_> =
            crate::cli::program_names().map(|name| self.folder.join(name)).collect();
        let is_ours = |link: &PathBuf| link.canonicalize().is_ok_and(|target| target == binary);
        if let Some(other) =
            links.iter().find(|link| link.symlink_metadata().is_ok() && !is_ours(link))
        {
            bail!("{} already exists; move it away or choose another folder", other.display());
        }
        let folder = self.folder.display();
        std::fs::create_dir_all(&self.folder).with_context(|| format!("cannot create {folder}"))?;
        for link in &links {
            if !is_ours(link) {
                std::os::unix::fs::symlink(&binary, link)
                    .with_context(|| format!("cannot create {}", link.display()))?;
            }
            _ = writeln!(std::io::stdout(), "{}", link.display());
        }
        Ok(())
    }
}
