//! `/config/KEY`: any key of the config file can be read, and two can be changed.

use clap::ValueEnum;
use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use reqwest::Url;
use serde_json::{Value, json};

use crate::node::Node;
use crate::{LogLevel, Options};
use weirmq_access::http::{self as api, ApiError, Response};

const LOOKUPDS: &str = "nsqlookupd_tcp_addresses";

fn key(head: &Parts) -> &str {
    head.uri.path().trim_start_matches("/config/")
}

/// Whoever names a lookupd is sent the node's secret for lookupds.
pub(super) fn redirects_secret(node: &Node, head: &Parts) -> bool {
    key(head) == LOOKUPDS && node.options.lookupd_secret.as_ref().is_some_and(|s| !s.is_empty())
}

pub(super) async fn answer(
    node: &Node,
    head: &Parts,
    body: Incoming,
) -> Result<Response, ApiError> {
    let key = key(head);
    if head.method == Method::PUT {
        let value = api::read_body(body, node.options.max_msg_size, "INVALID_VALUE").await?;
        if value.is_empty() {
            return Err(ApiError::too_large("INVALID_VALUE"));
        }
        set(node, key, &String::from_utf8_lossy(&value))?;
    }
    let options = json!(Options {
        log_level: *node.log_level.borrow(),
        nsqlookupd_tcp_addresses: node.lookupds.borrow().clone(),
        auth_http_addresses: node
            .options
            .auth_http_addresses
            .iter()
            .map(|a| without_secrets(a))
            .collect(),
        ..node.options.clone()
    });
    match options.get(key).or(node.other_keys.get(key)) {
        Some(Value::String(text)) => Ok(api::text(text.clone())),
        Some(value) => Ok(api::json(value)),
        None => Err(ApiError::bad_request("INVALID_OPTION")),
    }
}

fn set(node: &Node, key: &str, value: &str) -> Result<(), ApiError> {
    let set = match key {
        "log_level" => {
            LogLevel::from_str(value.trim(), true).ok().map(|l| _ = node.log_level.send_replace(l))
        }
        LOOKUPDS => {
            let addresses = serde_json::from_str::<Option<_>>(value).ok();
            addresses.map(|addresses| _ = node.lookupds.send_replace(addresses.unwrap_or_default()))
        }
        _ => return Err(ApiError::bad_request("INVALID_OPTION")),
    };
    set.ok_or(ApiError::bad_request("INVALID_VALUE"))
}

/// A URL may carry a password or a token.
fn without_secrets(address: &str) -> String {
    match Url::parse(address) {
        Ok(url) if url.has_host() => {
            format!("{}{}", url.origin().ascii_serialization(), url.path())
        }
        _ => address.rsplit('@').next().unwrap_or_default().into(),
    }
}
