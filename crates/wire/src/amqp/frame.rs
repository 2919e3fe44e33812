//! Frames: a type, a channel, a sized payload and an end byte.

use bytes::{BufMut, BytesMut};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const HEARTBEAT_FRAME: &[u8; 8] = &[HEARTBEAT, 0, 0, 0, 0, 0, 0, END];
/// What `frame_max` counts besides the payload.
pub const FRAME_OVERHEAD: usize = 8;
const END: u8 = 0xce;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame has the unknown type {0}")]
    Type(u8),
    #[error("a frame of {size} bytes is over the {most} that frame_max allows")]
    Size { size: usize, most: usize },
    #[error("a frame does not end with 0xCE")]
    End,
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or `None` until all of it is there. Its size is judged
    /// at once.
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: usize) -> Result<Option<Self>, FrameError> {
        let Some((&[kind, a, b, ref size @ ..], rest)) = input.split_first_chunk::<7>() else {
            return Ok(None);
        };
        let len = u32::from_be_bytes(*size) as usize;
        if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) {
            return Err(FrameError::Type(kind));
        }
        if len + FRAME_OVERHEAD > frame_max {
            return Err(FrameError::Size { size: len + FRAME_OVERHEAD, most: frame_max });
        }
        match rest.get(len) {
            None => Ok(None),
            Some(&END) => {
                Ok(Some(Self { kind, channel: u16::from_be_bytes([a, b]), payload: &rest[..len] }))
            }
            Some(_) => Err(FrameError::End),
        }
    }

    /// On the wire.
    pub fn size(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }
}

/// Follow it with `len` bytes and [`end_frame`] of `None`.
#[inline]
pub fn put_frame_head(out: &mut BytesMut, kind: u8, channel: u16, len: usize) {
    let ([a, b], [c, d, e, f]) = (channel.to_be_bytes(), (len as u32).to_be_bytes());
    out.extend_from_slice(&[kind, a, b, c, d, e, f]);
}

/// For a frame whose length is not known yet. Returns what [`end_frame`] needs.
#[inline]
pub fn begin_frame(out: &mut BytesMut, kind: u8, channel: u16) -> Option<usize> {
    put_frame_head(out, kind, channel, 0);
    Some(out.len())
}

#[inline]
pub fn end_frame(out: &mut BytesMut, begun: Option<usize>) {
    if let Some(start) = begun {
        let len = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&len.to_be_bytes());
    }
    out.extend_from_slice(&[END]);
}

#[inline]
pub fn put_method(
    out: &mut BytesMut,
    channel: u16,
    method: u32,
    arguments: impl FnOnce(&mut BytesMut),
) {
    let begun = begin_frame(out, METHOD, channel);
    out.put_u32(method);
    arguments(out);
    end_frame(out, begun);
}

/// `properties` are encoded, flags first.
#[inline]
pub fn put_content_header(out: &mut BytesMut, channel: u16, body_len: usize, properties: &[u8]) {
    const CLASS_AND_WEIGHT: u128 = 60 << 16;
    put_frame_head(out, HEADER, channel, 12 + properties.len());
    out.extend_from_slice(&(CLASS_AND_WEIGHT << 64 | body_len as u128).to_be_bytes()[4..]);
    out.extend_from_slice(properties);
    end_frame(out, None);
}

#[inline]
pub fn put_body(out: &mut BytesMut, channel: u16, body: &[u8], frame_max: usize) {
    for piece in body.chunks(frame_max - FRAME_OVERHEAD) {
        put_frame_head(out, BODY, channel, piece.len());
        out.extend_from_slice(piece);
        end_frame(out, None);
    }
}
