//! Why a message was not handled, which decides what becomes of it.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It may work another time. This uses an attempt.
    Failed(String),
    /// The script asked to have it again, perhaps after a delay of its own. This uses an attempt.
    Requeued(Option<Duration>),
    /// It can never work, and is set aside at once.
    Invalid(String),
    /// Something that it needs is down. It is tried again without using an attempt.
    Outage(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(why) | Self::Invalid(why) | Self::Outage(why) => f.write_str(why),
            Self::Requeued(_) => f.write_str("the route asked for a requeue"),
        }
    }
}

impl std::error::Error for Fault {}

impl Fault {
    pub fn stopping() -> Self {
        Self::Outage("the router is stopping".into())
    }
}

/// Someone else's words as part of one log line, with no say over the terminal.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let special = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        let mut written = 0;
        for (at, found) in self.0.match_indices(special) {
            write!(f, "{}{}", &self.0[written..at], found.escape_default())?;
            written = at + found.len();
        }
        f.write_str(&self.0[written..])
    }
}

/// The start of `text`, for a reason that has to stay short whatever a message holds.
pub fn shortened(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
