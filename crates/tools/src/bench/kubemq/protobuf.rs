//! Just enough protobuf to write and read messages without allocating for each.

use anyhow::Context;
use bytes::{BufMut, BytesMut};
use prost::encoding::{WireType, decode_varint, encode_key, encode_varint};

/// Starts a field of `len` bytes, which the caller goes on to write.
#[inline]
pub fn begin_field(out: &mut BytesMut, number: u32, len: usize) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(len as u64, out);
}

/// Frames for gRPC whatever `write` appends.
#[inline]
pub fn frame(out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    out.put_slice(&[0; 5]);
    let start = out.len();
    write(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}

/// Shows each field that has a length to `visit`, with its number.
#[inline]
pub fn visit<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(u64, &'a [u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    while !message.is_empty() {
        let key = decode_varint(&mut message)?;
        let len = match key & 7 {
            0 => decode_varint(&mut message).map(|_| 0)?,
            1 => 8,
            2 => decode_varint(&mut message)? as usize,
            5 => 4,
            other => anyhow::bail!("the broker sent a field of the unknown kind {other}"),
        };
        let value = message.split_off(..len).context("the broker sent a field cut short")?;
        if key & 7 == 2 {
            visit(key >> 3, value)?;
        }
    }
    Ok(())
}

/// The fields with these numbers. One that is absent is empty.
#[inline]
pub fn fields<const N: usize>(message: &[u8], numbers: [u64; N]) -> anyhow::Result<[&[u8]; N]> {
    let mut values = [&[][..]; N];
    visit(message, |number, value| {
        if let Some(index) = numbers.iter().position(|&wanted| wanted == number) {
            values[index] = value;
        }
        Ok(())
    })?;
    Ok(values)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use weirmq_wire::kubemq::EventReceive;

    use super::*;

    #[test]
    fn fields_are_found_among_others_and_a_cut_is_noticed() {
        let event = EventReceive { body: "tea".into(), timestamp: -1, ..Default::default() };
        let encoded = event.encode_to_vec();
        assert_eq!(fields(&encoded, [4, 2]).unwrap(), [&b"tea"[..], b""]);
        assert!(fields(&encoded[..4], [4]).is_err() && fields(&encoded[..8], [4]).is_err());
    }
}
