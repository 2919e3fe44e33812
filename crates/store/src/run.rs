//! Runs: consecutive messages that are stored, leased and moved as one.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::codec::{self, Reader};

/// Messages published to one topic at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Unix nanoseconds.
    pub timestamp: u64,
    /// What the engine says of them all.
    pub label: Option<Arc<[u8]>>,
    count: u32,
    body_bytes: u32,
    /// Each message after its length, a big-endian `u32`. If that has `HAS_ATTRIBUTES` set, the
    /// message starts with its attributes, after their length.
    bytes: Bytes,
}

const HAS_ATTRIBUTES: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// In their publisher's encoding. Empty if there are none.
    pub attributes: &'a [u8],
    pub body: &'a [u8],
}

impl Run {
    pub fn count(&self) -> u64 {
        self.count.into()
    }

    /// The messages and their lengths together.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes.into()
    }

    /// Whether they are the very same messages in memory, as when one publish reaches two topics.
    pub fn shares_messages(&self, other: &Self) -> bool {
        std::ptr::eq(&self.bytes[..], &other.bytes[..])
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || next_message(&mut rest))
    }

    #[inline]
    pub fn bodies(&self) -> impl Iterator<Item = &[u8]> {
        self.messages().map(|message| message.body)
    }

    /// One of [`Self::bodies`], to keep without a copy.
    pub fn share(&self, body: &[u8]) -> Bytes {
        self.bytes.slice_ref(body)
    }

    /// The messages that have these `offsets`, if the run begins at offset `first`, with the offset
    /// of the first of them.
    pub fn within(&self, first: u64, offsets: &Range<u64>) -> Option<(u64, Run)> {
        let last = first + self.count();
        let (start, end) = (offsets.start.max(first), offsets.end.min(last));
        if start >= end {
            return None;
        }
        let mut rest = &self.bytes[..];
        // Gives the place reached, and the bytes of bodies passed.
        let mut skip = |count| {
            let passed = (0..count).filter_map(|_| next_message(&mut rest));
            let bodies: usize = passed.map(|message| message.body.len()).sum();
            (self.bytes.len() - rest.len(), bodies as u32)
        };
        let (from, before) = skip(start - first);
        let (to, body_bytes) = if end == last {
            (self.bytes.len(), self.body_bytes - before)
        } else {
            skip(end - start)
        };
        let (count, bytes) = ((end - start) as u32, self.bytes.slice(from..to));
        Some((
            start,
            Run { timestamp: self.timestamp, label: self.label.clone(), count, body_bytes, bytes },
        ))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::put(out, self.count());
        codec::put(out, self.body_bytes());
        codec::put_bytes(out, &self.bytes);
        self.encode_heading(out);
    }

    /// All but its messages.
    pub fn encode_heading(&self, out: &mut Vec<u8>) {
        codec::put(out, self.timestamp);
        codec::put_bytes(out, self.label.as_deref().unwrap_or_default());
    }

    /// `own` turns the encoded messages into bytes that the run can keep.
    pub fn decode(reader: &mut Reader<'_>, own: impl FnOnce(&[u8]) -> Bytes) -> Option<Self> {
        let (count, body_bytes, bytes) = (reader.get()?, reader.get()?, own(reader.bytes()?));
        let run = Self { timestamp: 0, label: None, count, body_bytes, bytes };
        Some(run).filter(Self::adds_up)?.with_heading(reader)
    }

    /// Whether its bytes are as many messages as it says, and of that size.
    fn adds_up(&self) -> bool {
        let mut rest = &self.bytes[..];
        let add = |sum, _| Some(sum + next_message(&mut rest)?.body.len() as u64);
        (0..self.count).try_fold(0, add) == Some(self.body_bytes())
            && self.count > 0
            && rest.is_empty()
    }

    /// The inverse of [`Self::encode_heading`].
    pub fn with_heading(self, reader: &mut Reader<'_>) -> Option<Self> {
        let (timestamp, label) = (reader.get()?, reader.bytes()?);
        Some(Self { timestamp, label: (!label.is_empty()).then(|| label.into()), ..self })
    }
}

#[inline]
fn next_message<'a>(rest: &mut &'a [u8]) -> Option<Message<'a>> {
    let len = next_len(rest)?;
    let mut body = rest.split_off(..(len & !HAS_ATTRIBUTES) as usize)?;
    let attributes = if len & HAS_ATTRIBUTES == 0 { 0 } else { next_len(&mut body)? };
    Some(Message { attributes: body.split_off(..attributes as usize)?, body })
}

#[inline]
fn next_len(rest: &mut &[u8]) -> Option<u32> {
    let (len, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(u32::from_be_bytes(*len))
}

/// Messages on their way to a topic, gathered into runs short enough to search from the start.
#[derive(Debug, Default)]
pub struct Runs {
    full: Vec<Run>,
    open: Vec<u8>,
    open_count: u32,
    open_body_bytes: u32,
    count: u64,
    size: u64,
    body_bytes: u64,
}

impl Runs {
    const RUN_COUNT: u32 = 256;
    const RUN_SIZE: usize = 64 << 10;

    pub fn push(&mut self, body: &[u8]) {
        self.push_expecting(body, 0);
    }

    /// `expected` is about how many bytes of bodies and lengths are to come, these included.
    #[inline]
    pub fn push_expecting(&mut self, body: &[u8], expected: usize) {
        self.push_message(Message { attributes: &[], body }, expected);
    }

    /// A message must be under 2 GiB.
    #[inline]
    pub fn push_message(&mut self, Message { attributes, body }: Message<'_>, expected: usize) {
        let size = body.len() + if attributes.is_empty() { 4 } else { 8 + attributes.len() };
        if self.open_count == Self::RUN_COUNT || self.open.len() + size > Self::RUN_SIZE {
            let closed = self.close();
            self.full.extend(closed);
        }
        if self.open.capacity() - self.open.len() < size {
            let count = (Self::RUN_COUNT - self.open_count) as usize;
            let fitting = count.min(Self::RUN_SIZE.saturating_sub(self.open.len()) / size) * size;
            self.open.reserve(expected.min(fitting).max(size));
        }
        if attributes.is_empty() {
            self.open.extend_from_slice(&(body.len() as u32).to_be_bytes());
        } else {
            self.open.extend_from_slice(&((size - 4) as u32 | HAS_ATTRIBUTES).to_be_bytes());
            self.open.extend_from_slice(&(attributes.len() as u32).to_be_bytes());
            self.open.extend_from_slice(attributes);
        }
        self.open.extend_from_slice(body);
        self.open_count += 1;
        self.open_body_bytes += body.len() as u32;
        self.count += 1;
        self.size += size as u64;
        self.body_bytes += body.len() as u64;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    /// Takes every run, leaving `self` empty.
    pub fn take(&mut self) -> impl Iterator<Item = Run> + use<> {
        let last = self.close();
        std::mem::take(self).full.into_iter().chain(last)
    }

    fn close(&mut self) -> Option<Run> {
        let count = std::mem::take(&mut self.open_count);
        // Boxed to drop spare capacity: a run is accounted at its size for as long as it is kept.
        (count > 0).then(|| Run {
            timestamp: 0,
            label: None,
            count,
            body_bytes: std::mem::take(&mut self.open_body_bytes),
            bytes: std::mem::take(&mut self.open).into_boxed_slice().into(),
        })
    }
}

impl<B: AsRef<[u8]>> FromIterator<B> for Runs {
    fn from_iter<I: IntoIterator<Item = B>>(bodies: I) -> Self {
        let mut runs = Self::default();
        bodies.into_iter().for_each(|body| runs.push(body.as_ref()));
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_can_be_cut_at_any_message() {
        let run = Runs::from_iter(["a", "", "ccc", "dd"]).take().next().unwrap();
        let (first, part) = run.within(10, &(11..13)).unwrap();
        assert_eq!((first, part.bodies().collect::<Vec<_>>()), (11, vec![&b""[..], b"ccc"]));
        assert_eq!(run.within(10, &(0..99)), Some((10, run.clone())));
        assert_eq!(run.within(10, &(14..99)), None);
    }

    #[test]
    fn attributes_stay_with_their_body() {
        let messages = [("k", "tea"), ("", "rice"), ("only", "")].map(|(attributes, body)| {
            Message { attributes: attributes.as_ref(), body: body.as_ref() }
        });
        let mut runs = Runs::default();
        messages.iter().for_each(|&message| runs.push_message(message, 0));
        assert_eq!(runs.body_bytes(), 7);
        let (_, part) = runs.take().next().unwrap().within(0, &(1..3)).unwrap();
        assert_eq!(part.messages().collect::<Vec<_>>(), messages[1..]);
    }

    #[test]
    fn runs_are_bounded_by_count_and_size() {
        let counts = |bodies: Vec<Vec<u8>>| -> Vec<_> {
            Runs::from_iter(bodies).take().map(|run| run.count()).collect()
        };
        assert_eq!(counts(vec![vec![0]; 600]), [256, 256, 88]);
        assert_eq!(counts(vec![vec![0; 30_000]; 3]), [2, 1]);
        assert_eq!(counts(vec![vec![0; 100_000]; 2]), [1, 1]);
    }
}
