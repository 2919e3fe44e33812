//! Telling the user where a daemon listens.

use std::fmt::Write as _;
use std::io::Write as _;
use std::net::{Ipv4Addr, SocketAddr};

use weirmq_access::Listener;
use weirmq_nsq::LookupServer;

pub fn nsq_listeners(nsq: &weirmq_nsq::Server) -> impl Iterator<Item = (&'static str, &Listener)> {
    let listeners = [("TCP", &nsq.tcp), ("HTTP", &nsq.http), ("HTTPS", &nsq.https)];
    listeners.into_iter().filter_map(|(name, listener)| Some((name, listener.as_ref()?)))
}

/// What `weir serve` prints.
pub fn greet(
    headline: &str,
    nsq: &weirmq_nsq::Server,
    kubemq: &weirmq_kubemq::Server,
    amqp: &weirmq_amqp::Server,
    admin: &weirmq_admin::Server,
    needs_login: bool,
) {
    let mut text = format!("{headline}\n\n");
    for (name, listener) in nsq_listeners(nsq) {
        _ = writeln!(text, "  NSQ {name:9} {listener}");
    }
    for (name, listener) in nsq.lookupd.iter().flat_map(LookupServer::listeners) {
        _ = writeln!(text, "  Lookupd {name:5} {listener}");
    }
    if let Some(listener) = &kubemq.listener {
        _ = writeln!(
            text,
            "  KubeMQ {:6} {listener}",
            if kubemq.has_tls() { "TLS" } else { "gRPC" }
        );
    }
    for (name, listener) in
        [("AMQP", &amqp.plain), ("AMQPS", &amqp.secure), ("Admin", &admin.listener)]
    {
        listener.iter().for_each(|listener| _ = writeln!(text, "  {name:13} {listener}"));
    }
    let http = match nsq.requires_https() {
        true => nsq.https.as_ref().map(|listener| ("https", listener)),
        false => nsq.http.as_ref().map(|listener| ("http", listener)),
    };
    if let Some((scheme, listener)) = http {
        _ = writeln!(text, "\nTry it:\n  {}", curl_line(scheme, listener, needs_login));
    }
    if crate::logging::is_json() {
        // Collectors read both streams, and expect nothing else on either.
        let lines = text.lines().take_while(|line| !line.starts_with("Try it"));
        return lines
            .filter(|line| !line.is_empty())
            .for_each(|line| tracing::info!("{}", line.trim()));
    }
    _ = std::io::stdout().write_all(text.as_bytes());
}

/// NSQ's daemons listen on every interface by default, so a command line that was written for them
/// is told when it has got less.
pub fn log_listeners<'a>(
    listeners: impl Iterator<Item = (&'static str, &'a Listener)>,
    by_default: bool,
) {
    for (index, (name, listener)) in listeners.enumerate() {
        tracing::info!("{name}: listening on {listener}");
        let is_local = listener.address().is_some_and(|address| address.ip().is_loopback());
        if index == 0 && by_default && is_local {
            tracing::warn!(
                "other hosts cannot connect; to let them, give --bind 0.0.0.0 or set WEIR_BIND"
            );
        }
    }
}

fn curl_line(scheme: &str, listener: &Listener, needs_login: bool) -> String {
    let (option, host) = match listener.address() {
        None => (format!("--unix-socket '{listener}' "), "localhost".into()),
        Some(address) if address.ip().is_unspecified() => {
            (String::new(), SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port()).to_string())
        }
        Some(address) => (String::new(), address.to_string()),
    };
    let login = if needs_login { "-u NAME:PASSWORD " } else { "" };
    format!("curl {option}{login}-d 'hello' '{scheme}://{host}/pub?topic=demo'")
}
