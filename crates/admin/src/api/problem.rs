//! Why a request was not carried out.

use std::fmt::Display;

use hyper::StatusCode;
use serde_json::json;
use weirmq_access::Forbidden;
use weirmq_access::http::{self, Response};
use weirmq_engine::{Declined, Gone, Paused, ReadError};

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    /// For programs. The detail is for people.
    code: &'static str,
    detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Display) -> Self {
        Self { status, code, detail: detail.to_string() }
    }

    pub fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "INVALID_REQUEST", detail)
    }

    /// `what` follows "there is no".
    pub fn missing(code: &'static str, what: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, code, format_args!("there is no {what}"))
    }

    pub fn conflict(code: &'static str, detail: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, code, detail)
    }

    /// Says which part of a larger request it is about.
    pub fn at(self, place: impl Display) -> Self {
        Self { detail: format!("{place}: {}", self.detail), ..self }
    }
}

impl From<Problem> for Response {
    fn from(Problem { status, code, detail }: Problem) -> Self {
        http::with_status(status, http::json(&json!({ "message": code, "detail": detail })))
    }
}

impl From<Forbidden> for Problem {
    fn from(why: Forbidden) -> Self {
        Self::new(StatusCode::FORBIDDEN, "FORBIDDEN", why)
    }
}

impl From<Declined> for Problem {
    fn from(why: Declined) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, why.code(), why)
    }
}

impl From<Paused> for Problem {
    fn from(why: Paused) -> Self {
        Self::conflict("TOPIC_PAUSED", why)
    }
}

impl From<Gone> for Problem {
    fn from(Gone: Gone) -> Self {
        Self::new(StatusCode::NOT_FOUND, "DELETED", "it was deleted meanwhile")
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Gone => Gone.into(),
            ReadError::Unreadable(why) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "UNREADABLE", why)
            }
        }
    }
}
