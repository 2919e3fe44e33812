//! Users as logins find them: each password and token with its pass.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use super::secrets::{self, Digest};
use super::users::User;
use crate::Pass;
use crate::pass::Holder;

pub(super) struct Account {
    pub user: User,
    /// It comes from a flag, and is not stored.
    pub fixed: bool,
    /// For logins by password.
    pub pass: Pass,
    /// A salted digest of the password, once that has been seen, since hashing is slow by design.
    pub known: OnceLock<Digest>,
}

#[derive(Default)]
pub(super) struct Accounts {
    /// As they are kept. A flag may hide one.
    pub stored: BTreeMap<String, User>,
    pub by_name: BTreeMap<String, Arc<Account>>,
    /// By their digests.
    tokens: HashMap<String, Pass>,
    /// While there is no authentication.
    pub anonymous: Option<Pass>,
}

pub(super) fn own_pass(name: &str, user: &User, may_manage_users: bool) -> Pass {
    Holder { may_manage_users, ..Holder::new(Some(name), user.grants.clone()) }.into()
}

impl Accounts {
    pub fn by_token(&self, token: &[u8]) -> Option<Pass> {
        self.tokens.get(&secrets::text(&secrets::digest(&[token]))).cloned()
    }

    /// Takes on these stored users. A pass lasts while its secret and its rights do.
    pub fn replace(&mut self, stored: BTreeMap<String, User>, may_be_open: bool) {
        let (mut old, mut old_tokens) =
            (std::mem::take(&mut self.by_name), std::mem::take(&mut self.tokens));
        self.by_name.extend(old.extract_if(.., |_, account| account.fixed));
        for (name, user) in &stored {
            if self.by_name.contains_key(name) {
                continue;
            }
            let same = old.get(name).filter(|before| before.user.grants == user.grants).cloned();
            for token in &user.tokens {
                let kept = same.as_ref().and_then(|_| old_tokens.remove(&token.digest));
                let pass = kept.unwrap_or_else(|| own_pass(name, user, true));
                self.tokens.insert(token.digest.clone(), pass);
            }
            let kept = same
                .filter(|before| before.user.password_hash == user.password_hash)
                .and_then(|_| old.remove(name));
            let (pass, known) = match kept {
                Some(before) => (before.pass.clone(), before.known.clone()),
                None => (own_pass(name, user, true), OnceLock::new()),
            };
            let account = Account { user: user.clone(), fixed: false, pass, known };
            self.by_name.insert(name.clone(), account.into());
        }
        self.stored = stored;

        let is_open = may_be_open && self.by_name.is_empty();
        let anonymous = self.anonymous.take_if(|_| !is_open);
        if is_open {
            self.anonymous.get_or_insert_with(Pass::anonymous);
        }
        let gone = old.values().map(|account| &account.pass).chain(old_tokens.values());
        gone.chain(&anonymous).for_each(Pass::revoke);
    }
}
