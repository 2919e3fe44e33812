//! The nodes that a tool asks over HTTP: given by address, or found through lookupds.

use std::collections::BTreeSet;

use anyhow::anyhow;
use futures_util::future::join_all;
use reqwest::Url;
use weirmq_client::{LookupOptions, Lookupd, Secret};

use crate::api::Api;
use crate::flags::{self, HttpTimeouts, TlsFiles};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Cluster {
    /// A node's HTTP address or URL; may be repeated
    #[arg(long, visible_alias = "address", value_name = "ADDRESS")]
    #[arg(value_parser = flags::http_address, default_value = "127.0.0.1:4151")]
    nsqd_http_address: Vec<Url>,
    /// Find the nodes through this lookupd; may be repeated
    #[arg(long, visible_alias = "lookupd", value_name = "ADDRESS")]
    #[arg(value_parser = flags::http_address, conflicts_with = "nsqd_http_address")]
    pub lookupd_http_address: Vec<Url>,
    /// A token, or NAME:PASSWORD, for nodes and lookupds that need a login
    #[arg(long, value_name = "SECRET", env = "WEIR_AUTH_SECRET", hide_env_values = true)]
    pub auth_secret: Option<Secret>,
    #[command(flatten)]
    pub timeouts: HttpTimeouts,
    #[command(flatten)]
    pub tls: TlsFiles,
}

pub struct Nodes {
    pub api: Api,
    given: Vec<Url>,
    lookupds: Vec<Lookupd>,
}

impl Cluster {
    pub fn open(&self) -> anyhow::Result<Nodes> {
        let options = LookupOptions {
            connect_timeout: self.timeouts.http_client_connect_timeout,
            timeout: self.timeouts.http_client_request_timeout,
            tls: self.tls.options(),
            auth_secret: self.auth_secret.clone(),
            ..LookupOptions::default()
        };
        let lookupds = self.lookupd_http_address.iter();
        Ok(Nodes {
            api: Api::new(
                &options.tls,
                self.auth_secret.clone(),
                options.connect_timeout,
                options.timeout,
            )?,
            given: self.nsqd_http_address.clone(),
            lookupds: lookupds
                .map(|url| Lookupd::new(url.as_str(), &options))
                .collect::<Result<_, _>>()?,
        })
    }
}

impl Nodes {
    /// The channels that the lookupds know `topic` to have; `None` if none of them knows it.
    pub async fn known_channels(&self, topic: &str) -> anyhow::Result<Option<Vec<String>>> {
        let mut known = None::<Vec<_>>;
        for lookupd in &self.lookupds {
            if lookupd.topics().await?.iter().any(|name| name == topic) {
                known.get_or_insert_default().extend(lookupd.channels(topic).await?);
            }
        }
        Ok(known)
    }

    /// The nodes that may have `topic`, or all nodes, and the failures met in finding them.
    pub async fn find(&self, topic: Option<&str>) -> (BTreeSet<Url>, Vec<anyhow::Error>) {
        let (mut nodes, mut failures) = (BTreeSet::new(), Vec::new());
        if self.lookupds.is_empty() {
            nodes.extend(self.given.iter().cloned());
        }
        let ask = async |lookupd: &Lookupd| match topic {
            Some(topic) => lookupd.lookup(topic).await,
            None => lookupd.nodes().await,
        };
        for answer in join_all(self.lookupds.iter().map(ask)).await {
            for node in answer.map_err(|error| failures.push(error.into())).unwrap_or_default() {
                let address = node.http_address();
                match flags::http_address(&address) {
                    Ok(url) => _ = nodes.insert(url),
                    Err(why) => failures.push(anyhow!("a lookupd lists {address:?}: {why}")),
                }
            }
        }
        (nodes, failures)
    }
}
