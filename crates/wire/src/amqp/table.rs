//! Field tables, with RabbitMQ's type letters, which differ from the specification's.

use std::fmt;

use bytes::{BufMut, BytesMut};

use super::{Malformed, Put, Reader};

/// How deep tables and arrays may be nested.
pub const DEEPEST: usize = 64;

/// A table's entries, without its length. Reading stops at anything malformed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Table<'a>(pub &'a [u8]);

/// A value as it was sent, so that it can be passed on with its own type.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    pub kind: u8,
    /// Without any length.
    pub bytes: &'a [u8],
}

impl<'a> Table<'a> {
    pub fn checked(entries: &'a [u8]) -> Result<Self, Malformed> {
        check(Value { kind: b'F', bytes: entries }, DEEPEST).map(|()| Self(entries))
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || Some((reader.short().ok()?, Value::read(&mut reader).ok()?)))
    }

    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.entries().find(|(found, _)| *found == key.as_ref()).map(|(_, value)| value)
    }

    pub fn to_json(self) -> serde_json::Map<String, serde_json::Value> {
        let entry =
            |(key, value): (_, Value<'_>)| (String::from_utf8_lossy(key).into(), value.to_json());
        self.entries().map(entry).collect()
    }

    /// Appends the entries whose keys are wanted.
    pub fn copy_to(self, out: &mut BytesMut, wanted: impl Fn(&[u8]) -> bool) {
        self.entries()
            .filter(|(key, _)| wanted(key))
            .for_each(|(key, value)| out.put_entry(key, value));
    }
}

fn check(value: Value<'_>, depth: usize) -> Result<(), Malformed> {
    let mut reader = Reader(if matches!(value.kind, b'F' | b'A') { value.bytes } else { &[] });
    while !reader.0.is_empty() {
        if value.kind == b'F' {
            reader.short()?;
        }
        check(Value::read(&mut reader)?, depth.checked_sub(1).ok_or(Malformed::TooDeep)?)?;
    }
    Ok(())
}

impl<'a> Value<'a> {
    pub const TRUE: Self = Self { kind: b't', bytes: &[1] };

    pub fn text(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { kind: b'S', bytes: text.as_ref() }
    }

    /// Of `i64::to_be_bytes`.
    pub fn long(bytes: &'a [u8; 8]) -> Self {
        Self { kind: b'l', bytes }
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let kind = reader.u8()?;
        let bytes = match kind {
            b'V' => reader.take(0),
            b't' | b'b' | b'B' => reader.take(1),
            b's' | b'u' => reader.take(2),
            b'I' | b'i' | b'f' => reader.take(4),
            b'D' => reader.take(5),
            b'l' | b'L' | b'd' | b'T' => reader.take(8),
            b'S' | b'x' | b'A' | b'F' => reader.long(),
            _ => Err(Malformed::UnknownType(kind)),
        };
        Ok(Self { kind, bytes: bytes? })
    }

    pub fn put(self, out: &mut BytesMut) {
        out.put_u8(self.kind);
        match self.kind {
            b'S' | b'x' | b'A' | b'F' => out.put_long(self.bytes),
            _ => out.extend_from_slice(self.bytes),
        }
    }

    pub fn is_void(self) -> bool {
        self.kind == b'V'
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind == b't').then(|| self.bytes != [0])
    }

    /// Clients choose an integer's width by its value, so every width is the same here.
    pub fn as_integer(self) -> Option<i64> {
        let signed = match self.kind {
            b'b' | b's' | b'I' | b'l' | b'L' => true,
            b'B' | b'u' | b'i' => false,
            _ => return None,
        };
        let sign = -i64::from(signed && *self.bytes.first()? >= 0x80);
        Some(self.bytes.iter().fold(sign, |sum, &byte| sum << 8 | i64::from(byte)))
    }

    /// Unix seconds.
    pub fn as_timestamp(self) -> Option<u64> {
        Reader(self.bytes).u64().ok().filter(|_| self.kind == b'T')
    }

    fn as_float(self) -> Option<f64> {
        let mut reader = Reader(self.bytes);
        match self.kind {
            b'f' => reader.u32().ok().map(|bits| f32::from_bits(bits).into()),
            b'd' => reader.u64().ok().map(f64::from_bits),
            b'D' => {
                let scale = 10f64.powi(reader.u8().ok()?.into());
                Some(f64::from(reader.u32().ok()? as i32) / scale)
            }
            _ => None,
        }
    }

    pub fn as_bytes(self) -> Option<&'a [u8]> {
        matches!(self.kind, b'S' | b'x').then_some(self.bytes)
    }

    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    pub fn as_table(self) -> Option<Table<'a>> {
        (self.kind == b'F').then_some(Table(self.bytes))
    }

    pub fn as_array(self) -> Option<impl Iterator<Item = Self>> {
        let mut reader = Reader(self.bytes);
        (self.kind == b'A').then(|| std::iter::from_fn(move || Self::read(&mut reader).ok()))
    }

    /// Whether they say the same, whatever their widths.
    pub fn means(self, other: Value<'_>) -> bool {
        match (self.as_integer(), self.as_bytes(), self.as_float()) {
            (Some(integer), ..) => other.as_integer() == Some(integer),
            (_, Some(bytes), _) => other.as_bytes() == Some(bytes),
            (.., Some(float)) => other.as_float() == Some(float),
            _ => (self.kind, self.bytes) == (other.kind, other.bytes),
        }
    }

    fn to_json(self) -> serde_json::Value {
        let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
        None.or_else(|| Some(self.as_bool()?.into()))
            .or_else(|| Some(self.as_integer()?.into()))
            .or_else(|| Some(self.as_timestamp()?.into()))
            .or_else(|| Some(self.as_float()?.into()))
            .or_else(|| Some(lossy(self.as_bytes()?).into()))
            .or_else(|| Some(self.as_array()?.map(Self::to_json).collect()))
            .or_else(|| Some(self.as_table()?.to_json().into()))
            .unwrap_or_default()
    }
}

/// Text as it is, and anything else as JSON.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_json() {
            serde_json::Value::String(text) => f.write_str(&text),
            json => json.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_compared_by_value() {
        let value = |kind, bytes| Value { kind, bytes };
        assert_eq!(value(b'b', &[0xff]).as_integer(), Some(-1));
        assert_eq!(value(b'B', &[0xff]).as_integer(), Some(255));
        assert!(value(b's', &[0xff, 0xfe]).means(Value::long(&(-2i64).to_be_bytes())));
        assert!(!value(b'b', &[1]).means(Value::text("1")));
    }

    #[test]
    fn nesting_is_bounded_and_cut_tables_are_refused() {
        let nest = |inner: BytesMut| {
            let mut outer = BytesMut::new();
            outer.put_entry("k", Value { kind: b'F', bytes: &inner });
            outer
        };
        let deepest = (0..DEEPEST).fold(BytesMut::new(), |inner, _| nest(inner));
        assert!(Table::checked(&deepest).is_ok());
        assert!((1..deepest.len()).all(|cut| Table::checked(&deepest[..cut]).is_err()));
        assert_eq!(Table::checked(&nest(deepest)).err(), Some(Malformed::TooDeep));
    }
}
