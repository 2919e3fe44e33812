//! Replies as people read them. How a field is shown follows from its name.

use std::fmt::Write;

use bytesize::ByteSize;
use jiff::Timestamp;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::terminal::one_line;

/// A heading, and the field below it.
pub type Column = (&'static str, &'static str);

/// In its two largest units.
fn duration(millis: u64) -> String {
    const UNITS: [(u64, &str); 4] =
        [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let Some(first) = UNITS.iter().position(|&(size, _)| size <= millis) else {
        return format!("{millis}ms");
    };
    let ((size, unit), (part, smaller)) =
        (UNITS[first], *UNITS.get(first + 1).unwrap_or(&(u64::MAX, "")));
    match millis % size / part {
        0 => format!("{}{unit}", millis / size),
        rest => format!("{}{unit}{rest}{smaller}", millis / size),
    }
}

fn time(millis: u64) -> Option<String> {
    Some(Timestamp::from_second((millis / 1000).try_into().ok()?).ok()?.to_string())
}

/// Without its unit, which is shown with the value.
fn label(field: &str) -> String {
    one_line(field.trim_end_matches("_ms").replace('_', " "))
}

pub fn cell(field: &str, value: &Value) -> String {
    match (value, value.as_u64()) {
        (_, Some(millis)) if field.ends_with("_ms") => duration(millis),
        (_, Some(millis)) if field.ends_with("_at") => time(millis).unwrap_or_default(),
        (_, Some(bytes)) if field.ends_with("bytes") || field.ends_with("disk") => {
            ByteSize(bytes).to_string()
        }
        (Value::Null, _) => "-".into(),
        (Value::Bool(flag), _) => if *flag { "yes" } else { "no" }.into(),
        (Value::String(text), _) if text.is_empty() => "\"\"".into(),
        (Value::String(text), _) => one_line(text),
        (Value::Array(items), _) => joined(items.iter().map(|item| cell(field, item))),
        (Value::Object(fields), _) if ["arguments", "headers"].contains(&field) => joined(
            fields.iter().map(|(key, value)| format!("{}={}", one_line(key), cell("", value))),
        ),
        (Value::Object(fields), _) => {
            joined(fields.iter().map(|(key, value)| format!("{} {}", label(key), cell(key, value))))
        }
        (Value::Number(number), _) => number.to_string(),
    }
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    Some(parts.collect::<Vec<_>>().join(", "))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "-".into())
}

/// A column of namespaces is left out while all are the root, and one of flags while none is set.
pub fn table(columns: &[Column], rows: &[Value]) -> String {
    let is_plain = |field, row: &Value| match field {
        "namespace" => row[field] == "/",
        _ => row[field] == false,
    };
    let columns = columns
        .iter()
        .filter(|(_, field)| rows.is_empty() || !rows.iter().all(|row| is_plain(*field, row)));
    let mut lines = vec![String::new(); rows.len() + 1];
    for &(heading, field) in columns {
        let cells: Vec<_> = [heading.into()]
            .into_iter()
            .chain(rows.iter().map(|row| cell(field, &row[field])))
            .collect();
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        let is_number = !field.ends_with("_at") && rows.iter().any(|row| row[field].is_number());
        for (line, cell) in lines.iter_mut().zip(cells) {
            let pad = " ".repeat(width - cell.width());
            _ = if is_number {
                write!(line, "{pad}{cell}  ")
            } else {
                write!(line, "{cell}{pad}  ")
            };
        }
    }
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

/// These fields of one thing, a line each, unless it lacks them.
pub fn sheet(fields: &[&str], thing: &Value) -> String {
    let present = || fields.iter().filter(|&field| cell(field, &thing[field]) != "-");
    let width = present().map(|field| label(field).len()).max().unwrap_or(0);
    let line = |field: &&str| format!("{:width$}  {}", label(field), cell(field, &thing[field]));
    present().map(line).collect::<Vec<_>>().join("\n")
}

/// Such as "1 message".
pub fn counted(count: &Value, noun: &str) -> String {
    format!("{} {noun}{}", cell("", count), if *count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_duration_has_two_units_at_most() {
        let shown = [999, 1500, 61_000, 3_600_000, 90_000_000].map(duration);
        assert_eq!(shown, ["999ms", "1s", "1m1s", "1h", "1d1h"]);
    }

    #[test]
    fn columns_line_up_whatever_the_names_hold() {
        let rows = [
            json!({"name": "注文", "depth": 5, "paused": false}),
            json!({"name": "a\n", "paused": false}),
        ];
        let columns = [("NAME", "name"), ("PAUSED", "paused"), ("DEPTH", "depth")];
        assert_eq!(table(&columns, &rows), "NAME  DEPTH\n注文      5\na\\n       -");
    }
}
