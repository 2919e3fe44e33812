//! Commands: everything that a client sends. Each function appends one to a buffer.
//!
//! Names and ids are written as given, so the caller checks them first.

use std::time::Duration;

use bytes::{BufMut, BytesMut};

use super::{ID_LEN, Identify};

pub fn identify(out: &mut BytesMut, identify: &Identify) {
    let json = serde_json::to_vec(identify).expect("strings and numbers always serialize");
    out.extend_from_slice(b"IDENTIFY\n");
    sized(out, &json);
}

pub fn auth(out: &mut BytesMut, secret: &str) {
    out.extend_from_slice(b"AUTH\n");
    sized(out, secret.as_bytes());
}

pub fn subscribe(out: &mut BytesMut, topic: &str, channel: &str) {
    line(out, &[b"SUB ", topic.as_bytes(), b" ", channel.as_bytes()]);
}

#[inline]
pub fn publish(out: &mut BytesMut, topic: &str, body: &[u8]) {
    line(out, &[b"PUB ", topic.as_bytes()]);
    sized(out, body);
}

pub fn publish_delayed(out: &mut BytesMut, topic: &str, delay: Duration, body: &[u8]) {
    line(out, &[b"DPUB ", topic.as_bytes(), b" ", delay.as_millis().to_string().as_bytes()]);
    sized(out, body);
}

/// An MPUB, which the server takes or refuses whole.
pub fn publish_many(out: &mut BytesMut, topic: &str, bodies: impl IntoIterator<Item: AsRef<[u8]>>) {
    line(out, &[b"MPUB ", topic.as_bytes()]);
    let head = out.len();
    out.put_u64(0);
    let count = bodies.into_iter().map(|body| sized(out, body.as_ref())).count();
    let size = out.len() - head - 4;
    out[head..head + 4].copy_from_slice(&(size as u32).to_be_bytes());
    out[head + 4..head + 8].copy_from_slice(&(count as u32).to_be_bytes());
}

/// Sets the most messages that may be in flight on this connection.
pub fn ready(out: &mut BytesMut, count: usize) {
    line(out, &[b"RDY ", count.to_string().as_bytes()]);
}

#[inline]
pub fn finish(out: &mut BytesMut, id: &[u8; ID_LEN]) {
    let mut command = *b"FIN 0123456789abcdef\n";
    command[4..4 + ID_LEN].copy_from_slice(id);
    out.extend_from_slice(&command);
}

pub fn requeue(out: &mut BytesMut, id: &[u8; ID_LEN], delay: Duration) {
    line(out, &[b"REQ ", id, b" ", delay.as_millis().to_string().as_bytes()]);
}

pub fn touch(out: &mut BytesMut, id: &[u8; ID_LEN]) {
    line(out, &[b"TOUCH ", id]);
}

/// Asks for no more messages. The server answers `CLOSE_WAIT` and still takes FIN and REQ.
pub fn close(out: &mut BytesMut) {
    out.extend_from_slice(b"CLS\n");
}

/// The answer to a heartbeat.
pub fn nop(out: &mut BytesMut) {
    out.extend_from_slice(b"NOP\n");
}

#[inline]
fn line(out: &mut BytesMut, parts: &[&[u8]]) {
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.put_u8(b'\n');
}

#[inline]
fn sized(out: &mut BytesMut, data: &[u8]) {
    out.extend_from_slice(&(data.len() as u32).to_be_bytes());
    out.extend_from_slice(data);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_states_its_size_and_count() {
        let mut out = BytesMut::new();
        nop(&mut out);
        publish_many(&mut out, "t", ["a", "bc"]);
        assert_eq!(&out[..], b"NOP\nMPUB t\n\0\0\0\x0f\0\0\0\x02\0\0\0\x01a\0\0\0\x02bc");
    }

    #[test]
    fn delays_are_in_milliseconds() {
        let mut out = BytesMut::new();
        publish_delayed(&mut out, "t", Duration::from_secs(2), b"a");
        requeue(&mut out, b"00000000000000ff", Duration::from_millis(5));
        assert_eq!(&out[..], b"DPUB t 2000\n\0\0\0\x01aREQ 00000000000000ff 5\n");
    }
}
