//! The JSON of IDENTIFY and AUTH. Times are in milliseconds.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What a client asks for. Zero means the server's default, and -1 means off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identify {
    pub client_id: String,
    pub hostname: String,
    pub user_agent: String,
    pub feature_negotiation: bool,
    pub heartbeat_interval: i64,
    pub msg_timeout: i64,
    pub output_buffer_size: i64,
    pub output_buffer_timeout: i64,
    pub sample_rate: i64,
    pub tls_v1: bool,
    pub snappy: bool,
    pub deflate: bool,
    pub deflate_level: i64,
}

impl Identify {
    /// Reads a body as nsqd does: keys in any letter case, and `null` for a default.
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let fields: Option<Map<String, Value>> =
            serde_json::from_str(&String::from_utf8_lossy(json))?;
        let given = fields.into_iter().flatten().filter(|(_, value)| !value.is_null());
        serde_json::from_value(given.map(|(key, value)| (key.to_lowercase(), value)).collect())
    }
}

/// What the server grants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IdentifyReply {
    pub max_rdy_count: u64,
    pub version: String,
    pub max_msg_timeout: u64,
    pub msg_timeout: u64,
    pub tls_v1: bool,
    pub deflate: bool,
    pub deflate_level: u32,
    pub max_deflate_level: u32,
    pub snappy: bool,
    pub sample_rate: u8,
    pub auth_required: bool,
    pub output_buffer_size: i64,
    pub output_buffer_timeout: i64,
    /// Weir's own: the server knows [watcher](super::is_watcher) channels.
    pub watchers: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuthReply {
    pub identity: String,
    pub identity_url: String,
    pub permission_count: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_nulls_and_unknown_keys_are_forgiven_but_wrong_types_are_not() {
        let parsed = Identify::parse(br#"{"Client_ID":"a","msg_timeout":null,"short_id":1}"#);
        assert_eq!(parsed.unwrap(), Identify { client_id: "a".into(), ..Identify::default() });
        assert!(Identify::parse(br#"{"heartbeat_interval":30000.0}"#).is_err());
        assert!(Identify::parse(b"[]").is_err());
    }
}
