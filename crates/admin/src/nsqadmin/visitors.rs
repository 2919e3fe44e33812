//! Logins at `weir admin`, which has no users of its own. It passes a visitor's credentials on, and
//! the nodes judge them. Its own secret only takes samples, so it never lets a visitor do, or see,
//! what the nodes would not.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::header::{AUTHORIZATION, HeaderValue, SET_COOKIE};
use hyper::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use serde_json::json;
use weirmq_access::SESSION_LIFETIME;
use weirmq_access::http::{self, Response, session_cookie, session_cookie_name};

use super::{Admin, Visit};
use crate::api::problem::{Problem, Result};
use crate::cluster::{Caller, Round, Scope, Unanswered};
use crate::session::Credentials;
use crate::watch::Viewer;

/// For how long the nodes' word on what somebody may see is taken.
const SIGHT_LIFE: Duration = Duration::from_secs(10);
const MOST_KEPT: usize = 1024;

type Topics = Arc<HashSet<Arc<str>>>;

#[derive(Default)]
pub struct Visitors {
    /// Credentials, by cookie.
    sessions: Expiring<String, HeaderValue>,
    sights: Expiring<HeaderValue, Topics>,
}

struct Expiring<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: std::hash::Hash + Eq, V: Clone> Expiring<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.0
            .lock()
            .get(key)
            .filter(|(end, _)| *end > Instant::now())
            .map(|(_, value)| value.clone())
    }

    /// When it is full, whatever would end first goes.
    fn insert(&self, key: K, value: V, life: Duration) {
        let (mut all, now) = (self.0.lock(), Instant::now());
        let first = all.values().map(|(end, _)| *end).min().filter(|_| all.len() >= MOST_KEPT);
        all.retain(|_, (end, _)| *end > first.unwrap_or(now).max(now));
        all.insert(key, (now + life, value));
    }
}

fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub fn bearer(secret: &str) -> Option<HeaderValue> {
    sensitive(format!("Bearer {secret}"))
}

fn basic_user(caller: &Caller) -> Option<String> {
    let encoded = caller.authorization.as_ref()?.as_bytes().strip_prefix(b"Basic ")?;
    let both = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    both.split_once(':').map(|(user, _)| user.into())
}

impl Visitors {
    pub fn caller(&self, headers: &HeaderMap) -> Caller {
        let session = || self.sessions.get(&session_cookie(headers)?.into());
        Caller {
            authorization: session().or_else(|| headers.get(AUTHORIZATION).cloned()),
            pass: None,
        }
    }
}

impl Admin {
    /// Who the visitor says they are. A token has no name here, but has in the nodes' logs.
    pub(super) fn user(&self, visit: &Visit) -> Option<String> {
        basic_user(&visit.caller).or(self.proxy_user(visit).map(Into::into))
    }

    pub(super) async fn viewer(&self, visit: &Visit) -> Result<Viewer> {
        let topics = match self.options.auth_secret {
            Some(_) => Some(self.sight(&visit.caller).await?),
            None => None,
        };
        Ok(Viewer::Visitor { is_admin: self.is_admin(visit), topics })
    }

    /// The topics that the nodes show to these credentials, unless any of them refuses.
    async fn sight(&self, caller: &Caller) -> Result<Topics> {
        let refusal = |why| Problem::new(StatusCode::UNAUTHORIZED, "AUTH_REQUIRED", why);
        let credentials = caller.authorization.as_ref().ok_or_else(|| refusal("log in first"))?;
        if let Some(topics) = self.visitors.sights.get(credentials) {
            return Ok(topics);
        }
        let mut round = Round::new(caller);
        let stats = self.cluster.stats(&mut round, Scope::default()).await;
        let refusals = [StatusCode::UNAUTHORIZED, StatusCode::TOO_MANY_REQUESTS].map(Some);
        if let Some(failure) = round.failures.iter().find(|f| refusals.contains(&f.status)) {
            return Err(Unanswered(failure.clone()).into());
        }
        let topics = stats?.into_iter().flat_map(|node| node.topics).map(|topic| topic.topic_name);
        let topics = Topics::new(topics.collect());
        self.visitors.sights.insert(credentials.clone(), topics.clone(), SIGHT_LIFE);
        Ok(topics)
    }

    /// After a change, which may have made a topic.
    pub(super) fn forget_sight(&self, caller: &Caller) {
        caller.authorization.iter().for_each(|key| _ = self.visitors.sights.0.lock().remove(key));
    }

    pub(super) async fn session(&self, visit: &Visit, body: &[u8]) -> Result<Response> {
        let (headers, sessions) = (&visit.head.headers, &self.visitors.sessions);
        let (mut caller, mut cookie) = (visit.caller.clone(), None);
        match visit.head.method {
            Method::POST => {
                caller.authorization = match serde_json::from_slice(body) {
                    Ok(Credentials::Token { token }) => bearer(token.trim()),
                    Ok(Credentials::Password { user, password }) => sensitive(format!(
                        "Basic {}",
                        BASE64_STANDARD.encode(format!("{user}:{password}"))
                    )),
                    Err(_) => {
                        return Err(Problem::invalid("give a user and a password, or a token"));
                    }
                };
                self.sight(&caller).await?;
                let id = uuid::Uuid::new_v4().simple().to_string();
                caller
                    .authorization
                    .iter()
                    .for_each(|c| sessions.insert(id.clone(), c.clone(), SESSION_LIFETIME));
                cookie = Some((id, SESSION_LIFETIME));
            }
            Method::DELETE => {
                session_cookie(headers).inspect(|id| _ = sessions.0.lock().remove(*id));
                (caller, cookie) = (Caller::default(), Some((String::new(), Duration::ZERO)));
            }
            _ => _ = self.viewer(visit).await?,
        }
        let user = basic_user(&caller).or(self.proxy_user(visit).map(Into::into));
        let mut response =
            http::json(&json!({ "user": user, "auth": self.options.auth_secret.is_some() }));
        let cookie = cookie.and_then(|(id, life)| {
            let (name, base, life) =
                (session_cookie_name(headers), &self.options.base_path, life.as_secs());
            sensitive(format!(
                "{name}={id}; Path={base}/; Max-Age={life}; HttpOnly; SameSite=Strict"
            ))
        });
        response.headers_mut().extend(cookie.map(|value| (SET_COOKIE, value)));
        Ok(response)
    }
}
