//! Users and their tokens. No reply holds a secret, except a new token, once.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weirmq_access::http::{self, Response};
use weirmq_access::{Grant, Need, User, UserError, Users};

use super::call::{Call, done};
use super::list::row;
use super::problem::{Problem, Result};

#[derive(Serialize)]
struct UserRow {
    name: String,
    grants: Vec<Grant>,
    has_password: bool,
    tokens: Vec<TokenRow>,
    /// It comes from a flag.
    fixed: bool,
    clients: u64,
}
row!(UserRow: name; has_password, fixed, clients);

#[derive(Serialize)]
struct TokenRow {
    id: String,
    created_at: i64,
}

/// What is left out stays as it is.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    /// A value, not a string, so that no complaint of the parser's quotes it. `""` removes it.
    password: Option<serde_json::Value>,
    grants: Option<Vec<Grant>>,
    /// Whether to issue one too.
    #[serde(default)]
    token: bool,
}

impl From<UserError> for Problem {
    fn from(error: UserError) -> Self {
        match error {
            UserError::Invalid(why) => Self::invalid(why),
            UserError::NotFound(what) => Self::missing("NOT_FOUND", what),
            UserError::Conflict(why) => Self::conflict("USER_CONFLICT", why),
        }
    }
}

fn rows(call: &Call<'_>) -> Result<Vec<UserRow>> {
    call.pass.check(Need::Users)?;
    let mut clients = HashMap::<String, u64>::new();
    for client in call.node.gate.clients.all() {
        if let Some(user) = client.details.lock().user() {
            *clients.entry(user.into()).or_default() += 1;
        }
    }
    let row = |(name, user, fixed): (String, User, bool)| UserRow {
        has_password: fixed || user.password_hash.is_some(),
        tokens: user
            .tokens
            .into_iter()
            .map(|t| TokenRow { id: t.id, created_at: t.created_at })
            .collect(),
        grants: user.grants,
        clients: clients.get(&name).copied().unwrap_or(0),
        fixed,
        name,
    };
    Ok(call.node.gate.users().into_iter().map(row).collect())
}

fn missing(name: &str) -> UserError {
    UserError::NotFound(format!("stored user {name:?}"))
}

fn find<'a>(users: &'a mut Users, name: &str) -> Result<&'a mut User, UserError> {
    users.get_mut(name).ok_or_else(|| missing(name))
}

pub(super) fn list(call: &Call<'_>) -> Result<Response> {
    let rows = rows(call)?;
    call.listing()?.page(rows)
}

pub(super) fn get(call: &Call<'_>) -> Result<Response> {
    let (rows, name) = (rows(call)?, call.require("name")?);
    Ok(http::json(rows.iter().find(|row| row.name == name).ok_or_else(|| missing(name))?))
}

pub(super) async fn put(mut call: Call<'_>) -> Result<Response> {
    call.pass.check(Need::Users)?;
    let Change { password, grants, token } = call.json().await?;
    let (gate, name) = (&call.node.gate, call.require("name")?);
    let only = call.choice("only", &[("new", true), ("existing", false)])?;
    let hash = match password.as_ref().map(serde_json::Value::as_str) {
        None => None,
        Some(None) => return Err(Problem::invalid("the password must be a string")),
        Some(Some("")) => Some(None),
        Some(Some(password)) => Some(Some(gate.hash_password(password.into()).await?)),
    };
    let issued = gate.change_users(&call.pass, false, |users| {
        match (only, users.contains_key(name)) {
            (Some(true), true) => Err(UserError::Conflict(format!("user {name:?} exists already"))),
            (Some(false), false) => Err(missing(name)),
            _ => Ok(()),
        }?;
        let user = users.entry(name.into()).or_default();
        user.password_hash = hash.unwrap_or(user.password_hash.take());
        user.grants = grants.unwrap_or(std::mem::take(&mut user.grants));
        Ok(token.then(|| user.add_token()))
    });
    Ok(issued.await?.map_or_else(|| done(()), shown_once))
}

fn shown_once((id, token): (String, String)) -> Response {
    http::json(&json!({ "id": id, "token": token }))
}

pub(super) async fn delete(call: Call<'_>) -> Result<Response> {
    call.pass.check(Need::Users)?;
    let (name, reopen) = (call.require("name")?, call.flag("reopen")?);
    let remove = |users: &mut Users| users.remove(name).ok_or_else(|| missing(name));
    Ok(done(call.node.gate.change_users(&call.pass, reopen, remove).await?))
}

pub(super) async fn issue_token(call: Call<'_>) -> Result<Response> {
    call.pass.check(Need::Users)?;
    let name = call.require("name")?;
    let issue = |users: &mut Users| Ok(find(users, name)?.add_token());
    Ok(shown_once(call.node.gate.change_users(&call.pass, false, issue).await?))
}

pub(super) async fn revoke_token(call: Call<'_>) -> Result<Response> {
    call.pass.check(Need::Users)?;
    let (name, id) = (call.require("name")?, call.require("id")?);
    let revoke = |users: &mut Users| {
        let tokens = &mut find(users, name)?.tokens;
        let at = tokens.iter().position(|token| token.id == id);
        // What was given may be the token itself, and so is not repeated.
        let missing = || UserError::NotFound(format!("token of that id for user {name:?}"));
        Ok(tokens.remove(at.ok_or_else(missing)?))
    };
    Ok(done(call.node.gate.change_users(&call.pass, false, revoke).await?))
}
