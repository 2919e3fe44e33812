//! The clients that are connected, by whatever protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use parking_lot::Mutex;
use weirmq_engine::{ConsumerId, Engine, Signal};
use weirmq_wire::nsq::Compression;

use crate::{Pass, Peer, TlsSession};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Nsq,
    Kubemq,
    Amqp,
    /// A node that has registered with this lookupd.
    Discovery,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Nsq, Self::Kubemq, Self::Amqp, Self::Discovery];

    pub fn name(self) -> &'static str {
        ["nsq", "kubemq", "amqp", "discovery"][self as usize]
    }
}

/// Why the server ends a connection that has done nothing wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Dismissal {
    #[error("an operator closed the connection")]
    ByOperator,
    #[error("the connection's credentials or rights have been withdrawn")]
    Revoked,
}

pub struct Client {
    /// Not given to another while the broker runs.
    pub id: u64,
    pub protocol: Protocol,
    pub peer: Peer,
    pub connected: Timestamp,
    /// Wakes the connection's task.
    pub signal: Signal,
    /// Never lock it during a turn at the engine: connections hold it while they wait for theirs.
    pub details: Mutex<Details>,
    dismissal: OnceLock<Dismissal>,
}

/// What a protocol does not tell stays empty. The texts are the client's own, so any bytes at all.
#[derive(Clone, Default)]
pub struct Details {
    pub client_id: String,
    pub hostname: String,
    pub user_agent: String,
    /// AMQP's vhost.
    pub namespace: Option<Arc<str>>,
    /// Those that it has shown, the latest last. A gRPC connection may carry several users' calls.
    pub passes: Vec<Pass>,
    pub tls: Option<TlsSession>,
    pub compression: Option<Compression>,
    pub sample_rate: u8,
    /// It has said that it wants no more messages.
    pub closing: bool,
    /// As the engine's statistics list them under their channels.
    pub consumers: BTreeSet<ConsumerId>,
    /// What it reads without being a consumer: a kind, such as `events`, and a name.
    pub subscriptions: Vec<(&'static str, Arc<str>)>,
    /// Only NSQ counts these: deliveries, and what became of them.
    pub message_count: u64,
    pub finish_count: u64,
    pub requeue_count: u64,
    /// Publishes by topic.
    pub published: BTreeMap<Arc<str>, u64>,
}

#[derive(Default)]
pub struct Clients {
    connected: Mutex<BTreeMap<u64, Arc<Client>>>,
    accepted: [AtomicU64; Protocol::ALL.len()],
    last_id: AtomicU64,
}

/// A client is listed until this is dropped.
pub struct Listed {
    clients: Arc<Clients>,
    client: Arc<Client>,
}

impl Clients {
    pub fn add(self: &Arc<Self>, protocol: Protocol, peer: Peer) -> Listed {
        self.accepted[protocol as usize].fetch_add(1, Ordering::Relaxed);
        let client = Arc::new(Client {
            id: self.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            protocol,
            peer,
            connected: Timestamp::now(),
            signal: Signal::default(),
            details: Mutex::default(),
            dismissal: OnceLock::new(),
        });
        self.connected.lock().insert(client.id, client.clone());
        Listed { clients: self.clone(), client }
    }

    /// In the order that they connected.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.connected.lock().values().cloned().collect()
    }

    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.connected.lock().get(&id).cloned()
    }

    /// How many are connected, and how many ever were.
    pub fn count(&self, protocol: Protocol) -> (usize, u64) {
        let now = self.connected.lock().values().filter(|c| c.protocol == protocol).count();
        (now, self.accepted[protocol as usize].load(Ordering::Relaxed))
    }
}

impl Client {
    /// From now on the connection ends if `pass` is withdrawn.
    pub fn hold(&self, pass: &Pass) {
        /// A connection with more than this many users is closed, so that none goes unwatched.
        const MOST: usize = 1024;
        let passes = &mut self.details.lock().passes;
        // A renewed pass takes the place of the one before it.
        passes.retain(|held| !held.is(pass) && !pass.succeeds(held));
        passes.push(pass.clone());
        if pass.is_revoked() || passes.len() > MOST {
            self.disconnect(Dismissal::Revoked);
        }
    }

    /// The same, in place of those before it, unless it is still consuming under one of them.
    pub fn hold_only(&self, pass: &Pass) {
        {
            let details = &mut *self.details.lock();
            if details.consumers.is_empty() {
                details.passes.clear();
            }
        }
        self.hold(pass);
    }

    /// Ends the connection soon. The client is told why, and what it holds goes back.
    pub fn disconnect(&self, why: Dismissal) {
        _ = self.dismissal.set(why);
        self.signal.raise();
    }

    /// For the connection's task to check whenever its signal is raised.
    pub fn dismissal(&self) -> Option<Dismissal> {
        self.dismissal.get().copied()
    }

    /// For a connection that has no other use for its signal.
    pub async fn dismissed(&self) -> Dismissal {
        loop {
            match self.dismissal() {
                Some(why) => return why,
                None => self.signal.wait().await,
            }
        }
    }
}

impl Details {
    /// Who it has logged in as.
    pub fn user(&self) -> Option<&str> {
        self.passes.last()?.user()
    }

    /// They are kept for as long as the connection, and repeated in every listing.
    pub fn identify(&mut self, client_id: &str, hostname: &str, user_agent: &str) {
        let short = |text: &str| text[..text.floor_char_boundary(1024)].to_owned();
        (self.client_id, self.hostname) = (short(client_id), short(hostname));
        self.user_agent = short(user_agent);
    }

    /// Deleted topics are dropped now and then, or short-lived names would pile up for as long as
    /// the connection lasts.
    pub fn count_published(&mut self, topic: &Arc<str>, count: u64, engine: &Engine) {
        if let Some(total) = self.published.get_mut(topic) {
            *total += count;
            return;
        }
        if self.published.len().is_power_of_two() {
            self.published.retain(|topic, _| engine.topic(topic).is_some());
        }
        self.published.insert(topic.clone(), count);
    }
}

impl Deref for Listed {
    type Target = Arc<Client>;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.clients.connected.lock().remove(&self.client.id);
    }
}
