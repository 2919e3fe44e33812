//! Dropping and burying messages, redrive and rewind.

use serde_json::json;
use weirmq_access::http::{self, Response};
use weirmq_access::{Need, Right};
use weirmq_engine::{ChannelId, Engine, Gone, Offset, Offsets, QUEUE_CHANNEL, Redrive};

use super::call::{Call, Target};
use super::problem::{Problem, Result};

/// Such as `7,9-12`.
fn offsets(text: &str) -> Result<Offsets> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (Offset, Offset) =
            (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last).then(|| first..last.saturating_add(1))
    };
    let wrong =
        || Problem::invalid(format_args!("offsets must be a list such as 7,9-12, not {text:?}"));
    text.split(',').map(range).collect::<Option<_>>().ok_or_else(wrong)
}

pub(super) async fn discard(call: Call<'_>) -> Result<Response> {
    let (target, offsets) = (call.target(Right::Admin)?, offsets(call.require("offsets")?)?);
    let count = call.change(|engine, _| Ok(engine.discard(target.channel(engine)?, &offsets)));
    Ok(http::json(&json!({ "discarded": count.await? })))
}

pub(super) async fn bury(call: Call<'_>) -> Result<Response> {
    let (target, offsets) = (call.target(Right::Admin)?, offsets(call.require("offsets")?)?);
    let count = call.change(|engine, _| {
        let channel = target.channel(engine)?;
        if !engine.keeps_dead_letters(channel) {
            let why = "the channel's dead letters have nowhere to go; give it a policy with a dead-letter topic, or bind a queue to its dead-letter exchange";
            return Err(Problem::conflict("NO_DEAD_LETTER", why));
        }
        Ok(engine.reject(channel, &offsets))
    });
    Ok(http::json(&json!({ "buried": count.await? })))
}

/// Whether `origin`'s dead letters have gone to this topic.
fn holds_dead_of(engine: &Engine, namespace: &str, topic: &str, origin: Option<ChannelId>) -> bool {
    let queues = origin.map(|origin| engine.dead_letter_queues(origin)).unwrap_or_default();
    queues.iter().any(|queue| Some(queue.topic()) == engine.topic_in(namespace, topic))
}

pub(super) async fn redrive(call: Call<'_>) -> Result<Response> {
    let (mut job, broker) = (Redrive::default(), &call.node.broker);
    job.limit = call.number("limit")?.filter(|&limit| limit > 0).unwrap_or(job.limit);
    if call.get("topic").is_some() || call.get("from").is_none() {
        let target = call.target(Right::Admin)?;
        job.origin = Some(broker.with(|engine, _| target.channel(engine))?);
    }
    let queues = match (call.get("from"), job.origin) {
        (Some(topic), origin) => {
            let (namespace, channel) = (call.namespace(), Some(QUEUE_CHANNEL));
            if origin.is_none() {
                call.without(&["channel"], "from alone")?;
            }
            if !broker.with(|engine, _| holds_dead_of(engine, namespace, topic, origin)) {
                call.pass.check(Need::On(Right::Admin, namespace, topic))?;
            }
            if origin.is_none() && !call.pass.may(Need::All(Right::Write)) {
                let all =
                    broker.with(|engine, _| engine.stats_in(namespace, None, Some(QUEUE_CHANNEL)));
                let writable = all
                    .iter()
                    .filter(|to| call.pass.may(Need::On(Right::Write, namespace, &to.name)));
                job.allowed = Some(writable.map(|to| to.id).collect());
            }
            job.offsets = call.get("offsets").map(offsets).transpose()?.unwrap_or(job.offsets);
            vec![broker.with(|engine, _| Target { namespace, topic, channel }.channel(engine))?]
        }
        (None, _) if call.get("offsets").is_some() => {
            return Err(Problem::invalid(
                "offsets takes from: the topic that the dead letters are in",
            ));
        }
        (None, origin) => broker
            .with(|engine, _| origin.map(|o| engine.dead_letter_queues(o)))
            .unwrap_or_default(),
    };
    for queue in queues {
        broker.redrive(queue, &mut job).await?;
    }
    Ok(http::json(&json!({ "redriven": job.redriven, "left": job.left, "why": job.why })))
}

pub(super) async fn rewind(call: Call<'_>) -> Result<Response> {
    let (target, position, broker) =
        (call.target(Right::Admin)?, call.get("position"), &call.node.broker);
    if target.channel.is_some() == position.is_some() {
        return Err(Problem::invalid("it takes either channel or position"));
    }
    let (topic, channel) = broker.with(|engine, _| target.find(engine))?;
    if broker.with(|engine, _| engine.retention(topic)).is_none() {
        let why = format_args!(
            "topic {:?} keeps no finished messages; a policy with retention makes it do so from then on",
            target.topic
        );
        return Err(Problem::conflict("NO_RETENTION", why));
    }
    let (offset, is_exact) = match (call.number("offset")?, call.number("at")?) {
        (Some(offset), None) => (offset, true),
        (None, Some(at)) => (broker.seek(topic, at.saturating_mul(1_000_000)).await?, false),
        _ => return Err(Problem::invalid("it takes either offset or at")),
    };
    let rewind = |engine: &mut Engine, _| {
        let kept = engine.kept(topic)?;
        if is_exact && !(kept.start..=kept.end).contains(&offset) {
            let why = format_args!(
                "offset {offset} is not kept; choose one from {} to {}",
                kept.start, kept.end
            );
            return Err(Problem::conflict("NOT_KEPT", why));
        }
        let offset = offset.max(kept.start);
        let Some(name) = position else {
            return Ok((offset, engine.rewind(channel.ok_or(Gone)?, offset)?));
        };
        let missing = || {
            Problem::missing(
                "POSITION_NOT_FOUND",
                format_args!("position {name:?} in {:?}", target.topic),
            )
        };
        let before = engine.position(topic, name).ok_or_else(missing)?;
        engine.rewind_position(topic, &name.into(), offset);
        Ok((offset, before.saturating_sub(offset)))
    };
    let (offset, replayed) = call.change(rewind).await?;
    Ok(http::json(&json!({ "offset": offset, "replayed": replayed })))
}
