//! `[nsq]`: the parameters of Kamailio's nsq module.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weirmq_client::{ConsumerOptions, Discovery, Lookupd, WorkerOptions};

use super::section::{Section, Setting, folded};
use super::{Kind, Policy, Source, with_port};

pub struct Nsq {
    pub discovery: Discovery,
    pub consumer: ConsumerOptions,
    pub subscriptions: Vec<Subscription>,
}

pub struct Subscription {
    pub source: Arc<Source>,
    pub worker: WorkerOptions,
}

/// What `[nsq]` sets for all subscriptions, and each may set for itself.
#[derive(Clone)]
struct Shared {
    key: String,
    sub_key: String,
    policy: Policy,
    dead_letter_topic: Option<String>,
}

impl Nsq {
    pub(super) fn read(mut section: Section<'_>, policy: Policy) -> Result<Self> {
        let consumer = consumer(&mut section)?;
        let discovery = discovery(&mut section, &consumer)?;
        let (key, sub_key) = ("Event-Category".into(), "Event-Name".into());
        let shared = Shared { key, sub_key, policy, dead_letter_topic: None }.with(&mut section)?;
        let mut nsq = Self { discovery, consumer, subscriptions: Vec::new() };
        for item in section.list("topic_channel") {
            let (name, own) = if item.is_table() {
                let mut table = item.section()?;
                let found = (name_in(&mut table)?, shared.clone().with(&mut table)?);
                table.finish()?;
                found
            } else {
                (item.text()?, shared.clone())
            };
            nsq.subscribe(&name, own).map_err(|complaint| item.error(complaint))?;
        }
        if nsq.subscriptions.is_empty() {
            let added = nsq.subscribe("Kamailio-Topic:Kamailio-Channel", shared);
            added.map_err(|complaint| section.error(complaint))?;
        }
        section.finish().map(|()| nsq)
    }

    fn subscribe(&mut self, name: &str, shared: Shared) -> Result<(), String> {
        let Shared { key, sub_key, policy, dead_letter_topic } = shared;
        let (topic, channel) = name.split_once(':').ok_or("write \"TOPIC:CHANNEL\"")?;
        let (topic, channel) = (topic.trim().to_owned(), channel.trim().to_owned());
        let name = format!("{topic}:{channel}");
        if self.subscriptions.iter().any(|other| other.source.name == name) {
            return Err(format!("{name:?} is listed twice; keep one"));
        }
        let window = policy.window().into();
        let worker = WorkerOptions {
            discovery: self.discovery.clone(),
            topic: topic.clone(),
            channel: channel.clone(),
            concurrency: window,
            max_attempts: policy.max_attempts,
            retry_delay: policy.retry_delay,
            dead_letter_topic,
            dead_letter_reasons: true,
            finish_on_receipt: policy.ack_immediately,
            consumer: ConsumerOptions { max_in_flight: window, ..self.consumer.clone() },
            ..WorkerOptions::new("")
        };
        worker.check().map_err(|error| error.to_string())?;
        let kind = Kind::Nsq { topic, channel, key, sub_key };
        self.subscriptions
            .push(Subscription { source: Arc::new(Source { name, kind, policy }), worker });
        Ok(())
    }
}

impl Shared {
    fn with(self, section: &mut Section<'_>) -> Result<Self> {
        let sub_key = section.take_either("consumer_event_sub_key", "consumer_event_subkey")?;
        let dead_letter_topic = section.get("dead_letter_topic", Setting::text)?;
        Ok(Self {
            key: section.get("consumer_event_key", Setting::text)?.unwrap_or(self.key),
            sub_key: sub_key.as_ref().map(Setting::text).transpose()?.unwrap_or(self.sub_key),
            policy: self.policy.with_workers(section)?,
            dead_letter_topic: dead_letter_topic.or(self.dead_letter_topic),
        })
    }
}

fn name_in(table: &mut Section<'_>) -> Result<String> {
    let mut text = |key| table.get(key, Setting::text);
    match (text("topic_channel")?, text("topic")?, text("channel")?) {
        (Some(both), None, None) => Ok(both),
        (None, Some(topic), Some(channel)) => Ok(format!("{topic}:{channel}")),
        _ => Err(table.error("a subscription needs topic = \"...\" and channel = \"...\"")),
    }
}

fn consumer(section: &mut Section<'_>) -> Result<ConsumerOptions> {
    let mut consumer = WorkerOptions::new("").consumer;
    // Each failed message has a delay of its own, so one broken route need not stall the others.
    consumer.backoff.max_duration = Duration::ZERO;
    consumer.drain_timeout = Duration::from_secs(10);
    // nsqd would otherwise hold a lone message for 250 ms. This is the least that it allows.
    consumer.connect.output_buffer_timeout = Some(Duration::from_millis(25));
    let settings = section.list("consumer_opt");
    let mut texts = Vec::new();
    for setting in &settings {
        let text = setting.text()?;
        let key = folded(text.split(',').next().unwrap_or_default());
        if key == "max_in_flight" || key == "max_attempts" {
            return Err(setting.error(format!("set {key} as a key of [nsq]")));
        }
        if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(setting.error("write \"key,value\", as in \"auth_secret,SECRET\""));
        }
        texts.push(text);
    }
    consumer.apply(texts).map_err(|error| settings[0].error(error))?;
    Ok(consumer)
}

fn discovery(section: &mut Section<'_>, consumer: &ConsumerOptions) -> Result<Discovery> {
    let direct = section.get("consumer_use_nsqd", Setting::flag)?.unwrap_or(false);
    let mut addresses = |key, port_key, usual| -> Result<_> {
        let port = section.get(port_key, |port| port.number(1..=65535))?.unwrap_or(usual);
        let settings = section.list(key);
        let each = settings.iter().map(|address| Ok(with_port(&address.text()?, port)));
        let mut all = each.collect::<Result<Vec<_>>>()?;
        if all.is_empty() {
            all.push(with_port("127.0.0.1", port));
        }
        Ok((all, settings))
    };
    let (nodes, nodes_given) = addresses("nsqd_address", "nsqd_port", 4150)?;
    let (lookupds, lookupds_given) = addresses("lookupd_address", "lookupd_port", 4161)?;
    if direct {
        let url = nodes.iter().zip(&nodes_given).find(|(address, _)| address.contains("://"));
        return match url {
            Some((_, setting)) => Err(setting.error("give a host, not a URL")),
            None => Ok(Discovery::Nsqd(nodes)),
        };
    }
    if let (Some(unused), []) = (nodes_given.first(), &lookupds_given[..]) {
        tracing::warn!("{}", unused.error("it is not used without consumer_use_nsqd = 1"));
    }
    for (address, setting) in lookupds.iter().zip(&lookupds_given) {
        Lookupd::new(address, &consumer.lookup).map_err(|error| setting.error(error))?;
    }
    Ok(Discovery::Lookupd(lookupds))
}
