//! The listeners for clients: which there are, and opening them.

use weirmq_access::{ListenError, Listener};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Tcp,
    Http,
    Https,
    DiscoveryTcp,
    DiscoveryHttp,
    KubeMq,
    Amqp,
    Amqps,
    Admin,
}

impl Port {
    /// The flag that sets its address. Members of a group also know it by this.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Tcp => "tcp-address",
            Self::Http => "http-address",
            Self::Https => "https-address",
            Self::DiscoveryTcp => "discovery-tcp-address",
            Self::DiscoveryHttp => "discovery-http-address",
            Self::KubeMq => "kubemq-address",
            Self::Amqp => "amqp-address",
            Self::Amqps => "amqps-address",
            Self::Admin => "admin-address",
        }
    }
}

/// Those that are on.
pub struct Ports(pub Vec<(Port, Listener)>);

impl Ports {
    /// An address that is absent or empty turns its listener off.
    pub fn open<'a>(
        addresses: impl IntoIterator<Item = (Port, Option<&'a str>)>,
    ) -> Result<Self, ListenError> {
        let open = |(port, address): (Port, _)| {
            Some(Listener::bind_if(address, port.flag()).transpose()?.map(|it| (port, it)))
        };
        addresses.into_iter().filter_map(open).collect::<Result<_, _>>().map(Self)
    }

    pub fn get(&self, wanted: Port) -> Option<&Listener> {
        self.0.iter().find(|(port, _)| *port == wanted).map(|(_, listener)| listener)
    }

    pub fn take(&mut self, wanted: Port) -> Option<Listener> {
        let at = self.0.iter().position(|(port, _)| *port == wanted)?;
        Some(self.0.remove(at).1)
    }
}
