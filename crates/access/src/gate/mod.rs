//! The one way in, for every protocol: who a client is, and whether it still may be here.
//!
//! Invariant: once there is any user, JWT key or auth server, no anonymous pass is good.

mod accounts;
mod auth_server;
mod jwt;
mod login;
mod options;
mod secrets;
mod sessions;
mod throttle;
mod users;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use accounts::{Account, Accounts};
pub use auth_server::AuthServers;
use futures_util::{StreamExt, stream};
pub use jwt::{Jwt, JwtAlgorithm};
pub use login::{Denial, Login, Source};
pub use options::{AccessOptions, GateSettings, NameAndPassword};
use parking_lot::{Mutex, RwLock};
use secrets::Digest;
pub use secrets::RABBITMQ_HASH_PREFIX;
pub(crate) use secrets::is_token;
pub use sessions::SESSION_LIFETIME;
use throttle::Throttle;
use tokio_util::sync::CancellationToken;
pub use users::{Token, User, UserError, Users};
use weirmq_engine::Broker;

use crate::{Client, Clients, Dismissal, Grant, Listener, Pass, Protocol};

pub struct Gate {
    pub clients: Arc<Clients>,
    pub(crate) settings: GateSettings,
    /// Where users are stored.
    broker: Option<Broker>,
    /// Lock it before a turn at the engine, never during one.
    accounts: RwLock<Accounts>,
    /// What authorities have said, by secret and source.
    remembered: Mutex<HashMap<Digest, Pass>>,
    sessions: Mutex<HashMap<Digest, (Pass, Instant)>>,
    throttle: Mutex<Throttle>,
    hashing: Arc<tokio::sync::Mutex<()>>,
    salt: [u8; 32],
    /// Other hosts can connect, and are not to do so anonymously.
    is_exposed: AtomicBool,
    failed_logins: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct GateError(String);

impl Gate {
    /// With no `broker`, it has only the users that `settings` name.
    pub fn new(mut settings: GateSettings, broker: Option<Broker>) -> Result<Arc<Self>, GateError> {
        let (mut accounts, salt) = (Accounts::default(), secrets::random());
        let admins = settings.options.admin_user.iter().map(|user| (user, true));
        let others = settings.plain_users.iter().map(|user| (user, false));
        for ((name, password), manages_users) in admins.chain(others) {
            let user = User { grants: Grant::everything(), ..User::default() };
            let pass = accounts::own_pass(name, &user, manages_users);
            let known = secrets::digest(&[&salt, password.as_bytes()]).into();
            let account = Account { user, fixed: true, pass, known };
            if accounts.by_name.insert(name.clone(), account.into()).is_some() {
                return Err(GateError(format!("user {name:?} is given twice")));
            }
        }
        let stored = broker.as_ref().map(users::load).transpose().map_err(GateError)?;
        accounts.replace(stored.unwrap_or_default(), !settings.has_authorities());
        if let Some(why) = settings.bypass.filter(|_| accounts.anonymous.is_none()) {
            return Err(GateError(why.into()));
        }
        settings.own_hosts.push(gethostname::gethostname().to_string_lossy().into());
        Ok(Arc::new(Self {
            clients: Arc::default(),
            settings,
            broker,
            accounts: accounts.into(),
            remembered: Mutex::default(),
            sessions: Mutex::default(),
            throttle: Mutex::default(),
            hashing: Arc::default(),
            salt,
            is_exposed: AtomicBool::new(false),
            failed_logins: AtomicU64::new(0),
        }))
    }

    /// What everybody has, unless the node needs a login.
    pub fn anonymous(&self) -> Option<Pass> {
        self.accounts.read().anonymous.clone()
    }

    pub fn needs_login(&self) -> bool {
        self.accounts.read().anonymous.is_none()
    }

    pub fn failed_logins(&self) -> u64 {
        self.failed_logins.load(Ordering::Relaxed)
    }

    /// Call it before a listener serves. Fails if that would let other hosts in unasked.
    pub fn check_exposure(&self, listener: &Listener) -> Result<(), GateError> {
        let is_local = listener.address().is_none_or(|address| address.ip().is_loopback());
        if is_local || self.settings.allow_anonymous {
            return Ok(());
        }
        self.is_exposed.store(true, Ordering::Relaxed);
        self.needs_login().then_some(()).ok_or_else(|| {
            GateError(format!(
                "anyone who can reach {listener} could read and delete every message. Turn on \
                 authentication with --admin-user NAME:PASSWORD (or WEIR_ADMIN_USER), or accept \
                 that with --allow-anonymous (or WEIR_ALLOW_ANONYMOUS=true)"
            ))
        })
    }

    fn dismiss_revoked(&self) {
        for client in self.clients.all() {
            if client.details.lock().passes.iter().any(Pass::is_revoked) {
                client.disconnect(Dismissal::Revoked);
            }
        }
    }

    /// Forgets what has run out, and asks again about connections whose passes have.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        stop.run_until_cancelled(self.keep_watch()).await;
    }

    async fn keep_watch(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = Instant::now();
            self.throttle.lock().tidy(now);
            self.remembered.lock().retain(|_, pass| !pass.has_expired());
            self.sessions.lock().retain(|_, (pass, until)| !pass.is_revoked() && now < *until);
            if self.settings.has_authorities() {
                let clients = stream::iter(self.clients.all());
                clients.for_each_concurrent(16, |client| self.review(client)).await;
            }
        }
    }

    /// While no auth server answers, a connection keeps what it has.
    async fn review(&self, client: Arc<Client>) {
        let expired: Vec<_> = {
            let details = client.details.lock();
            // An NSQ publisher renews its own, at its next publish.
            if client.protocol == Protocol::Nsq && details.consumers.is_empty() {
                return;
            }
            details.passes.iter().filter(|pass| pass.has_expired()).cloned().collect()
        };
        for old in expired {
            match self.renew(&old).await {
                Ok(new) if new.succeeds(&old) => client.hold(&new),
                Err(Denial::Unavailable) => {}
                _ => client.disconnect(Dismissal::Revoked),
            }
        }
    }
}

/// Logs an administrative action. A user's is logged at any log level.
pub fn audit(pass: &Pass, peer: crate::Peer, action: &str, outcome: &str) {
    match pass.user() {
        Some(user) => tracing::info!(target: crate::AUDIT, user, %peer, action, outcome, "audit"),
        None => tracing::info!(%peer, action, outcome, "audit"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Peer;

    #[tokio::test]
    async fn guest_is_for_loopback_only_even_when_configured() {
        for (from, allow_anonymous, admitted) in [
            ("127.0.0.2:1", false, true),
            ("[::1]:1", false, true),
            ("192.0.2.1:1", false, false),
            ("192.0.2.1:1", true, true),
        ] {
            let plain_users = ["guest", "ann"].map(|name| (name.into(), "guest".into())).into();
            let settings = GateSettings { plain_users, allow_anonymous, ..Default::default() };
            let (gate, peer) = (Gate::new(settings, None).unwrap(), Peer(from.parse().ok()));
            let login =
                |secret: &str| Login::with_secret(secret.as_bytes(), Source::new(peer, None));
            assert_eq!(gate.check_guest(peer).is_ok(), admitted);
            assert_eq!(gate.log_in(&login("guest:guest")).await.is_ok(), admitted);
            assert!(gate.log_in(&login("ann:guest")).await.is_ok());
        }
    }
}
