//! The listener.

use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use weirmq_access::http::{self, Response};
use weirmq_access::{ListenError, Listener, Pass};

use crate::site::Site;
use crate::{Node, api};

#[derive(clap::Args, Clone, Serialize)]
#[group(id = "admin")]
pub struct Options {
    /// Address for the admin pages and API, or a unix socket's path; empty for none [default: BIND:4171]
    #[arg(long, value_name = "HOST:PORT", help_heading = "Admin")]
    pub admin_address: Option<String>,
}

/// A listener that is open and not yet answering.
pub struct Server {
    node: Arc<Node>,
    pub listener: Option<Listener>,
}

impl Server {
    pub fn bind(options: &Options, node: Node) -> Result<Self, ListenError> {
        let listener = Listener::bind_if(options.admin_address.as_deref(), "admin-address")?;
        Ok(Self { node: Arc::new(node), listener })
    }

    /// Serves until `stop`, then answers what has been asked.
    pub async fn run(self, stop: CancellationToken) {
        let (node, Some(listener)) = (self.node, self.listener) else { return };
        let site = Arc::new(Site::new(&node));
        let serve = |connection: weirmq_access::Connection| {
            let (node, site, stop) = (node.clone(), site.clone(), stop.clone());
            async move {
                http::serve(connection.stream, &stop, |request| answer(&node, &site, request)).await
            }
        };
        tokio::join!(listener.run(&stop, serve), stop.run_until_cancelled(site.run()));
    }
}

async fn answer(node: &Node, site: &Site, request: Request<Incoming>) -> Response {
    match api::has(request.uri().path()) {
        true => api::answer(node, Pass::anonymous(), request).await,
        false => site.answer(Pass::anonymous(), request).await,
    }
}
