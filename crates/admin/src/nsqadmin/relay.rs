//! Weir's own API for a cluster. With `node`, a request is passed to that Weir node as it is. Without,
//! what NSQ's API can do goes to every node, and policies and redrives go to every Weir node.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weirmq_access::http::{self, DELETE, GET, POST, PUT, Response, Route};
use weirmq_wire::nsq::{NAME_RULE, is_valid_name};

use super::{Admin, Visit};
use crate::api::list::row;
use crate::api::parameters::Parameters;
use crate::api::problem::{Problem, Result};
use crate::cluster::{Action, Change, Failure, Round, Unanswered};
use crate::watch::{self, Viewer};

#[derive(Clone, Copy)]
enum Endpoint {
    Change(Action<'static>),
    Publish,
    Clients,
    Client,
    Policies,
    EveryWeirNode,
}

const ROUTES: &[Route<(Endpoint, &str)>] = {
    use Action::*;
    use Endpoint::*;
    &[
        ("/api/v1/topic", POST, (Change(Create), "namespace topic")),
        ("/api/v1/topic", DELETE, (Change(Delete), "namespace topic")),
        ("/api/v1/channel", POST, (Change(Create), "namespace topic channel!")),
        ("/api/v1/channel", DELETE, (Change(Delete), "namespace topic channel!")),
        ("/api/v1/pause", POST, (Change(Pause), "namespace topic channel")),
        ("/api/v1/unpause", POST, (Change(Unpause), "namespace topic channel")),
        ("/api/v1/purge", POST, (Change(Empty), "namespace topic channel")),
        ("/api/v1/messages", POST, (Publish, "namespace topic")),
        ("/api/v1/clients", GET, (Clients, "LIST namespace topic channel")),
        ("/api/v1/client", GET, (Client, "id!")),
        ("/api/v1/policies", GET, (Policies, "LIST")),
        ("/api/v1/policy", PUT, (EveryWeirNode, "namespace name")),
        ("/api/v1/policy", DELETE, (EveryWeirNode, "namespace name")),
        ("/api/v1/redrive", POST, (EveryWeirNode, "namespace topic channel from limit")),
    ]
};

impl From<Unanswered> for Problem {
    fn from(Unanswered(failure): Unanswered) -> Self {
        match failure.status.filter(StatusCode::is_client_error) {
            Some(status) => Self::new(status, "REFUSED", failure),
            None => Self::new(StatusCode::BAD_GATEWAY, "UPSTREAM_ERROR", failure),
        }
    }
}

impl Admin {
    pub(super) async fn relay(
        &self,
        visit: &Visit,
        viewer: &Viewer,
        body: Bytes,
    ) -> Result<Response> {
        let (head, path) = (&visit.head, visit.head.uri.path());
        let pairs: Vec<_> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
        let mut query: Vec<_> = pairs.iter().map(|(name, value)| (&**name, &**value)).collect();
        if let Some((_, node)) = query.extract_if(.., |(name, _)| *name == "node").last() {
            self.watch.ready().await;
            let missing = || {
                Problem::missing(
                    "NODE_NOT_FOUND",
                    format_args!("Weir node {node:?} with its admin port open"),
                )
            };
            let peer = self.cluster.admin_ports().remove(node).ok_or_else(missing)?;
            let answer = peer.send(&visit.caller, head.method.clone(), path, &query, body).await;
            let (status, reply) = answer.map_err(Unanswered)?;
            return Ok(http::with_status(status, http::json_bytes(reply)));
        }
        if path.starts_with(watch::PREFIX) {
            return Ok(watch::answer(&self.watch, viewer, head).await);
        }
        let Ok((endpoint, known)) = http::route(ROUTES, &head.method, &head.uri) else {
            return Err(Problem::invalid("in a cluster, this takes the parameter node"));
        };
        let (given, round) = (Parameters::new(&head.uri, known)?, &mut Round::new(&visit.caller));
        let mut reply = match endpoint {
            Endpoint::Clients => return given.listing()?.page(self.clients(round, &given).await?),
            Endpoint::Client => return self.client(round, &given).await,
            Endpoint::Policies => return given.listing()?.page(self.policies(round).await?),
            Endpoint::Change(action) => self.change(visit, round, action, &given).await?,
            Endpoint::Publish => self.publish(round, &given, &body).await?,
            Endpoint::EveryWeirNode => self.on_every_weir_node(visit, round, query, body).await?,
        };
        reply["warnings"] = round.warnings().into();
        Ok(http::json(&reply))
    }

    async fn change(
        &self,
        visit: &Visit,
        round: &mut Round<'_>,
        action: Action<'_>,
        given: &Parameters,
    ) -> Result<Value> {
        let (topic, channel) = names(given)?;
        let change = Change { action, topic, channel };
        if !self.cluster.change(round, change).await? {
            let code = if channel.is_some() { "CHANNEL_NOT_FOUND" } else { "TOPIC_NOT_FOUND" };
            return Err(Problem::missing(
                code,
                format_args!("node with {:?}", channel.unwrap_or(topic)),
            ));
        }
        self.report(visit, change);
        self.forget_sight(&visit.caller);
        Ok(json!({}))
    }

    /// To one of the nodes that have the topic, or else to any.
    async fn publish(
        &self,
        round: &mut Round<'_>,
        given: &Parameters,
        body: &[u8],
    ) -> Result<Value> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Message {
            body: String,
            #[serde(default)]
            delay_ms: u64,
        }
        let (topic, _) = names(given)?;
        let Message { body, delay_ms } = serde_json::from_slice(body).map_err(Problem::invalid)?;
        let nodes = self.cluster.nodes(round).await?;
        let node = nodes.iter().find(|node| node.topics().any(|listed| listed == (topic, false)));
        let node = node.or(nodes.first()).ok_or(Problem::missing("NODE_NOT_FOUND", "node"))?;
        let query = [("topic", topic), ("defer", &delay_ms.to_string())];
        node.peer.post(round.caller, "/pub", &query, body.into()).await.map_err(Unanswered)?;
        Ok(json!({ "published": 1 }))
    }

    /// One after another, so that a redrive's limit holds for them all.
    async fn on_every_weir_node(
        &self,
        visit: &Visit,
        round: &mut Round<'_>,
        mut query: Vec<(&str, &str)>,
        body: Bytes,
    ) -> Result<Value> {
        self.watch.ready().await;
        let limit = query
            .extract_if(.., |(name, _)| *name == "limit")
            .last()
            .map(|(_, text)| text.parse::<u64>());
        let limit =
            limit.transpose().map_err(|_| Problem::invalid("limit must be a whole number"))?;
        let (method, path) = (&visit.head.method, visit.head.uri.path());
        let (mut total, mut missing) = (None::<Value>, None);
        for peer in self.cluster.admin_ports().into_values() {
            let count = |reply: &Value, key| reply[key].as_u64().unwrap_or_default();
            let left = limit.map(|limit| {
                limit.saturating_sub(total.as_ref().map_or(0, |t| count(t, "redriven")))
            });
            if left == Some(0) && total.is_some() {
                break;
            }
            let left = left.map(|left| left.to_string());
            let query: Vec<_> =
                query.iter().copied().chain(left.as_deref().map(|left| ("limit", left))).collect();
            match peer
                .ask::<serde_json::Map<_, _>>(
                    round.caller,
                    method.clone(),
                    path,
                    &query,
                    body.clone(),
                )
                .await
            {
                Ok(reply) => {
                    let mut reply = Value::Object(reply);
                    if let Some(before) = total.filter(|_| method == Method::POST) {
                        for key in ["redriven", "left"] {
                            reply[key] =
                                count(&before, key).saturating_add(count(&reply, key)).into();
                        }
                        reply["why"] = before["why"].as_str().or(reply["why"].as_str()).into();
                    }
                    total = Some(reply);
                }
                Err(failure @ Failure { status: Some(StatusCode::NOT_FOUND), .. }) => {
                    missing = Some(failure)
                }
                Err(failure) => round.failures.push(failure),
            }
        }
        let reply = total.ok_or_else(|| match round.failures.first().cloned().or(missing) {
            Some(failure) => Unanswered(failure).into(),
            None => Problem::missing("NODE_NOT_FOUND", "Weir node with its admin port open"),
        })?;
        let unseen = self.watch.unreachable().into_iter();
        round.failures.extend(unseen.map(|peer| Failure {
            peer,
            status: None,
            why: "it was left out".into(),
        }));
        Ok(reply)
    }

    /// Where nodes differ on one, it is shown as the first has it.
    async fn policies(&self, round: &mut Round<'_>) -> Result<Vec<PolicyRow>> {
        #[derive(Deserialize)]
        struct Page {
            items: Vec<PolicyRow>,
        }
        self.watch.ready().await;
        let (caller, peers) = (round.caller, self.cluster.admin_ports());
        let asked: Vec<_> = peers
            .values()
            .map(|p| p.get::<Page>(caller, "/api/v1/policies", &[("limit", "0")]))
            .collect();
        let mut all = BTreeMap::new();
        for row in round.all(asked).await?.into_iter().flat_map(|page| page.items) {
            let (key, matches) = ((row.namespace.clone(), row.name.clone()), row.matches);
            let kept = all.entry(key).or_insert(row);
            (kept.matches, kept.nodes) = (kept.matches.max(matches), kept.nodes + 1);
        }
        Ok(all.into_values().collect())
    }
}

/// The topic and channel, if NSQ's API can name them.
fn names(given: &Parameters) -> Result<(&str, Option<&str>)> {
    let (topic, channel) = (given.require("topic")?, given.get("channel"));
    if given.namespace() != weirmq_engine::ROOT {
        return Err(Problem::invalid("in a cluster, a namespace takes the parameter node"));
    }
    match is_valid_name(topic) && channel.is_none_or(is_valid_name) {
        true => Ok((topic, channel)),
        false => Err(Problem::invalid(NAME_RULE)),
    }
}

#[derive(Deserialize, Serialize)]
struct PolicyRow {
    namespace: String,
    name: String,
    topic: String,
    #[serde(default)]
    priority: i32,
    #[serde(default)]
    matches: u64,
    /// How many have it.
    #[serde(default)]
    nodes: u64,
    #[serde(flatten)]
    rules: serde_json::Map<String, Value>,
}
row!(PolicyRow: name, topic; namespace, priority, matches, nodes);
