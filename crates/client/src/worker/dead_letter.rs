//! Setting aside messages that cannot be handled.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use super::Envelope;
use super::context::Common;
use crate::{Error, Message, Result};

/// With `dead_letter_reasons`, the payload of the [`Envelope`] on the dead-letter topic.
/// The envelope's `source` is the worker's name and its `reference` the message's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub topic: String,
    pub channel: String,
    pub attempts: u16,
    pub reason: String,
    /// The message, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The message, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

/// Returns once the dead letter is confirmed.
pub(super) async fn publish<S>(
    common: &Common<S>,
    topic: &str,
    message: &Message,
    reason: &str,
) -> Result<()> {
    if common.options.dead_letter_reasons {
        match common.writer.publish(topic, wrap(common, message, reason)).await {
            // Wrapping made it too large. The bare body fitted once.
            Err(Error::Refused { code, .. }) if code == "E_BAD_MESSAGE" => {}
            other => return other,
        }
    }
    common.writer.publish(topic, message.body()).await
}

fn wrap<S>(common: &Common<S>, message: &Message, reason: &str) -> Vec<u8> {
    let text = str::from_utf8(message.body()).ok();
    let letter = DeadLetter {
        topic: common.options.topic.clone(),
        channel: common.options.channel.clone(),
        attempts: message.attempts(),
        reason: reason.into(),
        body: text.map(Into::into),
        body_base64: text.is_none().then(|| BASE64.encode(message.body())),
    };
    let envelope =
        Envelope { reference: message.id().into(), ..Envelope::new(&common.name, letter) };
    serde_json::to_vec(&envelope).expect("strings and numbers always serialize")
}
