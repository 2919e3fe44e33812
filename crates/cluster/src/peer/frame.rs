//! A frame: two big-endian `u32` lengths, a head in JSON, and a body of bytes.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::stored::json;

const MAX_HEAD: usize = 16 << 20;
/// The most that is set aside for a frame before its bytes come.
const MAX_AHEAD: usize = 16 << 20;
/// Parts under this size are copied together, to save system calls.
const SMALL: usize = 32 << 10;

pub(crate) async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    head: &impl Serialize,
    body: &[Bytes],
) -> io::Result<()> {
    let head = json(head);
    let mut gathered = Vec::with_capacity(8 + head.len());
    for len in [head.len(), body.iter().map(Bytes::len).sum()] {
        gathered.put_u32(len.try_into().map_err(|_| io::Error::other("a frame is over 4 GiB"))?);
    }
    gathered.extend_from_slice(&head);
    for part in body {
        if part.len() < SMALL {
            gathered.extend_from_slice(part);
        } else {
            stream.write_all_buf(&mut bytes::Buf::chain(&gathered[..], &part[..])).await?;
            gathered.clear();
        }
    }
    stream.write_all(&gathered).await?;
    stream.flush().await
}

/// Reads no further than the frame's end.
pub(crate) async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<(T, Bytes)> {
    let closed = |_| io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection");
    let lengths = stream.read_u64().await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => closed(()),
        _ => error,
    })?;
    let (head, body) = ((lengths >> 32) as usize, lengths as u32 as usize);
    if head > MAX_HEAD {
        return Err(io::Error::other("it does not speak Weir's peer protocol, or has a secret"));
    }
    let mut frame = Vec::with_capacity((head + body).min(MAX_AHEAD));
    let mut rest = stream.take((head + body) as u64);
    while rest.limit() > 0 {
        if rest.read_buf(&mut frame).await? == 0 {
            return Err(closed(()));
        }
    }
    Ok((serde_json::from_slice(&frame[..head])?, Bytes::from(frame).slice(head..)))
}

/// A reply is a `Result`, whose error is a sentence.
pub(super) async fn reply<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    receive::<Result<T, String>>(stream).await?.0.map_err(io::Error::other)
}

pub(super) async fn accept(
    stream: &mut (impl AsyncWrite + Unpin),
    reply: impl Serialize,
) -> io::Result<()> {
    send(stream, &Ok::<_, String>(reply), &[]).await
}

pub(crate) async fn within<T>(
    patience: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "it did not answer in time");
    tokio::time::timeout(patience, work).await.map_err(late)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_come_back_whole_and_mangled_ones_fail() {
        let body = [vec![1; 5].into(), vec![2; SMALL].into(), vec![3; 7].into()];
        let mut bytes = Vec::new();
        send(&mut bytes, &"head", &body).await.unwrap();
        let (head, whole) = receive::<String>(&mut &bytes[..]).await.unwrap();
        assert_eq!((&*head, &whole[..]), ("head", &body.concat()[..]));
        for cut in [0, 7, 10, bytes.len() - 1] {
            assert!(receive::<String>(&mut &bytes[..cut]).await.is_err());
        }
        assert!(receive::<String>(&mut &b"GET / HTTP/1.1\r\n\r\n"[..]).await.is_err());
    }
}
