//! What a login yields: who somebody is, and what they may do.
//!
//! A pass never changes. When its user does, it is revoked, and allows nothing from then on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use weirmq_wire::nsq::AuthReply;

use crate::gate::Login;
use crate::rights::{Grant, Need};

#[derive(Clone)]
pub struct Pass(Arc<Holder>);

pub(crate) struct Holder {
    pub user: Option<String>,
    pub grants: Vec<Grant>,
    /// What an outside authority vouches for must not outlast it, as a new user would.
    pub may_manage_users: bool,
    pub identity_url: String,
    /// How many an auth server or a user's record listed.
    pub authorizations: usize,
    /// When the authority has to be asked again, and with what.
    pub renewal: Option<(Instant, Login)>,
    /// The authority is a JWT's signature, and not an auth server.
    pub by_jwt: bool,
    pub revoked: AtomicBool,
}

/// Names who lacks what.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(String);

impl Holder {
    pub fn new(user: Option<&str>, grants: Vec<Grant>) -> Self {
        Self {
            user: user.map(Into::into),
            authorizations: grants.len(),
            grants,
            may_manage_users: false,
            identity_url: String::new(),
            renewal: None,
            by_jwt: false,
            revoked: AtomicBool::new(false),
        }
    }
}

impl From<Holder> for Pass {
    fn from(holder: Holder) -> Self {
        Self(Arc::new(holder))
    }
}

impl Pass {
    /// For a node with no authentication.
    pub fn anonymous() -> Self {
        Holder { may_manage_users: true, ..Holder::new(None, Grant::everything()) }.into()
    }

    /// Allows nothing. It is for the audit log, where others judge the rights.
    pub fn named(user: Option<&str>) -> Self {
        Holder::new(user, Vec::new()).into()
    }

    /// It allows nothing.
    pub fn nobody() -> Self {
        Self::named(None)
    }

    /// `None` if anonymous.
    pub fn user(&self) -> Option<&str> {
        self.0.user.as_deref()
    }

    pub fn grants(&self) -> &[Grant] {
        &self.0.grants
    }

    /// How NSQ's clients and statistics are told of it.
    pub fn auth_reply(&self) -> Option<AuthReply> {
        let (identity, identity_url) = (self.0.user.clone()?, self.0.identity_url.clone());
        Some(AuthReply { identity, identity_url, permission_count: self.0.authorizations })
    }

    pub fn may(&self, need: Need<'_>) -> bool {
        !self.is_revoked()
            && match need {
                Need::Login => self.0.user.is_some() || !self.0.grants.is_empty(),
                Need::Users if !self.0.may_manage_users => false,
                _ => self.0.grants.iter().any(|grant| grant.meets(need)),
            }
    }

    pub fn check(&self, need: Need<'_>) -> Result<(), Forbidden> {
        match self.user() {
            _ if self.may(need) => Ok(()),
            _ if self.is_revoked() => Err(Forbidden("this login has been withdrawn".into())),
            None | Some("") => Err(Forbidden(format!("this login lacks {need}"))),
            Some(user) => Err(Forbidden(format!("user {user:?} lacks {need}"))),
        }
    }

    pub fn can_expire(&self) -> bool {
        self.0.renewal.is_some()
    }

    /// Whether it is time to [renew](crate::Gate::renew) it.
    pub fn has_expired(&self) -> bool {
        self.0.renewal.as_ref().is_some_and(|(until, _)| *until <= Instant::now())
    }

    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.0.revoked.load(Ordering::SeqCst)
    }

    pub(crate) fn revoke(&self) {
        self.0.revoked.store(true, Ordering::SeqCst);
    }

    pub(crate) fn login(&self) -> Option<&Login> {
        self.0.renewal.as_ref().map(|(_, login)| login)
    }

    pub(crate) fn is_by_jwt(&self) -> bool {
        self.0.by_jwt
    }

    /// Whether it is a later word on the same user, and takes nothing away.
    pub fn succeeds(&self, old: &Self) -> bool {
        let is_kept = |had| self.grants().iter().any(|grant| grant.covers(had));
        let is_same = self.user() == old.user() && self.can_expire() && old.can_expire();
        is_same && old.grants().iter().all(is_kept)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
