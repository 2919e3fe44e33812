//! `[rabbitmq_consumer]`: the parameters of OpenSIPS's module, and `[tls_domain.NAME]` for amqps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use weirmq_client::TlsOptions;
use weirmq_tools::amqp_link::{Broker, FRAME_MAX};

use super::section::{Section, Setting, folded, number};
use super::{Kind, Policy, Source, is_immediately};

/// For a broker that is there to answer a request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// OpenSIPS takes any name that starts with one of these.
const OPTIONS: [&str; 8] =
    ["uri", "queue", "event", "heartbeat", "frame_max", "tls_domain", "exclusive", "ack"];
const OWN_OPTIONS: [&str; 3] = ["acknowledge", "max_attempts", "dead_letter_queue"];

type TlsDomains = HashMap<String, TlsOptions>;

pub struct Queue {
    pub source: Arc<Source>,
    pub broker: Broker,
    pub exclusive: bool,
    pub dead_letter_queue: String,
    pub retry_timeout: Duration,
}

pub(super) fn tls_domains(section: Section<'_>) -> Result<TlsDomains> {
    let domain = |setting: Setting<'_>| {
        let mut section = setting.section()?;
        let options = TlsOptions {
            root_ca_file: section.get("ca_list", Setting::path)?,
            cert: section.get("certificate", Setting::path)?,
            key: section.get("private_key", Setting::path)?,
            insecure_skip_verify: section.get("verify_cert", Setting::flag)? == Some(false),
            server_name: section.get("server_name", Setting::text)?,
            ..TlsOptions::default()
        };
        section.finish()?;
        options.client_config().map_err(|error| setting.error(error))?;
        Ok((setting.key, options))
    };
    section.rest().into_iter().map(domain).collect()
}

struct Shared<'a> {
    policy: Policy,
    domains: &'a TlsDomains,
    connect_timeout: Duration,
    retry_timeout: Duration,
    use_tls: bool,
}

pub(super) fn queues(
    mut section: Section<'_>,
    policy: Policy,
    domains: &TlsDomains,
) -> Result<Vec<Queue>> {
    let mut time = |key, usual| {
        Ok::<_, anyhow::Error>(
            section.get(key, Setting::time)?.unwrap_or(Duration::from_millis(usual)),
        )
    };
    let shared = Shared {
        connect_timeout: time("connect_timeout", 500)?,
        retry_timeout: time("retry_timeout", 5000)?,
        policy: Policy { max_in_flight: 100, ..policy }.with_workers(&mut section)?,
        use_tls: section.get("use_tls", Setting::flag)?.unwrap_or(true),
        domains,
    };
    let connections = section.list("connection_id");
    let none = section.error("add connection_id = [\"uri = ...; queue = ...; event = ...\"]");
    section.finish()?;
    ensure!(!connections.is_empty(), none);
    connections.iter().map(|connection| connection.parse(|text| shared.queue(text))).collect()
}

impl Shared<'_> {
    fn queue(&self, connection_id: &str) -> Result<Queue> {
        let options = options(connection_id)?;
        let get = |name| options.get(name).copied();
        let need = |name| get(name).with_context(|| format!("add \"{name} = ...;\" to it"));
        let count = |name, range| {
            let count = get(name).map(|text| number::<u32>(text, range)).transpose();
            count.map_err(|complaint| anyhow!("{name}: {complaint}"))
        };

        let (uri, queue, event) = (need("uri")?, need("queue")?, need("event")?);
        let tls = get("tls_domain").map(|name| {
            let domain = self.domains.get(&folded(name)).cloned();
            domain.with_context(|| format!("add a section [tls_domain.{name}], with its ca_list"))
        });
        let mut broker = Broker::new("uri", &with_host(uri), tls.transpose()?, ANSWER_TIMEOUT)?;
        let secure = uri.to_ascii_lowercase().starts_with("amqps:");
        ensure!(self.use_tls || !secure, "amqps:// cannot go with use_tls = 0; remove that");
        broker.product = "weir route";
        // The module's timeout is for TCP alone.
        broker.connect_timeout =
            self.connect_timeout + if secure { ANSWER_TIMEOUT } else { Duration::ZERO };
        broker.heartbeat = count("heartbeat", 0..=65535)?.unwrap_or(0) as u16;
        if let Some(size) = count("frame_max", 0..=u32::MAX.into())? {
            broker.frame_max = (size as usize).clamp(4096, FRAME_MAX);
        }

        let mut policy = self.policy;
        if let Some(when) = get("acknowledge") {
            policy.ack_immediately =
                is_immediately(when).map_err(|why| anyhow!("acknowledge: {why}"))?;
        }
        policy.max_attempts =
            count("max_attempts", 1..=65535)?.map_or(policy.max_attempts, |n| n as u16);
        let dead = get("dead_letter_queue").map_or_else(|| format!("{queue}.dead"), Into::into);
        ensure!(queue.len() <= 255, "a queue's name has at most 255 bytes");
        ensure!(dead.len() <= 255, "add a dead_letter_queue of at most 255 bytes");
        ensure!(dead != queue, "dead_letter_queue cannot be the queue that is read");
        let kind = Kind::Amqp { event: event.into() };
        Ok(Queue {
            source: Arc::new(Source { name: queue.into(), kind, policy }),
            broker,
            exclusive: get("exclusive").is_some(),
            dead_letter_queue: dead,
            retry_timeout: self.retry_timeout,
        })
    }
}

/// A field is never quoted in an error: a `;` in a password would make a field of its end.
fn options(connection_id: &str) -> Result<HashMap<&'static str, &str>> {
    let mut options = HashMap::new();
    let fields = connection_id.split(';').map(str::trim).filter(|field| !field.is_empty());
    for (place, field) in fields.enumerate() {
        let (name, value) = field.split_once('=').unwrap_or((field, ""));
        let (name, value) = (folded(name), value.trim());
        let own = OWN_OPTIONS.iter().find(|&&own| own == name && !value.is_empty());
        let Some(&option) = own.or_else(|| OPTIONS.iter().find(|&known| name.starts_with(known)))
        else {
            let in_password =
                connection_id.split_once(field).is_some_and(|(_, after)| after.contains('@'));
            let shown = if in_password || field.contains('@') {
                "unknown".into()
            } else {
                format!("{name:?}")
            };
            bail!(
                "field {} ({shown}) is not one of {}, {}; write a ; in a password as %3B",
                place + 1,
                OPTIONS.join(", "),
                OWN_OPTIONS.join(", ")
            );
        };
        let is_flag = matches!(option, "ack" | "exclusive");
        ensure!(is_flag || !value.is_empty(), "{option} is empty; write \"{option} = ...;\"");
        // The module's flag ignores its value, but this one can only mean the router's option.
        let option =
            if option == "ack" && is_immediately(value).is_ok() { "acknowledge" } else { option };
        options.insert(option, value);
    }
    Ok(options)
}

/// An AMQP URI may leave its host out, which a URL may not.
fn with_host(uri: &str) -> String {
    let Some((scheme, rest)) = uri.split_once("://") else { return uri.into() };
    let authority = rest.split('/').next().unwrap_or_default();
    let (login, after) = rest.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let host = if after.is_empty() || after.starts_with([':', '/']) { "localhost" } else { "" };
    format!("{scheme}://{login}{host}{after}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_has_defaults_for_all_its_parts() {
        for (uri, address) in [
            ("amqp://", "localhost:5672"),
            ("amqps://ann:pw@", "localhost:5671"),
            ("amqp://:5673/vhost", "localhost:5673"),
            ("amqp://ann:p%40w@[::1]/", "[::1]:5672"),
        ] {
            let broker = Broker::new("uri", &with_host(uri), None, ANSWER_TIMEOUT).unwrap();
            assert_eq!(broker.address(), address);
        }
    }

    #[test]
    fn options_are_read_as_opensips_reads_them() {
        let read = options(" URI=amqp://h;queue = a b ;Exclusively; ack=0; queue = c d").unwrap();
        let expected = [("uri", "amqp://h"), ("queue", "c d"), ("exclusive", ""), ("ack", "0")];
        assert_eq!(read, expected.into());
    }
}
