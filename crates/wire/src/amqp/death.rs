//! What a message's headers say of its having been dead-lettered.

use bytes::{BufMut, BytesMut};

use super::{Envelope, Property, Put, Table, Value};
use crate::attributes::AMQP_DEAD;

const HISTORY: &str = "x-death";

/// The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Rejected = 1,
    Expired = 2,
    TooLong = 3,
    TooManyDeliveries = 4,
}

impl Reason {
    pub fn numbered(number: u8) -> Option<Self> {
        let all = [Self::Rejected, Self::Expired, Self::TooLong, Self::TooManyDeliveries];
        all.into_iter().find(|&reason| reason as u8 == number)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::TooLong => "maxlen",
            Self::TooManyDeliveries => "delivery_limit",
        }
    }
}

pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: Reason,
    pub unix_seconds: u64,
    /// Where the message goes next. With no key, it keeps its own.
    pub exchange: &'a str,
    pub routing_key: Option<&'a [u8]>,
}

fn says(entry: Table<'_>, key: &str, text: &str) -> bool {
    entry.get(key).and_then(Value::as_str) == Some(text)
}

impl Envelope<'_> {
    /// Newest first.
    fn deaths(&self) -> impl Iterator<Item = Table<'_>> {
        let history = self.properties().headers().get(HISTORY).filter(|_| self.has_died());
        history.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_table)
    }

    /// Whether it has left this queue and been passed round since with no consumer rejecting it.
    pub fn would_cycle(&self, queue: &str) -> bool {
        let mut automatic =
            self.deaths().take_while(|&entry| !says(entry, "reason", Reason::Rejected.name()));
        automatic.any(|entry| says(entry, "queue", queue))
    }

    /// Appends the attributes that it has as a dead letter.
    pub fn put_dead(&self, death: &Death<'_>, out: &mut BytesMut) {
        let (properties, mut headers) = (self.properties(), BytesMut::new());
        let is_replaced = |key: &[u8]| {
            key == HISTORY.as_bytes()
                || key.starts_with(b"x-last-death-")
                || (key.starts_with(b"x-first-death-") && !self.has_died())
                || (key == b"CC" && death.routing_key.is_some())
        };
        properties.headers().copy_to(&mut headers, |key| !is_replaced(key));
        headers.put_short(HISTORY);
        headers.put_u8(b'A');
        headers.put_nested(|history| self.put_history(death, history));
        for which in ["first", "last"].into_iter().skip(self.has_died().into()) {
            let facts = [
                ("reason", death.reason.name().as_bytes()),
                ("queue", death.queue.as_bytes()),
                ("exchange", self.exchange()),
            ];
            for (fact, text) in facts {
                headers.put_entry(format!("x-{which}-death-{fact}"), Value::text(text));
            }
        }
        if death.routing_key.is_none() {
            Self::put_blind(out, self.blind);
        }
        out.put_u8(AMQP_DEAD);
        out.put_short(death.exchange);
        out.put_short(death.routing_key.unwrap_or(self.routing_key()));
        properties
            .with(Property::Headers, Some(&headers))
            .with(Property::Expiration, None)
            .put(out);
    }

    fn put_history(&self, death: &Death<'_>, out: &mut BytesMut) {
        let is_same = |entry: &Table<'_>| {
            says(*entry, "queue", death.queue) && says(*entry, "reason", death.reason.name())
        };
        let earlier = self.deaths().find(is_same);
        let count = earlier.and_then(|entry| entry.get("count")?.as_integer()).unwrap_or(0) + 1;
        out.put_u8(b'F');
        out.put_nested(|entry| {
            entry.put_entry("count", Value::long(&count.to_be_bytes()));
            match earlier {
                Some(earlier) => earlier.copy_to(entry, |key| key != b"count"),
                None => self.put_circumstances(death, entry),
            }
        });
        for other in self.deaths().filter(|entry| !is_same(entry)) {
            Value { kind: b'F', bytes: other.0 }.put(out);
        }
    }

    fn put_circumstances(&self, death: &Death<'_>, entry: &mut BytesMut) {
        let properties = self.properties();
        entry.put_entry("reason", Value::text(death.reason.name()));
        entry.put_entry("queue", Value::text(death.queue));
        entry.put_entry("time", Value { kind: b'T', bytes: &death.unix_seconds.to_be_bytes() });
        entry.put_entry("exchange", Value::text(self.exchange()));
        entry.put_short("routing-keys");
        entry.put_u8(b'A');
        entry.put_nested(|keys| {
            let all = [self.routing_key()]
                .into_iter()
                .chain(Self::extra_keys(properties.headers(), "CC"));
            all.for_each(|key| Value::text(key).put(keys));
        });
        if let Some(expiration) = properties.get(Property::Expiration) {
            entry.put_entry("original-expiration", Value::text(expiration));
        }
    }
}
