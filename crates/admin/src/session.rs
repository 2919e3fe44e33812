//! How a browser logs in: it trades a password or a token for a cookie.

use hyper::body::Incoming;
use hyper::header::SET_COOKIE;
use hyper::{Method, Request};
use serde::Deserialize;
use serde_json::json;
use weirmq_access::http::{self, Answer, Caller, Refused, Response};
use weirmq_access::{Gate, Login, Need, Pass, SESSION_LIFETIME, audit};

use crate::api::problem::Problem;

pub(crate) const PATH: &str = "/api/v1/session";

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum Credentials {
    Password { user: String, password: String },
    Token { token: String },
}

fn describe(gate: &Gate, pass: &Pass) -> Response {
    http::json(&json!({
        "user": pass.user(),
        "auth": gate.needs_login(),
        "grants": pass.grants(),
        "manages_users": pass.may(Need::Users),
    }))
}

pub(crate) async fn answer(gate: &Gate, caller: Caller, request: Request<Incoming>) -> Answer {
    let (head, body) = request.into_parts();
    let methods = const { &[Method::GET, Method::POST, Method::DELETE] };
    http::route(&[(PATH, methods, ())], &head.method, &head.uri).map_err(Refused)?;
    let Caller { pass, source, .. } = caller;
    let (peer, secure) = (source.peer, if source.common_name.is_some() { "; Secure" } else { "" });
    let (mut response, secret, lifetime) = match head.method {
        Method::DELETE => {
            http::session_cookie(&head.headers).inspect(|secret| gate.end_session(secret));
            (http::json(&json!({})), String::new(), 0)
        }
        Method::POST if gate.needs_login() => {
            let body = http::read_body(body, 32 << 10, "BODY_TOO_BIG").await?;
            let wanted = r#"the body must be {"user": ..., "password": ...} or {"token": ...}"#;
            let login = match serde_json::from_slice(&body).map_err(|_| Problem::invalid(wanted))? {
                Credentials::Password { user, password } => {
                    Login { name: Some(user.into()), secret: password.into(), source }
                }
                Credentials::Token { token } => Login::with_secret(token.trim().as_bytes(), source),
            };
            let pass = gate.log_in(&login).await?;
            audit(&pass, peer, "log in", "done");
            (describe(gate, &pass), gate.start_session(pass), SESSION_LIFETIME.as_secs())
        }
        _ => return Ok(describe(gate, &pass)),
    };
    let name = http::session_cookie_name(&head.headers);
    let cookie =
        format!("{name}={secret}; Max-Age={lifetime}; Path=/; HttpOnly; SameSite=Strict{secure}");
    response.headers_mut().extend(cookie.try_into().map(|cookie| (SET_COOKIE, cookie)));
    Ok(response)
}
