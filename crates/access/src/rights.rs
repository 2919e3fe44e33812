//! Rights by name pattern, and the one check of them.

use std::fmt;

use serde::{Deserialize, Serialize};
use weirmq_engine::{Pattern, ROOT, STORES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// Consume, browse and see statistics.
    Read,
    /// Publish.
    Write,
    /// Both of those, and create, delete, empty, pause and set rules.
    Admin,
}

/// One right, on the names that fit a pattern.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub right: Right,
    pub pattern: Pattern,
    /// Without one, it holds in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    /// Only an auth server narrows a right to some of a topic's channels.
    #[serde(skip)]
    pub channels: Option<Vec<Pattern>>,
}

/// What an action takes.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    /// Having logged in.
    Login,
    /// A right on a name in a namespace.
    On(Right, &'a str, &'a str),
    /// Any right on it.
    Use(&'a str, &'a str),
    /// Reading one channel of a topic in the root namespace.
    Channel(&'a str, &'a str),
    /// Reading every name that starts with this, as a subscription with a wildcard does.
    Prefix(&'a str),
    /// Some right in this namespace.
    Namespace(&'a str),
    /// A right on every name, which is what the node as a whole takes.
    All(Right),
    /// Changing who has which rights.
    Users,
}

impl Grant {
    pub fn new(right: Right, pattern: Pattern) -> Self {
        Self { right, pattern, vhost: None, channels: None }
    }

    pub fn everything() -> Vec<Self> {
        vec![Self::new(Right::Admin, Pattern::all())]
    }

    /// Whether it plainly allows all that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.gives(other.right)
            && (self.pattern.is_all() || self.pattern == other.pattern)
            && (self.vhost.is_none() || self.vhost == other.vhost)
            && (self.channels.is_none() || self.channels == other.channels)
    }

    /// KubeMQ's stores count as part of the root.
    fn holds_in(&self, namespace: &str) -> bool {
        let namespace = if namespace == STORES { ROOT } else { namespace };
        self.vhost.as_ref().is_none_or(|vhost| vhost == namespace)
    }

    fn gives(&self, right: Right) -> bool {
        self.right == right || self.right == Right::Admin
    }

    pub(crate) fn meets(&self, need: Need<'_>) -> bool {
        let covers = |namespace, name| self.holds_in(namespace) && self.pattern.fits(name);
        match need {
            Need::Login => true,
            Need::On(right, namespace, name) => {
                self.gives(right) && self.channels.is_none() && covers(namespace, name)
            }
            Need::Use(namespace, name) => covers(namespace, name),
            Need::Channel(topic, channel) => {
                self.gives(Right::Read)
                    && covers(ROOT, topic)
                    && self.channels.as_ref().is_none_or(|all| all.iter().any(|c| c.fits(channel)))
            }
            Need::Prefix(prefix) => {
                // A final star takes whatever follows a name that fits.
                let text = self.pattern.as_str();
                let is_open_ended = text.ends_with('*') && !text.starts_with("re:");
                (is_open_ended || self.pattern.is_all())
                    && self.meets(Need::On(Right::Read, ROOT, prefix))
            }
            Need::Namespace(namespace) => self.holds_in(namespace),
            Need::All(right) => {
                let everywhere = self.vhost.is_none() && self.channels.is_none();
                self.gives(right) && everywhere && self.pattern.is_all()
            }
            Need::Users => self.meets(Need::All(Right::Admin)),
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["read", "write", "admin"][*self as usize])
    }
}

impl fmt::Display for Need<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |namespace| match namespace {
            ROOT | STORES => String::new(),
            vhost => format!(" in vhost {vhost:?}"),
        };
        match *self {
            Self::Login => f.write_str("a login"),
            Self::On(right, namespace, name) => {
                write!(f, "the {right} right on {name:?}{}", place(namespace))
            }
            Self::Use(namespace, name) => write!(f, "a right on {name:?}{}", place(namespace)),
            Self::Channel(topic, channel) => {
                write!(f, "the read right on channel {channel:?} of {topic:?}")
            }
            Self::Prefix(prefix) => write!(f, "the read right on {:?}", format!("{prefix}*")),
            Self::Namespace(namespace) => write!(f, "a right in vhost {namespace:?}"),
            Self::All(right) => write!(f, "the {right} right on every name"),
            Self::Users => f.write_str("the right to manage users"),
        }
    }
}
