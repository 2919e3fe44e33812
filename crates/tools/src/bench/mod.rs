//! `weir bench`: a load generator that accounts for every message.
//!
//! `run` paces the load and `ledger` keeps the account, for any protocol. A driver (`nsq`, `http`,
//! `kubemq`, `amqp`) only moves batches and deliveries over its sockets.

mod amqp;
mod body;
mod http;
mod kubemq;
mod ledger;
mod nsq;
mod report;
mod run;
mod shape;

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::Url;
use serde::Serialize;
use tokio::task::LocalSet;
use weirmq_client::ConnectOptions;
use weirmq_client::kubemq::Options;

use self::report::{Rates, Report};
use self::run::{Publisher, Run};
use self::shape::{Load, Overrides, Shape};
use crate::api::Api;
use crate::flags::{self, Link};
use crate::process;

/// Measure a broker, and check that every message arrives
#[derive(Debug, clap::Args)]
pub struct Bench {
    /// The kind of load
    #[arg(value_enum, default_value = "batch")]
    shape: Shape,
    /// The broker's address [default: 127.0.0.1:4150, or port 50000 for a kubemq shape]
    #[arg(long, visible_aliases = ["nsqd-tcp-address", "kubemq-address"])]
    address: Option<String>,
    /// Its HTTP address or URL [default: port 4151, if the TCP port is 4150]
    #[arg(long, value_name = "ADDRESS", value_parser = flags::http_address)]
    nsqd_http_address: Option<Url>,
    /// For an amqp shape: the broker, login and vhost [default: amqp://guest:guest@127.0.0.1]
    #[arg(long, value_name = "URL", conflicts_with_all = ["address", "nsqd_http_address"])]
    amqp_url: Option<String>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    /// Give up after this long without progress
    #[arg(long, default_value = "30s", value_parser = flags::positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    link: Link,
}

/// The topics and channels of one run, named so that they are nobody else's.
struct Names {
    topics: Rc<[String]>,
    channels: Vec<String>,
}

impl Bench {
    /// The future is not `Send`: the whole load runs on the calling thread.
    pub async fn run(self) -> anyhow::Result<()> {
        let load = self.shape.with(&self.overrides)?;
        ensure!(load.amqp.is_some() || self.amqp_url.is_none(), "--amqp-url is for AMQP's shapes");
        let report = match load.amqp {
            Some(own) if self.shape == Shape::AmqpTopology => {
                return self.print(&amqp::topology(load, own, self.amqp()?).await?);
            }
            Some(own) => amqp::measure(load, own, self.amqp()?, self.timeout).await?,
            None if self.shape.is_kubemq() => {
                kubemq::measure(load, self.kubemq()?, self.overrides.fill_only).await?
            }
            None => self.in_own_topics(load).await?,
        };
        self.print(&report)?;
        let Report { missing, corrupt, .. } = report;
        ensure!(missing + corrupt == 0, "deliveries failed: {missing} missing, {corrupt} corrupt");
        Ok(())
    }

    fn print(&self, report: &(impl Serialize + Display)) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string(report)? } else { report.to_string() };
        process::print_line(text).map(drop)
    }

    fn amqp(&self) -> anyhow::Result<amqp::Broker> {
        let ConnectOptions { tls, compression, auth_secret, .. } = self.link.options();
        ensure!(compression.is_none(), "--snappy and --deflate are for NSQ's shapes");
        ensure!(
            self.address.is_none() && self.nsqd_http_address.is_none() && auth_secret.is_none(),
            "AMQP's shapes take --amqp-url, not --address, --nsqd-http-address or --auth-secret"
        );
        let url = self.amqp_url.as_deref().unwrap_or("amqp://127.0.0.1");
        amqp::Broker::new("--amqp-url", url, tls, self.timeout)
    }

    fn kubemq(&self) -> anyhow::Result<Options> {
        let ConnectOptions { tls, compression, auth_secret, .. } = self.link.options();
        ensure!(compression.is_none(), "--snappy and --deflate are for NSQ's shapes");
        ensure!(self.nsqd_http_address.is_none(), "--nsqd-http-address is for NSQ's shapes");
        let options =
            self.link.tls_files.kubemq(self.address.as_deref(), tls.is_some(), auth_secret);
        Ok(Options { timeout: self.timeout, ..options })
    }

    fn tcp_address(&self) -> &str {
        self.address.as_deref().unwrap_or(flags::LOCAL_TCP)
    }

    /// Measures an NSQ shape, between creating its topics and deleting them.
    async fn in_own_topics(&self, load: Load) -> anyhow::Result<Report> {
        let node = self.http_address()?;
        let api = Api::new(
            &self.link.tls_files.options(),
            self.link.options().auth_secret,
            self.timeout,
            self.timeout,
        )?;
        let id = fastrand::u64(..);
        let names = Names {
            topics: (0..load.topics).map(|n| format!("weir-bench-{id:016x}-{n}")).collect(),
            channels: (0..load.channels).map(|n| format!("bench-{n}")).collect(),
        };

        let stop = process::stop_on_signal()?;
        let mut created = 0;
        let measure = async {
            for topic in names.topics.iter() {
                ensure!(!stop.is_cancelled(), "interrupted");
                api.post(&node, "topic/create", &[("topic", topic)]).await?;
                created += 1;
                for channel in &names.channels {
                    let query = [("topic", &**topic), ("channel", channel)];
                    api.post(&node, "channel/create", &query).await?;
                }
            }
            let connections = LocalSet::new();
            let measure = connections.run_until(self.measure(load, &node, &names));
            stop.run_until_cancelled(measure).await.context("interrupted")?
        };
        let mut outcome = measure.await;

        let mut left = &names.topics[..created];
        if let (Ok(report), true) = (&mut outcome, self.overrides.fill_only) {
            report.keep(std::mem::take(&mut left).to_vec());
        }
        for topic in left {
            if let Err(error) = api.post(&node, "topic/delete", &[("topic", topic)]).await {
                tracing::warn!("the topics weir-bench-{id:016x}-* are left behind: {error:#}");
                break;
            }
        }
        outcome
    }

    fn http_address(&self) -> anyhow::Result<Url> {
        let secure = self.shape.is_http() && self.link.options().tls.is_some();
        let url = match (&self.nsqd_http_address, self.tcp_address().strip_suffix(":4150")) {
            (Some(url), _) => url.clone(),
            (None, Some(host)) => {
                let url =
                    if secure { format!("https://{host}:4152") } else { format!("{host}:4151") };
                flags::http_address(&url).map_err(|why| anyhow!("--nsqd-tcp-address: {why}"))?
            }
            (None, None) => bail!("give --nsqd-http-address too, to create and delete topics"),
        };
        ensure!(!secure || url.scheme() == "https", "TLS needs an https:// --nsqd-http-address");
        Ok(url)
    }

    async fn measure(&self, load: Load, node: &Url, names: &Names) -> anyhow::Result<Report> {
        let (count, topics) = (load.publishers, &names.topics);
        if self.shape.is_http() {
            let (tls, many) = (self.link.tls_files.options(), self.shape == Shape::HttpMpub);
            let secret = self.link.options().auth_secret;
            let connect = async || {
                http::Publisher::connect(node, &tls, secret.as_ref(), topics.clone(), many).await
            };
            self.drive(load, self.connect_all(count, connect).await?, names).await
        } else {
            let (address, options) = (self.tcp_address(), self.link.options());
            let connect = async || nsq::Publisher::connect(address, &options, topics.clone()).await;
            self.drive(load, self.connect_all(count, connect).await?, names).await
        }
    }

    async fn connect_all<T>(
        &self,
        count: usize,
        connect: impl AsyncFn() -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::with_capacity(count);
        for _ in 0..count {
            let connected = tokio::time::timeout(self.timeout, connect()).await;
            all.push(connected.with_context(|| format!("not connected in {:?}", self.timeout))??);
        }
        Ok(all)
    }

    async fn consumers(&self, load: &Load, names: &Names) -> anyhow::Result<Vec<nsq::Consumer>> {
        let (address, options) = (self.tcp_address(), self.link.options());
        let mut all = Vec::new();
        for topic in names.topics.iter().map(String::as_str).enumerate() {
            for channel in names.channels.iter().map(String::as_str).enumerate() {
                let connect =
                    async || nsq::Consumer::connect(address, &options, load, topic, channel).await;
                all.extend(self.connect_all(load.consumers, connect).await?);
            }
        }
        Ok(all)
    }

    async fn drive<P: Publisher>(
        &self,
        load: Load,
        publishers: Vec<P>,
        names: &Names,
    ) -> anyhow::Result<Report> {
        let run = Run::new(load.clone());
        let phase = async |name, publishers: Vec<P>, consumers: Vec<nsq::Consumer>| {
            run.timed(name, publishers, consumers, self.timeout).await
        };
        let mut rates = Rates::default();
        if self.shape != Shape::Backlog {
            let consumers = self.consumers(&load, names).await?;
            rates.end_to_end = phase("running", publishers, consumers).await?;
        } else {
            rates.fill = phase("filling", publishers, Vec::new()).await?;
            if !self.overrides.fill_only {
                let consumers = self.consumers(&load, names).await?;
                rates.drain = phase("draining", Vec::new(), consumers).await?;
            }
        }
        Ok(Report::new(load, &run.ledger.borrow(), rates))
    }
}
