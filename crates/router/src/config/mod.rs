//! The router's TOML file. Its keys and defaults are those of the modules that it stands in for.

mod amqp;
mod nsq;
mod presence;
mod section;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use weirmq_client::retry::doubling;

pub use self::amqp::Queue;
pub use self::nsq::{Nsq, Subscription};
pub use self::presence::{Presence, SipServer};
use self::section::{File, Section, Setting};
use crate::fault::Fault;

/// RabbitMQ takes back a message that has been held for half an hour.
pub const LONGEST_RETRY_DELAY: Duration = Duration::from_mins(15);

pub struct Config {
    pub script: Script,
    pub metrics_address: Option<String>,
    pub nsq: Option<Nsq>,
    pub queues: Vec<Queue>,
    pub presence: Presence,
}

#[derive(Clone)]
pub struct Script {
    pub path: PathBuf,
    /// For one route to spend running Lua.
    pub time_limit: Duration,
    /// For one route to spend in its HTTP and RPC calls.
    pub route_timeout: Duration,
    pub memory_limit: usize,
}

/// A subscription or a queue, as routes see it.
pub struct Source {
    /// `TOPIC:CHANNEL`, or the queue.
    pub name: String,
    pub kind: Kind,
    pub policy: Policy,
}

pub enum Kind {
    /// With the names of the two fields that choose a route.
    Nsq {
        topic: String,
        channel: String,
        key: String,
        sub_key: String,
    },
    Amqp {
        event: String,
    },
}

/// How a source's messages are handled. Each level of the file inherits it from the one above.
#[derive(Clone, Copy)]
pub struct Policy {
    pub ack_immediately: bool,
    pub max_attempts: u16,
    pub retry_delay: Duration,
    /// How many routes may be under way at once.
    pub workers: usize,
    /// For each worker.
    pub max_in_flight: usize,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        let file = File { path: path.into(), text };
        let mut root = file.root()?;
        let script = root.take("script");
        let time_limit = root.get("script_time_limit", Setting::time)?;
        let route_timeout = root.get("route_timeout", Setting::time)?;
        let memory_limit = root.get("script_memory_limit", |limit| limit.parse(memory))?;
        let metrics_address =
            root.get("metrics_address", |address| address.parse(host_and_port))?;
        let policy = Policy::DEFAULT.with(&mut root)?;
        let domains = root.get("tls_domain", |domains| amqp::tls_domains(domains.section()?))?;
        let nsq = root.get("nsq", |nsq| Nsq::read(nsq.section()?, policy))?;
        let queues = root.get("rabbitmq_consumer", |section| {
            amqp::queues(section.section()?, policy, &domains.unwrap_or_default())
        })?;
        let presence = root.get("presence", |presence| Presence::read(presence.section()?))?;
        let no_script = root.error("there is no script; start with script = \"routes.lua\"");
        let no_source = root.error("there is nothing to read; add [nsq] or [rabbitmq_consumer]");
        root.finish()?;

        let script = script.ok_or(no_script)?;
        let path = script.path()?;
        if !path.is_file() {
            let remedy = "its path is relative to this file";
            return Err(script.error(format!("there is no file {}; {remedy}", path.display())));
        }
        if nsq.is_none() && queues.is_none() {
            return Err(no_source);
        }
        Ok(Self {
            script: Script {
                path,
                time_limit: time_limit.unwrap_or(Duration::from_secs(1)),
                route_timeout: route_timeout.unwrap_or(Duration::from_secs(30)),
                memory_limit: memory_limit.unwrap_or(64 << 20),
            },
            metrics_address,
            nsq,
            queues: queues.unwrap_or_default(),
            presence: presence.unwrap_or_default(),
        })
    }

    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        let subscriptions = self.nsq.iter().flat_map(|nsq| &nsq.subscriptions);
        subscriptions.map(|each| &each.source).chain(self.queues.iter().map(|each| &each.source))
    }
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or("give HOST:PORT, such as \"127.0.0.1:9150\"")
}

fn memory(text: &str) -> Result<usize, &'static str> {
    let size = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    let usable = 1_000_000..=isize::MAX.unsigned_abs();
    size.filter(|size| usable.contains(size)).ok_or("give a size of 1MB or more, such as \"64MiB\"")
}

impl Policy {
    const DEFAULT: Self = Self {
        ack_immediately: false,
        max_attempts: 5,
        retry_delay: Duration::from_secs(1),
        workers: 4,
        max_in_flight: 1,
    };

    fn with(self, section: &mut Section<'_>) -> Result<Self> {
        let ack = section.take_either("acknowledge", "ack")?;
        let ack = ack.map(|ack| ack.parse(is_immediately)).transpose()?;
        let max_attempts = section.get("max_attempts", |count| count.number(1..=65535))?;
        Ok(Self {
            ack_immediately: ack.unwrap_or(self.ack_immediately),
            max_attempts: max_attempts.unwrap_or(self.max_attempts),
            retry_delay: section.get("retry_delay", Setting::time)?.unwrap_or(self.retry_delay),
            ..self
        })
    }

    fn with_workers(self, section: &mut Section<'_>) -> Result<Self> {
        let workers = section.get("consumer_workers", |count| count.number(1..=1024))?;
        let max_in_flight = section.get("max_in_flight", |count| count.number(1..=1_000_000))?;
        Ok(Self {
            workers: workers.unwrap_or(self.workers),
            max_in_flight: max_in_flight.unwrap_or(self.max_in_flight),
            ..self.with(section)?
        })
    }

    /// The most messages in hand at once. AMQP can ask for no more than this.
    pub fn window(&self) -> u16 {
        (self.workers * self.max_in_flight).try_into().unwrap_or(u16::MAX)
    }

    /// How long until the next try, or `None` if the message is to be set aside.
    pub fn retry(&self, fault: &Fault, attempts: u16) -> Option<Duration> {
        match fault {
            Fault::Invalid(_) => None,
            _ if attempts >= self.max_attempts => None,
            Fault::Requeued(Some(delay)) => Some(*delay),
            _ => Some(doubling(self.retry_delay, attempts.into(), LONGEST_RETRY_DELAY)),
        }
    }
}

fn is_immediately(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "after" => Ok(false),
        "immediately" => Ok(true),
        _ => Err("give \"after\" or \"immediately\""),
    }
}

/// `address` with `port`, unless it has its own or is a URL or a path.
fn with_port(address: &str, port: u16) -> String {
    if address.parse::<std::net::Ipv6Addr>().is_ok() {
        format!("[{address}]:{port}")
    } else if address.contains('/') || (address.contains(':') && !address.ends_with(']')) {
        address.into()
    } else {
        format!("{address}:{port}")
    }
}
