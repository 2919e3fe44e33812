//! Whose request it is, and so what it is shown and offered.

use std::collections::HashSet;
use std::sync::Arc;

use weirmq_access::{Need, Pass, Right};

pub enum Viewer {
    /// On a node's own port.
    User(Pass),
    /// At `weir admin`, where the nodes have the last word on any change.
    Visitor {
        is_admin: bool,
        /// What the nodes show them; `None` for everything.
        topics: Option<Arc<HashSet<Arc<str>>>>,
    },
}

impl Viewer {
    pub fn may(&self, right: Right, namespace: &str, topic: &str) -> bool {
        match self {
            Self::User(pass) => pass.may(Need::On(right, namespace, topic)),
            Self::Visitor { is_admin, topics } => {
                (*is_admin || right == Right::Read)
                    && topics.as_ref().is_none_or(|topics| topics.contains(topic))
            }
        }
    }

    pub fn may_all(&self, right: Right) -> bool {
        match self {
            Self::User(pass) => pass.may(Need::All(right)),
            Self::Visitor { topics, .. } if right == Right::Read => topics.is_none(),
            Self::Visitor { is_admin, .. } => *is_admin,
        }
    }

    /// Whether there is any name that they could create.
    pub fn may_create(&self) -> bool {
        match self {
            Self::User(pass) => pass.grants().iter().any(|grant| grant.right == Right::Admin),
            Self::Visitor { is_admin, .. } => *is_admin,
        }
    }

    pub fn manages_users(&self) -> bool {
        matches!(self, Self::User(pass) if pass.may(Need::Users))
    }
}
