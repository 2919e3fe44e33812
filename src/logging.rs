//! Logs go to stderr, one line each: a prefix, the time, the level and the message.

use std::fmt;
use std::io::{self, Write};

use tokio::sync::watch;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};
use weirmq_nsq::LogLevel;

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
    Targets::new().with_target("weir", level).with_default(level.min(LevelFilter::WARN))
}

pub fn start(level: LevelFilter, prefix: &str) -> Logs {
    let (filter, handle) = reload::Layer::new(filter(level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false)
        .with_timer(Prefixed(prefix.into()));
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

/// The last words of a program that is about to exit, whatever the log level.
pub fn fatal(program: &str, error: &anyhow::Error) {
    _ = writeln!(io::stderr(), "{program}: {error:#}");
}
