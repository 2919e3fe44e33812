//! Tables from JSON, and ages, as RabbitMQ's definitions and arguments spell them.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use serde_json::{Map, Value as Json};

use super::{Put, Table, Value};

/// A table's entries, in order of key, with every integer at full width.
pub fn table_from_json(fields: &Map<String, Json>) -> Result<BytesMut, String> {
    let mut out = BytesMut::new();
    put_entries(fields, &mut out)?;
    Table::checked(&out).map_err(|why| why.to_string())?;
    Ok(out)
}

fn put_entries(fields: &Map<String, Json>, out: &mut BytesMut) -> Result<(), String> {
    fields.iter().try_for_each(|(key, value)| {
        if key.len() > 255 {
            return Err("the name of a header or an argument may be 255 bytes".into());
        }
        out.put_short(key);
        put_value(value, out)
    })
}

fn put_value(value: &Json, out: &mut BytesMut) -> Result<(), String> {
    let mut outcome = Ok(());
    match value {
        Json::Null => out.put_u8(b'V'),
        Json::Bool(flag) => Value { kind: b't', bytes: &[u8::from(*flag)] }.put(out),
        Json::String(text) => Value::text(text).put(out),
        Json::Number(number) => match number.as_i64() {
            Some(integer) => Value::long(&integer.to_be_bytes()).put(out),
            None => Value { kind: b'd', bytes: &number.as_f64().unwrap_or_default().to_be_bytes() }
                .put(out),
        },
        Json::Array(items) => {
            out.put_u8(b'A');
            out.put_nested(|out| outcome = items.iter().try_for_each(|item| put_value(item, out)));
        }
        Json::Object(fields) => {
            out.put_u8(b'F');
            out.put_nested(|out| outcome = put_entries(fields, out));
        }
    }
    outcome
}

/// Such as `7D`.
pub fn age(text: &str) -> Option<Duration> {
    const DAY: u64 = 86_400;
    let units = [('Y', 365 * DAY), ('M', 30 * DAY), ('D', DAY), ('h', 3600), ('m', 60), ('s', 1)];
    let seconds =
        |(unit, each): (char, u64)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(each);
    units.into_iter().find_map(seconds).filter(|&seconds| seconds > 0).map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_comes_back_from_a_table() {
        let json = serde_json::json!({"a": [1, -2.5, null], "b": {"c": true}, "d": "é"});
        let fields = json.as_object().unwrap();
        assert_eq!(Table(&table_from_json(fields).unwrap()).to_json(), *fields);
    }
}
