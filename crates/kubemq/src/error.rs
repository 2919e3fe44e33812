//! Errors, under the numbers that KubeMQ's SDKs know them by.

use std::time::Duration;

use tonic::Status;
use weirmq_access::{Denial, Forbidden};
use weirmq_engine::Declined;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Clients compare the whole text of 129, 138 and 301, which mark ordinary outcomes.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("Error 101: invalid clientID value, cannot be empty")]
    NoClientId,
    #[error("Error 101: invalid clientID value, it and the group cannot be over {0} bytes")]
    LongClientId(usize),
    #[error("Error 102: invalid channel value, cannot be empty")]
    NoChannel,
    #[error("Error 102: invalid channel value, cannot be over {0} bytes")]
    LongChannel(usize),
    #[error("Error 102: invalid channel value, {0}")]
    Route(String),
    #[error("Error 107: invalid channel value, no wildcards are allowed")]
    Wildcard,
    #[error("Error 107: invalid channel value, `>` is allowed only as the last token")]
    InnerWildcard,
    #[error("Error 108: invalid channel value, no white spaces are allowed")]
    WhiteSpace,
    #[error("Error 119: invalid channel value, cannot end with `.`")]
    FinalDot,
    #[error("Error 109: invalid set timeout value, it must be above 0")]
    Timeout,
    #[error("Error 110: invalid message, cannot be empty")]
    EmptyMessage,
    #[error("Error 111: invalid subscription type, a store needs a start position")]
    NoStart,
    #[error("Error 112: invalid subscription type, a start sequence must be above 0")]
    StartSequence,
    #[error("Error 113: invalid subscription type, a start time must be above 0")]
    StartTime,
    #[error("Error 114: invalid subscription type, a start time delta must be above 0")]
    StartDelta,
    #[error("Error 115: invalid request, cannot be empty")]
    EmptyRequest,
    #[error("Error 116: invalid cache ttl value, it must be above 0")]
    CacheTtl,
    #[error("Error 117: invalid request id, cannot be empty")]
    NoRequestId,
    #[error("Error 118: event store parameters were set but this subscription is to live events")]
    StartWithoutStore,
    #[error(
        "Error 120: invalid queue name value, it needs 1 to {0} bytes, with no white space, \
         wildcard or final dot"
    )]
    QueueName(usize),
    #[error("Error 122: max messages should be between 1 and {0} (--queue-max-messages)")]
    MaxMessages(u32),
    #[error("Error 122: this stream holds over {0} MiB of unsettled messages; settle some first")]
    TooMuchHeld(u64),
    #[error("Error 124: no active message to ack")]
    NothingToAck,
    #[error("Error 125: ack sequence cannot be 0 or negative, and must be the held message's")]
    Sequence,
    #[error("Error 126: no active message to send")]
    NothingToSend,
    #[error("Error 127: invalid visibility time, it must be 0 to {0:?} (--queue-max-visibility)")]
    Visibility(Duration),
    #[error("Error 128: subscription to queue is already active")]
    AlreadyHolding,
    #[error("Error 129: current visibility timer expired")]
    VisibilityExpired,
    #[error("Error 130: the message was not sent: {0}")]
    Declined(#[from] Declined),
    #[error("Error 130: the message was not sent: its copies take the request past {0} MiB")]
    TooManyCopies(u64),
    #[error("Error 131: invalid queue message")]
    NoMessage,
    #[error("Error 132: invalid stream queue messages request type")]
    StreamRequestType,
    #[error(
        "Error 133: invalid expiration seconds, it must be 0 to {0:?} (--queue-max-expiration)"
    )]
    Expiration(Duration),
    #[error(
        "Error 134: invalid max received count, it must be 0 to {0} (--queue-max-receive-count)"
    )]
    MaxReceiveCount(u32),
    #[error("Error 135: invalid delay seconds, it must be 0 to {0:?} (--queue-max-delay)")]
    Delay(Duration),
    #[error("Error 136: invalid wait timeout, it must be 0 to {0:?} (--queue-max-wait)")]
    Wait(Duration),
    #[error("Error 137: no active message to reject")]
    NothingToReject,
    #[error("Error 138: no new message in queue, wait time expired")]
    NothingCame,
    #[error("Error 206: invalid request type")]
    RequestType,
    #[error("Error 207: invalid subscribe type")]
    SubscribeType,
    #[error("Error 301: timeout for request message")]
    RequestTimeout,
    #[error("Error 409: server is in shutdown mode")]
    Stopping,
    #[error("Error 421: authentication verification failed, {0}")]
    Denied(#[from] Denial),
    #[error("Error 412: access denied to resource, {0}")]
    Forbidden(#[from] Forbidden),
    #[error("transaction is completed or transaction id not found")]
    NoTransaction,
    #[error("sequence {0} is not unsettled in this transaction")]
    NotInTransaction(i64),
    #[error("the list of sequences to settle is empty")]
    NoSequences,
    #[error("request unknown")]
    UnknownRequest,
}

impl Error {
    /// For a reply's `IsError` and `Error` fields.
    pub fn in_band<T>(outcome: &Result<T>) -> (bool, String) {
        outcome.as_ref().err().map(|error| (true, error.to_string())).unwrap_or_default()
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        match error {
            Error::Stopping | Error::Denied(Denial::Unavailable) => Self::unavailable(text),
            Error::Denied(Denial::Throttled(_)) => Self::resource_exhausted(text),
            Error::Denied(_) => Self::unauthenticated(text),
            Error::Forbidden(_) => Self::permission_denied(text),
            // SDKs retry on most other codes.
            _ => Self::internal(text),
        }
    }
}
