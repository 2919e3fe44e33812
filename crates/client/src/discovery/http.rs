//! The HTTP that lookupd and etcd have in common: addresses, bounded replies, readable errors.

use std::fmt::Display;

use reqwest::{Client, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;

use crate::connection::fetch::{read_body, root_cause};
use crate::{Error, LookupOptions, Result, tls};

const MAX_REPLY_MIB: usize = 64;

#[derive(Clone)]
pub(super) struct Endpoint {
    pub client: Client,
    url: Url,
    /// For logs: the URL itself may hold a password.
    pub name: String,
}

impl Endpoint {
    pub fn new(address: &str, options: &LookupOptions) -> Result<Self> {
        let url = parse_url(address)?;
        let (host, port) = (url.host_str(), url.port_or_known_default());
        let name = format!("{}:{}", host.unwrap_or_default(), port.unwrap_or_default());
        let secure = url.scheme() == "https";
        let tls = if secure { options.tls.client_config()? } else { tls::trusting_nobody() };
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(options.connect_timeout)
            .build()
            .map_err(|e| Error::Invalid(format!("cannot set up HTTP for {name}: {e}")))?;
        Ok(Self { client, url, name })
    }

    /// The URL of `path`, under any prefix that the address has.
    pub fn url(&self, path: &str) -> Url {
        let base = self.url.path().trim_end_matches('/');
        let mut url = self.url.clone();
        // NSQ's tools take a lookupd's URL with or without its last segment.
        url.set_path(&format!("{}/{path}", base.strip_suffix("/lookup").unwrap_or(base)));
        url
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|e| self.transport(e))
    }

    pub async fn body(&self, response: Response) -> Result<Vec<u8>> {
        read_body(response, MAX_REPLY_MIB).await.map_err(|why| self.failed(why))
    }

    pub async fn json<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        let status = response.status();
        let body = self.body(response).await?;
        if !status.is_success() {
            let text = String::from_utf8_lossy(&body[..body.len().min(200)]);
            return Err(self.failed(format!("answered {status}: {:?}", text.trim())));
        }
        serde_json::from_slice(&body).map_err(|e| self.failed(format!("unexpected reply: {e}")))
    }

    pub fn transport(&self, error: reqwest::Error) -> Error {
        self.failed(root_cause(error))
    }

    pub fn failed(&self, cause: impl Display) -> Error {
        Error::Discovery { address: self.name.clone(), cause: cause.to_string() }
    }
}

pub(super) fn parse_url(address: &str) -> Result<Url> {
    let url = if address.contains("://") {
        Url::parse(address).ok()
    } else {
        // Without a scheme a missing port is a slip, and 80 would be a bad guess.
        let host = address.split('/').next().unwrap_or_default();
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        Url::parse(&format!("http://{address}")).ok().filter(|_| has_port)
    };
    url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        let shown = address.rsplit('@').next().unwrap_or_default();
        Error::Invalid(format!("{shown:?} is not an HTTP address: give host:port or a URL"))
    })
}
