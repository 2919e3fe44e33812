//! The standard shape of an event.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An event with its provenance. Workers accept any JSON; this is a convention, not a rule.
///
/// The default payload type takes any payload, or none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope<T = Option<Value>> {
    pub id: String,
    /// Who made it.
    pub source: String,
    /// When, in Unix milliseconds.
    pub timestamp: u64,
    /// The id of the event that led to it, or empty.
    #[serde(default)]
    pub reference: String,
    pub payload: T,
}

impl<T> Envelope<T> {
    /// With a random UUID, the current time and no reference.
    pub fn new(source: impl Into<String>, payload: T) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            source: source.into(),
            timestamp: now.as_millis() as u64,
            reference: String::new(),
            payload,
        }
    }

    /// A new event that refers to this one.
    pub fn reply<U>(&self, source: impl Into<String>, payload: U) -> Envelope<U> {
        Envelope { reference: self.id.clone(), ..Envelope::new(source, payload) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_has_its_own_id_and_refers_to_its_cause() {
        let order = Envelope::new("shop", 1);
        let bill = order.reply("billing", "paid");
        assert_ne!(bill.id, order.id);
        assert_eq!((&bill.reference, &*order.reference), (&order.id, ""));
        assert!(bill.timestamp > 1_700_000_000_000);
    }

    #[test]
    fn reference_and_payload_may_be_absent() {
        let event: Envelope =
            serde_json::from_str(r#"{"id":"1","source":"s","timestamp":2}"#).unwrap();
        assert_eq!((&*event.reference, event.payload), ("", None));
    }
}
