//! A cluster's NSQ clients, from `/stats`, in the shape that a Weir node gives its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use weirmq_access::http::{self, Response};

use super::Admin;
use crate::api::list::row;
use crate::api::parameters::Parameters;
use crate::api::problem::{Problem, Result};
use crate::cluster::stats::{ClientStats, NodeStats};
use crate::cluster::{Round, Scope};

#[derive(Serialize)]
pub struct ClientRow {
    id: String,
    node: Arc<str>,
    protocol: &'static str,
    address: String,
    name: String,
    hostname: String,
    user: Option<String>,
    user_agent: String,
    tls: bool,
    connected_at: u64,
    in_flight: u64,
    delivered_count: u64,
    finished_count: u64,
    requeue_count: u64,
    subscriptions: Vec<Value>,
}
row!(ClientRow: address, name, hostname, user, user_agent, node; protocol, connected_at, in_flight);

impl ClientRow {
    fn of(client: ClientStats) -> Self {
        let count = |count: i64| u64::try_from(count).unwrap_or_default();
        Self {
            id: format!("{}@{}", client.remote_address, client.node),
            node: client.node,
            protocol: "nsq",
            address: client.remote_address,
            name: client.client_id,
            hostname: client.hostname,
            user: Some(client.auth_identity).filter(|user| !user.is_empty()),
            user_agent: client.user_agent,
            tls: client.tls,
            connected_at: count(client.connect_ts).saturating_mul(1000),
            in_flight: count(client.in_flight_count),
            delivered_count: count(client.message_count),
            finished_count: count(client.finish_count),
            requeue_count: count(client.requeue_count),
            subscriptions: Vec::new(),
        }
    }
}

impl Admin {
    pub(super) async fn clients(
        &self,
        round: &mut Round<'_>,
        given: &Parameters,
    ) -> Result<Vec<ClientRow>> {
        let scope =
            Scope { topic: given.get("topic"), channel: given.get("channel"), clients: true };
        let mut rows = BTreeMap::new();
        for NodeStats { topics, producers, .. } in self.cluster.stats(round, scope).await? {
            for channel in topics.into_iter().flat_map(|topic| topic.channels) {
                for client in channel.clients.into_iter().flatten() {
                    let subscription = json!({
                        "kind": "channel",
                        "namespace": weirmq_engine::ROOT,
                        "topic": channel.topic_name,
                        "channel": channel.channel_name,
                        "window": client.ready_count,
                        "in_flight": client.in_flight_count,
                    });
                    let row = ClientRow::of(client);
                    rows.entry(row.id.clone()).or_insert(row).subscriptions.push(subscription);
                }
            }
            for row in producers.into_iter().filter(|_| scope.topic.is_none()).map(ClientRow::of) {
                rows.entry(row.id.clone()).or_insert(row);
            }
        }
        Ok(rows.into_values().collect())
    }

    pub(super) async fn client(
        &self,
        round: &mut Round<'_>,
        given: &Parameters,
    ) -> Result<Response> {
        let id = given.require("id")?;
        let row = self.clients(round, given).await?.into_iter().find(|row| row.id == id);
        Ok(http::json(
            &row.ok_or_else(|| Problem::missing("CLIENT_NOT_FOUND", format_args!("client {id}")))?,
        ))
    }
}
