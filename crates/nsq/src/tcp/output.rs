//! What a connection has yet to write. Frames are copied together, but a large body is sent from
//! where the engine keeps it.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};
use weirmq_engine::Run;
use weirmq_wire::nsq::{MESSAGE_OVERHEAD, Message, put_message, put_message_head};

const LARGE_BODY: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Output {
    pieces: VecDeque<Bytes>,
    /// Comes after the pieces.
    pub frames: BytesMut,
}

impl Output {
    /// The room that a run's messages will take in `frames`, roughly.
    pub fn room_for(run: &Run) -> usize {
        let (count, size) = (run.count() as usize, run.size() as usize);
        count * MESSAGE_OVERHEAD + if size < count * LARGE_BODY { size } else { 0 }
    }

    pub fn clear(&mut self) {
        self.pieces.clear();
        self.frames.clear();
    }

    /// `message` must be one of `run`'s.
    #[inline]
    pub fn put_message(&mut self, message: &Message<'_>, run: &Run) {
        if message.body.len() < LARGE_BODY {
            return put_message(&mut self.frames, message);
        }
        put_message_head(&mut self.frames, message);
        self.pieces.extend([self.frames.split().freeze(), run.share(message.body)]);
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.frames.len()
    }

    fn has_remaining(&self) -> bool {
        !self.pieces.is_empty() || !self.frames.is_empty()
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&self.frames, |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks = self.pieces.iter().map(|piece| &piece[..]).chain([&self.frames[..]]);
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        match self.pieces.front_mut() {
            Some(piece) => piece.advance(count),
            None => self.frames.advance(count),
        }
    }
}
