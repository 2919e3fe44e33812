//! Several destinations in one channel name: `a;events:b;queues:c;routes:KEY`.

use std::collections::HashMap;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::names::Pattern;

const MOST_DESTINATIONS: usize = 256;

/// What each `routes:KEY` stands for.
#[derive(Clone, Default)]
pub(crate) struct Routes(HashMap<String, String>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Route {
    #[serde(rename = "Key", alias = "key", alias = "KEY")]
    key: String,
    #[serde(rename = "Routes", alias = "routes", alias = "ROUTES")]
    routes: String,
}

fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.split(';').filter(|part| !part.is_empty())
}

fn destination(own: Pattern, part: &str) -> Result<(Pattern, &str)> {
    let prefixed =
        part.split_once(':').and_then(|(prefix, name)| Some((Pattern::named(prefix)?, name)));
    let sendable = |(pattern, _): &(_, _)| !matches!(pattern, Pattern::Commands | Pattern::Queries);
    let (pattern, name) = prefixed.filter(sendable).unwrap_or((own, part));
    pattern.check(name).map(|()| (pattern, name))
}

impl Routes {
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut all = Self::default();
        let listed: Vec<Route> = serde_json::from_str(json).map_err(|why| why.to_string())?;
        for Route { key, routes } in listed {
            let (key, routes) =
                (key.trim(), parts(&routes).map(str::trim).collect::<Vec<_>>().join(";"));
            let refuse = |why: &dyn std::fmt::Display| format!("route {key:?}: {why}");
            if routes.is_empty() || parts(&routes).any(|part| part.starts_with("routes:")) {
                return Err(refuse(&"it needs destinations, and they cannot be other routes"));
            }
            parts(&routes)
                .try_for_each(|part| destination(Pattern::Events, part).map(drop))
                .map_err(|why| refuse(&why))?;
            if all.0.insert(key.into(), routes).is_some() {
                return Err(refuse(&"it is listed twice"));
            }
        }
        Ok(all)
    }

    /// Whether `channel` has to be [expanded](Self::expand).
    pub fn may_apply(channel: &str) -> bool {
        channel.contains([';', ':'])
    }

    /// The checked destinations, each once. One with no prefix is in the sender's `own` pattern.
    pub fn expand<'a>(&'a self, own: Pattern, channel: &'a str) -> Result<Vec<(Pattern, &'a str)>> {
        let mut all = Vec::new();
        for part in parts(channel) {
            let listed = match part.strip_prefix("routes:") {
                Some(key) => self.0.get(key).ok_or_else(|| {
                    Error::Route(format!(
                        "there is no route {:.80} (--kubemq-routes)",
                        key.escape_debug().to_string()
                    ))
                })?,
                None => part,
            };
            for part in parts(listed) {
                let destination = destination(own, part)?;
                if !all.contains(&destination) {
                    all.push(destination);
                }
                if all.len() > MOST_DESTINATIONS {
                    return Err(Error::Route(format!(
                        "it has over {MOST_DESTINATIONS} destinations"
                    )));
                }
            }
        }
        if all.is_empty() {
            own.check("")?;
        }
        Ok(all)
    }
}
