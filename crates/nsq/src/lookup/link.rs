//! A node's connection to one lookupd: it keeps the node registered, and comes back at once when
//! the lookupd does.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, timeout};
use weirmq_access::fetch::{self, Failure};
use weirmq_engine::{Name, Signal};

use super::backlog::Backlog;
use super::{Discovery, Greeting, Hello, MAGIC, put_sized, read_sized};
use crate::listen::host_port;

/// Also how a lookupd whose host has vanished is noticed.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// A connection counts as a success once it has lasted this long. So a lookupd that drops each one
/// is backed off from, and logged once.
const STEADY: Duration = Duration::from_millis(500);
/// Commands sent before their replies are read. The replies fit in any socket's buffer.
const BATCH: usize = 512;
/// How long a lookupd that kept a new topic waiting in vain is not asked again.
const REST: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
enum Status {
    /// The first attempt to connect is not over.
    Unknown,
    /// With its `/channels`, unless it has no HTTP port.
    Up(Option<Url>),
    Down,
}

pub(super) struct Link {
    address: String,
    status: watch::Sender<Status>,
    /// `None` while there is no connection, since a new one starts from the whole list.
    backlog: Mutex<Option<Backlog>>,
    work: Signal,
    /// Set while it fails to answer over HTTP: when it may next be asked.
    resting_until: Mutex<Option<Instant>>,
}

impl Link {
    pub fn new(address: String) -> Self {
        Self {
            address,
            status: watch::Sender::new(Status::Unknown),
            backlog: Mutex::default(),
            work: Signal::default(),
            resting_until: Mutex::default(),
        }
    }

    pub fn note(&self, changes: &[(Name, bool)]) {
        if let Some(backlog) = &mut *self.backlog.lock() {
            changes.iter().for_each(|(name, exists)| backlog.note(name, *exists));
            self.work.raise();
        }
    }

    /// From now on changes are noted, starting with these.
    pub fn start_from(&self, names: &[(Name, bool)]) {
        *self.backlog.lock() = Some(Backlog::default());
        self.note(names);
    }

    pub async fn run(self: Arc<Self>, discovery: Arc<Discovery>) {
        let (address, mut failures) = (self.address.escape_debug().to_string(), 0);
        loop {
            let outcome = self.stay_registered(&discovery, &mut failures).await;
            *self.backlog.lock() = None;
            self.status.send_replace(Status::Down);
            match outcome {
                Ok(()) => return tracing::info!("lookupd {address} is this node's own"),
                Err(why) if failures == 0 => {
                    tracing::warn!("lookupd {address}: {why}; retrying quietly");
                }
                Err(why) => tracing::debug!("lookupd {address}: {why}"),
            }
            let pause = (FIRST_RETRY * (1 << failures.min(8))).min(LAST_RETRY);
            failures = failures.saturating_add(1);
            // Jitter keeps a lookupd's nodes from returning in step.
            tokio::time::sleep(pause.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
        }
    }

    /// Returns only on a failure, or if the lookupd is the built-in one.
    async fn stay_registered(
        &self,
        discovery: &Discovery,
        failures: &mut u32,
    ) -> Result<(), Failure> {
        let (mut socket, greeting) = Socket::open(&self.address, discovery).await?;
        if discovery.is_built_in(&greeting) {
            return Ok(());
        }
        let (host, port) = (&greeting.identity.broadcast_address, greeting.identity.http_port);
        let url = port.try_into().ok().filter(|&port| port > 0).and_then(|port| {
            Url::parse(&format!("http://{}/channels", host_port(host, port))).ok()
        });
        *self.resting_until.lock() = None;
        self.status.send_replace(Status::Up(url));
        discovery.register_all(self);
        while self.send_batch(&mut socket).await? {}

        let mut pings = tokio::time::interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (steady, mut is_logged) = (Instant::now() + STEADY, false);
        loop {
            tokio::select! {
                () = tokio::time::sleep_until(steady), if !is_logged => {
                    tracing::info!("registered with lookupd {}", self.address.escape_debug());
                    (*failures, is_logged) = (0, true);
                }
                () = self.work.wait() => self.send_batch(&mut socket).await.map(drop)?,
                _ = pings.tick() => socket.command(b"PING\n", 1).await?,
                unasked = socket.stream.fill_buf() => {
                    unasked?;
                    return Err("it closed the connection".into());
                }
            }
        }
    }

    /// Says whether there may be more.
    async fn send_batch(&self, socket: &mut Socket) -> Result<bool, Failure> {
        let (mut commands, mut count) = (Vec::new(), 0);
        if let Some(backlog) = &mut *self.backlog.lock() {
            for (verb, Name { topic, channel }) in std::iter::from_fn(|| backlog.pop()).take(BATCH)
            {
                match channel {
                    Some(channel) => writeln!(commands, "{verb} {topic} {channel}")?,
                    None => writeln!(commands, "{verb} {topic}")?,
                }
                count += 1;
            }
        }
        socket.command(&commands, count).await?;
        if count == BATCH {
            self.work.raise();
        }
        Ok(count == BATCH)
    }

    /// Whether a new topic should wait for [`Self::channels`].
    pub fn is_worth_asking(&self) -> bool {
        matches!(*self.status.borrow(), Status::Unknown | Status::Up(Some(_)))
            && self.resting_until.lock().is_none_or(|until| until <= Instant::now())
    }

    /// The channels that the lookupd knows a topic to have; none if it does not say in time.
    pub async fn channels(&self, topic: &str, discovery: &Discovery) -> Vec<String> {
        let started = Instant::now();
        let asked = timeout(discovery.patience, self.ask(topic, discovery)).await;
        let mut resting_until = self.resting_until.lock();
        match asked.unwrap_or_else(|_| Err("it did not answer in time".into())) {
            Ok(channels) => {
                *resting_until = None;
                channels
            }
            Err(why) => {
                // A quick failure holds nobody up, so the next topic may as well try.
                let slow = started.elapsed() >= discovery.connect_timeout.min(discovery.patience);
                let until = Instant::now() + if slow { REST } else { Duration::ZERO };
                if resting_until.replace(until).is_none() {
                    tracing::warn!(
                        "lookupd {} cannot be asked for the channels of new topics, such as \
                         {topic}: {why}; check its --broadcast-address",
                        self.address.escape_debug()
                    );
                }
                Vec::new()
            }
        }
    }

    async fn ask(&self, topic: &str, discovery: &Discovery) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        struct Answer {
            channels: Option<Vec<String>>,
        }
        let status = self.status.subscribe().wait_for(|s| *s != Status::Unknown).await?.clone();
        let Status::Up(Some(mut url)) = status else { return Ok(Vec::new()) };
        url.query_pairs_mut().append_pair("topic", topic);
        match fetch::get(&discovery.client, url, discovery.secret.as_deref()).await? {
            (StatusCode::OK, body) => {
                Ok(serde_json::from_slice::<Answer>(&body)?.channels.unwrap_or_default())
            }
            (status, _) => Err(format!("it answered {status}").into()),
        }
    }
}

struct Socket {
    stream: BufReader<TcpStream>,
    patience: Duration,
}

impl Socket {
    async fn open(address: &str, discovery: &Discovery) -> Result<(Self, Greeting), Failure> {
        let stream = timeout(discovery.connect_timeout, TcpStream::connect(address)).await;
        let stream = stream.map_err(|_| "it did not accept the connection in time")??;
        stream.set_nodelay(true)?;
        let mut socket = Self { stream: BufReader::new(stream), patience: discovery.patience };
        let mut hello = [&MAGIC[..], b"IDENTIFY\n"].concat();
        let (identity, auth_secret) = (discovery.identity.clone(), discovery.secret.clone());
        put_sized(&mut hello, &serde_json::to_vec(&Hello { identity, auth_secret })?);
        let reply = socket.exchange(&hello, 1).await?;
        let greeting = serde_json::from_slice(&reply).map_err(|_| refusal(&reply))?;
        Ok((socket, greeting))
    }

    async fn command(&mut self, commands: &[u8], count: usize) -> Result<(), Failure> {
        match self.exchange(commands, count).await? {
            reply if reply == b"OK" => Ok(()),
            reply => Err(refusal(&reply)),
        }
    }

    /// Sends `count` commands, and returns the first reply that is not `OK`, if there is one.
    async fn exchange(&mut self, commands: &[u8], count: usize) -> Result<Vec<u8>, Failure> {
        let exchange = async {
            self.stream.write_all(commands).await?;
            for _ in 0..count {
                let reply = read_sized(&mut self.stream).await?;
                if reply != b"OK" {
                    return Ok(reply);
                }
            }
            Ok(b"OK".into())
        };
        timeout(self.patience, exchange).await.map_err(|_| "it did not answer in time")?
    }
}

fn refusal(reply: &[u8]) -> Failure {
    let is_of_login = reply.starts_with(b"E_AUTH") || reply.starts_with(b"E_UNAUTHORIZED");
    let hint = if is_of_login { "check --lookupd-secret" } else { "is it a lookupd's TCP port?" };
    format!("it answered \"{}\"; {hint}", reply[..reply.len().min(200)].escape_ascii()).into()
}
