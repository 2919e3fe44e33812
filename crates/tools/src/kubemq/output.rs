//! A message on stdout: its body, or all of it as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use weirmq_client::kubemq::Message;

#[derive(Debug, clap::Args)]
pub struct Output {
    /// Print each message as a JSON object, with its id, metadata and tags
    #[arg(long)]
    pub json: bool,
}

impl Output {
    /// Appends a line. `details` is an object of what the pattern adds to a message.
    pub fn put(&self, text: &mut Vec<u8>, message: &Message, details: impl FnOnce() -> Value) {
        if self.json {
            let mut object = details();
            object["id"] = json!(message.id);
            object["metadata"] = json!(message.metadata);
            object["tags"] = json!(message.tags);
            match str::from_utf8(&message.body) {
                Ok(body) => object["body"] = body.into(),
                Err(_) => object["body_base64"] = BASE64_STANDARD.encode(&message.body).into(),
            }
            text.extend_from_slice(object.to_string().as_bytes());
        } else {
            text.extend_from_slice(&message.body);
        }
        text.push(b'\n');
    }
}

/// In RFC 3339.
pub fn time(time: Option<std::time::SystemTime>) -> Option<String> {
    Some(jiff::Timestamp::try_from(time?).ok()?.to_string())
}
