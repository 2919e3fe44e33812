//! Reading values out of a JSON body as text, without building a tree.

mod scan;

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::fault::Fault;

/// A body as text, less the byte-order mark of some editors and the NUL of some C programs.
pub fn text_of(body: &[u8]) -> Result<&str, Fault> {
    let text = str::from_utf8(body).map_err(unparsable)?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\0'))
}

fn unparsable(why: impl fmt::Display) -> Fault {
    Fault::Invalid(format!("cannot parse as JSON: {why}"))
}

/// Checks all of `json`, and shows `found` each member as it is written, if it is an object.
pub fn members<'a>(
    json: &'a str,
    mut found: impl FnMut(Cow<'a, str>, &'a str),
) -> Result<(), Fault> {
    if scan::members(json, |name, value| found(name.into(), value)).is_some() {
        return Ok(());
    }
    let mut reader = serde_json::Deserializer::from_str(json);
    if json.trim_ascii_start().starts_with('{') {
        reader.deserialize_map(Members(found))
    } else {
        reader.deserialize_ignored_any(IgnoredAny).map(drop)
    }
    .and_then(|()| reader.end())
    .map_err(unparsable)
}

/// A string's content, or any other value as it was written. Null is `None`.
pub fn as_text(written: &str) -> Option<Cow<'_, str>> {
    let Some(inner) = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return (written != "null").then_some(written.into());
    };
    if !inner.contains('\\') {
        return Some(inner.into());
    }
    // Half a surrogate pair has no character, so such a string keeps its escapes.
    Some(serde_json::from_str::<String>(written).map_or(inner.into(), Cow::Owned))
}

/// The value at a path such as `a.b[0].c`, in which `%` stands for a dot in a key.
pub fn at<'a>(json: &'a str, path: &str) -> Result<Option<Cow<'a, str>>, Fault> {
    let (mut rest, mut value) = (json, None);
    for segment in path.split('.') {
        let (key, indexes) = match segment.split_once('[') {
            Some((key, indexes)) if indexes.ends_with(']') => (key, indexes),
            _ => (segment, ""),
        };
        if !key.is_empty() || indexes.is_empty() {
            value = member(rest, key)?;
            let Some(found) = value else { return Ok(None) };
            rest = found;
        }
        for index in indexes.split_terminator(']') {
            value = element(rest, index.trim_start_matches('['))?;
            let Some(found) = value else { return Ok(None) };
            rest = found;
        }
    }
    Ok(value.and_then(as_text))
}

fn member<'a>(json: &'a str, key: &str) -> Result<Option<&'a str>, Fault> {
    let dotted = key.contains('%').then(|| key.replace('%', "."));
    let (mut wanted, mut literal) = (None, None);
    members(json, |name, value| {
        if name == dotted.as_deref().unwrap_or(key) {
            wanted = Some(value);
        } else if name == key {
            literal = Some(value);
        }
    })?;
    Ok(wanted.or(literal))
}

fn element<'a>(json: &'a str, index: &str) -> Result<Option<&'a str>, Fault> {
    match index.parse() {
        Ok(index) if json.trim_ascii_start().starts_with('[') => {
            let mut reader = serde_json::Deserializer::from_str(json);
            let found = reader.deserialize_seq(Element(index));
            found.and_then(|found| reader.end().map(|()| found)).map_err(unparsable)
        }
        _ => members(json, |_, _| {}).map(|()| None),
    }
}

struct Members<F>(F);

impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(name) = map.next_key_seed(Name)? {
            self.0(name, map.next_value::<&RawValue>()?.get());
        }
        Ok(())
    }
}

/// A member's name, borrowed unless it has escapes.
struct Name;

impl<'a> DeserializeSeed<'a> for Name {
    type Value = Cow<'a, str>;

    fn deserialize<D: Deserializer<'a>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_str(self)
    }
}

impl<'a> Visitor<'a> for Name {
    type Value = Cow<'a, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_borrowed_str<E>(self, name: &'a str) -> Result<Self::Value, E> {
        Ok(name.into())
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(name.to_owned().into())
    }
}

struct Element(usize);

impl<'a> Visitor<'a> for Element {
    type Value = Option<&'a str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut array: S) -> Result<Self::Value, S::Error> {
        let (mut wanted, mut place) = (None, 0);
        while let Some(value) = array.next_element::<&RawValue>()? {
            if place == self.0 {
                wanted = Some(value.get());
            }
            place += 1;
        }
        Ok(wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_give_text_or_nothing() {
        let json = r#"{"a": {"b": "x\/y\u00e9", "n": 1.50}, "list": [true, {"k": null}, [7, 8]],
            "x.y": "dot", "5%": "rate", "twice": 1, "twice": 2, "\u0065": "", "half": "\ud800"}"#;
        for (path, expected) in [
            ("a.b", Some("x/yé")),
            ("a.n", Some("1.50")),
            ("list[0]", Some("true")),
            ("list[1]", Some(r#"{"k": null}"#)),
            ("list[2][1]", Some("8")),
            ("x%y", Some("dot")),
            ("5%", Some("rate")),
            ("twice", Some("2")),
            ("e", Some("")),
            ("half", Some(r"\ud800")),
            ("list[1].k", None),
            ("list[3]", None),
            ("list[-1]", None),
            ("list[", None),
            ("a[0]", None),
            ("A.b", None),
            ("a..b", None),
            ("a.b.c", None),
            ("", None),
        ] {
            assert_eq!(at(json, path).unwrap().as_deref(), expected, "{path}");
        }
        assert_eq!(at("[[1], 2]", "[0][0]").unwrap().as_deref(), Some("1"));
    }

    #[test]
    fn the_whole_body_has_to_be_json() {
        for json in ["", "{", r#"{"a": 1} x"#, r#"{"a": 1,}"#, "{'a': 1}", "[1,", "words"] {
            for path in ["a", "[0]"] {
                assert!(matches!(at(json, path), Err(Fault::Invalid(_))), "{json}");
            }
        }
        let deep = format!("{{\"a\": 1, \"b\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
        assert_eq!(at(&deep, "a").unwrap().as_deref(), Some("1"));
    }
}
