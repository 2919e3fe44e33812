//! Users, and changing them. Each is a bookmark in the engine, and so as durable as a message.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weirmq_engine::Broker;

use super::{Gate, secrets};
use crate::Pass;
use crate::rights::{Grant, Need};

const KEY_PREFIX: &str = "user/";
const MOST_USERS: usize = 10_000;
const MOST_GRANTS: usize = 256;
const MOST_TOKENS: usize = 64;
const LONGEST_NAME: usize = 128;
const LONGEST_PASSWORD: usize = 1024;

pub type Users = BTreeMap<String, User>;

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    pub password_hash: Option<String>,
    pub tokens: Vec<Token>,
    pub grants: Vec<Grant>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Token {
    pub id: String,
    /// In Unix milliseconds.
    pub created_at: i64,
    pub(super) digest: String,
}

#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
}

impl User {
    /// Returns its id and the token, which is kept nowhere.
    pub fn add_token(&mut self) -> (String, String) {
        let token = secrets::new_token();
        let id: String = secrets::random()[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        let digest = secrets::text(&secrets::digest(&[token.as_bytes()]));
        let created_at = Timestamp::now().as_millisecond();
        self.tokens.push(Token { id: id.clone(), created_at, digest });
        (id, token)
    }

    fn is_administrator(&self) -> bool {
        (self.password_hash.is_some() || !self.tokens.is_empty())
            && self.grants.iter().any(|grant| grant.meets(Need::Users))
    }

    fn check(&self) -> Result<(), String> {
        Err(if self.grants.len() > MOST_GRANTS {
            format!("it may have {MOST_GRANTS} grants at most")
        } else if self.tokens.len() > MOST_TOKENS {
            format!("it may have {MOST_TOKENS} tokens at most")
        } else if !self.password_hash.as_deref().is_none_or(secrets::is_hash) {
            "its password_hash is neither Argon2's nor RabbitMQ's SHA-256 or SHA-512".into()
        } else {
            return Ok(());
        })
    }
}

/// A colon ends the name in `NAME:PASSWORD`.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = !name.contains(|c: char| c == ':' || c.is_control()) && name.trim() == name;
    let why = || {
        format!(
            "a user's name must be 1 to {LONGEST_NAME} bytes, with no colon, control character or \
             space at an end"
        )
    };
    (is_plain && (1..=LONGEST_NAME).contains(&name.len())).then_some(()).ok_or_else(why)
}

pub(super) fn load(broker: &Broker) -> Result<Users, String> {
    let parse = |(name, json): (&str, &[u8])| {
        let user = serde_json::from_slice(json);
        Ok((name.into(), user.map_err(|why| format!("user {name:?} cannot be read: {why}"))?))
    };
    broker.with(|engine, _| engine.bookmarks(KEY_PREFIX).map(parse).collect())
}

impl Gate {
    /// Each with its name, and whether a flag made it.
    pub fn users(&self) -> Vec<(String, User, bool)> {
        let accounts = self.accounts.read();
        accounts.by_name.iter().map(|(name, a)| (name.clone(), a.user.clone(), a.fixed)).collect()
    }

    pub async fn hash_password(&self, password: String) -> Result<String, UserError> {
        if !(1..=LONGEST_PASSWORD).contains(&password.len()) {
            let why = format!("a password must be 1 to {LONGEST_PASSWORD} bytes");
            return Err(UserError::Invalid(why));
        }
        let hash = self.slowly(|| true, move || secrets::hash(password.as_bytes())).await;
        hash.flatten().ok_or_else(|| UserError::Invalid("the password cannot be hashed".into()))
    }

    /// Says what is wrong with a change, and does not make it.
    pub fn check_users<T>(
        &self,
        change: impl FnOnce(&mut Users) -> Result<T, UserError>,
    ) -> Result<T, UserError> {
        self.changed(&self.accounts.read(), false, change).map(|(_, outcome)| outcome)
    }

    /// Makes all of a change or none of it, and ends the connections that it takes anything from.
    /// Only with `reopen` may it leave the node with no authentication.
    pub async fn change_users<T>(
        &self,
        by: &Pass,
        reopen: bool,
        change: impl FnOnce(&mut Users) -> Result<T, UserError>,
    ) -> Result<T, UserError> {
        let nowhere = || UserError::Conflict("only a broker can keep users".into());
        let broker = self.broker.as_ref().ok_or_else(nowhere)?;
        let (index, outcome) = {
            let mut accounts = self.accounts.write();
            // The request may have been under way, even for long, when its user lost the right.
            by.check(Need::Users).map_err(|why| UserError::Conflict(why.to_string()))?;
            let (users, outcome) = self.changed(&accounts, reopen, change)?;
            let names = accounts.stored.keys().chain(users.keys());
            let records: BTreeMap<_, _> = names
                .filter(|&name| accounts.stored.get(name) != users.get(name))
                .map(|name| (name, users.get(name).and_then(|user| serde_json::to_vec(user).ok())))
                .collect();
            let index = broker.with(|engine, _| {
                for (name, json) in records {
                    engine.set_bookmark(&format!("{KEY_PREFIX}{name}"), &json.unwrap_or_default());
                }
                engine.confirm_point()
            });
            accounts.replace(users, !self.settings.has_authorities());
            (index, outcome)
        };
        self.dismiss_revoked();
        broker.wait_for(index).await;
        Ok(outcome)
    }

    fn changed<T>(
        &self,
        accounts: &super::Accounts,
        reopen: bool,
        change: impl FnOnce(&mut Users) -> Result<T, UserError>,
    ) -> Result<(Users, T), UserError> {
        let conflict = |why: &str| Err(UserError::Conflict(why.into()));
        let mut users = accounts.stored.clone();
        let outcome = change(&mut users)?;
        for (name, user) in users.iter().filter(|&(n, user)| accounts.stored.get(n) != Some(user)) {
            check_name(name).map_err(UserError::Invalid)?;
            user.check().map_err(|why| UserError::Invalid(format!("user {name:?}: {why}")))?;
            if accounts.by_name.get(name).is_some_and(|account| account.fixed) {
                return conflict(&format!("user {name:?} comes from a flag; change it there"));
            }
        }
        if users.len() > MOST_USERS {
            return conflict(&format!("a node keeps {MOST_USERS} users at most"));
        }
        if let Some(why) = self.settings.bypass.filter(|_| !users.is_empty()) {
            return conflict(why);
        }
        let fixed = || accounts.by_name.values().filter(|account| account.fixed);
        let is_managed = users.values().any(User::is_administrator)
            || fixed().any(|account| account.pass.may(Need::Users));
        let opens = users.is_empty() && fixed().count() == 0 && !self.settings.has_authorities();
        match () {
            () if is_managed || users == accounts.stored => {}
            () if !opens => {
                return conflict(
                    "that would leave nobody to manage users: one of them needs the admin right on \
                     \"*\", and a password or a token",
                );
            }
            () if self.is_exposed.load(Ordering::Relaxed) => {
                return conflict(
                    "other hosts can reach this node, so without --allow-anonymous it keeps its \
                     last user",
                );
            }
            () if !reopen => {
                return conflict(
                    "removing the last user lets anyone in; ask for `reopen` to do that",
                );
            }
            () => {}
        }
        Ok((users, outcome))
    }
}
