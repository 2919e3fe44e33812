//! HTTP/2 on a socket.

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use weirmq_wire::{Stream, gathered};

/// What one call may have received and not read.
const CALL_WINDOW: u32 = 4 << 20;
/// The most that HTTP/2 allows, so that idle subscriptions do not hold up other calls.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// The future moves the bytes, and ends with the connection.
pub async fn open(
    stream: Box<dyn Stream>,
) -> Result<(SendRequest<Bytes>, impl Future<Output = ()>), h2::Error> {
    let (both, flusher) = gathered(stream, Vec::new());
    let (requests, connection) = Builder::new()
        .initial_window_size(CALL_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(1 << 20)
        .enable_push(false)
        .handshake(both)
        .await?;
    // Its calls are told why it ended.
    Ok((requests, async move { _ = flusher.drive(connection).await }))
}
