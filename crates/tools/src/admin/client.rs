//! The admin port's API, and what commands print of its replies.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Error, anyhow};
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;
use weirmq_client::Secret;
use weirmq_client::connection::fetch::{read_body, root_cause};

use crate::api::origin;
use crate::flags::{self, TlsFiles};
use crate::process::print_line;
use crate::terminal::one_line;

pub const LOCAL_ADMIN: &str = "127.0.0.1:4171";
const MAX_REPLY_MIB: usize = 1024;

#[derive(Debug, clap::Args)]
pub struct Admin {
    /// Print the node's reply as JSON
    #[arg(long)]
    pub json: bool,
    /// The node's admin port, as an address or a URL
    #[arg(long, visible_alias = "address", value_name = "ADDRESS", help_heading = "Connection")]
    #[arg(env = "WEIR_ADMIN_ADDRESS", hide_env_values = true)]
    #[arg(default_value = LOCAL_ADMIN, value_parser = flags::http_address)]
    admin_address: Url,
    /// A token, or NAME:PASSWORD, for a node that asks who you are
    #[arg(long, value_name = "SECRET", help_heading = "Connection")]
    #[arg(env = "WEIR_AUTH_SECRET", hide_env_values = true)]
    auth_secret: Option<Secret>,
    /// How long to wait for a connection, and for a reply that changes nothing
    #[arg(long, value_name = "DURATION", default_value = "10s", help_heading = "Connection")]
    #[arg(value_parser = flags::positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    tls: TlsFiles,
}

impl Admin {
    pub fn open(&self) -> anyhow::Result<Client> {
        Client::new(&self.admin_address, self.auth_secret.clone(), &self.tls, self.timeout)
    }

    /// Prints a reply as JSON if that was asked for, or else what `text` makes of it, if anything.
    pub fn print(&self, reply: &Value, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = if self.json { reply.to_string() } else { text() };
        if text.is_empty() { Ok(()) } else { print_line(text).map(drop) }
    }
}

#[derive(Clone, Default)]
pub struct Query(Vec<(&'static str, String)>);

impl Query {
    pub fn and(mut self, name: &'static str, value: impl Display) -> Self {
        self.0.push((name, value.to_string()));
        self
    }

    pub fn with(self, name: &'static str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |query, value| query.and(name, value))
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    node: Url,
    only_tls: bool,
    secret: Option<Secret>,
    timeout: Duration,
}

impl Client {
    pub fn new(
        node: &Url,
        secret: Option<Secret>,
        tls: &TlsFiles,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.options().client_config()?)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(timeout);
        let http = builder.build()?;
        Ok(Self { http, node: node.clone(), only_tls: tls.any(), secret, timeout }.at(node))
    }

    /// Another node, with the same credentials unless its URL has its own.
    pub fn at(&self, node: &Url) -> Self {
        let mut node = node.clone();
        if self.only_tls {
            _ = node.set_scheme("https");
        }
        Self { node, ..self.clone() }
    }

    pub fn origin(&self) -> String {
        origin(&self.node)
    }

    pub async fn get(&self, path: &str, query: &Query) -> anyhow::Result<Value> {
        self.call(Method::GET, path, query, Vec::new()).await
    }

    pub async fn post(&self, path: &str, query: &Query) -> anyhow::Result<Value> {
        self.call(Method::POST, path, query, Vec::new()).await
    }

    pub async fn delete(&self, path: &str, query: &Query) -> anyhow::Result<Value> {
        self.call(Method::DELETE, path, query, Vec::new()).await
    }

    /// `path` follows `/api/v1/`. A change is waited for as long as it takes.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        query: &Query,
        body: impl Into<Vec<u8>>,
    ) -> anyhow::Result<Value> {
        self.object(&self.exchange(method, path, query, body.into()).await?)
    }

    /// A reply that is not JSON.
    pub async fn download(&self, path: &str, query: &Query) -> anyhow::Result<Vec<u8>> {
        self.exchange(Method::GET, path, query, Vec::new()).await
    }

    fn not_admin(&self) -> String {
        format!("{} does not answer as Weir's admin port (4171) does", self.origin())
    }

    fn object(&self, body: &[u8]) -> anyhow::Result<Value> {
        serde_json::from_slice(body).ok().filter(Value::is_object).with_context(|| self.not_admin())
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        query: &Query,
        body: Vec<u8>,
    ) -> anyhow::Result<Vec<u8>> {
        let mut url = self.node.clone();
        url.set_path(&format!("{}/api/v1/{path}", self.node.path().trim_end_matches('/')));
        url.query_pairs_mut().extend_pairs(&query.0);
        let mut request = self.http.request(method.clone(), url).body(body);
        if method == Method::GET {
            request = request.timeout(self.timeout);
        }
        if let Some(Secret(secret)) =
            self.secret.as_ref().filter(|_| self.node.username().is_empty())
        {
            request = request.bearer_auth(secret);
        }
        let response = request.send().await.map_err(|error| {
            let reached = !error.is_connect() && !error.is_timeout() && !error.is_builder();
            let what =
                if reached { self.not_admin() } else { format!("cannot reach {}", self.origin()) };
            Error::msg(root_cause(error)).context(what)
        })?;
        let status = response.status();
        let body = read_body(response, MAX_REPLY_MIB).await.map_err(Error::msg)?;
        if status.is_success() {
            return Ok(body);
        }
        let reply = self.object(&body)?;
        let why = reply["detail"]
            .as_str()
            .or(reply["message"].as_str())
            .map(one_line)
            .unwrap_or_default();
        Err(match status {
            StatusCode::UNAUTHORIZED => {
                anyhow!("{why}; set WEIR_AUTH_SECRET to a token or NAME:PASSWORD")
            }
            StatusCode::NOT_FOUND if reply["detail"].is_null() => Error::msg(self.not_admin()),
            _ => Error::msg(why),
        })
    }
}

/// The elements of an array, or none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
