//! Why a step failed, and what should become of its message.

use std::any::Any;
use std::fmt::{self, Display, Write};
use std::time::Duration;

/// What a step returns when it fails. `?` turns any error or string into an ordinary failure:
/// the message is retried with growing delays, and dead-lettered after `max_attempts`.
#[derive(Debug)]
pub struct Failure {
    pub(super) reason: String,
    pub(super) remedy: Remedy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    Retry(Option<Duration>),
    DeadLetter,
    Wait,
}

impl Failure {
    /// An ordinary failure, but retried after a delay of your choice.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self { reason: reason.to_string(), remedy: Remedy::Retry(Some(delay)) }
    }

    /// The message can never succeed, so it is dead-lettered at once.
    pub fn permanent(reason: impl Display) -> Self {
        Self { reason: reason.to_string(), remedy: Remedy::DeadLetter }
    }

    /// Something that every message needs is down. The worker keeps the message and runs the
    /// steps again, every few seconds at most, without using up its attempts.
    pub fn unavailable(reason: impl Display) -> Self {
        Self { reason: reason.to_string(), remedy: Remedy::Wait }
    }

    pub(super) fn panicked(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        format!("panicked: {}", text.unwrap_or("no message")).into()
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut reason = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            _ = write!(reason, ": {cause}");
        }
        Self { reason, remedy: Remedy::Retry(None) }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
