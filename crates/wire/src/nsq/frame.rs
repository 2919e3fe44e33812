//! Frames: everything that a server sends.

use bytes::{BufMut, BytesMut};

/// The length of a message id on the wire.
pub const ID_LEN: usize = 16;

const RESPONSE: u32 = 0;
const ERROR: u32 = 1;
const MESSAGE: u32 = 2;
/// Timestamp, attempts and id.
const MESSAGE_HEAD: usize = 8 + 2 + ID_LEN;
/// What a frame adds to a body.
pub const MESSAGE_OVERHEAD: usize = 8 + MESSAGE_HEAD;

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
    put_message_head(out, message);
    out.extend_from_slice(message.body);
}

/// All of the frame but its body, for a writer that sends that without copying it.
#[inline]
pub fn put_message_head(out: &mut BytesMut, message: &Message<'_>) {
    let mut head = [0; MESSAGE_OVERHEAD];
    head[..4].copy_from_slice(&((4 + MESSAGE_HEAD + message.body.len()) as u32).to_be_bytes());
    head[4..8].copy_from_slice(&MESSAGE.to_be_bytes());
    head[8..16].copy_from_slice(&message.timestamp.to_be_bytes());
    head[16..18].copy_from_slice(&message.attempts.to_be_bytes());
    head[18..].copy_from_slice(&message.id);
    out.extend_from_slice(&head);
}

// Ids are converted for every message in both directions, so eight digits are done at a time.
const ONES: u64 = u64::from_ne_bytes([1; 8]);

#[inline]
fn to_hex(value: u32) -> u64 {
    let mut digits = u64::from(value);
    digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
    digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
    digits = (digits | digits << 4) & (15 * ONES);
    let letters = ((digits + 6 * ONES) >> 4) & ONES;
    digits + u64::from(b'0') * ONES + letters * u64::from(b'a' - b'0' - 10)
}

/// Gives nonsense for anything but hex digits.
#[inline]
fn from_hex(text: u64) -> u32 {
    let mut value = ((text & (15 * ONES)) + 9 * ((text >> 6) & ONES)) & (15 * ONES);
    value = (value | value >> 4) & 0x00ff_00ff_00ff_00ff;
    value = (value | value >> 8) & 0x0000_ffff_0000_ffff;
    (value | value >> 16) as u32
}

/// An id as 16 lowercase hex digits.
#[inline]
pub fn format_id(id: u64) -> [u8; ID_LEN] {
    (u128::from(to_hex((id >> 32) as u32)) << 64 | u128::from(to_hex(id as u32))).to_be_bytes()
}

/// The inverse of [`format_id`]; `None` for anything that it cannot have written.
#[inline]
pub fn parse_id(text: &[u8; ID_LEN]) -> Option<u64> {
    let digits = u128::from_be_bytes(*text);
    let id = u64::from(from_hex((digits >> 64) as u64)) << 32 | u64::from(from_hex(digits as u64));
    (format_id(id) == *text).then_some(id)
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
        for (place, byte) in (0..ID_LEN).flat_map(|place| (0..=255).map(move |byte| (place, byte)))
        {
            let mut text = *b"fedcba9876543210";
            text[place] = byte;
            let id = parse_id(&text);
            assert_eq!(id.is_some(), matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            assert!(id.is_none_or(|id| format!("{id:016x}").as_bytes() == text));
        }
    }
}
