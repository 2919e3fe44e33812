//! Compression of a whole connection: snappy's framing format, or raw deflate.
//!
//! Input is expanded one bounded step at a time, so a stream that inflates hugely costs no more
//! memory than any other. Each flush reaches the stream below as one write, because pynsq drops
//! a connection on which a read decompresses to nothing.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use flate2::write::DeflateEncoder;
use flate2::{Decompress, FlushDecompress, Status};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

use crate::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Snappy,
    /// With its level, 1 to 9.
    Deflate(u32),
}

/// The most plain bytes in one snappy chunk.
const CHUNK: usize = 1 << 16;
const SNAPPY_IDENTIFIER: &[u8] = b"\xff\x06\x00\x00sNaPpY";
/// Compressed bytes that may wait for a flush before writers are made to wait.
const WRITE_LIMIT: usize = 512 << 10;

/// A stream that compresses what is written and expands what is read. Flush it to send.
pub struct Compressed<S> {
    inner: S,
    codec: Codec,
    /// Read from `inner` and not yet expanded.
    input: BytesMut,
    /// Compressed and not yet written, from `sent` on.
    output: Vec<u8>,
    sent: usize,
}

enum Codec {
    Snappy(Box<Snappy>),
    Deflate { encoder: Box<DeflateEncoder<Vec<u8>>>, decoder: Decompress, unflushed: bool },
}

struct Snappy {
    encoder: snap::raw::Encoder,
    identified: bool,
    /// The last chunk read, less what the reader has taken.
    plain: BytesMut,
}

impl<S: Stream> Compressed<S> {
    /// `already_read` is whatever was read from `inner` past the last uncompressed byte.
    pub fn new(inner: S, compression: Compression, already_read: BytesMut) -> Self {
        let codec = match compression {
            Compression::Snappy => Codec::Snappy(Box::new(Snappy {
                encoder: snap::raw::Encoder::new(),
                identified: false,
                plain: BytesMut::new(),
            })),
            Compression::Deflate(level) => Codec::Deflate {
                encoder: DeflateEncoder::new(Vec::new(), flate2::Compression::new(level.min(9)))
                    .into(),
                decoder: Decompress::new(false),
                unflushed: false,
            },
        };
        Self { inner, codec, input: already_read, output: Vec::new(), sent: 0 }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.output.len() {
            match ready!(Pin::new(&mut self.inner).poll_write(cx, &self.output[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
        }
        self.output.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }
}

impl Codec {
    fn compress(&mut self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Snappy(snappy) => plain.chunks(CHUNK).try_for_each(|c| snappy.compress(c, out)),
            Self::Deflate { encoder, unflushed, .. } => {
                *unflushed = true;
                encoder.write_all(plain)?;
                out.append(encoder.get_mut());
                Ok(())
            }
        }
    }

    fn flush(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if let Self::Deflate { encoder, unflushed: unflushed @ true, .. } = self {
            *unflushed = false;
            encoder.flush()?;
            out.append(encoder.get_mut());
        }
        Ok(())
    }

    /// Expands what it can of `input` into `out`, and says whether the stream has ended.
    fn expand(&mut self, input: &mut BytesMut, out: &mut ReadBuf<'_>) -> io::Result<bool> {
        match self {
            Self::Snappy(snappy) => {
                while out.remaining() > 0 && (!snappy.plain.is_empty() || snappy.expand(input)?) {
                    let len = snappy.plain.len().min(out.remaining());
                    out.put_slice(&snappy.plain[..len]);
                    snappy.plain.advance(len);
                }
                Ok(false)
            }
            Self::Deflate { decoder, .. } => {
                let (read, written) = (decoder.total_in(), decoder.total_out());
                // The room has to be zeroed first, so offer no more than the input is likely to fill.
                let room = out.remaining().min(1024 + 16 * input.len());
                let room = out.initialize_unfilled_to(room);
                let status = decoder.decompress(input, room, FlushDecompress::None)?;
                input.advance((decoder.total_in() - read) as usize);
                out.advance((decoder.total_out() - written) as usize);
                Ok(status == Status::StreamEnd)
            }
        }
    }
}

impl Snappy {
    fn compress(&mut self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        if !std::mem::replace(&mut self.identified, true) {
            out.extend_from_slice(SNAPPY_IDENTIFIER);
        }
        let start = out.len();
        out.resize(start + 8 + snap::raw::max_compress_len(plain.len()), 0);
        let (head, data) = out[start..].split_at_mut(8);
        let (mut kind, mut len) = (0, self.encoder.compress(plain, data)?);
        if len >= plain.len() {
            (kind, len) = (1, plain.len());
            data[..len].copy_from_slice(plain);
        }
        head[..4].copy_from_slice(&((len as u32 + 4) << 8 | kind).to_le_bytes());
        head[4..].copy_from_slice(&masked_checksum(plain));
        out.truncate(start + 8 + len);
        Ok(())
    }

    /// Takes one chunk from `input`, if a whole one is there.
    fn expand(&mut self, input: &mut BytesMut) -> io::Result<bool> {
        let invalid = |why| io::Error::new(io::ErrorKind::InvalidData, format!("snappy: {why}"));
        let Some((head, rest)) = input.split_first_chunk::<4>() else { return Ok(false) };
        let (kind, len) = (head[0], (u32::from_le_bytes(*head) >> 8) as usize);
        if len > 4 + snap::raw::max_compress_len(CHUNK) || (2..0x80).contains(&kind) {
            return Err(invalid("not a chunk of the framing format"));
        }
        let Some(chunk) = rest.get(..len) else { return Ok(false) };
        // Higher kinds are the stream identifier and padding.
        if kind < 2 {
            let (checksum, data) =
                chunk.split_first_chunk().ok_or_else(|| invalid("short chunk"))?;
            if kind == 1 {
                self.plain.extend_from_slice(data);
            } else {
                let plain_len = snap::raw::decompress_len(data)?;
                if plain_len > CHUNK {
                    return Err(invalid("a chunk expands to more than 64 KiB"));
                }
                self.plain.resize(plain_len, 0);
                snap::raw::Decoder::new().decompress(data, &mut self.plain)?;
            }
            if *checksum != masked_checksum(&self.plain) {
                return Err(invalid("a chunk fails its checksum"));
            }
        }
        input.advance(4 + len);
        Ok(true)
    }
}

fn masked_checksum(plain: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(plain).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

impl<S: Stream> AsyncRead for Compressed<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let room = out.remaining();
        loop {
            let ended = this.codec.expand(&mut this.input, out)?;
            if ended || room == 0 || out.remaining() < room {
                return Poll::Ready(Ok(()));
            }
            this.input.reserve(room.clamp(1024, CHUNK));
            if ready!(poll_read_buf(Pin::new(&mut this.inner), cx, &mut this.input))? == 0 {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl<S: Stream> AsyncWrite for Compressed<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        plain: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.output.len() >= WRITE_LIMIT {
            ready!(this.poll_send(cx))?;
        }
        let plain = &plain[..plain.len().min(WRITE_LIMIT)];
        this.codec.compress(plain, &mut this.output)?;
        Poll::Ready(Ok(plain.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.codec.flush(&mut this.output)?;
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    /// Long enough for several chunks: text that compresses, then noise that does not.
    fn sample() -> Vec<u8> {
        let noise =
            (0..100_000u64).map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 24) as u8);
        b"tea and rice ".repeat(20_000).into_iter().chain(noise).collect()
    }

    async fn compress(compression: Compression, plain: &[u8]) -> Vec<u8> {
        let mut stream = Compressed::new(io::Cursor::new(Vec::new()), compression, BytesMut::new());
        stream.write_all(plain).await.unwrap();
        stream.flush().await.unwrap();
        stream.inner.into_inner()
    }

    async fn expand(compression: Compression, packed: &[u8]) -> io::Result<Vec<u8>> {
        let mut plain = Vec::new();
        let inner = io::Cursor::new(packed.to_vec());
        Compressed::new(inner, compression, BytesMut::new()).read_to_end(&mut plain).await?;
        Ok(plain)
    }

    #[tokio::test]
    async fn a_flush_makes_everything_readable_through_a_narrow_pipe() {
        for compression in [Compression::Snappy, Compression::Deflate(6)] {
            let (near, far) = duplex(100);
            let mut near = Compressed::new(near, compression, BytesMut::new());
            let mut far = Compressed::new(far, compression, BytesMut::new());
            let (sent, mut received) = (sample(), vec![0; sample().len()]);
            let send = async { near.write_all(&sent).await.and(near.flush().await) };
            tokio::try_join!(send, far.read_exact(&mut received)).unwrap();
            assert!(sent == received);
        }
    }

    #[tokio::test]
    async fn snappy_framing_agrees_with_the_snap_crate() {
        let mut plain = Vec::new();
        let ours = compress(Compression::Snappy, &sample()).await;
        snap::read::FrameDecoder::new(&ours[..]).read_to_end(&mut plain).unwrap();
        assert!(plain == sample());

        let mut theirs = Vec::new();
        snap::read::FrameEncoder::new(&plain[..]).read_to_end(&mut theirs).unwrap();
        assert!(expand(Compression::Snappy, &theirs).await.unwrap() == plain);
    }

    #[tokio::test]
    async fn damaged_and_oversized_snappy_chunks_are_refused() {
        let mut damaged = compress(Compression::Snappy, b"tea").await;
        *damaged.last_mut().unwrap() ^= 1;
        let claims_4_gib = b"\x00\x09\x00\x00....\xff\xff\xff\xff\x0f";
        for packed in [&damaged[..], claims_4_gib, b"\x00\xff\xff\xff", b"PUB a\n"] {
            assert!(expand(Compression::Snappy, packed).await.is_err());
        }
    }
}
