//! One nsqd: its settings, its listeners, and what its connections share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use weirmq_access::{
    ClientAuth, Gate, ListenError, Listener, Metrics, Protocol, Tls, TlsError, TlsSettings,
};
use weirmq_engine::{Broker, Lifetime, TopicMaker};
use weirmq_wire::nsq::is_watcher;

use crate::listen::{announced_host, host_port, hostname, port_of, serve_on};
use crate::lookup::{BuiltInLookupOptions, Discovery, LookupServer};
use crate::options::{LogLevel, Options, TlsRequired, TlsVersion};
use crate::stats::{Latencies, statsd};
use crate::{http, tcp};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("{0}")]
    Options(String),
}

/// Options that have been checked, with their defaults filled in and their files read.
#[derive(Clone)]
pub struct Config {
    options: Options,
    lookupd: Option<BuiltInLookupOptions>,
    hostname: String,
    tls: Option<Tls>,
    /// Keys for `/config` besides those of `options`.
    other_keys: Map<String, Value>,
}

impl Config {
    /// `bind` is the host of each listener that has no address of its own.
    pub fn new(
        mut options: Options,
        bind: &str,
        other_keys: Map<String, Value>,
    ) -> Result<Self, StartError> {
        let hostname = hostname();
        if *options.id.get_or_insert_with(default_node_id) > 1023 {
            return Err(StartError::Options("--node-id must be 0 to 1023".into()));
        }
        if !(1..=9).contains(&options.max_deflate_level) {
            return Err(StartError::Options("--max-deflate-level must be 1 to 9".into()));
        }
        // Highest first, as nsqd has them: the text of `/stats` tells them apart only by position.
        options.e2e_processing_latency_percentiles.sort_by(|a, b| b.total_cmp(a));
        options.tcp_address.get_or_insert_with(|| host_port(bind, 4150));
        options.http_address.get_or_insert_with(|| host_port(bind, 4151));
        options.https_address.get_or_insert_with(|| host_port(bind, 4152));
        if !options.tls_client_auth_policy.is_empty() && options.tls_required == TlsRequired::False
        {
            options.tls_required = TlsRequired::True;
        }
        let tls = load_tls(&options)?;
        Ok(Self { options, lookupd: None, hostname, tls, other_keys })
    }

    /// Adds a lookupd that knows this node. It has no TLS, so a node that refuses all plaintext
    /// opens only the addresses that are given.
    pub fn with_lookupd(mut self, mut lookupd: BuiltInLookupOptions, bind: &str) -> Self {
        if self.options.tls_required != TlsRequired::True {
            lookupd.discovery_tcp_address.get_or_insert_with(|| host_port(bind, 4160));
            lookupd.discovery_http_address.get_or_insert_with(|| host_port(bind, 4161));
        }
        let nanos = |time: Duration| json!(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
        let keys = [
            ("discovery_tcp_address", json!(lookupd.discovery_tcp_address)),
            ("discovery_http_address", json!(lookupd.discovery_http_address)),
            ("inactive_producer_timeout", nanos(lookupd.times.inactive_producer_timeout)),
            ("tombstone_lifetime", nanos(lookupd.times.tombstone_lifetime)),
        ];
        self.other_keys.extend(keys.map(|(key, value)| (key.into(), value)));
        self.lookupd = Some(lookupd);
        self
    }

    /// Of TCP, HTTP and HTTPS, then of the lookupd's TCP and HTTP. One that is empty is off.
    pub fn addresses(&self) -> [Option<&str>; 5] {
        let (own, lookupd) = (&self.options, self.lookupd.as_ref());
        [
            own.tcp_address.as_deref(),
            own.http_address.as_deref(),
            self.tls.as_ref().and(own.https_address.as_deref()),
            lookupd.and_then(|lookupd| lookupd.discovery_tcp_address.as_deref()),
            lookupd.and_then(|lookupd| lookupd.discovery_http_address.as_deref()),
        ]
    }

    /// Whether plain HTTP is refused.
    pub fn requires_https(&self) -> bool {
        self.options.tls_required == TlsRequired::True
    }

    pub fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    pub fn node_id(&self) -> u16 {
        self.options.id.unwrap_or_default()
    }
}

pub fn default_node_id() -> u16 {
    (crc_fast::crc32_iso_hdlc(hostname().as_bytes()) % 1024) as u16
}

fn load_tls(options: &Options) -> Result<Option<Tls>, StartError> {
    let refuse = |why: &str| Err(StartError::Options(why.into()));
    // nsqd starts with this, so command lines in use may well have it.
    if !options.tls_root_ca_file.is_empty() && options.tls_client_auth_policy != "require-verify" {
        tracing::warn!(
            "clients are NOT checked against --tls-root-ca-file without \
             --tls-client-auth-policy=require-verify"
        );
    }
    match (options.tls_cert.is_empty(), options.tls_key.is_empty()) {
        (true, true) if options.tls_required == TlsRequired::False => return Ok(None),
        (true, true) => return refuse("requiring TLS needs --tls-cert and --tls-key"),
        (false, false) => {}
        _ => return refuse("--tls-cert and --tls-key go together"),
    }
    let client_auth = match (&*options.tls_client_auth_policy, &*options.tls_root_ca_file) {
        ("", _) => ClientAuth::None,
        ("require", _) => ClientAuth::Any,
        (_, "") => {
            return refuse("--tls-client-auth-policy=require-verify needs --tls-root-ca-file");
        }
        (_, authorities) => ClientAuth::IssuedBy(authorities.into()),
    };
    let (cert, key) = ((&options.tls_cert).into(), (&options.tls_key).into());
    let allow_tls12 = options.tls_min_version != TlsVersion::Tls13;
    Ok(Some(Tls::new(TlsSettings { cert, key, client_auth, allow_tls12 })?))
}

pub(crate) struct Node {
    pub broker: Broker,
    pub options: Options,
    pub other_keys: Map<String, Value>,
    pub hostname: String,
    pub started: Timestamp,
    pub ports: Ports,
    /// The admin port, and whether it takes TLS.
    pub admin: OnceLock<(u16, bool)>,
    pub tls: Option<Tls>,
    pub gate: Arc<Gate>,
    pub metrics: Arc<Metrics>,
    pub discovery: Arc<Discovery>,
    pub latencies: Latencies,
    /// The two options that can be changed while running.
    pub log_level: watch::Sender<LogLevel>,
    pub lookupds: watch::Sender<Vec<String>>,
    pub stopping: CancellationToken,
    /// The same, for connections to read each time round without a lock.
    pub is_stopping: AtomicBool,
}

/// Those listened on; `None` for a unix socket or a listener that is off.
pub(crate) struct Ports {
    pub tcp: Option<u16>,
    pub http: Option<u16>,
    pub https: Option<u16>,
}

pub(crate) fn channel_lifetime(name: &str) -> Lifetime {
    if is_watcher(name) { Lifetime::Watcher } else { Lifetime::of_topic(name) }
}

/// A node that is listening and not yet answering.
pub struct Server {
    node: Arc<Node>,
    tcp: Option<Listener>,
    http: Option<Listener>,
    https: Option<Listener>,
    lookupd: Option<LookupServer>,
}

impl Server {
    /// The listeners are for [`Config::addresses`], in that order.
    pub fn new(
        config: Config,
        [tcp, http, https, lookupd_tcp, lookupd_http]: [Option<Listener>; 5],
        broker: Broker,
        gate: Arc<Gate>,
    ) -> Result<Self, StartError> {
        let Config { mut options, lookupd, hostname, tls, other_keys } = config;
        let lookupd = lookupd.and_then(|own| {
            LookupServer::new(
                lookupd_tcp,
                lookupd_http,
                &options.broadcast_address,
                own.times,
                &gate,
            )
        });

        let ports = Ports { tcp: port_of(&tcp), http: port_of(&http), https: port_of(&https) };
        options.broadcast_address = announced_host(&options.broadcast_address, &tcp);
        for (announced, port) in [
            (&mut options.broadcast_tcp_port, ports.tcp),
            (&mut options.broadcast_http_port, ports.http),
        ] {
            if *announced == 0 {
                *announced = port.unwrap_or_default();
            }
        }

        let built_in = lookupd.as_ref().map(|server| server.lookupd.clone());
        let discovery = Discovery::new(&options, broker.clone(), built_in);
        let node = Node {
            discovery: discovery.map_err(StartError::Options)?,
            metrics: Metrics::new(
                broker.clone(),
                gate.clone(),
                tls.clone(),
                options.metrics_max_series,
            )
            .into(),
            broker,
            other_keys,
            hostname,
            started: Timestamp::now(),
            ports,
            admin: OnceLock::new(),
            tls,
            gate,
            latencies: Latencies::new(&options),
            log_level: watch::Sender::new(options.log_level),
            lookupds: watch::Sender::new(options.nsqlookupd_tcp_addresses.clone()),
            stopping: CancellationToken::new(),
            is_stopping: AtomicBool::new(false),
            options,
        };
        Ok(Self { node: Arc::new(node), tcp, http, https, lookupd })
    }

    /// Follows `PUT /config/log_level`.
    pub fn log_level(&self) -> watch::Receiver<LogLevel> {
        self.node.log_level.subscribe()
    }

    /// For other protocols, so that their new topics also get the channels that lookupds know of.
    pub fn topic_maker(&self) -> TopicMaker {
        let discovery = self.node.discovery.clone();
        Arc::new(move |name, engine, signal, now| discovery.topic(name, engine, signal, now))
    }

    pub fn inside(&self) -> crate::Inside {
        crate::Inside(self.node.clone())
    }

    /// What `/metrics` answers with.
    pub fn metrics(&self) -> Arc<Metrics> {
        self.node.metrics.clone()
    }

    /// Serves until `stop`, then answers what has been asked and closes every connection.
    pub async fn run(self, stop: CancellationToken) {
        let Self { node, tcp, http, https, lookupd } = self;
        let plain = Arc::new((node.clone(), http::door(&node, &http)));
        let secure = Arc::new((node.clone(), http::door(&node, &https).with_tls(node.tls.clone())));
        tokio::join!(
            serve_on(tcp, &node.stopping, &node, tcp::serve),
            serve_on(http, &node.stopping, &plain, http::serve_plain),
            serve_on(https, &node.stopping, &secure, http::serve),
            OptionFuture::from(lookupd.map(|lookupd| lookupd.run(node.stopping.clone()))),
            node.discovery.run(node.lookupds.subscribe(), node.stopping.cancelled()),
            node.stopping.run_until_cancelled(statsd::run(&node)),
            async {
                stop.cancelled().await;
                node.stopping.cancel();
                node.is_stopping.store(true, Ordering::SeqCst);
                let own =
                    node.gate.clients.all().into_iter().filter(|c| c.protocol == Protocol::Nsq);
                own.for_each(|client| client.signal.raise());
            },
        );
    }
}
