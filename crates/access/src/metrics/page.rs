//! Prometheus's text format.

use std::fmt::{Display, Write};

use hyper::header::{CONTENT_TYPE, HeaderValue};

use crate::http::{self, Response};

/// One scrape's reply. Every name gets `weir_` in front.
pub struct Page(String);

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

impl Default for Page {
    /// With what holds for the process, whatever it is doing.
    fn default() -> Self {
        let mut page = Self(String::new());
        page.family("build_info", Kind::Gauge, "Always 1; the label has the version.");
        page.sample("build_info", &labels(&[("version", env!("CARGO_PKG_VERSION"))]), 1);
        if let Some(usage) = memory_stats::memory_stats() {
            page.gauge(
                "resident_memory_bytes",
                "Memory that the process holds.",
                usage.physical_mem,
            );
        }
        page
    }
}

/// As [`Page::sample`] takes them. Those with no value are left out, which Prometheus takes alike.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (key, value) in pairs.iter().filter(|(_, value)| !value.is_empty()) {
        text.extend([if text.is_empty() { "{" } else { "," }, key, "=\""]);
        for c in value.chars() {
            match c {
                '\\' | '"' => text.extend(['\\', c]),
                '\n' => text.push_str("\\n"),
                // The format has no escape for these, and scrapes are read in terminals too.
                _ if c.is_control() => _ = write!(text, "\\\\u{:04x}", c as u32),
                _ => text.push(c),
            }
        }
        text.push('"');
    }
    text.extend((!text.is_empty()).then_some('}'));
    text
}

impl Page {
    /// It comes before its samples.
    pub fn family(&mut self, name: &str, kind: Kind, help: &str) {
        let kind = ["counter", "gauge", "histogram"][kind as usize];
        _ = writeln!(self.0, "# HELP weir_{name} {help}\n# TYPE weir_{name} {kind}");
    }

    pub fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        self.0.extend(["weir_", name, labels]);
        _ = writeln!(self.0, " {value}");
    }

    /// A family with one sample.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, Kind::Gauge, help);
        self.sample(name, "", value);
    }

    /// The same.
    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, Kind::Counter, help);
        self.sample(name, "", value);
    }
}

impl From<Page> for Response {
    fn from(Page(text): Page) -> Self {
        let mut response = http::plain(text);
        let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, kind);
        response
    }
}
