//! What a worker can be told.

use std::time::Duration;

use weirmq_wire::nsq::is_ephemeral;

use crate::error::{check_name, check_time, require};
use crate::{BackoffOptions, ConsumerOptions, Discovery, Error, Producer, Result};

#[derive(Clone, Debug)]
pub struct WorkerOptions {
    pub discovery: Discovery,
    pub topic: String,
    pub channel: String,
    /// How many messages are worked on at once.
    pub concurrency: usize,
    /// A message that fails on this delivery, or a later one, is dead-lettered.
    pub max_attempts: u16,
    /// The delay after a first failure. It doubles up to the consumer's `max_requeue_delay`.
    pub retry_delay: Duration,
    /// Steps that together take longer than this are cancelled, and count as failed.
    pub job_timeout: Option<Duration>,
    /// By default `TOPIC.CHANNEL.dead`.
    pub dead_letter_topic: Option<String>,
    /// Publishes a [`DeadLetter`](super::DeadLetter), with the reason, in place of the bare body.
    pub dead_letter_reasons: bool,
    /// Finishes each message before its steps run, so a crash loses it. Nothing will deliver it
    /// again, so any failure but an outage dead-letters it at once.
    pub finish_on_receipt: bool,
    /// Publishes outputs and dead letters. By default, a producer with the consumer's discovery
    /// and connection options, which connects when first needed.
    pub writer: Option<Producer>,
    /// `max_in_flight` is a ceiling: the worker asks only for what it will soon get to.
    pub consumer: ConsumerOptions,
}

impl WorkerOptions {
    /// The defaults for a worker of this name.
    pub fn new(name: &str) -> Self {
        Self {
            discovery: Discovery::default(),
            topic: "events".into(),
            channel: name.into(),
            concurrency: 32,
            max_attempts: 10,
            retry_delay: Duration::from_secs(1),
            job_timeout: None,
            dead_letter_topic: None,
            dead_letter_reasons: false,
            finish_on_receipt: false,
            writer: None,
            consumer: ConsumerOptions {
                max_in_flight: 2500,
                // One bad message should not hold up the good ones.
                backoff: BackoffOptions { after_failures: 10, ..BackoffOptions::default() },
                ..ConsumerOptions::default()
            },
        }
    }

    /// Finds options that cannot work, as running does. Returns the dead-letter topic.
    pub fn check(&self) -> Result<String> {
        check_name("topic", &self.topic)?;
        check_name("channel", &self.channel)?;
        require((1..=1 << 20).contains(&self.concurrency), "concurrency must be 1 to 1048576")?;
        require(self.max_attempts > 0, "max_attempts must be at least 1")?;
        require(
            self.consumer.discard_after_attempts.is_none(),
            "a worker never drops messages: set its max_attempts, not discard_after_attempts",
        )?;
        self.consumer.check()?;
        self.job_timeout.iter().try_for_each(|&limit| check_time("job_timeout", limit))?;

        let dead = self.dead_letter_topic.clone().unwrap_or_else(|| {
            format!("{}.{}.dead", self.topic, self.channel).replace("#ephemeral", "")
        });
        check_name("topic", &dead).map_err(|error| {
            Error::Invalid(format!("choose another dead_letter_topic: {error}"))
        })?;
        require(dead != self.topic, "dead_letter_topic cannot be the topic that the worker reads")?;
        require(
            !is_ephemeral(&dead),
            "dead_letter_topic cannot be ephemeral, which drops messages",
        )?;
        Ok(dead)
    }
}
