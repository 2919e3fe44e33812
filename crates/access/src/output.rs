//! What a connection has yet to write. Frames are copied together, but a large body is sent from
//! where the engine keeps it.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

#[derive(Default)]
pub struct Output {
    pieces: VecDeque<Bytes>,
    /// Comes after the pieces.
    pub frames: BytesMut,
}

impl Output {
    /// From this size on, a body is better shared than copied.
    pub const LARGE: usize = 8 << 10;

    /// The room that `count` messages of `size` bytes in all will take in `frames`, roughly.
    pub fn room_for(count: u64, size: u64, framing: usize) -> usize {
        let (count, size) = (count as usize, size as usize);
        count * framing + if size < count * Self::LARGE { size } else { 0 }
    }

    pub fn clear(&mut self) {
        self.pieces.clear();
        self.frames.clear();
    }

    /// Appends `piece` without copying it.
    pub fn share(&mut self, piece: Bytes) {
        self.pieces.extend([self.frames.split().freeze(), piece]);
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
