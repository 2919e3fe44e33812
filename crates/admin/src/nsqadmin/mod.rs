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
use weirmq_access::http::{self, Answer, ApiError, Door, Refused, Response};
use weirmq_access::{AccessOptions, Gate, GateSettings, ListenError, Listener, Peer, host_port};

use crate::cluster::{Caller, Change, Cluster};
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
    door: Door,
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
        let access = AccessOptions { allow_host: options.allow_host.clone(), ..Default::default() };
        let gate = Gate::new(GateSettings { options: access, ..Default::default() }, None);
        // The door checks Host and Origin. Logins are the nodes' to judge.
        let door = Door::new(&gate.map_err(|why| bad(&why))?, Some(&listener)).open_to(|_, _| true);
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
        Ok(Self { admin: Arc::new(admin), door, listener })
    }

    /// Whether it would let other hosts do as they like.
    pub fn is_exposed(&self) -> bool {
        let is_local = self.listener.address().is_none_or(|address| address.ip().is_loopback());
        !is_local && self.admin.options.auth_secret.is_none()
    }

    /// Serves until `stop`, then answers what has been asked.
    pub async fn run(self, stop: CancellationToken) {
        let Self { admin, door, listener } = self;
        let serve = |connection| {
            let (admin, door, stop) = (admin.clone(), door.clone(), stop.clone());
            async move {
                let answer =
                    |request, caller: http::Caller| admin.answer(request, caller.source.peer);
                door.serve(connection, &stop, answer).await;
            }
        };
        tokio::join!(listener.run(&stop, serve), stop.run_until_cancelled(admin.watch.run()));
        admin.notifier.finish().await;
    }
}

impl Admin {
    async fn answer(self: &Arc<Self>, request: Request<Incoming>, peer: Peer) -> Response {
        let (mut head, body) = request.into_parts();
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let below = target.strip_prefix(&self.options.base_path).and_then(|rest| match rest {
            _ if rest.starts_with('/') => rest.parse().ok(),
            _ if rest.is_empty() || rest.starts_with('?') => format!("/{rest}").parse().ok(),
            _ => None,
        });
        let Some(below) = below else { return ApiError::not_found("NOT_FOUND").into() };
        head.uri = below;
        let visit = Visit { caller: self.visitors.caller(&head.headers), head, peer };
        let (admin, is_change) = (self.clone(), !visit.head.method.is_safe());
        let work = async move {
            let response = admin.route(&visit, body).await.unwrap_or_else(|Refused(why)| *why);
            if is_change {
                admin.audit(&visit, response.status());
            }
            response
        };
        if !is_change {
            return work.await;
        }
        // A caller who hangs up must not leave a change half made, or out of the log.
        let done = tokio::spawn(work).await;
        done.unwrap_or_else(|_| ApiError(StatusCode::INTERNAL_SERVER_ERROR, "FAILED".into()).into())
    }

    async fn route(&self, visit: &Visit, body: Incoming) -> Answer {
        let (head, path) = (&visit.head, visit.head.uri.path());
        if path == "/ping" {
            return Ok(http::plain("OK"));
        }
        if !(path.starts_with("/api/") || path.starts_with("/config/") || path == "/render") {
            return Ok(pages::answer(head, &self.options.base_path));
        }
        if path == crate::session::PATH {
            let body = http::read_body(body, 32 << 10, "BODY_TOO_BIG").await?;
            return Ok(self.session(visit, &body).await?);
        }
        let viewer = self.viewer(visit).await?;
        // As in nsqadmin, /config goes by the network and not by the user.
        if !head.method.is_safe() && !self.is_admin(visit) && !path.starts_with("/config/") {
            return Err(ApiError(StatusCode::FORBIDDEN, "FORBIDDEN".into()).into());
        }
        let body = http::read_body(body, MAX_BODY, "BODY_TOO_BIG").await?;
        Ok(match path {
            "/render" => self.render(visit).await?,
            "/api/graphite" => self.graphite_rate(visit).await?,
            _ if path.starts_with("/config/") => self.config(visit, &body)?,
            _ if path.starts_with("/api/v1/") => self.relay(visit, &viewer, body).await?,
            _ => {
                let done = |change: Change<'_>| self.report(visit, change);
                api::answer(&self.cluster, &visit.caller, head, &body, done).await?
            }
        })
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
