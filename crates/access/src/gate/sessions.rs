//! Browsers' logins. They are in memory only, and end with their pass.

use std::time::{Duration, Instant};

use super::{Denial, Gate, secrets};
use crate::Pass;

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MOST_SESSIONS: usize = 10_000;

impl Gate {
    /// Returns the secret that stands for `pass` from now on.
    pub fn start_session(&self, pass: Pass) -> String {
        let (secret, sessions) = (secrets::text(&secrets::random()), &mut *self.sessions.lock());
        if sessions.len() >= MOST_SESSIONS {
            let oldest = sessions.iter().min_by_key(|(_, (_, until))| until).map(|(&key, _)| key);
            oldest.and_then(|key| sessions.remove(&key));
        }
        let key = secrets::digest(&[secret.as_bytes()]);
        sessions.insert(key, (pass, Instant::now() + SESSION_LIFETIME));
        secret
    }

    pub fn end_session(&self, secret: &str) {
        self.sessions.lock().remove(&secrets::digest(&[secret.as_bytes()]));
    }

    pub(crate) async fn resume_session(&self, secret: &str) -> Result<Pass, Denial> {
        let found = self.sessions.lock().get(&secrets::digest(&[secret.as_bytes()])).cloned();
        let live = found.filter(|(pass, until)| !pass.is_revoked() && Instant::now() < *until);
        let renewed = self.renew(&live.ok_or(Denial::Missing)?.0).await;
        if matches!(renewed, Err(Denial::Wrong(_) | Denial::NoGrants)) {
            self.end_session(secret);
        }
        renewed
    }
}
