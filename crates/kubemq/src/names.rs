//! The five patterns, and what their names and ids may be.

use crate::error::{Error, Result};

const LONGEST_NAME: usize = 255;
const LONGEST_SUBJECT: usize = 1024;
const LONGEST_ID: usize = 1024;

/// Each has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    Events,
    Store,
    Commands,
    Queries,
    Queues,
}

impl Pattern {
    pub const ALL: [Self; 5] =
        [Self::Events, Self::Store, Self::Commands, Self::Queries, Self::Queues];

    pub fn name(self) -> &'static str {
        ["events", "events_store", "commands", "queries", "queues"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|pattern| pattern.name() == name)
    }

    /// Checks a name that is sent to.
    pub fn check(self, name: &str) -> Result<()> {
        let longest =
            if matches!(self, Self::Queues | Self::Store) { LONGEST_NAME } else { LONGEST_SUBJECT };
        let checked = check_form(name, longest)
            .and_then(|()| if name.contains(['*', '>']) { Err(Error::Wildcard) } else { Ok(()) });
        checked
            .map_err(|error| if self == Self::Queues { Error::QueueName(longest) } else { error })
    }
}

/// Checks a live subscription's name, which may have wildcards.
pub(crate) fn check_subscription(name: &str) -> Result<()> {
    check_form(name, LONGEST_SUBJECT)?;
    if name.split('.').rev().skip(1).any(|token| token == ">") {
        Err(Error::InnerWildcard)
    } else {
        Ok(())
    }
}

fn check_form(name: &str, longest: usize) -> Result<()> {
    Err(match name {
        "" => Error::NoChannel,
        _ if name.len() > longest => Error::LongChannel(longest),
        _ if name.ends_with('.') => Error::FinalDot,
        _ if name.bytes().any(|byte| byte.is_ascii_whitespace()) => Error::WhiteSpace,
        _ => return Ok(()),
    })
}

pub(crate) fn check_client(id: &str) -> Result<()> {
    if id.is_empty() { Err(Error::NoClientId) } else { Ok(()) }
}

/// A subscription's id and group are kept, and so are bounded.
pub(crate) fn check_subscriber(id: &str, group: &str) -> Result<()> {
    check_client(id)?;
    if id.len().max(group.len()) > LONGEST_ID {
        Err(Error::LongClientId(LONGEST_ID))
    } else {
        Ok(())
    }
}

pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().simple().encode_lower(&mut [0; 32]).to_owned()
}

/// An id that a client leaves empty is the server's to choose.
pub(crate) fn fill_in(id: &mut String) {
    if id.is_empty() {
        *id = new_id();
    }
}
