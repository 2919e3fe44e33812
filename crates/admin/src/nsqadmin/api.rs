//! nsqadmin's `/api`. Every reply has a `message`: empty, or a warning of what could not be reached.

use std::collections::{BTreeMap, BTreeSet};

use hyper::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weirmq_access::http::{self, ApiError, DELETE, GET, POST, Query, Response, Route};
use weirmq_wire::nsq::is_valid_name;

use crate::cluster::stats::{ChannelStats, TopicStats};
use crate::cluster::{Action, Caller, Change, Cluster, Node, Round, Scope, Unanswered};

#[derive(Clone, Copy)]
enum Endpoint {
    Topics,
    Topic,
    Channel,
    Nodes,
    Node,
    Counter,
    Create,
    Act,
    Delete,
    Tombstone,
}

const ROUTES: &[Route<Endpoint>] = &[
    ("/api/topics", GET, Endpoint::Topics),
    ("/api/topics", POST, Endpoint::Create),
    ("/api/topics/*", GET, Endpoint::Topic),
    ("/api/topics/*", POST, Endpoint::Act),
    ("/api/topics/*", DELETE, Endpoint::Delete),
    ("/api/topics/*/*", GET, Endpoint::Channel),
    ("/api/topics/*/*", POST, Endpoint::Act),
    ("/api/topics/*/*", DELETE, Endpoint::Delete),
    ("/api/nodes", GET, Endpoint::Nodes),
    ("/api/nodes/*", GET, Endpoint::Node),
    ("/api/nodes/*", DELETE, Endpoint::Tombstone),
    ("/api/counter", GET, Endpoint::Counter),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    topic: String,
    channel: String,
    action: String,
}

/// `done` is told of each change that is made.
pub async fn answer(
    cluster: &Cluster,
    caller: &Caller,
    head: &hyper::http::request::Parts,
    body: &[u8],
    done: impl Fn(Change<'_>),
) -> Result<Response, ApiError> {
    let endpoint = match http::route(ROUTES, &head.method, &head.uri) {
        Ok(endpoint) => endpoint,
        Err(response) => return Ok(*response),
    };
    let names = head.uri.path().split('/').skip(3);
    let names = names.map(|name| percent_encoding::percent_decode_str(name).decode_utf8_lossy());
    let names: Vec<_> = names.collect();
    let (name, channel) = (names.first().map_or("", |name| name), names.get(1).map(|name| &**name));
    let round = &mut Round::new(caller);

    let mut reply = match endpoint {
        Endpoint::Topics if Query::of(&head.uri)?.flag("inactive") == Some(true) => {
            inactive_topics(cluster, round).await?
        }
        Endpoint::Topics => topics(cluster, round).await?,
        Endpoint::Topic => topic(cluster, round, name).await?,
        Endpoint::Channel => {
            let scope = Scope { topic: Some(name), channel, clients: true };
            let found = gather(cluster, round, scope).await?.into_iter().flat_map(|t| t.channels);
            ChannelStats::sum(found.collect()).map_or(json!({}), |channel| json!(channel))
        }
        Endpoint::Nodes => nodes(cluster, round).await?,
        Endpoint::Node => node(cluster, round, name).await?,
        Endpoint::Counter => counter(cluster, round).await?,
        Endpoint::Create | Endpoint::Act | Endpoint::Delete | Endpoint::Tombstone => {
            let body: Body = if body.is_empty() { Body::default() } else { parse(body)? };
            let change = change(endpoint, name, channel, &body)?;
            if !cluster.change(round, change).await? {
                return Err(match endpoint {
                    Endpoint::Tombstone => ApiError::not_found("NODE_NOT_FOUND"),
                    _ if channel.is_some() => upstream("CHANNEL_NOT_FOUND"),
                    _ => upstream("TOPIC_NOT_FOUND"),
                });
            }
            done(change);
            json!({})
        }
    };
    reply["message"] = match round.warnings() {
        warnings if warnings.is_empty() => "".into(),
        warnings => format!("WARNING: {}", warnings.join("\n")).into(),
    };
    Ok(http::json(&reply))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|_| ApiError::bad_request("INVALID_BODY"))
}

fn upstream(why: impl std::fmt::Display) -> ApiError {
    ApiError(StatusCode::BAD_GATEWAY, format!("UPSTREAM_ERROR: {why}").into())
}

impl From<Unanswered> for ApiError {
    fn from(Unanswered(failure): Unanswered) -> Self {
        match failure.status {
            Some(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                Self(status, failure.why.into())
            }
            _ => upstream(failure),
        }
    }
}

fn change<'a>(
    endpoint: Endpoint,
    name: &'a str,
    channel: Option<&'a str>,
    body: &'a Body,
) -> Result<Change<'a>, ApiError> {
    let (action, topic, channel) = match (endpoint, &*body.action) {
        (Endpoint::Create, _) => {
            (Action::Create, &*body.topic, Some(&*body.channel).filter(|name| !name.is_empty()))
        }
        (Endpoint::Tombstone, _) => (Action::Tombstone(name), &*body.topic, None),
        (Endpoint::Delete, _) => (Action::Delete, name, channel),
        (_, "pause") => (Action::Pause, name, channel),
        (_, "unpause") => (Action::Unpause, name, channel),
        (_, "empty") => (Action::Empty, name, channel),
        _ => return Err(ApiError::bad_request("INVALID_ACTION")),
    };
    // To nsqlookupd, the name `*` would mean every topic.
    match (is_valid_name(topic), channel.is_none_or(is_valid_name)) {
        (false, _) => Err(ApiError::bad_request("INVALID_TOPIC")),
        (_, false) => Err(ApiError::bad_request("INVALID_CHANNEL")),
        _ => Ok(Change { action, topic, channel }),
    }
}

async fn gather(
    cluster: &Cluster,
    round: &mut Round<'_>,
    scope: Scope<'_>,
) -> Result<Vec<TopicStats>, Unanswered> {
    Ok(cluster.stats(round, scope).await?.into_iter().flat_map(|node| node.topics).collect())
}

async fn topics(cluster: &Cluster, round: &mut Round<'_>) -> Result<Value, ApiError> {
    if !cluster.lookupds().is_empty() {
        return Ok(json!({ "topics": cluster.known(round, None).await? }));
    }
    let found = gather(cluster, round, Scope::default()).await?;
    Ok(json!({ "topics": found.iter().map(|topic| &topic.topic_name).collect::<BTreeSet<_>>() }))
}

/// Those that lookupds know of and send no consumer anywhere for.
async fn inactive_topics(cluster: &Cluster, round: &mut Round<'_>) -> Result<Value, ApiError> {
    let (mut names, nodes) = (cluster.known(round, None).await?, cluster.nodes(round).await?);
    for (name, _) in nodes.iter().flat_map(Node::topics).filter(|(_, tombstoned)| !tombstoned) {
        names.remove(name);
    }
    let mut topics = BTreeMap::new();
    for name in &names {
        topics.insert(name, cluster.known(round, Some(name)).await?);
    }
    Ok(json!({ "topics": topics }))
}

async fn topic(cluster: &Cluster, round: &mut Round<'_>, name: &str) -> Result<Value, ApiError> {
    let found = gather(cluster, round, Scope { topic: Some(name), ..Scope::default() }).await?;
    if found.is_empty() {
        return Err(upstream("TOPIC_NOT_FOUND"));
    }
    Ok(json!(TopicStats::sum(name, found)))
}

async fn nodes(cluster: &Cluster, round: &mut Round<'_>) -> Result<Value, ApiError> {
    let (caller, mut nodes) = (round.caller, cluster.nodes(round).await?);
    let unlisted = nodes.iter_mut().filter(|node| node.registrations.is_empty());
    let learn = async |node: &mut Node| {
        let topics = node.stats(caller, Scope::default()).await?.topics;
        node.identity.topics = topics.iter().map(|topic| topic.topic_name.to_string()).collect();
        Ok(())
    };
    round.all(unlisted.map(learn).collect::<Vec<_>>()).await?;
    let describe = |node: &Node| {
        let topics = node.topics().map(|(topic, is)| json!({ "topic": topic, "tombstoned": is }));
        json!({
            "remote_addresses": Some(&node.registrations).filter(|all| !all.is_empty()),
            "remote_address": node.identity.remote_address,
            "hostname": node.identity.hostname,
            "broadcast_address": node.identity.broadcast_address,
            "tcp_port": node.identity.tcp_port,
            "http_port": node.identity.http_port,
            "version": node.identity.version,
            "topics": topics.collect::<Vec<_>>(),
            "out_of_date": node.out_of_date,
        })
    };
    Ok(json!({ "nodes": nodes.iter().map(describe).collect::<Vec<_>>() }))
}

async fn node(cluster: &Cluster, round: &mut Round<'_>, name: &str) -> Result<Value, ApiError> {
    let nodes = cluster.nodes(round).await?;
    let node = nodes.iter().find(|node| node.is_called(name));
    let scope = Scope { clients: true, ..Scope::default() };
    let stats = node.ok_or(ApiError::not_found("NODE_NOT_FOUND"))?.stats(round.caller, scope).await;
    let topics = stats.map_err(Unanswered)?.topics;
    let clients = topics.iter().flat_map(|topic| &topic.channels).map(|one| one.client_count);
    Ok(json!({
        "node": name,
        "total_messages": topics.iter().map(|topic| topic.message_count).fold(0, i64::saturating_add),
        "total_clients": clients.fold(0, i64::saturating_add),
        "topics": topics,
    }))
}

async fn counter(cluster: &Cluster, round: &mut Round<'_>) -> Result<Value, ApiError> {
    let topics = gather(cluster, round, Scope::default()).await?;
    let counts = topics.into_iter().flat_map(|topic| topic.channels).map(|channel| {
        let ChannelStats { node, topic_name, channel_name, message_count, .. } = channel;
        let count = json!({
            "node": node,
            "topic_name": topic_name,
            "channel_name": channel_name,
            "message_count": message_count,
        });
        (format!("{topic_name}:{channel_name}:{node}"), count)
    });
    Ok(json!({ "stats": counts.collect::<BTreeMap<_, _>>() }))
}
