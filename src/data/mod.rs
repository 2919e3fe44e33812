//! The commands that look after a data directory.

mod backup;
mod check;
mod report;

use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use weirmq_engine::{Check as Checked, Now};
use weirmq_store::disk::OsDisk;

pub use self::backup::Backup;
pub use self::check::Check;

/// It shows only on a terminal.
pub fn progress_bar(doing: &'static str, bytes: u64) -> anyhow::Result<ProgressBar> {
    let template = "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let bar = ProgressBar::new(bytes).with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_message(doing))
}

/// Reads a whole directory behind a progress bar, and hands the outcome to `then`.
fn verify<T>(
    disk: Arc<OsDisk>,
    then: impl FnOnce(Checked<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let bar = progress_bar("Verifying", 0)?;
    let mut progress = |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    };
    let wall = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let checked = Checked::of(disk, Now { wall, steady: Default::default() }, &mut progress);
    bar.finish_and_clear();
    then(checked?)
}
