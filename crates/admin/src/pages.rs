//! Whatever is not the API's.

use hyper::Request;
use hyper::body::Incoming;
use weirmq_access::http::{ApiError, Response};

use crate::Node;

pub(crate) async fn answer(_: &Node, _: Request<Incoming>) -> Response {
    ApiError::not_found("NOT_FOUND").into()
}
