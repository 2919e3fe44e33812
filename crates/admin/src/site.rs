//! What a node's admin port has besides Weir's own API: the pages, their figures, and nsqadmin's API.

use hyper::Request;
use hyper::body::Incoming;
use weirmq_access::audit;
use weirmq_access::http::{self, Response};

use crate::cluster::{Action, Caller, Change, Cluster};
use crate::watch::{self, Source, Viewer, Watch};
use crate::{Node, nsqadmin, pages};

/// nsqadmin's requests hold only names.
const MAX_BODY: u64 = 64 << 10;

pub struct Site {
    watch: Watch,
    cluster: Cluster,
}

impl Site {
    pub fn new(node: &Node) -> Self {
        let (broker, nsq) = (node.broker.clone(), node.nsq.clone());
        let source = Source::Own { broker, nsq: nsq.clone(), started_at: watch::unix_ms() };
        Self { watch: Watch::new(source), cluster: Cluster::own(nsq) }
    }

    /// Keeps the history. Never returns.
    pub async fn run(&self) {
        self.watch.run().await;
    }

    pub async fn answer(&self, caller: http::Caller, request: Request<Incoming>) -> Response {
        let ((head, body), pass, peer) = (request.into_parts(), caller.pass, caller.source.peer);
        match head.uri.path() {
            path if path.starts_with(watch::PREFIX) => {
                watch::answer(&self.watch, &Viewer::User(pass), &head).await
            }
            path if path.starts_with("/api/") => {
                let caller = Caller { pass: Some(pass.clone()), authorization: None };
                // These have their names in the body, which the door's own line leaves out.
                let done = |change: Change<'_>| {
                    if matches!(change.action, Action::Create | Action::Tombstone(_)) {
                        let (verb, noun) = change.verb_and_noun();
                        let names = [change.topic, change.channel.unwrap_or_default()].join(" ");
                        audit(&pass, peer, format!("{verb} {noun} {names}").trim_end(), "done");
                    }
                };
                let outcome = async {
                    let body = http::read_body(body, MAX_BODY, "BODY_TOO_BIG").await?;
                    nsqadmin::api::answer(&self.cluster, &caller, &head, &body, done).await
                };
                outcome.await.unwrap_or_else(Into::into)
            }
            _ => pages::answer(&head, ""),
        }
    }
}
