//! What a login yields: who somebody is, and what they may do.

use std::sync::Arc;

use weirmq_engine::Pattern;

use crate::rights::{Grant, Need, Right};

#[derive(Clone)]
pub struct Pass(Arc<Holder>);

struct Holder {
    user: Option<String>,
    grants: Vec<Grant>,
}

/// Names who lacks what.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(String);

impl Pass {
    /// For a node with no authentication.
    pub fn anonymous() -> Self {
        Self(Arc::new(Holder {
            user: None,
            grants: vec![Grant::new(Right::Admin, Pattern::all())],
        }))
    }

    /// `None` if anonymous.
    pub fn user(&self) -> Option<&str> {
        self.0.user.as_deref()
    }

    pub fn may(&self, need: Need<'_>) -> bool {
        self.0.grants.iter().any(|grant| grant.meets(need))
    }

    pub fn check(&self, need: Need<'_>) -> Result<(), Forbidden> {
        let refusal =
            || Forbidden(format!("user {:?} lacks {need}", self.user().unwrap_or_default()));
        self.may(need).then_some(()).ok_or_else(refusal)
    }
}
