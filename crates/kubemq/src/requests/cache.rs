//! Responses to queries, by channel and cache key. When it is full, the oldest go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;
use weirmq_engine::Now;
use weirmq_wire::kubemq::Response;

type Key = Arc<(String, String)>;

pub(crate) struct Cache {
    capacity: u64,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    entries: HashMap<Key, Entry>,
    by_age: BTreeMap<u64, Key>,
    last_number: u64,
    size: u64,
}

struct Entry {
    /// Encoded afresh, since a decoded one keeps its connection's whole buffer alive.
    response: Bytes,
    /// On the steady clock.
    expires: Duration,
    number: u64,
    size: u64,
}

impl Inner {
    fn remove(&mut self, key: &(String, String)) {
        if let Some(entry) = self.entries.remove(key) {
            self.by_age.remove(&entry.number);
            self.size -= entry.size;
        }
    }
}

impl Cache {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, inner: Mutex::default() }
    }

    pub fn get(&self, channel: &str, key: &str, now: Now) -> Option<Response> {
        let key = (channel.to_owned(), key.to_owned());
        let inner = self.inner.lock();
        let encoded =
            inner.entries.get(&key).filter(|entry| now.steady < entry.expires)?.response.clone();
        drop(inner);
        Response::decode(encoded).ok()
    }

    pub fn put(&self, channel: String, key: String, response: &Response, expires: Now) {
        const OVERHEAD: usize = 256;
        let response = Bytes::from(response.encode_to_vec());
        let size = (OVERHEAD + channel.len() + key.len() + response.len()) as u64;
        let (key, inner) = (Arc::new((channel, key)), &mut *self.inner.lock());
        inner.remove(&key);
        let Some(room) = self.capacity.checked_sub(size) else { return };
        while inner.size > room
            && let Some((_, oldest)) = inner.by_age.pop_first()
        {
            inner.remove(&oldest);
        }
        inner.last_number += 1;
        inner.size += size;
        inner.by_age.insert(inner.last_number, key.clone());
        inner.entries.insert(
            key,
            Entry { response, expires: expires.steady, number: inner.last_number, size },
        );
    }

    pub fn forget(&self, channel: &str) {
        let inner = &mut *self.inner.lock();
        let keys: Vec<_> = inner.entries.keys().filter(|key| key.0 == channel).cloned().collect();
        keys.iter().for_each(|key| inner.remove(key));
    }
}
