//! The flags that make a node a member of a replica group, and what they come to.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use weirmq_access::{Listener, host_port};
use weirmq_cluster::{Config, Node, Secret, Tcp};

use super::Membership;

const PORT: u16 = 4180;

#[derive(clap::Args, Clone, Serialize)]
#[group(id = "group")]
pub struct GroupOptions {
    /// Form or join a replica group with these nodes; give each node the same list
    #[arg(long, env = "WEIR_PEERS", value_name = "HOST[:PORT],...", value_delimiter = ',', value_parser = peer, help_heading = "Replica group")]
    peers: Vec<String>,
    /// Address to listen on for peers [default: BIND:4180, or the port that --peers gives this node]
    #[arg(long, value_name = "HOST:PORT", help_heading = "Replica group")]
    peer_address: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    secret: SecretFile,
    /// How long a leader may go unheard; another takes over within twice this
    #[arg(long, value_name = "TIME", default_value = "600ms", value_parser = lease, help_heading = "Replica group")]
    #[serde(serialize_with = "weirmq_wire::duration::nanos")]
    leader_timeout: Duration,
}

#[derive(clap::Args, Clone, Serialize)]
pub struct SecretFile {
    /// A file with the secret that peers prove to each other; needed beyond loopback
    #[arg(
        long,
        env = "WEIR_PEER_SECRET_FILE",
        value_name = "FILE",
        global = true,
        help_heading = "Replica group"
    )]
    peer_secret_file: Option<PathBuf>,
}

fn lease(text: &str) -> Result<Duration, String> {
    let time = weirmq_wire::duration::parse(text)?;
    let allowed = Duration::from_millis(60)..=Duration::from_secs(60);
    allowed.contains(&time).then_some(time).ok_or("it must be from 60ms to 60s".into())
}

/// A peer's address in the one form that members compare: lower case, with its port.
pub fn peer(text: &str) -> Result<String, String> {
    let text = text.trim().to_ascii_lowercase();
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, PORT).to_string());
    }
    if let Ok(address) = text.parse::<SocketAddr>() {
        return Ok(address.to_string());
    }
    let (host, port) = text.split_once(':').map_or((&*text, Ok(PORT)), |(h, p)| (h, p.parse()));
    let is_name =
        !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
    match port {
        Ok(port @ 1..) if is_name => Ok(format!("{host}:{port}")),
        _ => Err("it must be a host, or a host and a port".into()),
    }
}

fn split(peer: &str) -> (&str, u16) {
    let (host, port) = peer.rsplit_once(':').unwrap_or_default();
    (host.trim_matches(['[', ']']), port.parse().unwrap_or(PORT))
}

fn resolve(host: &str) -> Vec<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

impl SecretFile {
    pub fn transport(&self) -> anyhow::Result<Tcp> {
        let read = |path: &PathBuf| {
            let text = std::fs::read_to_string(path).map_err(|why| why.to_string());
            let secret = text.and_then(|text| Secret::parse(&text)).map_err(anyhow::Error::msg);
            secret.with_context(|| format!("cannot use {} as --peer-secret-file", path.display()))
        };
        Ok(Tcp(self.peer_secret_file.as_ref().map(read).transpose()?))
    }

    fn is_given(&self) -> bool {
        self.peer_secret_file.is_some()
    }
}

impl GroupOptions {
    pub fn bypass(&self) -> Option<&'static str> {
        (!self.peers.is_empty() && !self.secret.is_given()).then_some(
            "the peer port would bypass authentication; first give every node a --peer-secret-file",
        )
    }

    /// Finds this node among the peers and opens its port. `None` for a single node.
    pub fn open(&self, bind: &str, announced: &str) -> anyhow::Result<Option<Membership>> {
        if self.peers.is_empty() {
            ensure!(self.peer_address.is_none(), "--peer-address needs --peers");
            return Ok(None);
        }
        let listening =
            self.peer_address.as_deref().map(|address| match address.strip_prefix(':') {
                Some(port) => peer(&format!("0.0.0.0:{port}")),
                None => peer(address),
            });
        let listening =
            listening.transpose().map_err(anyhow::Error::msg).context("--peer-address")?;
        let (host, port) =
            listening.as_deref().map(split).map_or((bind, None), |(h, p)| (h, Some(p)));
        let mut peers: BTreeSet<_> = self.peers.iter().cloned().collect();
        let address = own_address(&peers, (host, port), announced)?;
        peers.insert(address.clone());
        let is_loopback = |host| resolve(host).iter().all(IpAddr::is_loopback);
        ensure!(
            self.secret.is_given()
                || peers.iter().map(|peer| split(peer).0).chain([host]).all(is_loopback),
            "beyond loopback, peers have to prove who they are. Write a secret to a file with \
             `openssl rand -hex 32`, and give it to every node as --peer-secret-file"
        );
        let listener = host_port(host, port.unwrap_or(split(&address).1));
        let listener = Listener::bind(&listener, "peer-address")?;
        let config = Config { address, peers, lease: self.leader_timeout };
        let node = Node::new(config, Arc::new(self.secret.transport()?));
        Ok(Some(Membership { node, peer_port: listener }))
    }
}

/// The peer that is this node: by name if possible, or else by where it resolves to. A node that is
/// not listed goes by the address that it has, and can only join a group that exists.
fn own_address(
    peers: &BTreeSet<String>,
    (host, port): (&str, Option<u16>),
    announced: &str,
) -> anyhow::Result<String> {
    let bound = resolve(host);
    let is_everywhere = bound.iter().any(IpAddr::is_unspecified);
    let is_own =
        |ip: &IpAddr| bound.contains(ip) || (is_everywhere && UdpSocket::bind((*ip, 0)).is_ok());
    let by_name = |name: &str| [host, announced].iter().any(|own| own.eq_ignore_ascii_case(name));
    let by_ip = |name: &str| resolve(name).iter().any(is_own);
    for is_it in [&by_name as &dyn Fn(&str) -> bool, &by_ip] {
        let fits =
            |peer: &&String| is_it(split(peer).0) && port.is_none_or(|own| own == split(peer).1);
        match peers.iter().filter(fits).collect::<Vec<_>>()[..] {
            [] => {}
            [own] => return Ok(own.clone()),
            [first, second, ..] => bail!(
                "both {first} and {second} in --peers could be this node; say which with --bind \
                 or --peer-address"
            ),
        }
    }
    ensure!(
        !is_everywhere || !announced.is_empty(),
        "none of --peers is this machine; list it there, or name it with --broadcast-address"
    );
    let host = if is_everywhere { announced } else { host };
    peer(&host_port(host, port.unwrap_or(PORT))).map_err(anyhow::Error::msg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_has_one_form_however_it_is_typed() {
        for (typed, form) in [
            (" Weir-1.Example ", Some("weir-1.example:4180")),
            ("10.0.0.1:5000", Some("10.0.0.1:5000")),
            ("::1", Some("[::1]:4180")),
            ("[0::1]:7", Some("[::1]:7")),
            ("", None),
            ("a b", None),
            ("a:0", None),
            ("http://a", None),
        ] {
            assert_eq!(peer(typed).ok().as_deref(), form, "{typed:?}");
        }
    }

    #[test]
    fn a_node_finds_itself_among_its_peers() {
        let peers = |list: &str| list.split(',').map(|text| peer(text).unwrap()).collect();
        let own = |list, listener, announced| own_address(&peers(list), listener, announced).ok();
        let found = |address: &str| Some(address.to_owned());
        assert_eq!(own("127.0.0.1,127.0.0.2:9", ("127.0.0.2", None), ""), found("127.0.0.2:9"));
        assert_eq!(
            own("127.0.0.1:8,127.0.0.1:9", ("127.0.0.1", Some(9)), ""),
            found("127.0.0.1:9")
        );
        assert_eq!(own("127.0.0.1:8,127.0.0.1:9", ("127.0.0.1", None), ""), None);
        assert_eq!(own("240.0.0.1,127.0.0.1", ("0.0.0.0", None), ""), found("127.0.0.1:4180"));
        assert_eq!(
            own("240.0.0.1,240.0.0.2", ("0.0.0.0", None), "240.0.0.2"),
            found("240.0.0.2:4180")
        );
        assert_eq!(own("240.0.0.1,240.0.0.2", ("0.0.0.0", None), ""), None);
        assert_eq!(own("127.0.0.1", ("127.0.0.4", None), ""), found("127.0.0.4:4180"));
    }
}
