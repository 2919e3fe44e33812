//! What every HTTP request goes through before it is routed: the checks of Host and Origin, the
//! login, and afterwards the audit log. A path needs a login unless it is named as open.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{
    AUTHORIZATION, COOKIE, HOST, HeaderValue, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE,
};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use tokio_util::sync::CancellationToken;

use super::{Response, json, with_status};
use crate::gate::is_token;
use crate::{Connection, Denial, Forbidden, Gate, Listener, Login, Pass, Source, Tls, audit};

#[derive(Clone)]
pub struct Door {
    gate: Arc<Gate>,
    is_loopback: bool,
    tls: Option<Tls>,
    is_open: fn(&Method, &str) -> bool,
    routine: &'static [&'static str],
}

/// Who a request is from. On an open path, the pass may allow nothing.
#[derive(Clone)]
pub struct Caller {
    pub pass: Pass,
    pub source: Source,
    /// It has come by way of another member of a replica group.
    pub is_relayed: bool,
}

pub(super) fn refusal(status: StatusCode, code: &str, detail: impl ToString) -> Response {
    with_status(status, json(&serde_json::json!({ "message": code, "detail": detail.to_string() })))
}

impl From<Forbidden> for Response {
    fn from(why: Forbidden) -> Self {
        refusal(StatusCode::FORBIDDEN, "FORBIDDEN", why)
    }
}

impl From<Denial> for Response {
    fn from(why: Denial) -> Self {
        let (status, code) = match why {
            Denial::Missing => (StatusCode::UNAUTHORIZED, "AUTH_REQUIRED"),
            Denial::Wrong(_) => (StatusCode::UNAUTHORIZED, "AUTH_FAILED"),
            Denial::NoGrants => (StatusCode::FORBIDDEN, "FORBIDDEN"),
            Denial::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "AUTH_UNAVAILABLE"),
            Denial::Throttled(_) => (StatusCode::TOO_MANY_REQUESTS, "TOO_MANY_FAILED_LOGINS"),
        };
        let mut response = refusal(status, code, &why);
        if let Denial::Throttled(wait) = why {
            response.headers_mut().insert(RETRY_AFTER, (wait.as_secs() + 1).into());
        } else if status == StatusCode::UNAUTHORIZED {
            // Not Basic, at which a browser would put up a dialog of its own.
            let challenge = HeaderValue::from_static("Bearer realm=\"weir\"");
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

fn authority(headers: &HeaderMap) -> Option<Authority> {
    headers.get(HOST)?.as_bytes().try_into().ok()
}

/// Browsers share cookies between a host's ports, so the name has the port in it.
pub fn session_cookie_name(headers: &HeaderMap) -> String {
    format!("weir_session_{}", authority(headers).and_then(|host| host.port_u16()).unwrap_or(0))
}

pub fn session_cookie(headers: &HeaderMap) -> Option<&str> {
    let (name, all) = (session_cookie_name(headers), headers.get_all(COOKIE).into_iter());
    let cookies = all.filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
    cookies.filter_map(|cookie| cookie.trim().split_once('=')).find(|c| c.0 == name).map(|c| c.1)
}

fn is_among(host: &str, names: &[String]) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(host))
}

/// A request as the audit log has it. Only the first of each parameter that Weir takes is kept,
/// so that no secret gets in, and no padding pushes a name out.
pub fn audited(method: &Method, uri: &Uri) -> String {
    const TAKEN: &str = "node namespace topic channel exchange key name id only reopen from \
        offsets offset at position limit users dry_run";
    fn cut(text: &str, most: usize) -> &str {
        &text[..text.floor_char_boundary(most)]
    }
    let mut left: Vec<_> = TAKEN.split(' ').collect();
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (key, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        if left.extract_if(.., |taken| *taken == key).count() > 0 {
            // It is easy to give a token in place of its id, and it then stays valid.
            let is_secret = key == "id" && is_token(&value);
            query.append_pair(&key, if is_secret { "TOKEN" } else { cut(&value, 255) });
        }
    }
    format!("{method} {}?{}", cut(uri.path(), 1024), query.finish()).trim_end_matches('?').into()
}

impl Door {
    /// For a listener that is off, it hardly matters.
    pub fn new(gate: &Arc<Gate>, listener: Option<&Listener>) -> Self {
        let address = listener.and_then(Listener::address);
        Self {
            gate: gate.clone(),
            is_loopback: address.is_some_and(|address| address.ip().is_loopback()),
            tls: None,
            is_open: |_, _| false,
            routine: &[],
        }
    }

    /// Given a certificate, it takes nothing but TLS.
    pub fn with_tls(self, tls: Option<Tls>) -> Self {
        Self { tls, ..self }
    }

    /// More requests that need no login, besides `/ping` and the health checks.
    pub fn open_to(self, is_open: fn(&Method, &str) -> bool) -> Self {
        Self { is_open, ..self }
    }

    /// Paths that change something and are not audited.
    pub fn with_routine(self, routine: &'static [&'static str]) -> Self {
        Self { routine, ..self }
    }

    /// Answers one connection's requests. After `stop`, the one in hand is the last.
    pub async fn serve<F: Future<Output = Response>>(
        &self,
        connection: Connection,
        stop: &CancellationToken,
        answer: impl Fn(Request<Incoming>, Caller) -> F,
    ) {
        let (Connection { mut stream, peer, is_relayed }, mut session) = (connection, None);
        if let Some(tls) = &self.tls {
            match tls.accept(stream).await {
                Ok(accepted) => (stream, session) = (accepted.0, Some(accepted.1)),
                Err(why) => {
                    return tracing::warn!("closing {peer}: the TLS handshake failed: {why}");
                }
            }
        }
        let source = Source::new(peer, session.as_ref());
        super::serve(stream, stop, |request| self.pass_on(request, &source, is_relayed, &answer))
            .await;
    }

    async fn pass_on<F: Future<Output = Response>>(
        &self,
        request: Request<Incoming>,
        source: &Source,
        is_relayed: bool,
        answer: &impl Fn(Request<Incoming>, Caller) -> F,
    ) -> Response {
        let (method, path, headers) = (request.method(), request.uri().path(), request.headers());
        if let Some(refusal) = self.screen(method, headers) {
            return refusal;
        }
        let is_open = matches!(path, "/ping" | "/health/live" | "/health/ready")
            || (self.is_open)(method, path);
        let pass = match self.gate.anonymous() {
            Some(pass) => pass,
            None if is_open => Pass::nobody(),
            None => match Box::pin(self.identify(headers, source)).await {
                Ok(pass) => pass,
                Err(denial) => return denial.into(),
            },
        };
        let caller = Caller { pass, source: source.clone(), is_relayed };
        if method.is_safe() || is_open || self.routine.contains(&path) {
            return answer(request, caller).await;
        }
        let action = audited(method, request.uri());
        let mut entry = Entry { caller, action, status: None };
        let response = answer(request, entry.caller.clone()).await;
        entry.status = Some(response.status());
        response
    }

    /// A web page can make a browser send requests here, under our name or one that it controls.
    fn screen(&self, method: &Method, headers: &HeaderMap) -> Option<Response> {
        let refuse = |code, what| {
            let detail = format!("this {what} is not the node's own; --allow-host adds one");
            Some(refusal(StatusCode::FORBIDDEN, code, detail))
        };
        if self.is_loopback
            && headers.contains_key(HOST)
            && !authority(headers).is_some_and(|host| self.is_own(host.host()))
        {
            return refuse("FOREIGN_HOST", "Host");
        }
        let origin = headers.get(ORIGIN).filter(|_| !method.is_safe())?;
        let origin = Uri::try_from(origin.as_bytes()).ok().filter(|uri| uri.scheme().is_some());
        let is_own = origin.as_ref().and_then(Uri::authority).is_some_and(|origin| {
            authority(headers).as_ref() == Some(origin)
                || is_among(origin.host(), &self.gate.settings.options.allow_host)
        });
        if is_own { None } else { refuse("FOREIGN_ORIGIN", "Origin") }
    }

    fn is_own(&self, host: &str) -> bool {
        let (host, settings) = (host.trim_matches(['[', ']', '.']), &self.gate.settings);
        let is_local = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
        host.parse().is_ok_and(is_local)
            || host.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
            || is_among(host, &settings.own_hosts)
            || is_among(host, &settings.options.allow_host)
    }

    async fn identify(&self, headers: &HeaderMap, source: &Source) -> Result<Pass, Denial> {
        match headers.get(AUTHORIZATION) {
            Some(value) => {
                self.gate.admit(&Login::from_header(value.as_bytes(), source.clone())).await
            }
            None => self.gate.resume_session(session_cookie(headers).ok_or(Denial::Missing)?).await,
        }
    }
}

/// It is written when dropped, so that hanging up before the reply hides nothing.
struct Entry {
    caller: Caller,
    action: String,
    status: Option<StatusCode>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let outcome = self.status.as_ref().map_or("unanswered", StatusCode::as_str);
        audit(&self.caller.pass, self.caller.source.peer, &self.action, outcome);
    }
}
