//! The fields that methods, properties and tables are made of.

use bytes::{BufMut, BytesMut};

use super::{Table, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is cut short")]
    Short,
    #[error("a name in it is not UTF-8")]
    NotText,
    #[error("a table in it has a value of the unknown type {:?}", char::from(*.0))]
    UnknownType(u8),
    #[error("its tables are nested more than {} deep", super::DEEPEST)]
    TooDeep,
}

/// The bytes not yet decoded.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed::Short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed::Short)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    /// Up to eight flags that share a byte.
    #[inline]
    pub fn flags<const N: usize>(&mut self) -> Result<[bool; N], Malformed> {
        self.u8().map(|bits| std::array::from_fn(|bit| bits >> bit & 1 == 1))
    }

    #[inline]
    pub fn short(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u8()?;
        self.take(len.into())
    }

    /// A short string that has to be text.
    pub fn name(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.short()?).map_err(|_| Malformed::NotText)
    }

    #[inline]
    pub fn long(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    pub fn table(&mut self) -> Result<Table<'a>, Malformed> {
        Table::checked(self.long()?)
    }
}

/// The inverse of [`Reader`], for what [`BufMut`] lacks.
pub trait Put {
    /// Anything past 255 bytes is left out.
    fn put_short(&mut self, bytes: impl AsRef<[u8]>);
    fn put_long(&mut self, bytes: impl AsRef<[u8]>);
    /// What `fill` appends, after its length: a table or an array.
    fn put_nested(&mut self, fill: impl FnOnce(&mut Self));
    fn put_entry(&mut self, key: impl AsRef<[u8]>, value: Value<'_>);
}

impl Put for BytesMut {
    #[inline]
    fn put_short(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        let bytes = &bytes[..bytes.len().min(255)];
        self.put_u8(bytes.len() as u8);
        self.extend_from_slice(bytes);
    }

    fn put_long(&mut self, bytes: impl AsRef<[u8]>) {
        self.put_u32(bytes.as_ref().len() as u32);
        self.extend_from_slice(bytes.as_ref());
    }

    fn put_nested(&mut self, fill: impl FnOnce(&mut Self)) {
        self.put_u32(0);
        let start = self.len();
        fill(self);
        let len = (self.len() - start) as u32;
        self[start - 4..start].copy_from_slice(&len.to_be_bytes());
    }

    fn put_entry(&mut self, key: impl AsRef<[u8]>, value: Value<'_>) {
        self.put_short(key);
        value.put(self);
    }
}
