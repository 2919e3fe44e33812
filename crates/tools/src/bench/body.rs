//! Message bodies: cheap to write, cheap to verify, and about as compressible as JSON events.
//!
//! A body is its sequence number, its time of sending, and a slice of one prepared text. Where
//! that slice starts depends on both numbers and on the topic, so one comparison checks it all.

use std::io::Write;

use bytes::{BufMut, BytesMut};

/// The sequence number and the time.
pub const HEAD: usize = 16;
/// Many times a compressor's window, so that it seldom meets the same slice twice.
const STARTS: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub topic: usize,
    /// Counts from zero on each topic.
    pub sequence: u64,
    /// Nanoseconds since the run began.
    pub sent: u64,
}

pub struct Bodies {
    text: Vec<u8>,
    text_len: usize,
}

impl Bodies {
    pub fn new(size: usize) -> Self {
        const EVENTS: [&str; 5] = ["viewed", "searched", "added_to_cart", "paid", "shipped"];
        const CITIES: [&str; 7] = ["Lagos", "Osaka", "Lima", "Oslo", "Pune", "Perth", "Quebec"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = Vec::new();
        while text.len() < STARTS + size {
            // Writing to a Vec cannot fail.
            let _ = write!(
                text,
                r#"{{"id":"{:016x}","event":"{}","user":{},"city":"{}","amount":{:.2}}}"#,
                random.u64(..),
                EVENTS[random.usize(..EVENTS.len())],
                random.u32(..1_000_000),
                CITIES[random.usize(..CITIES.len())],
                random.f64() * 500.0,
            );
        }
        Self { text, text_len: size - HEAD }
    }

    #[inline]
    fn text(&self, label: Label) -> &[u8] {
        let scatter = (label.sent ^ label.topic as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44;
        // An odd stride visits every start before it repeats one.
        let start = label.sequence.wrapping_mul(self.text_len as u64 | 1).wrapping_add(scatter);
        &self.text[start as usize % STARTS..][..self.text_len]
    }

    #[inline]
    pub fn put(&self, out: &mut BytesMut, label: Label) {
        out.put_u128(u128::from(label.sequence) << 64 | u128::from(label.sent));
        out.extend_from_slice(self.text(label));
    }

    /// The label of a body that [`Self::put`] wrote for this topic, or `None` if it differs.
    #[inline]
    pub fn check(&self, topic: usize, body: &[u8]) -> Option<Label> {
        let (head, text) = body.split_first_chunk::<HEAD>()?;
        let head = u128::from_be_bytes(*head);
        let label = Label { topic, sequence: (head >> 64) as u64, sent: head as u64 };
        (text == self.text(label)).then_some(label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_cut_or_misrouted_body_is_noticed() {
        let (bodies, mut body) = (Bodies::new(200), BytesMut::new());
        let label = Label { topic: 3, sequence: 77, sent: 123_456 };
        bodies.put(&mut body, label);
        assert_eq!((body.len(), bodies.check(3, &body)), (200, Some(label)));
        assert_eq!(bodies.check(4, &body), None);
        assert_eq!(bodies.check(3, &body[..199]), None);
        // The high bytes of the sequence number are the ledger's to judge.
        for at in 6..200 {
            let mut changed = body.clone();
            changed[at] ^= 1;
            assert_eq!(bodies.check(3, &changed), None, "byte {at}");
        }
    }

    #[test]
    fn bodies_deflate_like_json() {
        let (bodies, mut plain) = (Bodies::new(200), BytesMut::new());
        for sequence in 0..1000 {
            bodies.put(&mut plain, Label { topic: 0, sequence, sent: sequence / 100 });
        }
        let mut packed = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
        packed.write_all(&plain).unwrap();
        let ratio = plain.len() / packed.finish().unwrap().len();
        assert!((2..6).contains(&ratio), "{ratio}");
    }
}
