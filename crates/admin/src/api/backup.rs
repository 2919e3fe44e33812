//! Backups: one is begun, its files are read a piece at a time, and it is ended.

use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use serde_json::json;
use weirmq_access::Need;
use weirmq_access::http::{self, Response};
use weirmq_engine::BackupError;

use super::call::{Call, done};
use super::problem::{Problem, Result};

/// A backup holds every message of every namespace, and the hashes of users' secrets.
fn authorize(call: &Call<'_>) -> Result<()> {
    Ok(call.pass.check(Need::Users)?)
}

pub(super) async fn begin(call: Call<'_>) -> Result<Response> {
    authorize(&call)?;
    let (id, files) = call.node.broker.begin_backup().await?;
    let files: Vec<_> =
        files.iter().map(|(name, size)| json!({ "name": name, "size": size })).collect();
    Ok(http::json(&json!({ "id": id, "files": files })))
}

pub(super) async fn piece(call: Call<'_>) -> Result<Response> {
    authorize(&call)?;
    let [id, file, at] =
        ["id", "file", "at"].map(|name| call.number(name).map(Option::unwrap_or_default));
    let file = file?.try_into().unwrap_or(usize::MAX);
    let mut response = http::plain(call.node.broker.backup_piece(id?, file, at?).await?);
    response.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static("application/octet-stream")),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    Ok(response)
}

pub(super) fn end(call: &Call<'_>) -> Result<Response> {
    authorize(call)?;
    Ok(done(call.number("id")?.map(|id| call.node.broker.end_backup(id))))
}

impl From<BackupError> for Problem {
    fn from(why: BackupError) -> Self {
        let (status, code) = match why {
            BackupError::TooMany => (StatusCode::TOO_MANY_REQUESTS, "TOO_MANY_BACKUPS"),
            BackupError::NoRoom => (StatusCode::SERVICE_UNAVAILABLE, "LOW_DISK_SPACE"),
            BackupError::Ended => (StatusCode::NOT_FOUND, "BACKUP_NOT_FOUND"),
            BackupError::NoSuchPiece => return Self::invalid(why),
            BackupError::Unreadable(_) => (StatusCode::INTERNAL_SERVER_ERROR, "UNREADABLE"),
        };
        Self::new(status, code, why)
    }
}
