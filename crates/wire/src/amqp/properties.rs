//! A message's properties. They are passed on as they came, and taken apart only to be looked at
//! or to have one changed.

use bytes::{BufMut, BytesMut};

use super::{Malformed, Put, Reader, Table, Value};

/// In their order on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    ClusterId,
}

const COUNT: usize = Property::ClusterId as usize + 1;
const HEADERS: usize = Property::Headers as usize;

/// The width of a property that has no length before it.
fn width(place: usize) -> Option<usize> {
    const OCTETS: [usize; 2] = [Property::DeliveryMode as usize, Property::Priority as usize];
    if OCTETS.contains(&place) {
        Some(1)
    } else {
        (place == Property::Timestamp as usize).then_some(8)
    }
}

/// Each one's bytes, without its length.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties<'a>([Option<&'a [u8]>; COUNT]);

impl<'a> Properties<'a> {
    /// The headers are left for [`Table::checked`].
    #[inline]
    pub fn parse(encoded: &'a [u8]) -> Result<Self, Malformed> {
        let (mut reader, mut all) = (Reader(encoded), Self::default());
        let mut flags = reader.u16()? & 0xfffc;
        while flags != 0 {
            let place = flags.leading_zeros() as usize;
            flags ^= 0x8000 >> place;
            all.0[place] = Some(match width(place) {
                Some(width) => reader.take(width)?,
                None if place == HEADERS => reader.long()?,
                None => reader.short()?,
            });
        }
        Ok(all)
    }

    #[inline]
    pub fn get(&self, property: Property) -> Option<&'a [u8]> {
        self.0[property as usize]
    }

    pub fn with(mut self, property: Property, value: Option<&'a [u8]>) -> Self {
        self.0[property as usize] = value;
        self
    }

    pub fn headers(&self) -> Table<'a> {
        Table(self.0[HEADERS].unwrap_or_default())
    }

    pub fn priority(&self) -> u8 {
        self.get(Property::Priority).map_or(0, |octet| octet[0])
    }

    pub fn put(&self, out: &mut BytesMut) {
        let present =
            || self.0.iter().enumerate().filter_map(|(place, value)| Some((place, (*value)?)));
        out.put_u16(present().map(|(place, _)| 0x8000 >> place).sum());
        for (place, value) in present() {
            match width(place) {
                Some(_) => out.extend_from_slice(value),
                None if place == HEADERS => out.put_long(value),
                None => out.put_short(value),
            }
        }
    }

    /// The same, with this header added or replaced.
    pub fn put_with_header(&self, out: &mut BytesMut, key: &str, value: Value<'_>) {
        let mut headers = BytesMut::new();
        self.headers().copy_to(&mut headers, |other| other != key.as_bytes());
        headers.put_entry(key, value);
        self.with(Property::Headers, Some(&headers)).put(out);
    }
}
