//! The pages' files. They hold no data, so they are open to all: they include the login screen.

use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use weirmq_access::http::{self, ApiError, Response};

/// Nothing inline, nothing from elsewhere, no framing, and no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The first segment of each page's path. The last two are nsqadmin's.
const SECTIONS: [&str; 12] = [
    "",
    "topics",
    "channels",
    "stores",
    "subjects",
    "exchanges",
    "clients",
    "policies",
    "nodes",
    "users",
    "counter",
    "lookup",
];

struct File {
    name: &'static str,
    media_type: &'static str,
    tag: &'static str,
    content: &'static [u8],
}

const FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
const INDEX: &str = include_str!("../web/index.html");

/// `base_path` has been taken off the request's path, and needs no escaping.
pub fn answer(head: &Parts, base_path: &str) -> Response {
    let path = head.uri.path().trim_start_matches('/');
    let file = FILES.iter().find(|file| path.strip_prefix("static/") == Some(file.name));
    let is_page = SECTIONS.contains(&path.split('/').next().unwrap_or_default());
    let wants_page =
        head.headers.get(header::ACCEPT).is_some_and(|a| a.as_bytes().starts_with(b"text/html"));
    if !matches!(head.method, Method::GET | Method::HEAD)
        || !(file.is_some() || is_page || wants_page)
    {
        return ApiError::not_found("NOT_FOUND").into();
    }
    let mut response = match file {
        Some(file) if head.headers.get(header::IF_NONE_MATCH).is_some_and(|t| t == file.tag) => {
            http::with_status(StatusCode::NOT_MODIFIED, http::plain(""))
        }
        Some(file) => http::plain(file.content),
        None => {
            let page = INDEX.replace(r#"<base href="/""#, &format!(r#"<base href="{base_path}/""#));
            let status = if is_page { StatusCode::OK } else { StatusCode::NOT_FOUND };
            http::with_status(status, http::plain(page))
        }
    };
    let headers = [
        (header::CONTENT_TYPE, file.map_or("text/html; charset=utf-8", |file| file.media_type)),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    for (name, value) in headers.into_iter().chain(file.map(|file| (header::ETAG, file.tag))) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
