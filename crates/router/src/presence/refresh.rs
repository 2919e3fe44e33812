//! Asking a SIP server to notify a presentity's watchers.
//!
//! The server reads the table when it is asked, so one call answers every request that was made
//! before it began, and none that was made later.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::config::SipServer;
use crate::fault::{Fault, Printable};
use crate::metrics::Metrics;
use crate::rpc::{Refusal, Rpc};
use crate::shards::{Job, Jobs, Shards};

/// How many calls one server has to answer at once.
const SHARDS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refresh {
    pub uri: String,
    pub package: String,
    /// 1 for a new document, and 0 for new authorisation rules.
    pub kind: u8,
}

impl Refresh {
    pub fn call(&self, server: SipServer) -> (&'static str, Value) {
        let Self { uri, package, kind } = self;
        match server {
            SipServer::Kamailio => ("presence.refreshWatchers", json!([uri, package, kind])),
            SipServer::OpenSips => (
                "refresh_watchers",
                json!({"presentity_uri": uri, "event": package, "refresh_type": kind}),
            ),
        }
    }
}

pub struct Refresher(Shards<Refresh>);

#[derive(Clone)]
struct Caller {
    rpc: Rpc,
    server: SipServer,
    metrics: Arc<Metrics>,
}

impl Refresher {
    pub fn start(rpc: &Rpc, server: SipServer, metrics: &Arc<Metrics>) -> Self {
        let caller = Caller { rpc: rpc.clone(), server, metrics: metrics.clone() };
        Self(Shards::start(SHARDS, |jobs| caller.clone().run(jobs)))
    }

    pub fn refresh(&self, refresh: &Refresh) -> impl Future<Output = Result<(), Fault>> {
        self.0.submit(&refresh.uri, refresh.clone())
    }
}

impl Caller {
    async fn run(self, mut jobs: Jobs<Refresh>) {
        let mut line = std::collections::VecDeque::new();
        let mut waiting = HashMap::<Refresh, Vec<_>>::default();
        loop {
            let first = if line.is_empty() { jobs.recv().await } else { None };
            for Job { work, done } in
                first.into_iter().chain(std::iter::from_fn(|| jobs.try_recv().ok()))
            {
                let join_line = |refresh: &Refresh| {
                    line.push_back(refresh.clone());
                    Vec::new()
                };
                waiting.entry(work).or_insert_with_key(join_line).push(done);
            }
            let Some(refresh) = line.pop_front() else { return };
            let outcome = self.until_answered(&refresh).await;
            for done in waiting.remove(&refresh).unwrap_or_default() {
                _ = done.send(outcome.clone());
            }
        }
    }

    async fn until_answered(&self, refresh: &Refresh) -> Result<(), Fault> {
        let mut failures = 0;
        loop {
            if let Some(outcome) =
                self.rpc.peer.judge(self.call(refresh).await, &mut failures).await
            {
                return outcome;
            }
        }
    }

    async fn call(&self, refresh: &Refresh) -> Result<(), Fault> {
        let (method, params) = refresh.call(self.server);
        let (uri, package) = (Printable(&refresh.uri), Printable(&refresh.package));
        match self.rpc.call(method, &params).await? {
            Ok(_) => {
                tracing::debug!("refreshed {package} watchers of {uri} on {}", self.rpc.peer.name);
                self.metrics.refreshes.add(1);
                Ok(())
            }
            Err(Refusal { no_such_method: true, text }) => Err(Fault::Outage(format!(
                "{text}; load its presence module, and see that sip_server names its kind"
            ))),
            Err(Refusal { text, .. }) => Err(Fault::Failed(format!("for {uri}, {text}"))),
        }
    }
}
