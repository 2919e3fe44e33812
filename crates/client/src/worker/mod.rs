//! Workers: a typed pipeline of steps, run on each message of a channel.
//!
//! The body is parsed, passes through any [`pre`](Worker::pre) and [`matches`](Worker::matches)
//! steps, then the [`job`](Worker::job), then any [`finish`](Worker::finish). A step that fails or
//! panics has the message retried, and at last moved to a dead-letter topic. None is ever dropped.

mod context;
mod dead_letter;
mod envelope;
mod failure;
mod lane;
mod options;
mod pipeline;
mod run;
pub mod steps;

use std::marker::PhantomData;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;

pub use self::context::{Context, Pause};
pub use self::dead_letter::DeadLetter;
pub use self::envelope::Envelope;
pub use self::failure::Failure;
pub use self::lane::Stats;
pub use self::options::WorkerOptions;
pub use self::pipeline::{Filter, Parse, Pipeline, Then};
use crate::{Discovery, Producer};

/// A worker being put together: its steps `P`, its state `S`, and whether it has a job yet.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<P, S = (), Stage = NeedsJob> {
    name: String,
    options: WorkerOptions,
    state: S,
    pipeline: P,
    stage: PhantomData<Stage>,
}

/// Marks a [`Worker`] that takes `pre`, `matches` and `job`.
pub enum NeedsJob {}

/// Marks a [`Worker`] that takes `finish`, and can run.
pub enum HasJob {}

impl<T: DeserializeOwned> Worker<Parse<T>> {
    /// A worker for JSON messages, read as the type that its first step takes. It reads the topic
    /// `events` at 127.0.0.1:4150, on the channel `name`.
    pub fn new(name: &str) -> Self {
        Self::with_parser(name, parse_json)
    }
}

impl Worker<Parse<Bytes>> {
    /// As [`Worker::new`], for messages in any format: the first step takes the body itself.
    pub fn raw(name: &str) -> Self {
        Self::with_parser(name, |body| Ok(body.clone()))
    }
}

impl<T> Worker<Parse<T>> {
    fn with_parser(name: &str, parse: fn(&Bytes) -> Result<T, Failure>) -> Self {
        let options = WorkerOptions::new(name);
        Self { name: name.into(), options, state: (), pipeline: Parse(parse), stage: PhantomData }
    }

    /// Gives the steps something to share, through [`Context::state`]. Call it before adding them.
    pub fn state<S>(self, state: S) -> Worker<Parse<T>, S> {
        let Self { name, options, pipeline, stage, .. } = self;
        Worker { name, options, state, pipeline, stage }
    }
}

fn parse_json<T: DeserializeOwned>(body: &Bytes) -> Result<T, Failure> {
    // Checking the whole body at once is faster than checking each string in it.
    let cannot_parse =
        |why: &dyn std::fmt::Display| Failure::permanent(format!("cannot parse: {why}"));
    let text = str::from_utf8(body).map_err(|error| cannot_parse(&error))?;
    serde_json::from_str(text).map_err(|error| cannot_parse(&error))
}

impl<P, S, Stage> Worker<P, S, Stage> {
    /// Where the nodes are: one address, or a [`Discovery`].
    pub fn discovery(self, nodes: impl Into<Discovery>) -> Self {
        self.configure(|options| options.discovery = nodes.into())
    }

    pub fn topic(self, topic: impl Into<String>) -> Self {
        self.configure(|options| options.topic = topic.into())
    }

    pub fn channel(self, channel: impl Into<String>) -> Self {
        self.configure(|options| options.channel = channel.into())
    }

    /// How many messages are worked on at once.
    pub fn concurrency(self, concurrency: usize) -> Self {
        self.configure(|options| options.concurrency = concurrency)
    }

    /// How many deliveries may fail before the message is dead-lettered.
    pub fn max_attempts(self, max_attempts: u16) -> Self {
        self.configure(|options| options.max_attempts = max_attempts)
    }

    /// The delay after a first failure. It doubles with each further one.
    pub fn retry_delay(self, delay: Duration) -> Self {
        self.configure(|options| options.retry_delay = delay)
    }

    pub fn dead_letter_topic(self, topic: impl Into<String>) -> Self {
        self.configure(|options| options.dead_letter_topic = Some(topic.into()))
    }

    /// Publishes through this producer instead of to the nodes that the worker reads.
    pub fn writer(self, writer: Producer) -> Self {
        self.configure(|options| options.writer = Some(writer))
    }

    /// Changes any option.
    pub fn configure(mut self, change: impl FnOnce(&mut WorkerOptions)) -> Self {
        change(&mut self.options);
        self
    }

    fn extend<Q, Next>(self, extend: impl FnOnce(P) -> Q) -> Worker<Q, S, Next> {
        let Self { name, options, state, pipeline, .. } = self;
        Worker { name, options, state, pipeline: extend(pipeline), stage: PhantomData }
    }
}

impl<P: Pipeline<S>, S> Worker<P, S, NeedsJob> {
    /// Transforms the message for the steps that follow.
    pub fn pre<F, Step, T>(self, step: F) -> Worker<Then<P, F>, S>
    where
        F: Fn(P::Output, Context<S>) -> Step,
        Step: Future<Output = Result<T, Failure>>,
    {
        self.extend(|pipeline| Then(pipeline, step))
    }

    /// Lets only matching messages go on. The others are finished.
    pub fn matches<F>(self, step: F) -> Worker<Filter<P, F>, S>
    where
        F: Fn(&P::Output, &Context<S>) -> bool,
    {
        self.extend(|pipeline| Filter(pipeline, step))
    }

    /// Does the work. Its result goes to `finish`.
    pub fn job<F, Step, T>(self, step: F) -> Worker<Then<P, F>, S, HasJob>
    where
        F: Fn(P::Output, Context<S>) -> Step,
        Step: Future<Output = Result<T, Failure>>,
    {
        self.extend(|pipeline| Then(pipeline, step))
    }
}

impl<P: Pipeline<S>, S> Worker<P, S, HasJob> {
    /// Follows up on the job's result, as a rule with [`Context::publish`].
    pub fn finish<F, Step, T>(self, step: F) -> Worker<Then<P, F>, S, HasJob>
    where
        F: Fn(P::Output, Context<S>) -> Step,
        Step: Future<Output = Result<T, Failure>>,
    {
        self.extend(|pipeline| Then(pipeline, step))
    }
}
