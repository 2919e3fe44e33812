//! AUTH: asking an auth server what a secret allows.

use std::fmt::Display;
use std::time::{Duration, Instant};

use regex::Regex;
use reqwest::{StatusCode, Url};
use serde::{Deserialize, Deserializer};
use weirmq_wire::nsq::AuthReply;

use crate::Options;
use crate::fetch::{self, Failure};

pub(crate) struct AuthServers {
    urls: Vec<Url>,
    http: reqwest::Client,
}

/// What the auth server is told of a client.
pub(crate) struct Applicant {
    pub secret: Vec<u8>,
    pub remote_ip: String,
    pub tls: bool,
    pub common_name: String,
}

/// What a secret allows, until it has to be asked again.
pub(crate) struct Grants {
    pub reply: AuthReply,
    grants: Vec<Grant>,
    fetched: Instant,
    ttl: Duration,
}

struct Grant {
    topic: Regex,
    channels: Vec<Regex>,
    permissions: Vec<Permission>,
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
    /// `None` if none is configured.
    pub fn new(options: &Options) -> Result<Option<Self>, String> {
        if options.auth_http_addresses.is_empty() {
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
        let urls = options.auth_http_addresses.iter().map(url).collect::<Result<_, _>>()?;
        Ok(Some(Self { urls, http: fetch::client(options, |client| client)? }))
    }

    /// Asks each server, from a random one on, until one gives a usable answer.
    pub async fn ask(&self, applicant: &Applicant) -> Option<Grants> {
        let first = fastrand::usize(..self.urls.len());
        for url in self.urls.iter().cycle().skip(first).take(self.urls.len()) {
            match self.ask_one(url.clone(), applicant).await {
                Ok(grants) => return Some(grants),
                Err(why) => {
                    let (server, client) =
                        (url.origin().ascii_serialization(), &applicant.remote_ip);
                    tracing::warn!(
                        "auth server {server} granted {client} nothing: {:?}",
                        why.to_string()
                    );
                }
            }
        }
        None
    }

    async fn ask_one(&self, mut url: Url, applicant: &Applicant) -> Result<Grants, Failure> {
        let secret: String = form_urlencoded::byte_serialize(&applicant.secret).collect();
        url.query_pairs_mut()
            .append_pair("common_name", &applicant.common_name)
            .append_pair("remote_ip", &applicant.remote_ip)
            .append_pair("tls", &applicant.tls.to_string());
        url.set_query(Some(&format!("{}&secret={secret}", url.query().unwrap_or_default())));

        let (mut status, mut body) = fetch::get(&self.http, url.clone()).await?;
        if status == StatusCode::FORBIDDEN
            && url.scheme() == "http"
            && let Ok(refusal) = serde_json::from_slice::<serde_json::Value>(&body)
            && let Some(port) = refusal["https_port"].as_u64().and_then(|port| port.try_into().ok())
            && url.set_scheme("https").and(url.set_port(Some(port))).is_ok()
        {
            (status, body) = fetch::get(&self.http, url).await?;
        }
        if status != StatusCode::OK {
            return Err(format!("it answered {status}").into());
        }
        // The parser's own message quotes the answer, which may quote the secret.
        Grants::new(serde_json::from_slice(&body).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            format!("its answer is not a ttl with authorizations (line {line}, column {column})")
        })?)
    }
}

impl Grants {
    fn new(answer: Answer) -> Result<Self, Failure> {
        if answer.ttl == 0 {
            return Err("its ttl is 0".into());
        }
        let regex = |pattern: &String| Regex::new(pattern);
        let grant = |given: Authorization| {
            let channels = given.channels.iter().map(regex).collect::<Result<_, _>>()?;
            Ok(Grant { topic: regex(&given.topic)?, channels, permissions: given.permissions })
        };
        let grants: Vec<_> =
            answer.authorizations.into_iter().map(grant).collect::<Result<_, Failure>>()?;
        let (identity, identity_url) = (answer.identity, answer.identity_url);
        let reply = AuthReply { identity, identity_url, permission_count: grants.len() };
        Ok(Self { reply, grants, fetched: Instant::now(), ttl: Duration::from_secs(answer.ttl) })
    }

    pub fn have_expired(&self) -> bool {
        self.fetched.elapsed() >= self.ttl
    }

    /// Publishing is checked with an empty `channel`, which a grant must match too.
    pub fn allow(&self, topic: &str, channel: &str) -> bool {
        let permission =
            if channel.is_empty() { Permission::Publish } else { Permission::Subscribe };
        self.grants.iter().any(|grant| {
            grant.permissions.contains(&permission)
                && grant.topic.is_match(topic)
                && grant.channels.iter().any(|pattern| pattern.is_match(channel))
        })
    }
}
