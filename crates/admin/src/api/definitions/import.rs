//! Importing definitions. The whole file is checked against the node, and then applied, in one turn
//! at the engine: so all of it takes effect or none, even across a crash. Its users follow, in a
//! turn of their own.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use weirmq_access::http::{self, Response};
use weirmq_access::{Need, Right, Users};
use weirmq_engine::{Engine, ExchangeSpec, Lifetime, Now, Policy, QUEUE_CHANNEL, STORES};
use weirmq_wire::amqp::{Table, table_from_json};

use super::{Declaration, Definitions, FORMAT, Topic, rabbitmq, users};
use crate::api::call::{Call, Target, check_namespace};
use crate::api::exchanges::{BindingRow, ExchangeRow, QUEUE, find_exchange};
use crate::api::problem::{Problem, Result};
use crate::api::{namespaces, policies};
use crate::{Declared, Node};

#[derive(Default, Serialize)]
struct Report {
    created: BTreeMap<&'static str, u64>,
    unchanged: u64,
    warnings: Vec<String>,
}

/// What is to be made.
#[derive(Default)]
struct Plan<'a> {
    topics: Vec<(&'a Topic, Option<Declared>)>,
    exchanges: Vec<(&'a ExchangeRow, ExchangeSpec)>,
    policies: Vec<(&'a str, &'a str, Policy)>,
    /// By kind, namespace and name.
    named: HashSet<(&'static str, &'a str, &'a str)>,
    report: Report,
}

pub(in crate::api) async fn import(mut call: Call<'_>) -> Result<Response> {
    call.pass.check(Need::All(Right::Admin))?;
    let (dry_run, text): (_, Box<RawValue>) = (call.flag("dry_run")?, call.json().await?);
    // It is read again from its text, so that an error has a line number.
    let (file, text): (Value, _) =
        (serde_json::from_str(text.get()).map_err(Problem::invalid)?, text.get());
    let (with_users, mut of_users) = (call.flag("users")?, Vec::new());
    if with_users {
        call.pass.check(Need::Users)?;
    }
    let users = users::read(&file, with_users, &mut of_users)?;
    let add_users = |all: &mut Users| {
        let changed = users.iter().filter(|&(name, user)| all.get(name) != Some(user)).count();
        all.extend(users.clone());
        Ok(changed as u64)
    };
    let changed_users = call.node.gate.check_users(add_users)?;
    let (mut all, mut warnings) = match file.get("weir_definitions") {
        Some(format) if *format == FORMAT => {
            (serde_json::from_str::<Definitions>(text).map_err(Problem::invalid)?, Vec::new())
        }
        Some(format) => {
            return Err(Problem::invalid(format_args!(
                "the file has format {format}, and this version reads {FORMAT}"
            )));
        }
        None => rabbitmq::translate(&file, text)?,
    };
    warnings.append(&mut of_users);
    all.place_in(call.namespace());
    let imported = call.change(|engine, now| {
        let mut plan = Plan::of(&all, call.node, engine)?;
        let report = Report { warnings, ..std::mem::take(&mut plan.report) };
        if !dry_run {
            plan.apply(&all, call.node, engine, now)?;
        }
        Ok(report)
    });
    let mut report = imported.await?;
    report.unchanged += users.len() as u64 - changed_users;
    if changed_users > 0 {
        report.created.insert("users", changed_users);
        if !dry_run {
            call.node.gate.change_users(&call.pass, false, add_users).await?;
        }
    }
    Ok(http::json(&report))
}

impl Definitions {
    /// Gives this namespace to whatever names none.
    fn place_in(&mut self, namespace: &str) {
        let topics = self.topics.iter_mut().map(|topic| &mut topic.namespace);
        let exchanges = self.exchanges.iter_mut().map(|exchange| &mut exchange.namespace);
        let bindings = self.bindings.iter_mut().map(|binding| &mut binding.namespace);
        for own in topics.chain(exchanges).chain(bindings).filter(|own| own.is_empty()) {
            *own = Arc::from(namespace);
        }
        self.policies
            .iter_mut()
            .for_each(|policy| _ = policy.namespace.get_or_insert_with(|| namespace.into()));
    }
}

impl<'a> Plan<'a> {
    fn of(all: &'a Definitions, node: &Node, engine: &Engine) -> Result<Self> {
        let mut plan = Self::default();
        for name in &all.namespaces {
            namespaces::check_vhost(name)?;
            if plan.named.insert(("namespace", name, "")) {
                plan.count("namespaces", !engine.has_vhost(name));
            }
        }
        for topic in &all.topics {
            plan.topic(topic, node, engine)
                .map_err(|why| why.at(format_args!("topic {:?}", topic.name)))?;
        }
        for row in &all.exchanges {
            let spec = plan
                .name("exchange", &row.namespace, &row.name, engine)
                .and_then(|()| row.spec(engine));
            let spec = spec.map_err(|why| why.at(format_args!("exchange {:?}", row.name)))?;
            plan.count("exchanges", spec.is_some());
            plan.exchanges.extend(spec.map(|spec| (row, spec)));
        }
        for row in &all.bindings {
            let place = format_args!("the binding from {:?} to {:?}", row.source, row.destination);
            plan.check_ends(row, engine).map_err(|why| why.at(place))?;
            let is_there = row
                .binding(engine)
                .is_ok_and(|binding| engine.has_binding(&row.namespace, &binding));
            plan.count("bindings", !is_there);
        }
        for given in &all.policies {
            let (namespace, name) = (given.namespace(), given.name.as_deref().unwrap_or_default());
            let policy = plan.name("policy", namespace, name, engine).and_then(|()| given.policy());
            let policy = policy.map_err(|why| why.at(format_args!("policy {name:?}")))?;
            plan.count(
                "policies",
                engine.policy(namespace, name).is_none_or(|old| **old != policy),
            );
            plan.policies.push((namespace, name, policy));
        }
        let new = plan
            .policies
            .iter()
            .filter(|(namespace, name, _)| engine.policy(namespace, name).is_none());
        policies::check_count(engine, new.count())?;
        Ok(plan)
    }

    fn count(&mut self, kind: &'static str, is_new: bool) {
        *if is_new {
            self.report.created.entry(kind).or_default()
        } else {
            &mut self.report.unchanged
        } += 1;
    }

    fn name(
        &mut self,
        kind: &'static str,
        namespace: &'a str,
        name: &'a str,
        engine: &Engine,
    ) -> Result<()> {
        if !self.named.contains(&("namespace", namespace, "")) {
            check_namespace(engine, namespace)?;
        }
        let is_first = self.named.insert((kind, namespace, name));
        is_first.then_some(()).ok_or_else(|| Problem::invalid("the file has it twice"))
    }

    fn topic(&mut self, topic: &'a Topic, node: &Node, engine: &Engine) -> Result<()> {
        let target = Target { namespace: &topic.namespace, topic: &topic.name, channel: None };
        self.name(QUEUE, &topic.namespace, &topic.name, engine)?;
        target.check(node)?;
        let existing = target.topic(engine).ok();
        self.count("topics", existing.is_none());
        for channel in &topic.channels {
            let target = Target { channel: Some(&channel.name), ..target };
            target.check(node)?;
            self.count("channels", target.channel(engine).is_err());
        }
        let mut declared =
            topic.declaration.as_ref().map(|given| declared(topic, given, node)).transpose()?;
        if let Some((id, asked)) = existing.zip(declared.as_ref()) {
            let (current, wanted) =
                (Declaration::of(node, engine, id), Declaration::from_stored(node, &asked.stored));
            let is_durable = engine.lifetime(id) == Some(Lifetime::Durable);
            if engine.is_stream(id) != asked.retention.is_some()
                || (current.is_some() && current != wanted)
                || wanted.is_some_and(|wanted| wanted.durable && !is_durable)
            {
                return Err(Problem::conflict(
                    "DIFFERS",
                    "it is there, and is not declared in the same way",
                ));
            }
            declared = declared.filter(|_| current.is_none());
        }
        self.topics.push((topic, declared));
        Ok(())
    }

    fn check_ends(&self, row: &BindingRow, engine: &Engine) -> Result<()> {
        let namespace = &*row.namespace;
        let exchange = |name: &str| {
            let comes = self.named.contains(&("exchange", namespace, name))
                || (self.named.contains(&("namespace", namespace, ""))
                    && ExchangeSpec::built_in().any(|built_in| built_in.0 == name));
            if comes { Ok(()) } else { find_exchange(engine, namespace, name).map(drop) }
        };
        row.arguments()?;
        exchange(&row.source)?;
        match &*row.destination_kind {
            QUEUE if self.named.contains(&(QUEUE, namespace, &row.destination)) => Ok(()),
            QUEUE => {
                Target { namespace, topic: &row.destination, channel: None }.topic(engine).map(drop)
            }
            _ => exchange(&row.destination),
        }
    }

    fn apply(self, all: &Definitions, node: &Node, engine: &mut Engine, now: Now) -> Result<()> {
        all.namespaces.iter().for_each(|name| engine.create_vhost(name));
        let policies = self.policies.into_iter();
        engine.set_policies(policies.map(|(at, name, policy)| (at, name, Some(policy))), now);
        for (topic, declared) in self.topics {
            create(topic, declared, node, engine, now);
        }
        for (row, spec) in self.exchanges {
            engine.create_exchange(&row.namespace, &row.name, spec);
        }
        for row in &all.bindings {
            engine.set_binding(&row.namespace, row.binding(engine)?, true);
        }
        Ok(())
    }
}

fn declared(topic: &Topic, given: &Declaration, node: &Node) -> Result<Declared> {
    if *topic.namespace == *STORES
        || (given.durable && Lifetime::of_topic(&topic.name) != Lifetime::Durable)
    {
        return Err(Problem::invalid("a store or an ephemeral topic cannot be declared so"));
    }
    let arguments = table_from_json(&given.arguments).map_err(Problem::invalid)?;
    node.front_ends
        .declare([given.durable, given.auto_delete], Table(&arguments))
        .map_err(Problem::invalid)
}

/// What is there already stays paused, or not, as it is.
fn create(topic: &Topic, declared: Option<Declared>, node: &Node, engine: &mut Engine, now: Now) {
    let is_new = engine.topic_in(&topic.namespace, &topic.name).is_none();
    let id = match &topic.declaration {
        _ if *topic.namespace == *STORES => node.front_ends.store(&topic.name, engine, now),
        Some(given) if !given.durable => {
            engine.create_topic_in(&topic.namespace, &topic.name, Lifetime::Transient, now)
        }
        _ => engine.create_topic_in(
            &topic.namespace,
            &topic.name,
            Lifetime::of_topic(&topic.name),
            now,
        ),
    };
    // A backlog that is there waits until every channel is, with its rules. Otherwise the first
    // would take it all, and a policy could drop what a queue's arguments keep.
    let was_paused = engine.topic_stats(id, Some(QUEUE_CHANNEL)).is_some_and(|stats| stats.paused);
    let holds = !is_new
        && !was_paused
        && (declared.is_some()
            || topic.channels.iter().any(|c| engine.channel(id, &c.name).is_none()));
    if holds || (is_new && topic.paused) {
        engine.pause_topic(id, true, now);
    }
    for channel in &topic.channels {
        if engine.channel(id, &channel.name).is_none()
            && let Some(new) =
                engine.create_channel(id, &channel.name, Lifetime::of_topic(&channel.name), now)
            && channel.paused
        {
            engine.pause_channel(new, true);
        }
    }
    if let Some(Declared { stored, rules, retention }) = declared {
        match retention {
            Some(retention) => engine.retain(id, retention),
            None => engine
                .create_queue(id, now)
                .into_iter()
                .for_each(|queue| engine.set_rules(queue, rules.clone(), now)),
        }
        engine.declare(id, &stored);
    }
    if holds {
        engine.pause_topic(id, false, now);
    }
}
