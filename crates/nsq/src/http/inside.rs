//! The HTTP API for the rest of the process, whether or not it has a port.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::header::CONNECTION;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use weirmq_access::Pass;

use crate::lookup::Identity;
use crate::node::Node;

#[derive(Clone)]
pub struct Inside(pub(crate) Arc<Node>);

impl Inside {
    /// Answers a request with no body. It goes through a pipe, and so the same way as any other.
    pub async fn answer(
        &self,
        pass: &Pass,
        method: Method,
        target: &str,
    ) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
        let request = Request::builder().method(method).uri(target).header(CONNECTION, "close");
        let request = request.body(Empty::<Bytes>::new())?;
        let (near, far) = tokio::io::duplex(256 << 10);
        let (mut client, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(near)).await?;
        let answer = |request| super::respond(&self.0, pass.clone(), false, request);
        let serving = weirmq_access::http::serve(Box::new(far), &self.0.stopping, answer);
        let asking = async move {
            let (head, body) = client.send_request(request).await?.into_parts();
            Ok((head.status, body.collect().await?.to_bytes()))
        };
        tokio::join!(asking, connection, serving).0
    }

    /// This node, and then any others that have registered with its lookupd.
    pub fn nodes(&self) -> Vec<Identity> {
        self.0.discovery.nodes()
    }

    /// Has `/info` say where the admin port is, and whether it takes TLS.
    pub fn announce_admin(&self, port: u16, is_tls: bool) {
        _ = self.0.admin.set((port, is_tls));
    }
}
