//! `/config/KEY`: any key of the config file but the secret can be read, and two can be changed.

use hyper::{Method, StatusCode};
use serde_json::Value;
use weirmq_access::http::{self, ApiError, Response};
use weirmq_client::connection::fetch::http_address as address;

use super::options::shown;
use super::{Admin, Visit};
use crate::cluster::Peer;

const LOOKUPDS: &str = "nsqlookupd_http_addresses";

/// The process's, which `/config` shows and sets.
pub trait LogLevel: Send + Sync {
    fn get(&self) -> Value;

    /// `None` if there is no level of this name.
    fn set(&self, name: &str) -> Option<()>;
}

impl Admin {
    pub(super) fn config(&self, visit: &Visit, body: &[u8]) -> Result<Response, ApiError> {
        // A unix socket's permissions are its guard.
        let allowed = self.options.allow_config_from_cidr.zip(visit.peer.0);
        if allowed.is_some_and(|(network, from)| !network.contains(&from.ip())) {
            return Err(ApiError(StatusCode::FORBIDDEN, "FORBIDDEN".into()));
        }
        let key = visit.head.uri.path().trim_start_matches("/config/");
        match visit.head.method {
            Method::GET => {}
            Method::PUT => self.set(key, &String::from_utf8_lossy(body))?,
            _ => return Err(ApiError(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED".into())),
        }
        let mut keys = self.options.config_keys();
        keys["log_level"] = self.log_level.get();
        keys[LOOKUPDS] = self.cluster.lookupds().iter().filter_map(Peer::url).map(shown).collect();
        match keys.get(key) {
            Some(Value::String(text)) => Ok(http::text(text.clone())),
            Some(value) => Ok(http::json(value)),
            None => Err(ApiError::bad_request("INVALID_OPTION")),
        }
    }

    fn set(&self, key: &str, value: &str) -> Result<(), ApiError> {
        let set = match key {
            // Only the nodes know a visitor's rights. And whoever could name a lookupd would be sent
            // the secret.
            _ if self.options.auth_secret.is_some() => {
                let why = "FORBIDDEN: with --auth-secret, settings change only with a restart";
                return Err(ApiError(StatusCode::FORBIDDEN, why.into()));
            }
            "log_level" => self.log_level.set(value.trim()),
            LOOKUPDS => serde_json::from_str::<Vec<String>>(value)
                .ok()
                .and_then(|all| {
                    all.iter().map(|text| address(text).ok()).collect::<Option<Vec<_>>>()
                })
                .map(|urls| self.cluster.set_lookupds(&urls)),
            _ => return Err(ApiError::bad_request("INVALID_OPTION")),
        };
        set.ok_or(ApiError::bad_request("INVALID_VALUE"))
    }
}
