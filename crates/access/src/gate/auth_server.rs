//! NSQ's auth servers: asking one what a secret allows.

use std::fmt::Display;
use std::time::{Duration, Instant};

use reqwest::{StatusCode, Url};
use serde::{Deserialize, Deserializer};
use weirmq_engine::Pattern;

use super::{Denial, Login};
use crate::fetch::{self, Failure};
use crate::pass::Holder;
use crate::{Grant, Pass, Right};

#[derive(Clone)]
pub struct AuthServers {
    urls: Vec<Url>,
    http: reqwest::Client,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
enum Permission {
    Publish,
    Subscribe,
}

#[derive(Deserialize)]
struct Answer {
    ttl: u64,
    #[serde(default, deserialize_with = "nullable")]
    identity: String,
    #[serde(default, deserialize_with = "nullable")]
    identity_url: String,
    #[serde(default, deserialize_with = "nullable")]
    authorizations: Vec<Authorization>,
}

#[derive(Deserialize)]
struct Authorization {
    #[serde(default, deserialize_with = "nullable")]
    topic: String,
    #[serde(default, deserialize_with = "nullable")]
    channels: Vec<String>,
    #[serde(default, deserialize_with = "nullable")]
    permissions: Vec<Permission>,
}

/// Go writes an empty list as `null`.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(d: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(d)?.unwrap_or_default())
}

impl AuthServers {
    /// `None` if there is no address. `timeouts` are for connecting and for a whole request.
    pub fn new(
        addresses: &[String],
        timeouts: (Duration, Duration),
    ) -> Result<Option<Self>, String> {
        if addresses.is_empty() {
            return Ok(None);
        }
        let url = |address: &String| {
            let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
            let path = if rest == address { "/auth" } else { "" };
            let refusal = |why: &dyn Display| {
                format!("an --auth-http-address is not HOST:PORT or an HTTP URL: {why}")
            };
            // The parser would skip the slashes, and secrets would go to a host named by the path.
            if rest.trim().is_empty() || rest.starts_with('/') {
                return Err(refusal(&"it has no host"));
            }
            let url = Url::parse(&format!("{scheme}://{rest}{path}")).map_err(|e| refusal(&e))?;
            match url.scheme() {
                "http" | "https" => Ok(url),
                other => Err(refusal(&format_args!("its scheme is {other}"))),
            }
        };
        let urls = addresses.iter().map(url).collect::<Result<_, _>>()?;
        Ok(Some(Self { urls, http: fetch::client(timeouts, |client| client)? }))
    }

    /// Asks each server, from a random one on, until one gives a usable answer.
    pub(super) async fn ask(&self, login: &Login) -> Result<Pass, Denial> {
        let (first, mut denial) = (fastrand::usize(..self.urls.len()), Denial::Unavailable);
        for url in self.urls.iter().cycle().skip(first).take(self.urls.len()) {
            let why: Failure = match self.ask_one(url.clone(), login).await {
                Ok((StatusCode::OK, body)) => match pass(&body, login) {
                    Ok(pass) => return pass.ok_or(Denial::NoGrants),
                    Err(why) => why,
                },
                Ok((status, _)) => {
                    if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS {
                        denial = Denial::wrong();
                    }
                    format!("it answered {status}").into()
                }
                Err(why) => why,
            };
            let (server, client) = (url.origin().ascii_serialization(), login.source.peer.ip());
            tracing::warn!("auth server {server} granted {client} nothing: {:?}", why.to_string());
        }
        Err(denial)
    }

    async fn ask_one(&self, mut url: Url, login: &Login) -> Result<(StatusCode, Vec<u8>), Failure> {
        let secret: String = form_urlencoded::byte_serialize(&login.secret).collect();
        let common_name = login.source.common_name.as_deref();
        url.query_pairs_mut()
            .append_pair("common_name", common_name.unwrap_or_default())
            .append_pair("remote_ip", &login.source.peer.ip())
            .append_pair("tls", &common_name.is_some().to_string());
        url.set_query(Some(&format!("{}&secret={secret}", url.query().unwrap_or_default())));

        let (status, body) = fetch::get(&self.http, url.clone(), None).await?;
        if status == StatusCode::FORBIDDEN
            && url.scheme() == "http"
            && let Ok(refusal) = serde_json::from_slice::<serde_json::Value>(&body)
            && let Some(port) = refusal["https_port"].as_u64().and_then(|port| port.try_into().ok())
            && url.set_scheme("https").and(url.set_port(Some(port))).is_ok()
        {
            return fetch::get(&self.http, url, None).await;
        }
        Ok((status, body))
    }
}

/// `None` if the answer authorizes nothing.
fn pass(body: &[u8], login: &Login) -> Result<Option<Pass>, Failure> {
    // The parser's own message quotes the answer, which may quote the secret.
    let answer: Answer = serde_json::from_slice(body).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        format!("its answer is not a ttl with authorizations (line {line}, column {column})")
    })?;
    if answer.ttl == 0 {
        return Err("its ttl is 0".into());
    }
    let mut grants = Vec::new();
    for authorization in &answer.authorizations {
        authorization.add_to(&mut grants)?;
    }
    // The two permissions may come in separate authorizations.
    let on = |right| grants.iter().filter(move |g| g.right == right && g.channels.is_none());
    let both = on(Right::Read).filter(|read| on(Right::Write).any(|w| w.pattern == read.pattern));
    let managed: Vec<_> = both.map(|read| Grant::new(Right::Admin, read.pattern.clone())).collect();
    grants.extend(managed);

    let until = Instant::now() + Duration::from_secs(answer.ttl.min(u32::MAX.into()));
    let holder = Holder {
        identity_url: answer.identity_url,
        authorizations: answer.authorizations.len(),
        renewal: Some((until, login.clone())),
        ..Holder::new(Some(&answer.identity), grants)
    };
    Ok((holder.authorizations > 0).then(|| holder.into()))
}

impl Authorization {
    fn add_to(&self, grants: &mut Vec<Grant>) -> Result<(), String> {
        let pattern = |regex: &String| Pattern::new(&format!("re:{regex}"));
        let topic = pattern(&self.topic)?;
        let channels: Vec<_> = self.channels.iter().map(pattern).collect::<Result<_, _>>()?;
        // nsqd checks a publish as if it were to a channel with no name.
        let takes_empty = |regex: &String| regex::Regex::new(regex).is_ok_and(|r| r.is_match(""));
        if self.permissions.contains(&Permission::Publish) && self.channels.iter().any(takes_empty)
        {
            grants.push(Grant::new(Right::Write, topic.clone()));
        }
        if self.permissions.contains(&Permission::Subscribe) && !channels.is_empty() {
            let channels = Some(channels).filter(|all| !all.iter().any(Pattern::is_all));
            grants.push(Grant { channels, ..Grant::new(Right::Read, topic) });
        }
        Ok(())
    }
}
