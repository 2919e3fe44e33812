//! HTTP requests, for scripts and for the SIP server's RPC.

use std::fmt;

use anyhow::Context;
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use weirmq_client::TlsOptions;
use weirmq_client::connection::fetch::{read_body, root_cause};

const LARGEST_REPLY_MIB: usize = 4;

#[derive(Default)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub enum NoReply {
    /// The server took no connection, or did not answer in time.
    Silent(String),
    HungUp(String),
    /// It began to answer.
    Unreadable(String),
}

impl fmt::Display for NoReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Silent(why) | Self::HungUp(why) | Self::Unreadable(why)) = self;
        f.write_str(why)
    }
}

/// It goes where it is told and nowhere else: through no proxy, and after no redirect.
pub fn client() -> anyhow::Result<Client> {
    Client::builder()
        .tls_backend_preconfigured(TlsOptions::default().client_config()?)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .context("cannot set up HTTP")
}

pub fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Without the login and the query, where secrets are kept.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub async fn send(request: RequestBuilder) -> Result<Reply, NoReply> {
    let mut response =
        request.send().await.map_err(|error| match error.is_connect() || error.is_timeout() {
            true => NoReply::Silent(root_cause(error)),
            false => NoReply::HungUp(root_cause(error)),
        })?;
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    let body = read_body(response, LARGEST_REPLY_MIB).await.map_err(NoReply::Unreadable)?;
    Ok(Reply { status, headers, body })
}
