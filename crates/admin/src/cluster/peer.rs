//! Requests to one node or lookupd.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use hyper::{Method, StatusCode};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use weirmq_access::Pass;
use weirmq_client::connection::fetch::{read_body, root_cause};

/// Far more than the statistics of any real node.
const MAX_REPLY_MIB: usize = 256;

#[derive(Clone)]
pub struct Peer {
    /// `host:port`, as it is shown and asked for.
    pub name: Arc<str>,
    pub(super) way: Way,
}

#[derive(Clone)]
pub(super) enum Way {
    Http(reqwest::Client, Url),
    /// The node in this process, which may well have no HTTP port.
    Inside(Arc<dyn crate::NsqNode>),
}

/// On whose behalf a request is made. The peer decides what they may do.
#[derive(Clone, Default)]
pub struct Caller {
    /// For a peer over HTTP.
    pub authorization: Option<HeaderValue>,
    /// For the node in this process.
    pub pass: Option<Pass>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub peer: Arc<str>,
    /// `None` if there was no answer, or none that made sense.
    pub status: Option<StatusCode>,
    pub why: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    message: String,
    detail: Option<String>,
    https_port: Option<u16>,
}

pub type Query<'a> = [(&'a str, &'a str)];

impl Peer {
    pub(super) fn at(client: &reqwest::Client, url: Url) -> Self {
        let (host, port) = (url.host_str(), url.port_or_known_default());
        let name = format!("{}:{}", host.unwrap_or_default(), port.unwrap_or_default());
        Self { name: name.into(), way: Way::Http(client.clone(), url) }
    }

    pub fn url(&self) -> Option<&Url> {
        if let Way::Http(_, url) = &self.way { Some(url) } else { None }
    }

    /// Another port of the same host, under the same name.
    pub(super) fn on_port(&self, scheme: &str, port: u16) -> Option<Self> {
        let Way::Http(client, url) = &self.way else { return None };
        let mut url = url.clone();
        url.set_scheme(scheme).and(url.set_port(Some(port))).ok()?;
        Some(Self { name: self.name.clone(), way: Way::Http(client.clone(), url) })
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        path: &str,
        query: &Query<'_>,
    ) -> Result<T, Failure> {
        self.ask(caller, Method::GET, path, query, Bytes::new()).await
    }

    pub async fn post(
        &self,
        caller: &Caller,
        path: &str,
        query: &Query<'_>,
        body: Bytes,
    ) -> Result<(), Failure> {
        self.expect_ok(caller, Method::POST, path, query, body).await.map(drop)
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        method: Method,
        path: &str,
        query: &Query<'_>,
        body: Bytes,
    ) -> Result<T, Failure> {
        let reply = self.expect_ok(caller, method, path, query, body).await?;
        serde_json::from_slice(&reply).map_err(|error| {
            self.failure(None, format!("its answer to {path} is not NSQ's ({error})"))
        })
    }

    async fn expect_ok(
        &self,
        caller: &Caller,
        method: Method,
        path: &str,
        query: &Query<'_>,
        body: Bytes,
    ) -> Result<Bytes, Failure> {
        let refusal = |reply: &[u8]| serde_json::from_slice::<Refusal>(reply).unwrap_or_default();
        let mut answer = self.send(caller, method.clone(), path, query, body.clone()).await?;
        // A node that requires TLS says where to find it.
        if answer.0 == StatusCode::FORBIDDEN
            && let Some(port) = refusal(&answer.1).https_port
            && let Some(secure) = self.on_port("https", port)
        {
            answer = secure.send(caller, method, path, query, body).await?;
        }
        let (status, reply) = answer;
        if status == StatusCode::OK {
            return Ok(reply);
        }
        let Refusal { message, detail, .. } = refusal(&reply);
        let why = Some(detail.unwrap_or(message)).filter(|why| !why.is_empty());
        Err(self.failure(Some(status), why.unwrap_or_else(|| status.to_string())))
    }

    /// Any answer at all is `Ok`.
    pub async fn send(
        &self,
        caller: &Caller,
        method: Method,
        path: &str,
        query: &Query<'_>,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes), Failure> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let (client, mut url) = match &self.way {
            Way::Http(client, url) => (client, url.clone()),
            Way::Inside(node) => {
                let pass = caller.pass.as_ref().ok_or_else(|| self.failure(None, "no login"))?;
                let answer = node.answer(pass, method, &format!("{path}?{query}")).await;
                return answer.map_err(|why| self.failure(None, why.to_string()));
            }
        };
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        let mut request = client.request(method, url).body(body);
        request = request.header(ACCEPT, "application/vnd.nsq; version=1.0");
        if let Some(authorization) = &caller.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let response = request.send().await.map_err(|why| self.failure(None, root_cause(why)))?;
        let status = response.status();
        let reply = read_body(response, MAX_REPLY_MIB).await;
        Ok((status, reply.map_err(|why| self.failure(None, why))?.into()))
    }

    pub(super) fn failure(&self, status: Option<StatusCode>, why: impl Into<String>) -> Failure {
        Failure { peer: self.name.clone(), status, why: why.into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.status.is_some() { "refuses" } else { "does not answer" };
        write!(f, "{} {verb}: {}", self.peer, self.why)
    }
}
