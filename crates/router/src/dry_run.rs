//! `--dry-run`: what each payload on stdin would do. It opens no socket and no database.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;

use crate::config::{Config, Kind, Source};
use crate::event::{Event, Stamp};
use crate::fault::{Fault, Printable};
use crate::presence::Update;
use crate::script::{Effects, Host, Script};

pub async fn run(config: Config, source: Option<&str>) -> Result<()> {
    let source = choose(&config, source)?;
    let script = Script::read(&Host::new(&config, None, Arc::default()))?;
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input).context("cannot read stdin")?;
    let (mut rest, mut stamp, mut failures) = (&input[..], Stamp::default(), 0);
    while let Some(payload) = next_payload(&mut rest) {
        stamp = stamp.next();
        let id = stamp.sequence.to_string();
        let event = Event { body: payload, source, id: &id, attempts: 1, stamp };
        let mut report = format!("payload {}\n", stamp.sequence);
        if let Err(fault) = describe(&config, &script, event, &mut report).await {
            let verdict = match fault {
                Fault::Invalid(_) => "dead letter",
                _ => "retry",
            };
            failures += usize::from(!matches!(fault, Fault::Requeued(_)));
            _ = writeln!(report, "  {verdict}: {}", Printable(&fault.to_string()));
        }
        match io::stdout().write_all(report.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written.context("cannot write to stdout")?,
        }
    }
    ensure!(failures == 0, "{failures} of {} payloads would fail", stamp.sequence);
    Ok(())
}

fn choose<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a Arc<Source>> {
    let is_named = |source: &&Arc<Source>| {
        let (Kind::Nsq { topic: alias, .. } | Kind::Amqp { event: alias }) = &source.kind;
        name.is_none_or(|name| name == source.name || name == alias)
    };
    config.sources().find(is_named).with_context(|| {
        let names: Vec<_> = config.sources().map(|source| &*source.name).collect();
        format!("--source is not in the config, which has {}", names.join(", "))
    })
}

/// A JSON object or array, over as many lines as it takes, or else one line.
fn next_payload<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let rest = input.trim_ascii_start();
    let rest = rest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(rest).trim_ascii_start();
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
    let is_json = matches!(rest.first()?, b'{' | b'[') && matches!(values.next(), Some(Ok(_)));
    let mut end = if is_json { values.byte_offset() } else { 0 };
    // What follows on its line is part of it, unless that starts another.
    if !is_json || !rest[end..].trim_ascii_start().starts_with(b"{") {
        end = memchr::memchr(b'\n', &rest[end..]).map_or(rest.len(), |newline| end + newline);
    }
    *input = &rest[end..];
    Some(rest[..end].trim_ascii_end())
}

async fn describe(
    config: &Config,
    script: &Script,
    event: Event<'_>,
    report: &mut String,
) -> Result<(), Fault> {
    let Some(route) = script.route_for(&event)? else {
        report.push_str("  no route: it would be acknowledged\n");
        return Ok(());
    };
    _ = writeln!(report, "  route: {}", Printable(&route.name));
    let Effects { updates, refreshes, publishes, not_called, .. } =
        script.run(route, &event).await?;
    for call in not_called {
        _ = writeln!(report, "  call, not made: {}", Printable(&call));
    }
    for update in updates {
        let Update { presentity, etag, sender, body, expires, flush, .. } = &*update;
        _ = writeln!(
            report,
            "  row: username={:?} domain={:?} event={:?} etag={etag:?} sender={sender:?} expires=now+{expires}{}",
            presentity.username,
            presentity.domain,
            presentity.package.name(),
            if *flush { ", in place of the user's other dialogs" } else { "" },
        );
        _ = writeln!(report, "  body: {}", presentity.package.content_type());
        body.lines().for_each(|line| _ = writeln!(report, "    {line}"));
        for target in &config.presence.publish_urls {
            _ = writeln!(report, "  PUBLISH: {} to {target}", presentity.uri());
        }
    }
    for refresh in refreshes {
        let (method, params) = refresh.call(config.presence.server);
        _ = writeln!(report, "  refresh: {method} {}", Printable(&params.to_string()));
    }
    for (name, body) in publishes {
        _ = writeln!(
            report,
            "  publish to {}: {}",
            Printable(&name),
            Printable(&String::from_utf8_lossy(&body))
        );
    }
    Ok(())
}
