//! Exchanges and bindings: changing them, and sending messages through them to queues.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use weirmq_store::{Index, Run, Runs};
use weirmq_wire::amqp::{Reason, Table};

use super::{Engine, Urgency};
use crate::Now;
use crate::exchanges::{Binding, Destination, ExchangeSpec};
use crate::ids::{ChannelId, QUEUE_CHANNEL, TopicId};
use crate::record::{Lifetime, Mark, Record};
use crate::rules::{Label, Overflow, Rules};
use crate::time::Due;

/// Where a message goes.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// In order, each once.
    pub queues: Arc<[TopicId]>,
    /// One of them refuses messages when it is full.
    pub may_refuse: bool,
    /// A message with other headers could go elsewhere.
    pub by_headers: bool,
}

/// What a publisher asks for some messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub ttl: Option<Duration>,
    pub priority: u8,
}

impl Engine {
    pub fn exchange(&self, namespace: &str, name: &str) -> Option<&ExchangeSpec> {
        self.state.exchanges(namespace)?.spec(name)
    }

    /// In order of name.
    pub fn exchanges(&self, namespace: &str) -> impl Iterator<Item = (&Arc<str>, &ExchangeSpec)> {
        self.state.exchanges(namespace).into_iter().flat_map(|all| all.specs())
    }

    pub fn bindings(&self, namespace: &str) -> impl Iterator<Item = &Arc<Binding>> {
        self.state.exchanges(namespace).into_iter().flat_map(|all| all.bindings())
    }

    pub fn has_binding(&self, namespace: &str, binding: &Binding) -> bool {
        self.state.exchanges(namespace).is_some_and(|all| all.has(binding))
    }

    pub fn is_exchange_used(&self, namespace: &str, name: &str) -> bool {
        self.state.exchanges(namespace).is_some_and(|all| all.is_used(name))
    }

    /// Does nothing if there is one of this name.
    pub fn create_exchange(&mut self, namespace: &str, name: &str, spec: ExchangeSpec) {
        if self.exchange(namespace, name).is_none() {
            let (namespace, name) = (namespace.into(), name.into());
            self.decide(Record::Exchange { namespace, name, spec: Some(spec) }, Urgency::Now);
        }
    }

    /// Auto-delete exchanges that this leaves with no binding go too.
    pub fn delete_exchange(&mut self, namespace: &str, name: &str) {
        let mut doomed = vec![Arc::<str>::from(name)];
        while let Some(name) = doomed.pop() {
            if self.exchange(namespace, &name).is_some() {
                let sources = self.sources(namespace, &Destination::Exchange(name.clone()));
                self.decide(
                    Record::Exchange { namespace: namespace.into(), name, spec: None },
                    Urgency::Now,
                );
                doomed
                    .extend(sources.into_iter().filter(|source| self.is_spent(namespace, source)));
            }
        }
    }

    /// The exchanges that are bound to it.
    pub(super) fn sources(&self, namespace: &str, destination: &Destination) -> Vec<Arc<str>> {
        let bindings = self
            .state
            .exchanges(namespace)
            .into_iter()
            .flat_map(|all| all.bindings_to(destination));
        bindings.map(|binding| binding.source.clone()).collect()
    }

    fn is_spent(&self, namespace: &str, name: &str) -> bool {
        self.exchange(namespace, name).is_some_and(|spec| spec.auto_delete)
            && !self.is_exchange_used(namespace, name)
    }

    /// Call it for each exchange that has just lost a binding.
    pub(super) fn delete_if_spent(&mut self, namespace: &str, name: &str) {
        if self.is_spent(namespace, name) {
            self.delete_exchange(namespace, name);
        }
    }

    /// Adds or removes a binding. To add one, both its ends must have been found in this turn.
    pub fn set_binding(&mut self, namespace: &str, binding: Binding, present: bool) {
        if self.state.exchanges(namespace).is_some_and(|all| all.has(&binding) != present) {
            let (source, binding) = (binding.source.clone(), binding.into());
            self.decide(
                Record::Binding { namespace: namespace.into(), binding, present },
                Urgency::Now,
            );
            self.delete_if_spent(namespace, &source);
        }
    }

    /// It changes whenever a route may have, so that routes can be remembered outside the engine.
    pub fn routes_version(&self) -> Arc<AtomicU64> {
        self.routes_version.clone()
    }

    /// The exchange with no name leads to the topics that the keys name.
    pub fn route(
        &self,
        namespace: &str,
        exchange: &str,
        keys: &[&[u8]],
        headers: Table<'_>,
    ) -> Route {
        let (mut queues, none) = (Vec::new(), Default::default());
        let named = |key: &[u8]| self.topic_in(namespace, str::from_utf8(key).ok()?);
        let by_headers = self.state.exchanges(namespace).unwrap_or(&none).route(
            exchange,
            keys,
            headers,
            named,
            &mut queues,
        );
        queues.sort_unstable();
        queues.dedup();
        let may_refuse = queues.iter().any(|&topic| self.may_refuse(topic));
        Route { queues: queues.into(), may_refuse, by_headers }
    }

    /// Appends `runs` to each queue on the route that is still there. The journal holds them once.
    /// Follow [`Self::check_room`]. Tells `refused` the places of messages that a full queue did not
    /// take, and returns the index at which the others may be confirmed.
    pub fn enqueue(
        &mut self,
        route: &Route,
        runs: &mut Runs,
        terms: Terms,
        mut refused: impl FnMut(std::ops::Range<u64>),
        now: Now,
    ) -> Index {
        let label = Label::new(Rules { ttl: terms.ttl, ..Rules::default() }, Duration::ZERO, now);
        let (mut done, mut durable) = (0, false);
        for run in runs.take() {
            let mut taken_by_all = run.count();
            let mut overflowed = Vec::new();
            for &topic in &*route.queues {
                let fitting =
                    if route.may_refuse { self.fitting(topic, &run) } else { run.count() };
                taken_by_all = taken_by_all.min(fitting);
                if let Some(rest) = run.within(0, &(fitting..u64::MAX)) {
                    overflowed.extend(self.queue_of(topic).zip(Some(rest)));
                }
                if let Some((_, part)) = run.within(0, &(0..fitting)) {
                    durable |= self.put(None, topic, part, &label, terms.priority, now)
                        == Some(Lifetime::Durable);
                }
            }
            for (channel, (_, part)) in overflowed {
                if self
                    .state
                    .channel(channel)
                    .is_some_and(|c| c.rules.overflow == Overflow::RefuseAndDeadLetter)
                {
                    self.dead_letter(channel, part, Reason::TooLong, 0, now);
                }
            }
            if taken_by_all < run.count() {
                refused(done + taken_by_all..done + run.count());
            }
            done += run.count();
        }
        if durable { self.confirm_point() } else { Index::default() }
    }

    /// Appends one run to a topic, if that is still there, and gives its lifetime. If it comes
    /// `from` one of the topic's own channels, the others do not get it.
    pub(super) fn put(
        &mut self,
        from: Option<ChannelId>,
        topic: TopicId,
        run: Run,
        label: &Label,
        priority: u8,
        now: Now,
    ) -> Option<Lifetime> {
        self.topics.get_mut(&topic)?.count(&run);
        let offsets = self.push(topic, [run], Due::AT_ONCE, label.clone(), now);
        if let Some(from) = from.filter(|from| from.topic == topic) {
            self.hide_from_others(from, &offsets, true);
        }
        if priority > 0
            && let Some(channel) = self.channel(topic, QUEUE_CHANNEL)
            && let Some(state) = self.state.channel(channel).filter(|c| c.progress.needs(&offsets))
            && let priority @ 1.. = state.rules.priority(priority)
        {
            self.decide(
                Record::Mark { channel, offsets, mark: Mark { priority, ..Mark::FRESH } },
                Urgency::Soon,
            );
        }
        self.announce(topic, now);
        Some(self.state.topics.get(&topic)?.lifetime)
    }
}
