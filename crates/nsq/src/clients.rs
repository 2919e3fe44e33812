//! The TCP clients that are connected, as `/stats` shows them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use weirmq_access::{Peer, TlsSession};
use weirmq_engine::{ConsumerId, Engine, Signal};
use weirmq_wire::nsq::{AuthReply, Compression};

/// Numbered as nsqd reports them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Init = 0,
    Subscribed = 3,
    Closing = 4,
}

pub(crate) struct Client {
    number: u64,
    pub peer: Peer,
    pub connected: Timestamp,
    pub signal: Signal,
    pub details: Mutex<Details>,
}

#[derive(Default)]
pub(crate) struct Details {
    pub client_id: String,
    pub hostname: String,
    pub user_agent: String,
    pub state: State,
    pub consumer: Option<ConsumerId>,
    pub sample_rate: u8,
    pub compression: Option<Compression>,
    pub tls: Option<TlsSession>,
    pub auth: Option<AuthReply>,
    pub message_count: u64,
    pub finish_count: u64,
    pub requeue_count: u64,
    pub published: BTreeMap<Arc<str>, u64>,
}

#[derive(Default)]
pub(crate) struct Clients {
    /// In the order that they connected.
    connected: Mutex<BTreeMap<u64, Arc<Client>>>,
    stopping: AtomicBool,
}

impl Clients {
    pub fn add(&self, peer: Peer) -> Arc<Client> {
        let details = Details { client_id: peer.ip(), hostname: peer.ip(), ..Details::default() };
        let mut connected = self.connected.lock();
        let number = connected.last_key_value().map_or(0, |(last, _)| last + 1);
        let (signal, details) = (Signal::default(), Mutex::new(details));
        let client =
            Arc::new(Client { number, peer, connected: Timestamp::now(), signal, details });
        connected.insert(number, client.clone());
        client
    }

    pub fn remove(&self, client: &Client) {
        self.connected.lock().remove(&client.number);
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.connected.lock().values().cloned().collect()
    }

    pub fn stop_all(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.all().iter().for_each(|client| client.signal.raise());
    }

    pub fn are_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }
}

impl Details {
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
