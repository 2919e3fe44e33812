//! One PUBLISH, with whatever further requests the server's answers call for.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use super::message::{self, Response};
use super::transport::{LARGEST_DATAGRAM, Transport};
use super::{Target, digest};
use crate::fault::{Fault, shortened};
use crate::outage::{LARGE_REQUEST, Peer, too_large};
use crate::presence::update::Presentity;

/// Enough for a stale tag and a short expiry, with a challenge before each try.
const MOST_REQUESTS: u32 = 6;
/// More than the headers need.
const HEADER_ROOM: usize = 4096;

pub struct Agent {
    target: Target,
    timeout: Duration,
    peer: Arc<Peer>,
    transport: Option<Transport>,
}

pub struct Granted {
    pub tag: String,
    pub seconds: u32,
}

#[derive(Clone)]
struct Request<'a> {
    uri: String,
    presentity: &'a Presentity,
    call_id: String,
    tag: Option<&'a str>,
    expires: u32,
    body: Option<&'a str>,
    /// A whole header line.
    authorization: String,
}

impl Agent {
    pub fn new(target: Target, timeout: Duration, peer: Arc<Peer>) -> Self {
        Self { target, timeout, peer, transport: None }
    }

    /// Replaces the document that has `tag`, or adds one. With no body it renews that document,
    /// or with an `expires` of 0 removes it. `None` if the server holds nothing afterwards.
    pub async fn publish(
        &mut self,
        presentity: &Presentity,
        tag: Option<&str>,
        expires: u32,
        body: Option<&str>,
    ) -> Result<Option<Granted>, Fault> {
        if !self.target.tcp && body.unwrap_or_default().len() + HEADER_ROOM > LARGEST_DATAGRAM {
            return Err(Fault::Invalid("its document is too large for UDP".into()));
        }
        // A server may drop what it cannot parse, which would pass for an outage with no end.
        let uri = message::uri(presentity).ok_or_else(|| {
            Fault::Invalid(format!("the realm {:?} is not a host", presentity.domain))
        })?;
        let mut failures = 0;
        loop {
            let (uri, call_id, authorization) = (uri.clone(), token(), String::new());
            let request = Request { uri, presentity, call_id, tag, expires, body, authorization };
            let was_open = self.transport.is_some();
            let outcome = self.negotiate(request).await;
            // Servers close connections that are idle, which is no outage.
            if was_open && self.target.tcp && self.transport.is_none() {
                continue;
            }
            if let Some(outcome) = self.peer.judge(outcome, &mut failures).await {
                return outcome;
            }
        }
    }

    async fn negotiate(&mut self, mut request: Request<'_>) -> Result<Option<Granted>, Fault> {
        let mut answer = String::new();
        for sequence in 1..=MOST_REQUESTS {
            let response = self.send(&request, sequence).await?;
            let was_authorized = !std::mem::take(&mut request.authorization).is_empty();
            answer = format!(
                "PUBLISH was answered {} {}",
                response.status,
                shortened(&response.phrase, 100)
            );
            match (response.status, response.number("min-expires")) {
                (200..300, _) => {
                    let seconds = response.number("expires").unwrap_or(request.expires);
                    let tag = response.all("sip-etag").next().filter(|_| seconds > 0);
                    return Ok(tag.map(|tag| Granted { tag: tag.into(), seconds }));
                }
                // The document has expired, or the server has lost it.
                (412, _) if request.body.is_none() => return Ok(None),
                (412, _) if request.tag.is_some() => request.tag = None,
                (423, Some(least)) if least > request.expires => request.expires = least,
                (401 | 407, _) => {
                    let line =
                        self.authorization(&response, &request.uri).filter(|_| !was_authorized);
                    let remedy = "publish_url needs a USER:PASSWORD that it accepts by MD5 digest";
                    request.authorization =
                        line.ok_or_else(|| Fault::Outage(format!("{answer}; {remedy}")))?;
                }
                // A server answers so when it is overloaded, or cut off from its database.
                (408 | 500 | 502..=504, _) => return Err(Fault::Outage(answer)),
                _ => break,
            }
        }
        Err(Fault::Failed(format!("for {}, {answer}", request.uri)))
    }

    fn authorization(&self, response: &Response, uri: &str) -> Option<String> {
        let (asked, name) = match response.status {
            401 => ("www-authenticate", "Authorization"),
            _ => ("proxy-authenticate", "Proxy-Authorization"),
        };
        let login = self.target.login.as_ref()?;
        let answer = |challenge| digest::answer(challenge, login, "PUBLISH", uri, &token());
        Some(format!("{name}: {}\r\n", response.all(asked).find_map(answer)?))
    }

    async fn send(&mut self, request: &Request<'_>, sequence: u32) -> Result<Response, Fault> {
        let outage = |error: std::io::Error| Fault::Outage(error.to_string());
        let exchange = async {
            let mut transport = match self.transport.take() {
                Some(transport) => transport,
                None => Transport::open(&self.target).await.map_err(outage)?,
            };
            let branch = format!("z9hG4bK{}", token());
            let text = request.spell(&transport.via, &branch, sequence);
            let response = transport.exchange(text.as_bytes(), &branch).await.map_err(|error| {
                match self.target.tcp && text.len() > LARGE_REQUEST {
                    true => Fault::Failed(too_large(text.len())),
                    false => outage(error),
                }
            })?;
            self.transport = Some(transport);
            Ok(response)
        };
        let outcome = tokio::time::timeout(self.timeout, exchange).await;
        outcome.unwrap_or_else(|_| Err(Fault::Outage(format!("no answer in {:?}", self.timeout))))
    }
}

impl Request<'_> {
    fn spell(&self, via: &str, branch: &str, sequence: u32) -> String {
        let Self { uri, call_id, expires, authorization, .. } = self;
        let package = self.presentity.package;
        let mut text = format!(
            "PUBLISH {uri} SIP/2.0\r\nVia: {via};rport;branch={branch}\r\nMax-Forwards: 70\r\n\
             From: <{uri}>;tag={}\r\nTo: <{uri}>\r\nCall-ID: {call_id}\r\nCSeq: {sequence} PUBLISH\r\n\
             User-Agent: weir route\r\nEvent: {}\r\nExpires: {expires}\r\n{authorization}",
            &call_id[..12],
            package.name(),
        );
        if let Some(tag) = self.tag {
            _ = write!(text, "SIP-If-Match: {tag}\r\n");
        }
        if self.body.is_some() {
            _ = write!(text, "Content-Type: {}\r\n", package.content_type());
        }
        let body = self.body.unwrap_or_default();
        _ = write!(text, "Content-Length: {}\r\n\r\n{body}", body.len());
        text
    }
}

fn token() -> String {
    format!("{:032x}", fastrand::u128(..))
}
