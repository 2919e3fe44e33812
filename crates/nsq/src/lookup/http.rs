//! nsqlookupd's HTTP API.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use hyper::Request;
use hyper::body::Incoming;
use hyper::header::ACCEPT;
use serde::Serialize;
use serde_json::json;
use weirmq_access::http::{
    self as api, Answer, ApiError, Caller, GET, POST, Query, Refused, Route,
};
use weirmq_access::{Connection, Need, Pass, Right};
use weirmq_engine::ROOT;

use super::registry::{Listing, Registration};
use super::{Identity, Lookupd};
use crate::NSQ_VERSION;

type Handler = fn(&Lookupd, &Request<Incoming>, &Pass) -> Answer;

/// The right that an endpoint takes.
#[derive(Clone, Copy)]
enum Takes {
    /// It shows only the topics that the caller has a right on.
    Nothing,
    /// Any on the query's topic, since publishers look topics up too.
    Use,
    Admin,
    ReadAll,
}

const OK: Handler = |_, _, _| Ok(api::plain("OK"));

const ROUTES: &[Route<(Takes, Handler)>] = &[
    ("/lookup", GET, (Takes::Use, lookup)),
    ("/topics", GET, (Takes::Nothing, topics)),
    ("/channels", GET, (Takes::Use, channels)),
    ("/nodes", GET, (Takes::Nothing, nodes)),
    ("/ping", GET, (Takes::Nothing, OK)),
    ("/health/live", GET, (Takes::Nothing, OK)),
    ("/health/ready", GET, (Takes::Nothing, OK)),
    ("/info", GET, (Takes::Nothing, info)),
    ("/debug", GET, (Takes::ReadAll, debug)),
    ("/topic/create", POST, (Takes::Admin, create_topic)),
    ("/topic/delete", POST, (Takes::Admin, delete_topic)),
    ("/topic/tombstone", POST, (Takes::Admin, tombstone)),
    ("/channel/create", POST, (Takes::Admin, create_channel)),
    ("/channel/delete", POST, (Takes::Admin, delete_channel)),
];

pub(super) async fn serve(lookupd: Arc<Lookupd>, connection: Connection) {
    let respond = |request, Caller { pass, .. }| {
        ready(answer(&lookupd, &request, &pass).unwrap_or_else(|Refused(response)| *response))
    };
    lookupd.door.serve(connection, &lookupd.stopping, respond).await;
}

fn answer(lookupd: &Lookupd, request: &Request<Incoming>, pass: &Pass) -> Answer {
    let (takes, handler) = api::route(ROUTES, request.method(), request.uri()).map_err(Refused)?;
    let topic = || Query::of(request.uri())?.require("topic");
    match takes {
        Takes::Nothing => {}
        Takes::Use if pass.may(Need::All(Right::Read)) => {}
        Takes::Use => pass.check(Need::Use(ROOT, &topic()?))?,
        Takes::Admin => pass.check(Need::On(Right::Admin, ROOT, &topic()?))?,
        Takes::ReadAll => pass.check(Need::All(Right::Read))?,
    }
    handler(lookupd, request, pass)
}

/// Clients from before NSQ 1.0 read the answer from `data`, and later ones from the top. Either
/// kind may send no `Accept`, so those that do not get it in both places.
fn lookup(lookupd: &Lookupd, request: &Request<Incoming>, _: &Pass) -> Answer {
    const WRAPPER: &[u8] = br#","status_code":200,"status_txt":"OK","data":"#;
    let topic = Query::of(request.uri())?.require("topic")?;
    let accept = request.headers().get(ACCEPT);
    let bare = accept.is_some_and(|accept| accept.as_bytes().starts_with(b"application/vnd.nsq"));

    let registry = lookupd.registry.lock();
    let producers = registry.lookup(&topic, Instant::now());
    let producers = producers.ok_or(ApiError::not_found("TOPIC_NOT_FOUND"))?;
    let producers: Vec<_> = producers.map(|listing| &listing.json[..]).collect();
    // A valid name needs no escaping.
    let channels: Vec<_> = registry.channels(&topic).map(|name| name.as_bytes()).collect();
    let size: usize = producers.iter().chain(&channels).map(|item| item.len() + 3).sum();
    let mut body = Vec::with_capacity((size + 64) * if bare { 1 } else { 2 });
    body.extend_from_slice(br#"{"channels":"#);
    put_list(&mut body, &channels, b"\"");
    body.extend_from_slice(br#","producers":"#);
    put_list(&mut body, &producers, b"");
    drop(registry);

    if !bare {
        let end = body.len();
        body.extend_from_slice(WRAPPER);
        body.extend_from_within(..end);
        body.push(b'}');
    }
    body.push(b'}');
    Ok(api::json_bytes(body))
}

fn put_list(out: &mut Vec<u8>, items: &[&[u8]], quote: &[u8]) {
    out.push(b'[');
    for item in items {
        [quote, item, quote].iter().for_each(|part| out.extend_from_slice(part));
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}

fn list(key: &str, items: Vec<impl Serialize>) -> Answer {
    Ok(api::json(&BTreeMap::from([(key, items)])))
}

fn topics(lookupd: &Lookupd, _: &Request<Incoming>, pass: &Pass) -> Answer {
    let topics = lookupd
        .registry
        .lock()
        .topics()
        .filter(|name| pass.may(Need::Use(ROOT, name)))
        .cloned()
        .collect();
    list("topics", topics)
}

fn channels(lookupd: &Lookupd, request: &Request<Incoming>, _: &Pass) -> Answer {
    let topic = Query::of(request.uri())?.require("topic")?;
    let channels = lookupd.registry.lock().channels(&topic).cloned().collect();
    list("channels", channels)
}

fn nodes(lookupd: &Lookupd, _: &Request<Incoming>, pass: &Pass) -> Answer {
    #[derive(Serialize)]
    struct Node {
        #[serde(flatten)]
        listing: Arc<Listing>,
        tombstones: Vec<bool>,
        topics: Vec<Arc<str>>,
    }
    let registry = lookupd.registry.lock();
    let nodes = registry.nodes(Instant::now()).map(|(listing, topics)| {
        let (topics, tombstones) = topics
            .filter(|(name, _)| pass.may(Need::Use(ROOT, name)))
            .map(|(name, hidden)| (name.clone(), hidden))
            .unzip();
        Node { listing: listing.clone(), tombstones, topics }
    });
    let nodes = nodes.collect();
    drop(registry);
    list("producers", nodes)
}

fn info(_: &Lookupd, _: &Request<Incoming>, _: &Pass) -> Answer {
    Ok(api::json(&json!({ "version": NSQ_VERSION, "weir_version": env!("CARGO_PKG_VERSION") })))
}

fn debug(lookupd: &Lookupd, _: &Request<Incoming>, _: &Pass) -> Answer {
    #[derive(Serialize)]
    struct Entry<'a> {
        id: &'a str,
        #[serde(flatten)]
        identity: &'a Identity,
        last_update: u64,
        tombstoned: bool,
        tombstoned_at: u64,
    }
    fn entry(Registration { listing, pinged, tombstoned }: &Registration) -> Entry<'_> {
        let unix_nanos = |moment: Instant| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            now.saturating_sub(moment.elapsed()).as_nanos() as u64
        };
        Entry {
            id: &listing.remote_address,
            identity: &listing.identity,
            last_update: unix_nanos(*pinged),
            tombstoned: tombstoned.is_some(),
            tombstoned_at: tombstoned.map_or(0, unix_nanos),
        }
    }
    let all = lookupd.registry.lock().registrations();
    let all = all.iter().map(|(key, entries)| (key, entries.iter().map(entry).collect()));
    Ok(api::json(&all.collect::<BTreeMap<_, Vec<_>>>()))
}

fn create_topic(lookupd: &Lookupd, request: &Request<Incoming>, _: &Pass) -> Answer {
    let topic = Query::of(request.uri())?.name("topic", "INVALID_ARG_TOPIC")?;
    lookupd.registry.lock().create(&topic, None);
    Ok(api::text(""))
}

fn delete_topic(lookupd: &Lookupd, request: &Request<Incoming>, _: &Pass) -> Answer {
    let topic = Query::of(request.uri())?.require("topic")?;
    lookupd.registry.lock().delete_topic(&topic);
    Ok(api::text(""))
}

fn tombstone(lookupd: &Lookupd, request: &Request<Incoming>, _: &Pass) -> Answer {
    let query = Query::of(request.uri())?;
    let (topic, node) = (query.require("topic")?, query.require("node")?);
    lookupd.registry.lock().tombstone(&topic, &node, Instant::now());
    Ok(api::text(""))
}

fn create_channel(lookupd: &Lookupd, request: &Request<Incoming>, _: &Pass) -> Answer {
    let query = Query::of(request.uri())?;
    let topic = query.name("topic", "INVALID_ARG_TOPIC")?;
    let channel = query.name("channel", "INVALID_ARG_CHANNEL")?;
    lookupd.registry.lock().create(&topic, Some(&channel));
    Ok(api::text(""))
}

fn delete_channel(lookupd: &Lookupd, request: &Request<Incoming>, _: &Pass) -> Answer {
    let query = Query::of(request.uri())?;
    let topic = query.name("topic", "INVALID_ARG_TOPIC")?;
    let channel = query.name("channel", "INVALID_ARG_CHANNEL")?;
    if !lookupd.registry.lock().delete_channel(&topic, &channel) {
        return Err(ApiError::not_found("CHANNEL_NOT_FOUND").into());
    }
    Ok(api::text(""))
}
