//! The listener.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use weirmq_access::http::{self, Caller, Door, Refused, Response};
use weirmq_access::{Listener, Tls, readiness};

use crate::site::Site;
use crate::{Node, api, session};

#[derive(clap::Args, Clone, Serialize)]
#[group(id = "admin")]
pub struct Options {
    /// Address for the admin pages and API, or a unix socket's path; empty for none [default: BIND:4171]
    #[arg(long, value_name = "HOST:PORT", help_heading = "Admin")]
    pub admin_address: Option<String>,
    /// Serve them over TLS alone, with --tls-cert; --tls-required implies it
    #[arg(long, help_heading = "Admin")]
    pub admin_tls: bool,
}

/// A listener that is open and not yet answering.
pub struct Server {
    node: Arc<Node>,
    door: Door,
    listener: Option<Listener>,
}

impl Server {
    /// With `tls`, it accepts nothing else.
    pub fn new(listener: Option<Listener>, tls: Option<Tls>, node: Node) -> Self {
        let door = Door::new(&node.gate, listener.as_ref()).with_tls(tls).open_to(is_open);
        Self { node: Arc::new(node), door, listener }
    }

    /// Serves until `stop`, then answers what has been asked.
    pub async fn run(self, stop: CancellationToken) {
        let (node, Some(listener)) = (self.node, self.listener) else { return };
        let site = Arc::new(Site::new(&node));
        let serve = |connection: weirmq_access::Connection| {
            let (node, site, door, stop) =
                (node.clone(), site.clone(), self.door.clone(), stop.clone());
            async move {
                door.serve(connection, &stop, |request, caller| {
                    answer(&node, &site, request, caller)
                })
                .await
            }
        };
        tokio::join!(listener.run(&stop, serve), stop.run_until_cancelled(site.run()));
    }
}

/// The pages' own files tell nothing of the node, and one of them is the form to log in with.
fn is_open(method: &Method, path: &str) -> bool {
    match path {
        session::PATH => method != Method::GET,
        "/metrics" => false,
        _ => method.is_safe() && !path.starts_with("/api/"),
    }
}

async fn answer(node: &Node, site: &Site, request: Request<Incoming>, caller: Caller) -> Response {
    let broker = &node.broker;
    match (request.method(), request.uri().path()) {
        (_, session::PATH) => {
            session::answer(&node.gate, caller, request).await.unwrap_or_else(|Refused(r)| *r)
        }
        (&Method::GET, "/ping") => http::health(broker.health(), StatusCode::INTERNAL_SERVER_ERROR),
        (&Method::GET, "/health/live") => http::plain("OK"),
        (&Method::GET, "/health/ready") => {
            http::health(readiness(broker), StatusCode::SERVICE_UNAVAILABLE)
        }
        (&Method::GET, "/metrics") => {
            node.metrics.scrape(&caller.pass, caller.is_relayed).await.into()
        }
        (&Method::GET, "/api/v1/group") => match node.group.as_ref().and_then(|status| status()) {
            Some(status) => http::json(&status),
            None => http::ApiError::not_found("NOT_IN_A_GROUP").into(),
        },
        (_, path) if api::has(path) => api::answer(node, caller.pass, request).await,
        _ => site.answer(caller, request).await,
    }
}
