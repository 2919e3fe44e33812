//! nsqadmin's role: the pages and nsqadmin's API for a whole cluster, from a process with no engine.

pub(crate) mod api;
mod clients;
mod config;
mod graphite;
mod notify;
mod options;
mod relay;
mod visitors;

use std::sync::Arc;

pub use config::LogLevel;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
pub use options::ClusterOptions;
use tokio_util::sync::CancellationToken;
use visitors::Visitors;
use weirmq_access::http::{self, ApiError, Response};
use weirmq_access::{ListenError, Listener, Peer, host_port};

use crate::cluster::{Caller, Cluster};
use crate::pages;
use crate::watch::{Source, Watch};

/// It holds what is relayed, of which a test message is the largest.
const MAX_BODY: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("{0}")]
    Options(String),
}

/// A listener that is open and not yet answering.
pub struct ClusterServer {
    admin: Arc<Admin>,
    pub listener: Listener,
}

struct Admin {
    options: ClusterOptions,
    client: reqwest::Client,
    cluster: Arc<Cluster>,
    watch: Watch,
    visitors: Visitors,
    notifier: notify::Notifier,
    log_level: Box<dyn LogLevel>,
}

/// One request, with the base path taken off.
struct Visit {
    head: Parts,
    peer: Peer,
    caller: Caller,
}

impl ClusterServer {
    /// `bind` is the host to listen on if the options give no address.
    pub fn bind(
        mut options: ClusterOptions,
        bind: &str,
        log_level: Box<dyn LogLevel>,
    ) -> Result<Self, ClusterError> {
        let bad = |why: &dyn std::fmt::Display| ClusterError::Options(why.to_string());
        options.check().map_err(|why| bad(&why))?;
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(options.tls().client_config().map_err(|why| bad(&why))?)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(options.http_client_connect_timeout)
            .timeout(options.http_client_request_timeout);
        let client = client.build().map_err(|why| bad(&why))?;
        let own = options.auth_secret.as_ref().map(|secret| visitors::bearer(&secret.0));
        let own = own.map(|header| header.ok_or(bad(&"--auth-secret has a control character")));
        let own = Caller { authorization: own.transpose()?, pass: None };

        let address = options.http_address.get_or_insert_with(|| host_port(bind, 4171));
        let listener = Listener::bind_if(Some(address), "http-address")?;
        let listener = listener.ok_or(bad(&"--http-address is empty"))?;
        let (lookupds, nodes) = (&options.nsqlookupd_http_addresses, &options.nsqd_http_addresses);
        let cluster = Arc::new(Cluster::remote(client.clone(), lookupds, nodes));
        let admin = Admin {
            watch: Watch::new(Source::Cluster(cluster.clone(), own)),
            visitors: Visitors::default(),
            notifier: notify::Notifier::default(),
            log_level,
            options,
            client,
            cluster,
        };
        Ok(Self { admin: Arc::new(admin), listener })
    }

    /// Serves until `stop`, then answers what has been asked.
    pub async fn run(self, stop: CancellationToken) {
        let Self { admin, listener } = self;
        let serve = |connection: weirmq_access::Connection| {
            let (admin, stop, peer) = (admin.clone(), stop.clone(), connection.peer);
            async move {
                http::serve(connection.stream, &stop, |request| admin.answer(request, peer)).await
            }
        };
        tokio::join!(listener.run(&stop, serve), stop.run_until_cancelled(admin.watch.run()));
        admin.notifier.finish().await;
    }
}

impl Admin {
    async fn answer(&self, request: Request<Incoming>, peer: Peer) -> Response {
        let (mut head, body) = request.into_parts();
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let below = target.strip_prefix(&self.options.base_path).and_then(|rest| match rest {
            _ if rest.starts_with('/') => rest.parse().ok(),
            _ if rest.is_empty() || rest.starts_with('?') => format!("/{rest}").parse().ok(),
            _ => None,
        });
        let Some(below) = below else { return ApiError::not_found("NOT_FOUND").into() };
        head.uri = below;
        let caller = self.visitors.caller(&head.headers);
        self.route(&Visit { head, peer, caller }, body).await.unwrap_or_else(|refusal| *refusal)
    }

    async fn route(&self, visit: &Visit, body: Incoming) -> Result<Response, Box<Response>> {
        fn refuse(why: impl Into<Response>) -> Box<Response> {
            Box::new(why.into())
        }
        let (head, path) = (&visit.head, visit.head.uri.path());
        if path == "/ping" {
            return Ok(http::plain("OK"));
        }
        if !(path.starts_with("/api/") || path.starts_with("/config/") || path == "/render") {
            return Ok(pages::answer(head, &self.options.base_path));
        }
        if path == "/api/v1/session" {
            let body = http::read_body(body, 64 << 10, "BODY_TOO_BIG").await.map_err(refuse)?;
            return self.session(visit, &body).await.map_err(refuse);
        }
        let viewer = self.viewer(visit).await.map_err(refuse)?;
        // As in nsqadmin, the network is all that guards /config.
        if !head.method.is_safe() && !self.is_admin(visit) && !path.starts_with("/config/") {
            return Err(refuse(ApiError(StatusCode::FORBIDDEN, "FORBIDDEN".into())));
        }
        let body = http::read_body(body, MAX_BODY, "BODY_TOO_BIG").await.map_err(refuse)?;
        match path {
            "/render" => self.render(visit).await.map_err(refuse),
            "/api/graphite" => self.graphite_rate(visit).await.map_err(refuse),
            _ if path.starts_with("/config/") => self.config(visit, &body).map_err(refuse),
            _ if path.starts_with("/api/v1/") => {
                self.relay(visit, &viewer, body).await.map_err(refuse)
            }
            _ => {
                let done = |change: crate::cluster::Change<'_>| self.report(visit, change);
                api::answer(&self.cluster, &visit.caller, head, &body, done).await.map_err(refuse)
            }
        }
    }

    /// Whoever a proxy in front says it is.
    fn proxy_user<'a>(&self, visit: &'a Visit) -> Option<&'a str> {
        str::from_utf8(visit.head.headers.get(&self.options.acl_http_header)?.as_bytes()).ok()
    }

    fn is_admin(&self, visit: &Visit) -> bool {
        let (admins, user) = (&self.options.admin_users, self.proxy_user(visit));
        admins.is_empty() || admins.iter().any(|admin| Some(&**admin) == user)
    }
}
