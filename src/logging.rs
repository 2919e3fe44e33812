//! Logs go to stderr, one line each: a prefix, the time, the level and the message; or all that
//! as a JSON object.

use std::fmt;
use std::io::{self, Write};
use std::sync::OnceLock;

use tokio::sync::watch;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};
use weirmq_nsq::{LogFormat, LogLevel};

/// The target of a line that is logged at any level.
const LAST_WORDS: &str = "weir_fatal";

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone)]
pub struct Logs(reload::Handle<Targets, Registry>);

struct Prefixed(String);

impl FormatTime for Prefixed {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        line.write_str(&self.0)?;
        SystemTime.format_time(line)
    }
}

/// Libraries' debug lines may hold URLs, and so secrets.
fn filter(level: LevelFilter) -> Targets {
    Targets::new()
        .with_target("weir", level)
        .with_target(weirmq_access::AUDIT, LevelFilter::INFO)
        .with_target(LAST_WORDS, LevelFilter::ERROR)
        // It reports every retry. What it has to tell an operator, the group says once.
        .with_target(
            "openraft",
            if level == LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF },
        )
        .with_default(level.min(LevelFilter::WARN))
}

pub fn start(level: LevelFilter, prefix: &str) -> Logs {
    start_as(level, prefix, LogFormat::Text)
}

pub fn start_as(level: LevelFilter, prefix: &str, format: LogFormat) -> Logs {
    _ = FORMAT.set(format);
    let (filter, handle) = reload::Layer::new(filter(level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_timer(Prefixed(prefix.into())).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
    Logs(handle)
}

pub fn level(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Fatal => LevelFilter::OFF,
    }
}

impl Logs {
    pub async fn follow(self, mut wanted: watch::Receiver<LogLevel>) {
        while wanted.changed().await.is_ok() {
            _ = self.0.reload(filter(level(*wanted.borrow())));
        }
    }
}

pub fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// The last words of a program that is about to exit, whatever the log level.
pub fn fatal(program: &str, error: &anyhow::Error) {
    match is_json() {
        true => tracing::error!(target: LAST_WORDS, "{error:#}"),
        false => _ = writeln!(io::stderr(), "{program}: {error:#}"),
    }
}
