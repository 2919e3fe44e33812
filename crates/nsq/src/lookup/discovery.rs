//! A node's side of discovery. It passes the engine's changes of names on to every lookupd, and
//! gives each new topic the channels that they know of.
//!
//! Invariant: a topic and those channels are created in one turn at the engine, so no message can
//! come between them.
//!
//! Locks are taken in this order: the engine, `state`, then a registry or a link's backlog.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use weirmq_access::fetch;
use weirmq_engine::{Broker, Engine, Lifetime, Name, Now, Signal, TopicId};
use weirmq_wire::nsq::{is_ephemeral, is_valid_name};

use super::link::Link;
use super::registry::ProducerId;
use super::{Greeting, Identity, Lookupd};
use crate::listen::{host_port, hostname};
use crate::{NSQ_VERSION, Options};

pub(crate) struct Discovery {
    broker: Broker,
    built_in: Option<Arc<Lookupd>>,
    pub(super) identity: Identity,
    pub(super) secret: Option<String>,
    pub(super) client: reqwest::Client,
    pub(super) connect_timeout: Duration,
    /// How long a lookupd may take to answer.
    pub(super) patience: Duration,
    names_changed: Signal,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By address, each with its task.
    links: BTreeMap<String, (Arc<Link>, AbortOnDropHandle<()>)>,
    /// New topics that the lookupds are being asked about, and who waits for each.
    asking: HashMap<String, Vec<Signal>>,
}

impl Discovery {
    /// `options` has the addresses to announce filled in.
    pub fn new(
        options: &Options,
        broker: Broker,
        built_in: Option<Arc<Lookupd>>,
    ) -> Result<Arc<Self>, String> {
        let identity = Identity {
            hostname: hostname(),
            broadcast_address: options.broadcast_address.clone(),
            tcp_port: options.broadcast_tcp_port.into(),
            // Lookupds refuse 0, and consumers have no need of HTTP.
            http_port: Some(options.broadcast_http_port).filter(|&p| p > 0).map_or(-1, i32::from),
            version: NSQ_VERSION.into(),
        };
        let discovery = Self {
            broker,
            built_in,
            identity,
            secret: options.lookupd_secret.clone().filter(|secret| !secret.is_empty()),
            // Lookupds have no TLS, so the system need have no roots.
            client: fetch::client(options.http_client_timeouts(), |client| {
                client.tls_certs_only([])
            })?,
            connect_timeout: options.http_client_connect_timeout,
            patience: options.http_client_request_timeout,
            names_changed: Signal::default(),
            state: Mutex::default(),
        };
        if let Some(lookupd) = &discovery.built_in {
            let from = host_port(&options.broadcast_address, options.broadcast_tcp_port);
            let identity = discovery.identity.clone();
            lookupd.registry.lock().join(ProducerId::OWN, from, identity, Instant::now());
        }
        discovery.broker.with(|engine, _| {
            engine.watch_names(&discovery.names_changed);
            discovery.tell_built_in(&all_names(engine));
        });
        let discovery = Arc::new(discovery);
        discovery.link_to(&options.nsqlookupd_tcp_addresses);
        Ok(discovery)
    }

    /// Keeps the lookupds informed, and follows changes to the list of them, until `stop`.
    pub async fn run(
        self: &Arc<Self>,
        mut addresses: watch::Receiver<Vec<String>>,
        stop: impl Future<Output = ()>,
    ) {
        let mut stop = std::pin::pin!(stop);
        loop {
            tokio::select! {
                () = self.names_changed.wait() => self.broker.with(|engine, _| self.pass_on(engine)),
                Ok(()) = addresses.changed() => self.link_to(&addresses.borrow_and_update()),
                () = &mut stop => return self.link_to(&[]),
            }
        }
    }

    fn link_to(self: &Arc<Self>, addresses: &[String]) {
        let links = &mut self.state.lock().links;
        links.retain(|address, _| addresses.contains(address));
        for address in addresses {
            links.entry(address.clone()).or_insert_with(|| {
                let link = Arc::new(Link::new(address.clone()));
                let task = tokio::spawn(link.clone().run(self.clone()));
                (link, AbortOnDropHandle::new(task))
            });
        }
    }

    /// Hands out the changes of names since the last call.
    fn pass_on(&self, engine: &mut Engine) {
        let mut changes = engine.take_name_changes();
        changes.retain(|(name, _)| is_valid(name));
        if !changes.is_empty() {
            self.tell_built_in(&changes);
            self.state.lock().links.values().for_each(|(link, _)| link.note(&changes));
        }
    }

    fn tell_built_in(&self, changes: &[(Name, bool)]) {
        let Some(lookupd) = &self.built_in else { return };
        let mut registry = lookupd.registry.lock();
        for (Name { topic, channel }, exists) in changes {
            match exists {
                true => registry.register(ProducerId::OWN, topic, channel.as_deref()),
                false => registry.unregister(ProducerId::OWN, topic, channel.as_deref()),
            }
        }
    }

    /// This node, and then any others that have registered with its lookupd.
    pub fn nodes(&self) -> Vec<Identity> {
        let mut nodes = vec![self.identity.clone()];
        if let Some(lookupd) = &self.built_in {
            let registry = lookupd.registry.lock();
            let listed = registry.nodes(Instant::now()).map(|(listing, _)| &listing.identity);
            nodes.extend(listed.filter(|identity| **identity != self.identity).cloned());
        }
        nodes
    }

    pub(super) fn register_all(&self, link: &Link) {
        self.broker.with(|engine, _| {
            self.pass_on(engine);
            link.start_from(&all_names(engine));
        });
    }

    pub(super) fn is_built_in(&self, greeting: &Greeting) -> bool {
        self.built_in
            .as_ref()
            .is_some_and(|own| own.greeting.weir_instance == greeting.weir_instance)
    }

    /// The topic of this name, created if need be. `None` if lookupds have to be asked first:
    /// `signal` is then raised when it is time to try again.
    #[inline]
    pub fn topic(
        self: &Arc<Self>,
        name: &str,
        engine: &mut Engine,
        signal: &Signal,
        now: Now,
    ) -> Option<TopicId> {
        engine.topic(name).or_else(|| self.new_topic(name, engine, signal, now))
    }

    #[cold]
    fn new_topic(
        self: &Arc<Self>,
        name: &str,
        engine: &mut Engine,
        signal: &Signal,
        now: Now,
    ) -> Option<TopicId> {
        let mut state = self.state.lock();
        let links = state.links.values().map(|(link, _)| link);
        let links: Vec<_> =
            links.filter(|link| is_valid_name(name) && link.is_worth_asking()).cloned().collect();
        match state.asking.entry(name.into()) {
            Entry::Occupied(waiting) => waiting.into_mut().push(signal.clone()),
            Entry::Vacant(_) if links.is_empty() => {
                drop(state);
                return Some(self.create(name, Vec::new(), engine, now));
            }
            Entry::Vacant(nobody) => {
                nobody.insert(vec![signal.clone()]);
                tokio::spawn(self.clone().ask(name.into(), links));
            }
        }
        None
    }

    async fn ask(self: Arc<Self>, topic: String, links: Vec<Arc<Link>>) {
        let answers = join_all(links.iter().map(|link| link.channels(&topic, &self))).await;
        self.broker.with(|engine, now| {
            self.create(&topic, answers.concat(), engine, now);
            self.state.lock().asking.remove(&topic).iter().flatten().for_each(Signal::raise);
        });
    }

    fn create(
        &self,
        name: &str,
        mut channels: Vec<String>,
        engine: &mut Engine,
        now: Now,
    ) -> TopicId {
        if let Some(lookupd) = &self.built_in {
            // It must not answer with what this node has only just deleted.
            self.pass_on(engine);
            channels.extend(lookupd.registry.lock().channels(name).map(ToString::to_string));
        }
        let topic = engine.create_topic(name, Lifetime::of_topic(name), now);
        // An ephemeral channel, a watcher's included, belongs to the consumers connected to it.
        for channel in channels.iter().filter(|name| is_valid_name(name) && !is_ephemeral(name)) {
            engine.create_channel(topic, channel, Lifetime::Durable, now);
        }
        topic
    }
}

/// Other protocols allow names that NSQ does not.
fn is_valid(name: &Name) -> bool {
    is_valid_name(&name.topic) && name.channel.as_deref().is_none_or(is_valid_name)
}

/// Everything that exists, as the changes that would create it.
fn all_names(engine: &Engine) -> Vec<(Name, bool)> {
    let names = engine.names().into_iter().flat_map(|(topic, channels)| {
        let channels = [None].into_iter().chain(channels.into_iter().map(Some));
        channels.map(move |channel| Name { topic: topic.clone(), channel })
    });
    names.filter(is_valid).map(|name| (name, true)).collect()
}
