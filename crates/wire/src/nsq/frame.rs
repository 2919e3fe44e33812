//! Frames: everything that a server sends.

use bytes::{BufMut, BytesMut};

/// The length of a message id on the wire.
pub const ID_LEN: usize = 16;

const RESPONSE: u32 = 0;
const ERROR: u32 = 1;
const MESSAGE: u32 = 2;
/// Timestamp, attempts and id.
const MESSAGE_HEAD: usize = 8 + 2 + ID_LEN;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Response(&'a [u8]),
    /// A code such as `E_INVALID`, then a space and an explanation.
    Error(&'a [u8]),
    Message(Message<'a>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// When it was published, in Unix nanoseconds.
    pub timestamp: u64,
    pub attempts: u16,
    pub id: [u8; ID_LEN],
    pub body: &'a [u8],
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer sent something that is not an NSQ frame (size {size}, type {kind})")]
pub struct FrameError {
    size: u32,
    kind: u32,
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input` and its length, or `None` until all of it is there.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, usize)>, FrameError> {
        let Some((head, rest)) = input.split_first_chunk::<8>() else { return Ok(None) };
        let head = u64::from_be_bytes(*head);
        let (size, kind) = ((head >> 32) as u32, head as u32);
        let malformed = FrameError { size, kind };
        if size < 4 || kind > MESSAGE {
            return Err(malformed);
        }
        let Some(data) = rest.get(..size as usize - 4) else { return Ok(None) };
        let frame = match kind {
            RESPONSE => Frame::Response(data),
            ERROR => Frame::Error(data),
            _ => Frame::Message(Message::parse(data).ok_or(malformed)?),
        };
        Ok(Some((frame, 8 + data.len())))
    }
}

impl<'a> Message<'a> {
    /// Reads the data of a message frame, which is also what nsqd keeps on disk.
    #[inline]
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let (timestamp, data) = data.split_first_chunk()?;
        let (attempts, data) = data.split_first_chunk()?;
        let (id, body) = data.split_first_chunk()?;
        Some(Self {
            timestamp: u64::from_be_bytes(*timestamp),
            attempts: u16::from_be_bytes(*attempts),
            id: *id,
            body,
        })
    }
}

pub fn put_response(out: &mut BytesMut, data: &[u8]) {
    put_frame(out, RESPONSE, data);
}

pub fn put_error(out: &mut BytesMut, data: &[u8]) {
    put_frame(out, ERROR, data);
}

fn put_frame(out: &mut BytesMut, kind: u32, data: &[u8]) {
    out.put_u32(data.len() as u32 + 4);
    out.put_u32(kind);
    out.extend_from_slice(data);
}

#[inline]
pub fn put_message(out: &mut BytesMut, message: &Message<'_>) {
    let mut head = [0; 8 + MESSAGE_HEAD];
    head[..4].copy_from_slice(&((4 + MESSAGE_HEAD + message.body.len()) as u32).to_be_bytes());
    head[4..8].copy_from_slice(&MESSAGE.to_be_bytes());
    head[8..16].copy_from_slice(&message.timestamp.to_be_bytes());
    head[16..18].copy_from_slice(&message.attempts.to_be_bytes());
    head[18..].copy_from_slice(&message.id);
    out.extend_from_slice(&head);
    out.extend_from_slice(message.body);
}

const HEX: &[u8; 16] = b"0123456789abcdef";

/// An id as 16 lowercase hex digits.
#[inline]
pub fn format_id(id: u64) -> [u8; ID_LEN] {
    std::array::from_fn(|i| HEX[(id >> (60 - 4 * i)) as usize & 15])
}

/// The inverse of [`format_id`]; `None` for anything that it cannot have written.
#[inline]
pub fn parse_id(text: &[u8; ID_LEN]) -> Option<u64> {
    const VALUE: [u8; 256] = {
        let mut table = [0xff; 256];
        let mut digit = 0;
        while digit < 16 {
            table[HEX[digit] as usize] = digit as u8;
            digit += 1;
        }
        table
    };
    let (mut id, mut seen) = (0, 0);
    for &byte in text {
        let value = VALUE[byte as usize];
        seen |= value;
        id = id << 4 | u64::from(value & 15);
    }
    (seen < 16).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_parses_only_once_it_is_whole() {
        let message = Message { timestamp: 7, attempts: 2, id: format_id(0xab), body: b"tea" };
        let mut out = BytesMut::new();
        put_message(&mut out, &message);
        for cut in 0..out.len() {
            assert_eq!(Frame::parse(&out[..cut]), Ok(None));
        }
        assert_eq!(Frame::parse(&out), Ok(Some((Frame::Message(message), 37))));
    }

    #[test]
    fn another_protocol_is_refused_from_its_first_bytes() {
        assert!(Frame::parse(b"HTTP/1.1").is_err());
        assert!(Frame::parse(b"\0\0\0\x05\0\0\0\x02x").is_err());
    }

    #[test]
    fn ids_are_lowercase_hex() {
        assert_eq!(&format_id(0x0123_4567_89ab_cdef), b"0123456789abcdef");
        assert_eq!(parse_id(b"0123456789abcdef"), Some(0x0123_4567_89ab_cdef));
        assert_eq!(parse_id(b"0123456789ABCDEF"), None);
    }
}
