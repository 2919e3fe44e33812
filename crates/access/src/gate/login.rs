//! From a secret to a pass, in the same way for every protocol.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use subtle::ConstantTimeEq;

use super::accounts::Account;
use super::secrets::{self, TOKEN_PREFIX};
use super::throttle::Attempt;
use super::{Gate, Jwt};
use crate::{Pass, Peer, TlsSession};

/// Longer than a hash takes, so that the time of a refusal does not tell which names exist.
const REFUSAL_TIME: Duration = Duration::from_millis(100);

/// Where a login comes from.
#[derive(Clone)]
pub struct Source {
    pub peer: Peer,
    /// With TLS: the name in the client's certificate, or an empty one.
    pub common_name: Option<Arc<str>>,
}

#[derive(Clone)]
pub struct Login {
    /// If the protocol has a place for one. Otherwise `secret` may be `NAME:PASSWORD`.
    pub name: Option<Vec<u8>>,
    pub secret: Vec<u8>,
    pub source: Source,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Denial {
    #[error("this node needs a login: a token, or a user's name and password")]
    Missing,
    #[error("{0}")]
    Wrong(String),
    #[error("the auth server granted nothing")]
    NoGrants,
    #[error("no auth server gave a usable answer")]
    Unavailable,
    #[error("too many logins have failed; try again in {} s", .0.as_secs() + 1)]
    Throttled(Duration),
}

impl Denial {
    pub(super) fn wrong() -> Self {
        Self::Wrong("the name, password or token is wrong".into())
    }
}

impl Source {
    pub fn new(peer: Peer, tls: Option<&TlsSession>) -> Self {
        Self { peer, common_name: tls.map(|tls| tls.common_name.as_str().into()) }
    }
}

impl Login {
    const LONGEST: usize = 16 << 10;

    pub fn with_secret(secret: &[u8], source: Source) -> Self {
        Self { name: None, secret: secret.into(), source }
    }

    /// From an `Authorization` header: Basic, Bearer, or a bare secret as KubeMQ's SDKs send.
    pub fn from_header(value: &[u8], source: Source) -> Self {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let after = |scheme: &str| {
            let (start, rest) = value.split_at_checked(scheme.len())?;
            start.eq_ignore_ascii_case(scheme.as_bytes()).then(|| rest.trim_ascii())
        };
        match after("Basic ").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()) {
            Some(both) => {
                let (name, secret) = split(&both);
                Self { name: Some(name.into()), secret: secret.into(), source }
            }
            None => Self::with_secret(after("Bearer ").unwrap_or(value), source),
        }
    }

    fn name_and_password(&self) -> (&[u8], &[u8]) {
        self.name.as_ref().map_or_else(|| split(&self.secret), |name| (name, &self.secret))
    }
}

fn split(both: &[u8]) -> (&[u8], &[u8]) {
    let colon = both.iter().position(|&byte| byte == b':');
    colon.map_or((b"", both), |at| (&both[..at], &both[at + 1..]))
}

impl Gate {
    /// For the start of a connection: an auth server is always asked.
    pub async fn log_in(&self, login: &Login) -> Result<Pass, Denial> {
        let (name, password) = login.name_and_password();
        let (by_token, account) = {
            let accounts = self.accounts.read();
            let is_token = password.starts_with(TOKEN_PREFIX.as_bytes());
            let account = str::from_utf8(name).ok().and_then(|name| accounts.by_name.get(name));
            (is_token.then(|| accounts.by_token(password)).flatten(), account.cloned())
        };
        // Nobody can guess a token, so it is never held back.
        if let Some(pass) = by_token {
            return Ok(pass);
        }
        // An auth server's secrets have no names, and any name in front of one is no new target.
        let is_named = account.is_some() || self.settings.auth_servers.is_none();
        let attempt = match is_named {
            true => (login.source.peer, name, password),
            false => (login.source.peer, &b""[..], &*login.secret),
        };
        let started = tokio::time::Instant::now();
        let outcome = match self.verify(login, account.clone(), attempt).await {
            Err(denial) => denial,
            pass => return pass,
        };

        self.failed_logins.fetch_add(1, Ordering::Relaxed);
        if !matches!(outcome, Denial::Throttled(_) | Denial::Unavailable) {
            self.throttle.lock().note_failure(attempt, Instant::now());
            // A name that is nobody's may be a password that was typed in the wrong place.
            let user = account.as_ref().and_then(|account| account.pass.user());
            tracing::warn!(user, peer = %login.source.peer, "a login failed: {outcome}");
            // It comes after the count, which a client must not dodge by hanging up.
            if !name.is_empty() {
                tokio::time::sleep_until(started + REFUSAL_TIME).await;
            }
        }
        Err(outcome)
    }

    /// For a single request: what an authority has said of the secret holds for as long as it said.
    pub async fn admit(&self, login: &Login) -> Result<Pass, Denial> {
        match self.settings.has_authorities() {
            true => self.remembering(login, self.log_in(login)).await,
            false => self.log_in(login).await,
        }
    }

    /// Awaits `ask` only if nothing is remembered of this login.
    async fn remembering(
        &self,
        login: &Login,
        ask: impl Future<Output = Result<Pass, Denial>>,
    ) -> Result<Pass, Denial> {
        const MOST_REMEMBERED: usize = 20_000;
        let Source { peer, common_name } = &login.source;
        let (ip, tls) = (peer.ip(), format!("{common_name:?}"));
        let name = login.name.as_deref().unwrap_or_default();
        let key = secrets::digest(&[ip.as_bytes(), tls.as_bytes(), name, &login.secret]);
        if let Some(pass) = self.remembered.lock().get(&key).filter(|pass| !pass.has_expired()) {
            return Ok(pass.clone());
        }
        let pass = ask.await?;
        let mut remembered = self.remembered.lock();
        if pass.can_expire() && remembered.len() < MOST_REMEMBERED {
            remembered.insert(key, pass.clone());
        }
        Ok(pass)
    }

    /// What its authority now says of a pass that has expired. Any other comes back as it is.
    ///
    /// A renewal is no guess, so it is neither counted nor held back. If it were, a withdrawn
    /// secret's failures would put off the verdict on its other connections.
    pub async fn renew(&self, pass: &Pass) -> Result<Pass, Denial> {
        let Some(login) = pass.login().filter(|_| pass.has_expired()) else {
            return Ok(pass.clone());
        };
        match (&self.settings.jwt, &self.settings.auth_servers) {
            (Some(jwt), _) if pass.is_by_jwt() => jwt.check(login),
            (_, Some(servers)) => self.remembering(login, servers.ask(login)).await,
            _ => Err(Denial::wrong()),
        }
    }

    async fn verify(
        &self,
        login: &Login,
        account: Option<Arc<Account>>,
        attempt: Attempt<'_>,
    ) -> Result<Pass, Denial> {
        let held_back = || {
            let wait = self.throttle.lock().wait(attempt, Instant::now());
            wait.map_or(Ok(()), |wait| Err(Denial::Throttled(wait)))
        };
        held_back()?;
        if login.secret.len() > Login::LONGEST {
            return Err(Denial::Wrong("the secret is over 16 KiB".into()));
        }
        if account.is_none() {
            let jwt = self.settings.jwt.as_ref().filter(|_| Jwt::may_be(&login.secret));
            match (jwt.map(|jwt| jwt.check(login)), &self.settings.auth_servers) {
                (Some(Ok(pass)), _) => return Ok(pass),
                (_, Some(servers)) => return servers.ask(login).await,
                (Some(refusal), None) => return refusal,
                (None, None) => {}
            }
        }

        let (name, password) = login.name_and_password();
        let seen = secrets::digest(&[&self.salt, password]);
        let is_known = || account.as_ref()?.known.get().map(|known| bool::from(known.ct_eq(&seen)));
        let hash = account.as_ref().and_then(|account| account.user.password_hash.clone());
        if let Some(hash) = hash.filter(|_| is_known().is_none()) {
            let password = password.to_vec();
            // While this one waited, others may have proved the password or used up the guesses.
            let is_needed = || is_known().is_none() && held_back().is_ok();
            match self.slowly(is_needed, move || secrets::verify(&password, &hash)).await {
                Some(true) => _ = account.as_ref().map(|account| account.known.set(seen)),
                Some(false) => {}
                None => held_back()?,
            }
        }
        let pass = account.as_ref().filter(|_| is_known() == Some(true)).map(|a| a.pass.clone());
        let pass = pass.filter(|pass| !pass.is_revoked()).ok_or_else(Denial::wrong)?;
        if (name, password) == (b"guest", b"guest") {
            self.check_guest(login.source.peer)?;
        }
        Ok(pass)
    }

    /// Everybody knows that password.
    pub fn check_guest(&self, peer: Peer) -> Result<(), Denial> {
        let is_local = peer.0.is_none_or(|address| address.ip().is_loopback());
        let why = "user 'guest' can only connect from loopback, without --allow-anonymous";
        (is_local || self.settings.allow_anonymous).then_some(()).ok_or(Denial::Wrong(why.into()))
    }

    /// Hashes on a thread of its own, one at a time, unless there is no need by its turn.
    pub(super) async fn slowly<T: Send + 'static>(
        &self,
        is_needed: impl FnOnce() -> bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let turn = self.hashing.clone().lock_owned().await;
        if !is_needed() {
            return None;
        }
        // The turn goes along, so that a client that hangs up does not free it early.
        let done = tokio::task::spawn_blocking(move || (work(), turn)).await;
        done.ok().map(|(outcome, _)| outcome)
    }
}
