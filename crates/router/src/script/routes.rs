//! `event_route`, and which route a message gets.

use std::sync::Arc;

use foldhash::HashMap;
use mlua::chunk::Chunk;
use mlua::{Error, Function, Lua, Value};
use parking_lot::Mutex;

use super::Host;
use crate::config::{Kind, Source};
use crate::fault::Fault;
use crate::json;
use crate::metrics::{Metrics, RouteCounters};

const PREFIX: &str = "nsq:consumer-event";
const INIT: &str = "nsq:mod-init";

pub struct Route {
    pub name: String,
    pub counters: Arc<RouteCounters>,
    pub(super) function: Function,
}

pub struct Routes(HashMap<String, Route>);

impl Routes {
    /// Runs the script, and then its `nsq:mod-init` route.
    pub fn defined_by(lua: &Lua, metrics: &Metrics, script: Chunk<'_>) -> mlua::Result<Self> {
        let defined = Arc::new(Mutex::new(Some(HashMap::default())));
        let open = defined.clone();
        let event_route = lua.create_function(move |_, (name, function): (Value, Value)| {
            let (Value::String(name), Value::Function(function)) = (name, function) else {
                return Err(Error::runtime("write event_route(\"NAME\", function(event) ... end)"));
            };
            let mut name = name.to_str()?.trim().to_owned();
            // Kamailio folds only the names that it looks for, so that others can never match.
            if name.to_ascii_lowercase().starts_with("nsq:") {
                name = name.chars().map(folded).collect();
            }
            let mut open = open.lock();
            let routes = open
                .as_mut()
                .ok_or_else(|| Error::runtime("call event_route outside any route"))?;
            match routes.insert(name.clone(), function) {
                Some(_) => Err(Error::runtime(format!("the route {name:?} is defined twice"))),
                None => Ok(()),
            }
        })?;
        lua.globals().set("event_route", event_route)?;
        let ran = script.exec();
        let mut functions = defined.lock().take().unwrap_or_default();
        ran?;
        functions.remove(INIT).map_or(Ok(()), |init| init.call(()))?;
        let route = |(name, function): (String, _)| {
            (name.clone(), Route { counters: metrics.route(&name), name, function })
        };
        Ok(Self(functions.into_iter().map(route).collect()))
    }

    pub fn get(&self, name: &str) -> Option<&Route> {
        self.0.get(name)
    }

    /// The first that is defined: by the two fields' values, by the first one's, by the two
    /// fields' names, by the first one's, and for any message.
    pub fn for_body(&self, body: &[u8], key: &str, sub_key: &str) -> Result<Option<&Route>, Fault> {
        let text = json::text_of(body)?;
        let (mut value, mut sub_value) = (None, None);
        json::members(text, |name, found| {
            if name == key {
                value = Some(found);
            }
            if name == sub_key {
                sub_value = Some(found);
            }
        })?;
        if text.trim_ascii() == "null" {
            return Err(Fault::Invalid("the message is null".into()));
        }
        let [value, sub_value] =
            [value, sub_value].map(|found| found.and_then(json::as_text).unwrap_or_default());
        let mut name = String::with_capacity(96);
        let mut find = |first: &str, second: &str| {
            name.clear();
            name.extend([PREFIX, "-"]);
            name.extend(first.chars().map(folded));
            let short = name.len();
            name.push('-');
            name.extend(second.chars().map(folded));
            self.get(&name).or_else(|| self.get(&name[..short]))
        };
        Ok(find(value.trim(), sub_value.trim())
            .or_else(|| find(key, sub_key))
            .or_else(|| self.get(PREFIX)))
    }

    /// Whether any of its messages could have a route.
    pub fn serve(&self, source: &Source) -> bool {
        self.0.keys().any(|name| raises(source, name))
    }

    /// A message with no route is acknowledged, so a misspelt name would lose them quietly.
    pub fn warn_of_gaps(&self, host: &Host) {
        let file = host.limits.path.display();
        for name in self.0.keys() {
            if !host.sources.iter().any(|source| raises(source, name)) {
                tracing::warn!("{file}: no source raises the route {name:?}");
            }
        }
        for source in &host.sources {
            if !self.serve(source) {
                tracing::warn!(
                    "{file} has no route for {:?}, whose messages will be dropped",
                    source.name
                );
            }
        }
    }
}

fn raises(source: &Source, route: &str) -> bool {
    match &source.kind {
        Kind::Nsq { .. } => route.starts_with(PREFIX),
        Kind::Amqp { event } => route == event,
    }
}

fn folded(character: char) -> char {
    if character == '_' { '-' } else { character.to_ascii_lowercase() }
}
