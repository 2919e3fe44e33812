//! The HTTP API of nodes and lookupds.

use std::time::Duration;

use anyhow::{Context, Error};
use bytes::Bytes;
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use weirmq_client::connection::fetch::{read_body, root_cause};
use weirmq_client::{Secret, TlsOptions};

/// Far more than the statistics of any real node.
const MAX_REPLY_MIB: usize = 256;

pub struct Api(reqwest::Client, Option<Secret>);

/// A topic's or a channel's.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Stats {
    #[serde(alias = "topic_name", alias = "channel_name")]
    pub name: String,
    pub channels: Option<Vec<Stats>>,
    pub paused: bool,
    pub depth: i64,
    pub backend_depth: i64,
    pub in_flight_count: i64,
    pub deferred_count: i64,
    pub requeue_count: i64,
    pub timeout_count: i64,
    pub message_count: i64,
    pub client_count: i64,
}

impl Stats {
    pub fn channels(&self) -> &[Stats] {
        self.channels.as_deref().unwrap_or_default()
    }
}

/// An answer other than 200.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    /// A code such as `TOPIC_NOT_FOUND`.
    pub message: String,
    detail: String,
    https_port: Option<u16>,
    #[serde(skip)]
    pub status: StatusCode,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.status.as_u16(), self.message.escape_debug())?;
        if !self.detail.is_empty() {
            write!(f, ": {}", self.detail.replace(char::is_control, " "))?;
        }
        match self.status {
            StatusCode::UNAUTHORIZED => {
                f.write_str("; set WEIR_AUTH_SECRET to a token or NAME:PASSWORD")
            }
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Refusal {}

impl Api {
    pub fn new(
        tls: &TlsOptions,
        secret: Option<Secret>,
        connect: Duration,
        request: Duration,
    ) -> anyhow::Result<Self> {
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.client_config()?)
            .no_proxy()
            .connect_timeout(connect)
            .timeout(request);
        Ok(Self(builder.build()?, secret))
    }

    pub async fn post(&self, node: &Url, path: &str, query: &[(&str, &str)]) -> anyhow::Result<()> {
        self.call(Method::POST, node, path, query).await.map(drop)
    }

    /// The statistics of one topic, if the node has it, or of all.
    pub async fn stats(&self, node: &Url, topic: Option<&str>) -> anyhow::Result<Vec<Stats>> {
        #[derive(Deserialize)]
        struct Reply {
            #[expect(dead_code, reason = "it tells a node's reply from any other JSON")]
            health: String,
            topics: Option<Vec<Stats>>,
        }
        let mut query =
            vec![("format", "json"), ("include_clients", "false"), ("include_mem", "false")];
        query.extend(topic.map(|topic| ("topic", topic)));
        let reply: Reply =
            serde_json::from_slice(&self.call(Method::GET, node, "stats", &query).await?)
                .with_context(|| {
                    format!("{} did not answer /stats as a node does", origin(node))
                })?;
        Ok(reply.topics.unwrap_or_default())
    }

    async fn call(
        &self,
        method: Method,
        node: &Url,
        path: &str,
        query: &[(&str, &str)],
    ) -> anyhow::Result<Bytes> {
        let mut url = node.clone();
        url.set_path(&format!("{}/{path}", node.path().trim_end_matches('/')));
        url.query_pairs_mut().extend_pairs(query);
        let mut answer = self.send(method.clone(), url.clone()).await;
        // A node that requires TLS says where to find it.
        if let Err(error) = &answer
            && let Some(Refusal { https_port: Some(port), .. }) = error.downcast_ref()
            && url.set_scheme("https").and(url.set_port(Some(*port))).is_ok()
        {
            answer = self.send(method.clone(), url.clone()).await;
        }
        answer.with_context(|| format!("{method} {}/{path}", origin(&url)))
    }

    async fn send(&self, method: Method, url: Url) -> anyhow::Result<Bytes> {
        // A URL's own name and password come first.
        let secret = self.1.iter().filter(|_| url.username().is_empty());
        let request = self.0.request(method, url.clone());
        let response =
            secret.fold(request, |request, secret| request.bearer_auth(&secret.0)).send().await;
        let response = response.map_err(|error| {
            let reached = !error.is_connect() && !error.is_timeout();
            let hint = if reached { "; is this an HTTP port, such as 4151?" } else { "" };
            Error::msg(root_cause(error) + hint)
        })?;
        let status = response.status();
        let body = read_body(response, MAX_REPLY_MIB).await.map_err(Error::msg)?;
        match status {
            StatusCode::OK => Ok(body.into()),
            status => {
                Err(Refusal { status, ..serde_json::from_slice(&body).unwrap_or_default() }.into())
            }
        }
    }
}

/// A URL as logs show it: without any password, path or query.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}
