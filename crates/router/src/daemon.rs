//! Starting the sources, reloading the script, and stopping.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use weirmq_access::Listener;
use weirmq_client::{Producer, ProducerOptions};

use crate::config::{Config, Nsq, Queue, Subscription};
use crate::dispatch::{Dispatcher, Outlet, Router};
use crate::http;
use crate::metrics::Metrics;
use crate::presence::Presence;
use crate::rpc::Rpc;
use crate::script::{Host, Network, Script};
use crate::source::{amqp, nsq};

/// How long the messages in hand get after a stop, and then how long the brokers get to hear.
const GRACE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(7)];

pub async fn run(config: Config) -> Result<()> {
    let stop = weirmq_tools::stop_on_signal().context("cannot handle signals")?;
    let mut hang_ups = signal(SignalKind::hangup()).context("cannot handle signals")?;
    let (metrics, http) = (Arc::new(Metrics::default()), http::client()?);
    let rpc = |url: &reqwest::Url| Rpc::new(http.clone(), url.clone(), config.presence.timeout);
    let servers: Vec<_> = config.presence.rpc_urls.iter().map(rpc).collect();
    servers.iter().for_each(|server| metrics.watch(&server.peer));
    let host =
        Host::new(&config, Some(Network { http, servers: servers.clone() }), metrics.clone());
    let script = Mutex::new(Arc::new(Script::read(&host)?));
    if let Some(address) = &config.metrics_address {
        let listener = Listener::bind(address, "metrics-address")?;
        let bound = listener.address().map_or_else(|| address.clone(), |bound| bound.to_string());
        tracing::info!("metrics are at http://{bound}/metrics");
        tokio::spawn(metrics.clone().serve(listener));
    }
    let presence = Presence::start(&config.presence, &servers, &metrics).await?;
    let router =
        Arc::new(Router { script, presence, metrics, stop, give_up: CancellationToken::new() });

    let mut sources = start_sources(&router, config.nsq, config.queues)?;
    loop {
        tokio::select! {
            biased;
            () = router.stop.cancelled() => break,
            _ = hang_ups.recv() => reload(&router),
            Some(ended) = sources.join_next() => ended??,
        }
    }
    let give_up = router.give_up.clone();
    tokio::spawn(async move {
        sleep(GRACE[0]).await;
        give_up.cancel();
    });
    let ended = timeout(GRACE[0] + GRACE[1], sources.join_all()).await;
    ended.context("stopped before a broker had answered")?.into_iter().collect()
}

fn start_sources(
    router: &Arc<Router>,
    nsq: Option<Nsq>,
    queues: Vec<Queue>,
) -> Result<JoinSet<Result<()>>> {
    let (mut sources, mut to_nsq) = (JoinSet::new(), None);
    if let Some(Nsq { discovery, consumer, subscriptions }) = nsq {
        let (connect, lookup) = (consumer.connect, consumer.lookup);
        let options =
            ProducerOptions { connect, lookup, publish_timeout: None, ..Default::default() };
        let producer = Producer::with_options(discovery, options)?;
        let outlet = to_nsq.insert(Outlet::Nsq(producer.clone()));
        for Subscription { source, mut worker } in subscriptions {
            // Nothing else has such a message, so its dead letter waits out any outage.
            worker.writer = source.policy.ack_immediately.then(|| producer.clone());
            sources.spawn(nsq::run(Dispatcher::new(router, &source, outlet.clone()), worker));
        }
    }
    for queue in queues {
        let publisher = amqp::Publisher::start(&queue.broker, &router.metrics);
        let outlet = to_nsq.clone().unwrap_or_else(|| Outlet::Amqp(publisher.clone()));
        sources.spawn(amqp::run(Dispatcher::new(router, &queue.source, outlet), queue, publisher));
    }
    Ok(sources)
}

fn reload(router: &Router) {
    let mut current = router.script.lock();
    match current.read_again() {
        Ok(script) => {
            *current = Arc::new(script);
            router.metrics.reloads.add(1);
            tracing::info!("reloaded the script");
        }
        Err(error) => {
            router.metrics.failed_reloads.add(1);
            tracing::error!("keeping the old script: {error:#}");
        }
    }
}
