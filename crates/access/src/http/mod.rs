//! What every HTTP port shares, in NSQ's conventions: routing, queries, replies and errors.

mod door;

use std::borrow::Cow;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
pub use door::{Caller, Door, audited, session_cookie, session_cookie_name};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderName, HeaderValue, LOCATION};
use hyper::server::conn::http1;
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use weirmq_wire::Stream;
use weirmq_wire::nsq::is_valid_name;

pub type Response = hyper::Response<Full<Bytes>>;

/// Longer than clients keep idle connections, so that they are the ones to close.
const IDLE_LIMIT: Duration = Duration::from_secs(300);
const MAX_HEAD: usize = 256 << 10;

/// A status, and the code for `{"message": ...}`.
#[derive(Debug)]
pub struct ApiError(pub StatusCode, pub Cow<'static, str>);

impl ApiError {
    pub fn bad_request(code: impl Into<Cow<'static, str>>) -> Self {
        Self(StatusCode::BAD_REQUEST, code.into())
    }

    pub fn not_found(code: &'static str) -> Self {
        Self(StatusCode::NOT_FOUND, code.into())
    }

    pub fn too_large(code: &'static str) -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, code.into())
    }
}

/// What is left to answer, if not a success.
pub struct Refused(pub Box<Response>);

impl<T: Into<Response>> From<T> for Refused {
    fn from(refusal: T) -> Self {
        Self(Box::new(refusal.into()))
    }
}

pub type Answer = Result<Response, Refused>;

/// A health check's reply.
pub fn health(health: Result<(), String>, when_failing: StatusCode) -> Response {
    health.map_or_else(
        |why| with_status(when_failing, plain(format!("NOK - {why}"))),
        |()| plain("OK"),
    )
}

impl From<ApiError> for Response {
    fn from(ApiError(status, code): ApiError) -> Self {
        with_status(status, json(&json!({ "message": code })))
    }
}

pub fn with_status(status: StatusCode, mut response: Response) -> Response {
    *response.status_mut() = status;
    response
}

/// Without NSQ's own header, as `/ping` answers.
pub fn plain(body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// go-nsq looks for an old wrapper around any reply that lacks this header.
pub fn text(body: impl Into<Bytes>) -> Response {
    const NAME: HeaderName = HeaderName::from_static("x-nsq-content-type");
    let mut response = plain(body);
    response.headers_mut().insert(NAME, HeaderValue::from_static("nsq; version=1.0"));
    response
}

pub fn json(value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => json_bytes(body),
        Err(error) => with_status(StatusCode::INTERNAL_SERVER_ERROR, plain(error.to_string())),
    }
}

pub fn json_bytes(body: impl Into<Bytes>) -> Response {
    let mut response = text(body);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
    response
}

/// A path, the methods that it takes, and what handles it. A `*` stands for one segment.
pub type Route<H> = (&'static str, &'static [Method], H);

pub const GET: &[Method] = &[Method::GET];
pub const POST: &[Method] = &[Method::POST];
pub const PUT: &[Method] = &[Method::PUT];
pub const DELETE: &[Method] = &[Method::DELETE];

fn fits(pattern: &str, path: &str) -> bool {
    if !pattern.contains('*') {
        return pattern == path;
    }
    let mut segments = path.split('/');
    let fits = |part| segments.next().is_some_and(|s| s == part || (part == "*" && !s.is_empty()));
    pattern.split('/').all(fits) && segments.next().is_none()
}

/// Finds the handler, or else gives the response: a redirect for a near miss, or an error.
pub fn route<H: Copy>(routes: &[Route<H>], method: &Method, uri: &Uri) -> Result<H, Box<Response>> {
    let find = |path: &str| {
        routes.iter().find(|(pattern, methods, _)| fits(pattern, path) && methods.contains(method))
    };
    if let Some((.., handler)) = find(uri.path()) {
        return Ok(*handler);
    }
    let others = routes.iter().filter(|(pattern, ..)| fits(pattern, uri.path()));
    let methods: Vec<_> = others.flat_map(|(_, methods, _)| *methods).collect();
    let (mut response, name, value) = if !methods.is_empty() {
        let response = match *method {
            Method::OPTIONS => plain(""),
            _ => ApiError(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED".into()).into(),
        };
        let allowed: Vec<_> = methods.into_iter().map(Method::as_str).chain(["OPTIONS"]).collect();
        (response, ALLOW, allowed.join(", "))
    } else {
        let segments = uri.path().split('/').filter(|segment| !segment.is_empty());
        let tidy =
            segments.flat_map(|segment| ["/", segment]).collect::<String>().to_ascii_lowercase();
        if find(&tidy).is_none() {
            return Err(Box::new(ApiError::not_found("NOT_FOUND").into()));
        }
        let status = match *method {
            Method::GET => StatusCode::MOVED_PERMANENTLY,
            _ => StatusCode::TEMPORARY_REDIRECT,
        };
        let location = uri.query().map_or(tidy.clone(), |query| format!("{tidy}?{query}"));
        (with_status(status, plain("")), LOCATION, location)
    };
    response.headers_mut().extend(value.try_into().map(|value| (name, value)));
    Err(Box::new(response))
}

/// The only place that parameters come from: a body is never read as a form.
pub struct Query<'a>(&'a str);

impl<'a> Query<'a> {
    pub fn of(uri: &'a Uri) -> Result<Self, ApiError> {
        let query = uri.query().unwrap_or_default();
        let is_escape =
            |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        if query.contains(';') || !query.split('%').skip(1).all(is_escape) {
            return Err(ApiError::bad_request("INVALID_REQUEST"));
        }
        Ok(Self(query))
    }

    pub fn get(&self, key: &str) -> Option<Cow<'a, str>> {
        form_urlencoded::parse(self.0.as_bytes()).find_map(|(k, value)| (k == key).then_some(value))
    }

    pub fn require(&self, key: &str) -> Result<Cow<'a, str>, ApiError> {
        self.get(key)
            .ok_or_else(|| ApiError::bad_request(format!("MISSING_ARG_{}", key.to_uppercase())))
    }

    /// A topic's or channel's name; `invalid` is the code for a bad one.
    pub fn name(&self, key: &str, invalid: &'static str) -> Result<Cow<'a, str>, ApiError> {
        Some(self.require(key)?)
            .filter(|name| is_valid_name(name))
            .ok_or(ApiError::bad_request(invalid))
    }

    /// Anything given but `false` or `0` is true.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|value| !matches!(&*value, "false" | "0"))
    }
}

/// Reads a body as it comes. One that is, or claims to be, over `limit` gets 413 and `code`.
pub async fn read_body(
    mut body: Incoming,
    limit: u64,
    code: &'static str,
) -> Result<Bytes, ApiError> {
    if body.size_hint().lower() > limit {
        return Err(ApiError::too_large(code));
    }
    // Pieces are copied, not kept: however small, each holds on to a whole read buffer.
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| ApiError::bad_request("INVALID_REQUEST"))?;
        let piece = frame.into_data().unwrap_or_default();
        if (whole.len() + piece.len()) as u64 > limit {
            return Err(ApiError::too_large(code));
        }
        if whole.is_empty() && body.is_end_stream() {
            return Ok(piece);
        }
        whole.extend_from_slice(&piece);
    }
    Ok(whole.into())
}

/// Answers one connection's requests. After `stop`, the one in hand is the last.
pub async fn serve<F: Future<Output = Response>>(
    stream: Box<dyn Stream>,
    stop: &CancellationToken,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = hyper::service::service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut connection = http1::Builder::new()
        .title_case_headers(true)
        .half_close(true)
        .writev(false)
        .max_buf_size(MAX_HEAD)
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_LIMIT)
        .serve_connection(TokioIo::new(stream), service);
    let stop = stop.child_token();
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        let mut connection = pin!(connection);
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
        return;
    }
    crate::linger(connection.into_parts().io.into_inner()).await;
}

/// Answers one request with the reason, while the node cannot serve.
pub async fn refuse(stream: Box<dyn Stream>, why: &str) {
    let answered = CancellationToken::new();
    let answer = |request: Request<Incoming>| {
        answered.cancel();
        std::future::ready(match request.uri().path() {
            "/health/live" => plain("OK"),
            "/health/ready" => health(Err(why.into()), StatusCode::SERVICE_UNAVAILABLE),
            "/ping" => health(Err(why.into()), StatusCode::INTERNAL_SERVER_ERROR),
            _ => door::refusal(StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE", why),
        })
    };
    serve(stream, &answered, answer).await;
}
