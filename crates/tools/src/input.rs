//! The messages that a tool is to send: its arguments, or the records of stdin.

use std::ffi::OsString;
use std::io::{self, Read};

use anyhow::{Context, ensure};
use bytes::{Bytes, BytesMut};
use clap::builder::{OsStringValueParser, TypedValueParser};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

const READ_SIZE: usize = 256 << 10;
/// Reads that may wait while the previous ones are being confirmed.
const READ_AHEAD: usize = 16;
const MAX_RECORD: usize = 256 << 20;

#[derive(Debug, clap::Args)]
pub struct Framing {
    /// The byte that ends each message on stdin [default: newline]
    #[arg(long, value_name = "BYTE", value_parser = OsStringValueParser::new().try_map(one_byte))]
    delimiter: Option<u8>,
    /// End each message on stdin with a zero byte
    #[arg(long, conflicts_with = "delimiter")]
    null: bool,
    /// Send all of stdin as one message
    #[arg(long, conflicts_with_all = ["delimiter", "null"])]
    pub whole: bool,
}

fn one_byte(text: OsString) -> Result<u8, &'static str> {
    match text.as_encoded_bytes() {
        &[byte] => Ok(byte),
        _ => Err("it must be a single byte"),
    }
}

impl Framing {
    /// All of stdin is one message.
    pub const WHOLE: Self = Self { delimiter: None, null: false, whole: true };

    /// Calls `send` with the `words`, or if there are none, with each lot of records that is read.
    pub async fn each_round(
        &self,
        words: &[OsString],
        stop: &CancellationToken,
        mut send: impl AsyncFnMut(&[&[u8]]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if !words.is_empty() {
            ensure!(!words.iter().any(|word| word.is_empty()), "a message cannot be empty");
            return send(&Vec::from_iter(words.iter().map(|word| word.as_encoded_bytes()))).await;
        }
        let delimiter = if self.null { 0 } else { self.delimiter.unwrap_or(b'\n') };
        let delimiter = (!self.whole).then_some(delimiter);
        let (input, mut reads) = mpsc::channel(READ_AHEAD);
        // Not one of the runtime's threads, which it would wait for at exit.
        std::thread::Builder::new().spawn(move || {
            read_records(io::stdin().lock(), delimiter, |chunk| input.blocking_send(chunk).is_ok())
        })?;
        let (mut round, mut sent) = (Vec::new(), 0);
        loop {
            tokio::select! {
                biased;
                // What has been read is still handed over.
                () = stop.cancelled(), if !reads.is_closed() => reads.close(),
                count = reads.recv_many(&mut round, READ_AHEAD) => if count == 0 {
                    return Ok(());
                }
            }
            let chunks = round.iter().flatten();
            let messages = Vec::from_iter(chunks.flat_map(|chunk| records(chunk, delimiter)));
            if !messages.is_empty() {
                send(&messages).await?;
            }
            sent += messages.len();
            round
                .drain(..)
                .try_for_each(|read| read.map(drop))
                .with_context(|| format!("cannot read stdin after {sent} messages"))?;
        }
    }
}

/// Hands over the input in chunks that end where a record does, until `take` says no more.
fn read_records(
    mut input: impl Read,
    delimiter: Option<u8>,
    mut take: impl FnMut(io::Result<Bytes>) -> bool,
) {
    let (mut pending, mut block) = (BytesMut::new(), vec![0; READ_SIZE]);
    let last = loop {
        let read = match input.read(&mut block) {
            Ok(0) => break Ok(pending.freeze()),
            Ok(len) => &block[..len],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => break Err(error),
        };
        pending.extend_from_slice(read);
        if let Some(end) = delimiter.and_then(|byte| memchr::memrchr(byte, read)) {
            if !take(Ok(pending.split_to(pending.len() - read.len() + end + 1).freeze())) {
                return;
            }
        } else if pending.len() > MAX_RECORD {
            break Err(io::Error::other("the next is longer than 256 MiB"));
        }
    };
    take(last);
}

/// The non-empty records of a chunk, the last of which needs no delimiter.
fn records(chunk: &[u8], delimiter: Option<u8>) -> impl Iterator<Item = &[u8]> {
    let ends = delimiter.into_iter().flat_map(|byte| memchr::memchr_iter(byte, chunk));
    let mut start = 0;
    ends.chain([chunk.len()])
        .map(move |end| &chunk[std::mem::replace(&mut start, end + 1)..end])
        .filter(|record| !record.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_whole_wherever_reads_end() {
        let input = b"tea\n\nrice\r\nlast";
        for cut in 0..=input.len() {
            let mut seen = Vec::new();
            read_records(input[..cut].chain(&input[cut..]), Some(b'\n'), |chunk| {
                seen.extend(records(&chunk.unwrap(), Some(b'\n')).map(<[u8]>::to_vec));
                true
            });
            assert_eq!(seen, [&b"tea"[..], b"rice\r", b"last"]);
        }
    }
}
