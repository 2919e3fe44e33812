//! Policies, namespaces and draining: what an operator sets for more than one topic.
//!
//! Names are matched only when a policy changes or something is created. What a topic or channel
//! gets from its policies is a record of its own, so messages meet no pattern.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Engine, Urgency};
use crate::Now;
use crate::exchanges::ExchangeSpec;
use crate::ids::{ChannelId, ROOT, STORES, TopicId};
use crate::policy::{Applied, Policies, Policy};
use crate::record::{Lifetime, Record};

impl Engine {
    /// By namespace and name.
    pub fn policies(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>, &Arc<Policy>)> {
        let all = self.state.policies.iter();
        all.flat_map(|(namespace, all)| {
            all.0.iter().map(move |(name, policy)| (namespace, name, policy))
        })
    }

    pub fn policy(&self, namespace: &str, name: &str) -> Option<&Arc<Policy>> {
        self.state.policies.get(namespace)?.0.get(name)
    }

    /// With no `policy`, deletes it. It takes effect at once, on waiting messages too.
    pub fn set_policy(&mut self, namespace: &str, name: &str, policy: Option<Policy>, now: Now) {
        self.set_policies([(namespace, name, policy)], now);
    }

    /// All are in place before any takes effect, so nothing is dropped under one that another
    /// overrides.
    pub fn set_policies<'a>(
        &mut self,
        all: impl IntoIterator<Item = (&'a str, &'a str, Option<Policy>)>,
        now: Now,
    ) {
        let mut changed = BTreeSet::new();
        for (namespace, name, policy) in all {
            if self.policy(namespace, name).map(|old| &**old) != policy.as_ref() {
                changed.insert(namespace);
                let (namespace, name, policy) =
                    (namespace.into(), name.into(), policy.map(Arc::new));
                self.decide(Record::Policy { namespace, name, policy }, Urgency::Now);
            }
        }
        let topics = changed.into_iter().flat_map(|namespace| self.state.names(namespace).values());
        for topic in topics.copied().collect::<Vec<_>>() {
            self.govern_topic(topic);
            for channel in self.channels_of(topic) {
                self.govern_channel(channel, now);
            }
        }
    }

    /// The policies of a topic, or of one of its channels. What is ephemeral has none: a reader
    /// that comes and goes must not make publishers fail.
    pub fn applied(&self, topic: TopicId, channel: Option<ChannelId>) -> Applied {
        let find = || {
            let topic =
                self.state.topics.get(&topic).filter(|topic| !topic.lifetime.is_ephemeral())?;
            let policies = self.state.policies.get(&topic.namespace)?;
            let channel = match channel {
                Some(id) => {
                    Some(self.state.channel(id).filter(|c| c.lifetime == Lifetime::Durable)?)
                }
                None => None,
            };
            Some(Applied::of(
                &policies.of_topic(&topic.name),
                &topic.name,
                channel.map(|c| &*c.name),
            ))
        };
        find().unwrap_or_default()
    }

    /// How many topics each of a namespace's policies applies to, or to some channel of.
    pub fn policy_reach(&self, namespace: &str) -> BTreeMap<Arc<str>, u64> {
        let (mut reach, none) = (BTreeMap::new(), Policies::default());
        let policies = self.state.policies.get(namespace).unwrap_or(&none);
        let topics = self.state.names(namespace).values().map(|id| &self.state.topics[id]);
        for topic in topics.filter(|topic| !topic.lifetime.is_ephemeral()) {
            for (name, policy) in policies.of_topic(&topic.name) {
                let channel = policy.channel();
                if channel.is_all() || topic.channel_names.keys().any(|name| channel.fits(name)) {
                    *reach.entry(name.clone()).or_default() += 1;
                }
            }
        }
        reach
    }

    pub(super) fn govern_topic(&mut self, topic: TopicId) {
        let limits = self.applied(topic, None).into_limits();
        if self.state.topics.get(&topic).is_some_and(|state| state.limits != limits) {
            self.decide(Record::LimitTopic { topic, limits }, Urgency::Now);
        }
    }

    pub(super) fn govern_channel(&mut self, channel: ChannelId, now: Now) {
        let limits = self.applied(channel.topic, Some(channel)).into_limits();
        if self.state.channel(channel).is_some_and(|state| state.limits != limits) {
            self.decide(Record::LimitChannel { channel, limits }, Urgency::Now);
            self.start_rules(channel, now);
        }
    }

    /// Those that AMQP clients can open, in order after the root.
    pub fn vhosts(&self) -> impl Iterator<Item = &str> {
        [ROOT].into_iter().chain(self.state.namespaces.iter().map(|name| &**name))
    }

    pub fn has_vhost(&self, name: &str) -> bool {
        name == ROOT || self.state.namespaces.contains(name)
    }

    /// Whether a vhost may have this name.
    pub fn check_vhost(name: &str) -> Result<(), &'static str> {
        if name == STORES {
            return Err("that name is taken by KubeMQ's stores");
        }
        (1..=255).contains(&name.len()).then_some(()).ok_or("it must be 1 to 255 bytes")
    }

    /// Makes sure of the namespace, and of the exchanges that clients expect to find there.
    pub fn create_vhost(&mut self, name: &str) {
        if !self.has_vhost(name) {
            self.decide(Record::Namespace { name: name.into(), present: true }, Urgency::Now);
        }
        for (exchange, spec) in ExchangeSpec::built_in() {
            self.create_exchange(name, exchange, spec);
        }
    }

    /// With all that is in it. The root cannot be deleted.
    pub fn delete_vhost(&mut self, namespace: &str, now: Now) {
        if !self.state.namespaces.contains(namespace) {
            return;
        }
        for topic in self.state.names(namespace).values().copied().collect::<Vec<_>>() {
            self.delete_topic(topic);
        }
        for name in self.exchanges(namespace).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.delete_exchange(namespace, &name);
        }
        let policies = self.state.policies.get(namespace).into_iter().flat_map(|all| all.0.keys());
        for name in policies.cloned().collect::<Vec<_>>() {
            self.set_policy(namespace, &name, None, now);
        }
        self.decide(Record::Namespace { name: namespace.into(), present: false }, Urgency::Now);
    }

    pub fn is_draining(&self) -> bool {
        self.state.draining
    }

    /// A node that is draining takes no new messages, and delivers what it has.
    pub fn set_draining(&mut self, on: bool) {
        if self.state.draining != on {
            self.decide(Record::Drain { on }, Urgency::Now);
        }
    }
}
