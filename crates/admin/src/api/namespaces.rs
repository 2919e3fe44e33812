//! Namespaces, which AMQP calls vhosts.

use serde::Serialize;
use weirmq_access::http::Response;
use weirmq_access::{Dismissal, Need, Right};
use weirmq_engine::{Engine, ROOT, STORES};

use super::call::{Call, check_namespace, done};
use super::list::row;
use super::problem::{Problem, Result};

#[derive(Serialize)]
struct NamespaceRow {
    name: String,
    topics: u64,
    exchanges: u64,
    policies: u64,
}
row!(NamespaceRow: name; topics, exchanges, policies);

pub(super) fn list(call: &Call<'_>) -> Result<Response> {
    let rows = call.node.broker.with(|engine, _| {
        let row = |name: &str| NamespaceRow {
            name: name.into(),
            topics: engine.topic_count(name) as u64,
            exchanges: engine.exchanges(name).count() as u64,
            policies: engine.policies().filter(|(namespace, ..)| ***namespace == *name).count()
                as u64,
        };
        engine.vhosts().filter(|name| call.pass.may(Need::Namespace(name))).map(row).collect()
    });
    call.listing()?.page(rows)
}

pub(super) fn check_vhost(name: &str) -> Result<()> {
    Engine::check_vhost(name)
        .map_err(|why| Problem::invalid(format_args!("{name:?} cannot be a vhost: {why}")))
}

pub(super) async fn create(call: Call<'_>) -> Result<Response> {
    call.pass.check(Need::All(Right::Admin))?;
    let created = call.change(|engine, _| {
        check_vhost(call.namespace()).map(|()| engine.create_vhost(call.namespace()))
    });
    created.await.map(done)
}

pub(super) async fn delete(call: Call<'_>) -> Result<Response> {
    call.pass.check(Need::All(Right::Admin))?;
    let name = call.namespace();
    if [ROOT, STORES].contains(&name) {
        return Err(Problem::conflict(
            "BUILT_IN",
            format_args!("the namespace {name:?} cannot be deleted"),
        ));
    }
    let delete = |engine: &mut Engine, now| {
        check_namespace(engine, name).map(|()| engine.delete_vhost(name, now))
    };
    // Its clients are told first, so that none goes on to make something there.
    for client in call.node.gate.clients.all() {
        if client.details.lock().namespace.as_deref() == Some(name) {
            client.disconnect(Dismissal::ByOperator);
        }
    }
    call.change(delete).await.map(done)
}
