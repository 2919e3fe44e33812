//! The functions that scripts are given: those that note an effect, logging, and JSON.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use mlua::serde::Deserializer;
use mlua::serde::ser::Options;
use mlua::{
    BorrowedBytes, BorrowedStr, Error, FromLuaMulti, IntoLuaMulti, Lua, LuaSerdeExt, LuaString,
    Result, Value, Variadic,
};
use serde::Deserialize;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use weirmq_wire::nsq::{NAME_RULE, is_valid_name};

use super::{Current, Effects, Host, calls};
use crate::config::LONGEST_RETRY_DELAY;
use crate::fault::{Fault, Printable, shortened};
use crate::json;
use crate::presence::{Refresh, Update};

/// What an effect costs besides its text.
const EFFECT_BYTES: usize = 256;
/// Each is compared with the others.
const MOST_REFRESHES: usize = 10_000;
/// What a value in a tree of JSON costs besides its text.
const VALUE_BYTES: usize = 32;
const DEEPEST_JSON: usize = 100;
const LONGEST_LOG_LINE: usize = 64 << 10;
const LEVELS: [(&str, Level); 9] = [
    ("L_INFO", Level::INFO),
    ("L_DBG", Level::DEBUG),
    ("L_NOTICE", Level::INFO),
    ("L_WARN", Level::WARN),
    ("L_ERR", Level::ERROR),
    ("L_CRIT", Level::ERROR),
    ("L_CRIT2", Level::ERROR),
    ("L_BUG", Level::ERROR),
    ("L_ALERT", Level::ERROR),
];

pub fn install(lua: &Lua, host: &Arc<Host>, current: &Current) -> Result<()> {
    let api = Api { lua, host, current };
    api.effect("nsq_pua_publish", pua_publish)?;
    api.effect("pres_refresh_watchers", refresh_watchers)?;
    api.effect("publish", publish)?;
    api.effect("requeue", requeue)?;
    api.effect("dead_letter", dead_letter)?;
    api.effect("rpc", calls::rpc)?;
    api.effect("http_request", calls::http_request)?;
    let (globals, room) = (lua.globals(), host.limits.memory_limit);
    globals.set("xlog", lua.create_function(xlog)?)?;
    globals.set("print", lua.create_function(print)?)?;
    globals.set(
        "json_encode",
        lua.create_function(move |_, value: Value| Ok(to_json(value, room)?.to_string()))?,
    )?;
    globals.set("json_decode", lua.create_function(json_decode)?)
}

struct Api<'a> {
    lua: &'a Lua,
    host: &'a Arc<Host>,
    current: &'a Current,
}

impl Api<'_> {
    fn effect<A: FromLuaMulti + 'static, R: IntoLuaMulti + 'static>(
        &self,
        name: &'static str,
        note: fn(&Host, &mut Effects, A) -> Result<R>,
    ) -> Result<()> {
        let (host, current) = (self.host.clone(), self.current.clone());
        let function = self.lua.create_function(move |_, arguments| {
            let mut turn = current.lock();
            let effects = turn.effects.as_mut().ok_or_else(|| outside_a_route(name))?;
            if effects.bytes > host.limits.memory_limit {
                return Err(Error::MemoryError(String::new()));
            }
            note(&host, effects, arguments)
        })?;
        self.lua.globals().set(name, function)
    }
}

fn outside_a_route(name: &str) -> Error {
    Error::runtime(format!("{name} works only in a route that has a message"))
}

fn pua_publish(host: &Host, effects: &mut Effects, body: BorrowedBytes) -> Result<bool> {
    let nowhere = || Error::runtime("nsq_pua_publish needs db_url or publish_url in [presence]");
    let rules = host.rules.as_ref().ok_or_else(nowhere)?;
    let Some(update) = Update::parse(&body, rules).map_err(Error::external)? else {
        return Ok(false);
    };
    // With PUBLISH alone, the server notifies by itself.
    if host.has_rpc && host.has_database {
        let (uri, package) = (update.presentity.uri(), update.presentity.package.name().into());
        add_refresh(effects, Refresh { uri, package, kind: 1 })?;
    }
    effects.bytes += EFFECT_BYTES + update.body.len();
    effects.updates.push(Arc::new(update));
    Ok(true)
}

fn refresh_watchers(
    host: &Host,
    effects: &mut Effects,
    (uri, package, kind): (String, String, Option<i64>),
) -> Result<bool> {
    if !host.has_rpc {
        return Err(Error::runtime("pres_refresh_watchers needs rpc_url in [presence]"));
    }
    let kind = match kind {
        Some(0) => 0,
        Some(1) | None => 1,
        _ => return Err(Error::runtime("the type of a refresh is 1 (a document) or 0 (rules)")),
    };
    add_refresh(effects, Refresh { uri, package, kind }).map(|()| true)
}

fn add_refresh(effects: &mut Effects, refresh: Refresh) -> Result<()> {
    if !effects.refreshes.contains(&refresh) {
        if effects.refreshes.len() == MOST_REFRESHES {
            return Err(Error::runtime(format!(
                "a route can ask for {MOST_REFRESHES} refreshes at most"
            )));
        }
        effects.bytes += EFFECT_BYTES + refresh.uri.len() + refresh.package.len();
        effects.refreshes.push(refresh);
    }
    Ok(())
}

fn publish(
    host: &Host,
    effects: &mut Effects,
    (name, body): (String, BorrowedBytes),
) -> Result<()> {
    let complaint = match host.has_nsq {
        true if !is_valid_name(&name) => {
            format!("{:?} is not a topic: {NAME_RULE}", shortened(&name, 80))
        }
        true if body.is_empty() => "NSQ takes no empty message".into(),
        false if name.is_empty() || name.len() > 255 => "a queue's name has 1 to 255 bytes".into(),
        _ => {
            effects.bytes += EFFECT_BYTES + body.len();
            effects.publishes.push((name, Bytes::copy_from_slice(&body)));
            return Ok(());
        }
    };
    Err(Error::runtime(complaint))
}

fn requeue(_: &Host, effects: &mut Effects, seconds: Option<f64>) -> Result<()> {
    let delay = seconds.map(|seconds| {
        let delay =
            Duration::try_from_secs_f64(seconds).ok().filter(|&delay| delay <= LONGEST_RETRY_DELAY);
        delay.ok_or_else(|| {
            Error::runtime(format!("requeue takes 0 to {} seconds", LONGEST_RETRY_DELAY.as_secs()))
        })
    });
    effects.verdict = Some(Fault::Requeued(delay.transpose()?));
    Ok(())
}

fn dead_letter(_: &Host, effects: &mut Effects, reason: Option<LuaString>) -> Result<()> {
    let reason = reason.map_or("the route set it aside".into(), |reason| reason.to_string_lossy());
    effects.verdict = Some(Fault::Invalid(shortened(&reason, 1000).into()));
    Ok(())
}

fn xlog(_: &Lua, (first, second): (LuaString, Value)) -> Result<()> {
    let first = first.as_bytes();
    let level = LEVELS.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(&first));
    match (level, second) {
        (Some(&(_, level)), _) if level > LevelFilter::current() => {}
        (Some(&(_, level)), Value::String(text)) => log(level, &text.as_bytes()),
        (Some(&(_, level)), other) => log(level, other.to_string()?.as_bytes()),
        (None, Value::Nil) => log(Level::INFO, &first),
        (None, _) => {
            let levels = "L_DBG, L_INFO, L_NOTICE, L_WARN, L_ERR, L_CRIT or L_ALERT";
            return Err(Error::runtime(format!("xlog's level is {levels}")));
        }
    }
    Ok(())
}

fn print(_: &Lua, values: Variadic<Value>) -> Result<()> {
    let mut line = String::new();
    for (place, value) in values.iter().enumerate() {
        if line.len() < LONGEST_LOG_LINE {
            line.extend([if place == 0 { "" } else { " " }, &value.to_string()?]);
        }
    }
    log(Level::INFO, line.as_bytes());
    Ok(())
}

/// SIP servers' scripts end each line with a newline of their own.
fn log(level: Level, text: &[u8]) {
    let text = String::from_utf8_lossy(&text[..text.len().min(LONGEST_LOG_LINE)]);
    let text = Printable(text.trim_end_matches('\n'));
    match level {
        Level::ERROR => tracing::error!("{text}"),
        Level::WARN => tracing::warn!("{text}"),
        Level::INFO => tracing::info!("{text}"),
        _ => tracing::debug!("{text}"),
    }
}

/// Behind `event:json`.
pub fn json_at(lua: &Lua, (body, path): (BorrowedBytes, BorrowedStr)) -> Result<Option<LuaString>> {
    let found = json::text_of(&body).and_then(|body| json::at(body, &path));
    found.map_err(Error::external)?.map(|text| lua.create_string(&*text)).transpose()
}

fn json_decode(lua: &Lua, text: BorrowedBytes) -> Result<Value> {
    let text = json::text_of(&text).map_err(Error::runtime)?;
    let value = serde_json::from_str(text)
        .map_err(|why| Error::runtime(format!("cannot parse as JSON: {why}")))?;
    from_json(lua, &value)
}

/// The tree is outside the interpreter, and so has to be kept within `room` here.
pub fn to_json(value: Value, mut room: usize) -> Result<serde_json::Value> {
    measure(&value, 0, &mut room)?;
    serde_json::Value::deserialize(Deserializer::new(value))
}

/// What Lua holds once is copied for each place that it is in.
fn measure(value: &Value, depth: usize, room: &mut usize) -> Result<()> {
    let size = VALUE_BYTES + value.as_string().map_or(0, |text| text.as_bytes().len());
    *room = room.checked_sub(size).ok_or(Error::MemoryError(String::new()))?;
    let Value::Table(table) = value else { return Ok(()) };
    if depth == DEEPEST_JSON {
        return Err(Error::runtime(format!(
            "a table holds itself, or is over {DEEPEST_JSON} levels deep"
        )));
    }
    table.for_each(|key: Value, value: Value| {
        [key, value].iter().try_for_each(|part| measure(part, depth + 1, room))
    })
}

/// Null is nil.
pub fn from_json(lua: &Lua, value: &serde_json::Value) -> Result<Value> {
    lua.to_value_with(value, Options::new().serialize_unit_to_null(false))
}
