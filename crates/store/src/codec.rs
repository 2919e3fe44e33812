//! The few encodings that stored bytes are made of. Decoding gives `None` for bytes that the
//! matching `put` cannot have written.

use std::ops::Range;

/// No count, number or place in a file reaches this, so a sum of two cannot overflow.
pub const LIMIT: u64 = 1 << 63;

/// Appends `value` as LEB128.
#[inline]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_range(out: &mut Vec<u8>, range: &Range<u64>) {
    put(out, range.start);
    put(out, range.end - range.start);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// The bytes not yet decoded.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value.try_into().ok();
            }
        }
        None
    }

    /// A number that will be counted on from, and so must be below [`LIMIT`].
    pub fn counter(&mut self) -> Option<u64> {
        self.get().filter(|&number| number < LIMIT)
    }

    pub fn range(&mut self) -> Option<Range<u64>> {
        let start: u64 = self.get()?;
        Some(start..start.checked_add(self.get()?)?)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len: usize = self.get()?;
        self.0.split_off(..len)
    }

    /// Decodes a count, then that many items.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<C> {
        (0..self.get::<u64>()?).map(|_| item(self)).collect()
    }
}

/// CRC-32C of `bytes` and of where they are, so that good bytes in the wrong place fail too.
pub(crate) fn checksum(file: u64, at: u64, bytes: &[u8]) -> u32 {
    let place = (u128::from(at) << 64 | u128::from(file)).to_le_bytes();
    crc_fast::crc32_iscsi(bytes) ^ crc_fast::crc32_iscsi(&place)
}

/// Ends `out[start..]`, which will be written to `file` from `at`, with its checksum.
pub(crate) fn put_checksum(out: &mut Vec<u8>, start: usize, file: u64, at: u64) {
    let checksum = checksum(file, at, &out[start..]);
    out.extend_from_slice(&checksum.to_le_bytes());
}

/// The inverse of [`put_checksum`].
pub(crate) fn verified(bytes: &[u8], file: u64, at: u64) -> Option<&[u8]> {
    let (content, stored) = bytes.split_last_chunk()?;
    (checksum(file, at, content) == u32::from_le_bytes(*stored)).then_some(content)
}
