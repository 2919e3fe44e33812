//! Telling the user where a daemon listens.

use std::fmt::Write as _;
use std::io::Write as _;
use std::net::{Ipv4Addr, SocketAddr};

use weirmq_access::Listener;

use crate::ports::{Port, Ports};
use crate::servers::Servers;

pub fn nsq_listeners(ports: &Ports) -> impl Iterator<Item = (&'static str, &Listener)> {
    let names = [("TCP", Port::Tcp), ("HTTP", Port::Http), ("HTTPS", Port::Https)];
    names.into_iter().filter_map(|(name, port)| Some((name, ports.get(port)?)))
}

/// What `weir serve` prints.
pub fn greet(
    headline: &str,
    servers: &Servers,
    ports: &Ports,
    peer_port: Option<&Listener>,
    needs_login: bool,
) {
    let name = |port| match port {
        Port::Tcp => "NSQ TCP",
        Port::Http => "NSQ HTTP",
        Port::Https => "NSQ HTTPS",
        Port::DiscoveryTcp => "Lookupd TCP",
        Port::DiscoveryHttp => "Lookupd HTTP",
        Port::KubeMq if servers.nsq.tls().is_some() => "KubeMQ TLS",
        Port::KubeMq => "KubeMQ gRPC",
        Port::Amqp => "AMQP",
        Port::Amqps => "AMQPS",
        Port::Admin => "Admin",
    };
    let mut text = format!("{headline}\n\n");
    let listeners = ports.0.iter().map(|(port, listener)| (name(*port), listener));
    for (name, listener) in listeners.chain(peer_port.map(|listener| ("Peers", listener))) {
        _ = writeln!(text, "  {name:13} {listener}");
    }
    let http = match servers.nsq.requires_https() {
        true => ports.get(Port::Https).map(|listener| ("https", listener)),
        false => ports.get(Port::Http).map(|listener| ("http", listener)),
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
