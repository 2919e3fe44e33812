//! What can go wrong, in words that name the cause.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use weirmq_wire::nsq::{self, NAME_RULE};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Cloneable, because one failure may answer many publishes.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option or argument that cannot work. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// A node could not be reached, fell silent, hung up or did not speak the protocol.
    #[error("{address}: {cause}")]
    Connection { address: String, cause: Arc<io::Error> },
    /// A node answered with an error frame. `code` is its first word, such as `E_BAD_MESSAGE`.
    #[error("{address} answered {code} {detail}")]
    Refused { address: String, code: String, detail: String },
    /// A KubeMQ call failed. `number` is KubeMQ's, such as 301 for a request that nobody answered.
    #[error("{address} answered {text}")]
    KubeMq { address: String, number: Option<u16>, text: String },
    /// A KubeMQ call had no valid token, or no permission.
    #[error("{address} denied access: {text}")]
    Denied { address: String, text: String },
    /// A responder answered that it did not carry out a command or query.
    #[error("the request was not executed: {0}")]
    NotExecuted(String),
    /// See [`ConsumerOptions::require_watchers`](crate::ConsumerOptions::require_watchers).
    #[error("{address} cannot be watched: a new channel there may take the topic's backlog")]
    NoWatchers { address: String },
    /// A lookupd or etcd gave no usable answer.
    #[error("{address}: {cause}")]
    Discovery { address: String, cause: String },
    /// No node confirmed a publish in time. It may have been stored all the same.
    #[error("no node confirmed the publish in time: {0}")]
    Unconfirmed(String),
    #[error("the producer is closed")]
    Closed,
}

impl Error {
    pub(crate) fn connection(address: &str, cause: io::Error) -> Self {
        Self::Connection { address: address.into(), cause: Arc::new(cause) }
    }

    /// Whether the peer is up and will not have us, as opposed to being out of reach.
    pub fn is_rejection(&self) -> bool {
        match self {
            Self::Refused { .. } | Self::Invalid(_) | Self::NoWatchers { .. } => true,
            Self::KubeMq { .. } | Self::Denied { .. } => true,
            // A failed TLS handshake, or the wrong protocol.
            Self::Connection { cause, .. } => cause.kind() == io::ErrorKind::InvalidData,
            _ => false,
        }
    }

    /// KubeMQ's number for this error, if it has one.
    pub fn number(&self) -> Option<u16> {
        if let Self::KubeMq { number, .. } = self { *number } else { None }
    }

    pub(crate) fn kubemq(address: &str, text: &str) -> Self {
        let numbered = text.strip_prefix("Error ").and_then(|rest| rest.split_once(':'));
        let number = numbered.and_then(|(number, _)| number.parse().ok());
        Self::KubeMq { address: address.into(), number, text: printable(text) }
    }

    pub(crate) fn refused(address: &str, frame: &[u8]) -> Self {
        let text = printable(&String::from_utf8_lossy(frame));
        let (code, detail) = text.split_once(' ').unwrap_or((&text, ""));
        Self::Refused { address: address.into(), code: code.into(), detail: detail.into() }
    }
}

/// A peer's words, made safe for a terminal or a log.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// `kind` is "topic" or "channel".
pub(crate) fn check_name(kind: &str, name: &str) -> Result<()> {
    if nsq::is_valid_name(name) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{name:?} is not a {kind} name: {NAME_RULE}")))
}

pub(crate) fn require(condition: bool, otherwise: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(otherwise.into())) }
}

/// Zero would spin or fail at once, and a huge value would overflow the clock.
pub(crate) fn check_time(name: &str, time: Duration) -> Result<()> {
    let year = Duration::from_hours(365 * 24);
    require(
        !time.is_zero() && time <= year,
        &format!("{name} must be above zero and within a year"),
    )
}
