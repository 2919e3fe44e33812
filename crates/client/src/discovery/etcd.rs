//! Addresses kept under a key prefix in etcd, read through its v3 JSON gateway.
//!
//! A watch serves only as a bell: whenever it rings, the whole prefix is read again. So there are
//! no revisions to track, and no compaction or missed event can leave the list wrong.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::http::Endpoint;
use crate::error::require;
use crate::retry::Outage;
use crate::{LookupOptions, Result, Secret};

/// A key prefix in etcd. The value of each key under it is one address.
#[derive(Clone, Debug)]
pub struct Etcd {
    /// Members of the cluster, as `host:port` or URLs, tried in turn.
    pub endpoints: Vec<String>,
    pub prefix: String,
    /// A user and password, for a cluster with authentication on.
    pub credentials: Option<(String, Secret)>,
}

impl Etcd {
    pub fn new(
        endpoints: impl IntoIterator<Item: Into<String>>,
        prefix: impl Into<String>,
    ) -> Self {
        let endpoints = endpoints.into_iter().map(Into::into).collect();
        Self { endpoints, prefix: prefix.into(), credentials: None }
    }
}

pub(super) struct Follower {
    members: Vec<Endpoint>,
    credentials: Option<(String, Secret)>,
    /// The request that names the prefix's keys.
    range: Value,
    timeout: Duration,
    poll_interval: Duration,
}

#[derive(Deserialize)]
struct Range {
    #[serde(default)]
    kvs: Vec<Pair>,
    /// Tells etcd's answer from some other server's JSON.
    #[serde(rename = "header")]
    _header: serde::de::IgnoredAny,
}

#[derive(Deserialize)]
struct Pair {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
struct Login {
    token: String,
}

impl Follower {
    pub fn new(etcd: &Etcd, options: &LookupOptions) -> Result<Self> {
        require(!etcd.endpoints.is_empty(), "give at least one etcd endpoint")?;
        require(!etcd.prefix.is_empty(), "give an etcd key prefix, such as /nsqd/")?;
        let members = etcd.endpoints.iter().map(|address| Endpoint::new(address, options));
        // UTF-8 has no byte 0xff, so the last one can always be raised.
        let mut end = etcd.prefix.clone().into_bytes();
        end.last_mut().into_iter().for_each(|byte| *byte += 1);
        Ok(Self {
            members: members.collect::<Result<_>>()?,
            credentials: etcd.credentials.clone(),
            range: json!({"key": BASE64.encode(&etcd.prefix), "range_end": BASE64.encode(end)}),
            timeout: options.timeout,
            poll_interval: options.poll_interval,
        })
    }

    /// Reports the keys and values at every change, and an error when every member has failed.
    pub async fn run(self, mut report: impl FnMut(Result<Vec<(String, String)>>)) {
        let mut outages: Vec<_> = self.members.iter().map(|_| Outage::default()).collect();
        loop {
            let mut last = None;
            for (member, outage) in self.members.iter().zip(&mut outages) {
                let Err(error) = self.follow(member, outage, &mut report).await;
                last = Some((outage.failed("etcd", &error), error));
            }
            let Some((pause, error)) = last else { return };
            report(Err(error));
            sleep(pause).await;
        }
    }

    async fn follow(
        &self,
        member: &Endpoint,
        outage: &mut Outage,
        report: &mut impl FnMut(Result<Vec<(String, String)>>),
    ) -> Result<Infallible> {
        let token = self.log_in(member).await?;
        let post = |path, body: &Value| {
            let request = member.client.post(member.url(path)).body(body.to_string());
            token.iter().fold(request, |request, token| request.header("Authorization", token))
        };
        let watch = member.send(post("v3/watch", &json!({"create_request": self.range})));
        let mut watch =
            timeout(self.timeout, watch).await.map_err(|_| member.failed("timed out"))??;
        for round in 0u64.. {
            report(Ok(self.read(member, post("v3/kv/range", &self.range)).await?));
            // The first ring only confirms the watch. Past it, the member has proved healthy.
            if round == 2 {
                outage.ended("etcd", &member.name);
            }
            // Reading now and then without a ring finds a member that has silently gone.
            if let Ok(ring) = timeout(self.poll_interval, watch.chunk()).await
                && ring.map_err(|e| member.transport(e))?.is_none()
            {
                break;
            }
        }
        Err(member.failed("the watch ended"))
    }

    async fn log_in(&self, member: &Endpoint) -> Result<Option<String>> {
        let Some((name, Secret(password))) = &self.credentials else { return Ok(None) };
        let request = member.client.post(member.url("v3/auth/authenticate")).timeout(self.timeout);
        let request = request.body(json!({"name": name, "password": password}).to_string());
        Ok(Some(member.json::<Login>(member.send(request).await?).await?.token))
    }

    async fn read(
        &self,
        member: &Endpoint,
        request: RequestBuilder,
    ) -> Result<Vec<(String, String)>> {
        let range: Range = member.json(member.send(request.timeout(self.timeout)).await?).await?;
        let text = |encoded: &str| {
            let bytes = BASE64.decode(encoded).map_err(|e| member.failed(e))?;
            Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
        };
        range.kvs.iter().map(|pair| Ok((text(&pair.key)?, text(&pair.value)?))).collect()
    }
}
