//! JSON-RPC over HTTP: Kamailio's `jsonrpcs`, and OpenSIPS's `mi_http`.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, Url};
use serde_json::{Value, json};

use crate::fault::{Fault, shortened};
use crate::http::{self, NoReply};
use crate::outage::{LARGE_REQUEST, Peer, too_large};

#[derive(Clone)]
pub struct Rpc {
    client: Client,
    url: Url,
    timeout: Duration,
    pub peer: Arc<Peer>,
}

pub type Answer = Result<Value, Refusal>;

/// The server's own answer that a call failed.
pub struct Refusal {
    pub no_such_method: bool,
    pub text: String,
}

impl Rpc {
    pub fn new(client: Client, url: Url, timeout: Duration) -> Self {
        let peer = Peer::new(format!("SIP server {}", http::shown(&url)));
        Self { client, url, timeout, peer }
    }

    /// Anything but a JSON-RPC answer is an outage, unless the size of the call or its answer is
    /// to blame. Waiting would never end those.
    pub async fn call(&self, method: &str, params: &Value) -> Result<Answer, Fault> {
        let mut call = json!({"jsonrpc": "2.0", "id": 1, "method": method});
        if !params.is_null() {
            call["params"] = params.clone();
        }
        let call = call.to_string();
        let (size, request) =
            (call.len(), self.client.post(self.url.clone()).timeout(self.timeout));
        let refused = |why| {
            Ok(Err(Refusal { no_such_method: false, text: format!("{method} failed: {why}") }))
        };
        let reply =
            match http::send(request.header(CONTENT_TYPE, "application/json").body(call)).await {
                Ok(reply) if reply.status == StatusCode::PAYLOAD_TOO_LARGE => {
                    return refused(too_large(size));
                }
                Ok(reply) => reply,
                Err(NoReply::HungUp(_)) if size > LARGE_REQUEST => return refused(too_large(size)),
                Err(NoReply::Unreadable(why)) => return refused(why),
                Err(other) => return Err(Fault::Outage(other.to_string())),
            };
        let mut answer: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        if let Some(code) = answer["error"]["code"].as_i64() {
            let message = answer["error"]["message"].as_str().unwrap_or_default();
            let no_such_method = code == -32601 || message.eq_ignore_ascii_case("method not found");
            let text = format!("{method} failed: {code} {}", shortened(message, 200));
            return Ok(Err(Refusal { no_such_method, text }));
        }
        match answer.get_mut("result") {
            Some(result) if reply.status.is_success() => Ok(Ok(result.take())),
            _ => Err(Fault::Outage(format!(
                "it answered {} with no JSON-RPC result; check rpc_url",
                reply.status
            ))),
        }
    }
}
