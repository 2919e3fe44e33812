//! A client for nsqlookupd's HTTP API.

use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;

use super::http::Endpoint;
use crate::{LookupOptions, Result, Secret};

/// One lookupd. Cheap to clone.
#[derive(Clone)]
pub struct Lookupd {
    endpoint: Endpoint,
    timeout: Duration,
    secret: Option<Secret>,
}

/// A node, as it announced itself to a lookupd.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Node {
    pub broadcast_address: String,
    pub tcp_port: i32,
    #[serde(default)]
    pub http_port: i32,
    #[serde(default)]
    pub hostname: String,
    #[serde(default)]
    pub version: String,
}

impl Node {
    pub fn tcp_address(&self) -> String {
        self.address(self.tcp_port)
    }

    pub fn http_address(&self) -> String {
        self.address(self.http_port)
    }

    fn address(&self, port: i32) -> String {
        match &self.broadcast_address {
            host if host.contains(':') && !host.starts_with('[') => format!("[{host}]:{port}"),
            host => format!("{host}:{port}"),
        }
    }
}

#[derive(Deserialize)]
struct Reply {
    producers: Option<Vec<Node>>,
    topics: Option<Vec<String>>,
    channels: Option<Vec<String>>,
}

impl Lookupd {
    /// `address` is `host:port` or a URL. Nothing is sent yet.
    pub fn new(address: &str, options: &LookupOptions) -> Result<Self> {
        let secret = options.auth_secret.clone().filter(|_| !options.skip_authorization);
        Ok(Self { endpoint: Endpoint::new(address, options)?, timeout: options.timeout, secret })
    }

    /// `host:port`, for logs.
    pub fn name(&self) -> &str {
        &self.endpoint.name
    }

    /// The nodes that have `topic`; none if the topic is unknown.
    pub async fn lookup(&self, topic: &str) -> Result<Vec<Node>> {
        self.get("lookup", Some(topic), |reply| reply.producers).await
    }

    /// Every node.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.get("nodes", None, |reply| reply.producers).await
    }

    pub async fn topics(&self) -> Result<Vec<String>> {
        self.get("topics", None, |reply| reply.topics).await
    }

    pub async fn channels(&self, topic: &str) -> Result<Vec<String>> {
        self.get("channels", Some(topic), |reply| reply.channels).await
    }

    async fn get<T>(
        &self,
        path: &str,
        topic: Option<&str>,
        field: fn(Reply) -> Option<Vec<T>>,
    ) -> Result<Vec<T>> {
        let endpoint = &self.endpoint;
        let mut url = endpoint.url(path);
        if let Some(topic) = topic {
            url.query_pairs_mut().append_pair("topic", topic);
        }
        let mut request = endpoint.client.get(url).timeout(self.timeout);
        request = request.header("Accept", "application/vnd.nsq; version=1.0");
        if let Some(Secret(secret)) = &self.secret {
            request = request.bearer_auth(secret);
        }
        let response = endpoint.send(request).await?;
        let wrong_server =
            || endpoint.failed(format!("has no /{path}; is it a lookupd's HTTP port?"));
        if response.status() == StatusCode::NOT_FOUND {
            let body = endpoint.body(response).await?;
            let unknown_topic = String::from_utf8_lossy(&body).contains("TOPIC_NOT_FOUND");
            return if unknown_topic { Ok(Vec::new()) } else { Err(wrong_server()) };
        }
        field(endpoint.json(response).await?).ok_or_else(wrong_server)
    }
}
