//! A quick way through the usual message: an object of plain names and mostly plain strings.
//!
//! It never judges a message bad. It gives up on anything unusual, which is then parsed in full.

use std::cell::RefCell;
use std::ops::Range;

use serde::de::IgnoredAny;

/// Bounds what is kept of the last object.
const LARGEST: usize = 1 << 20;

/// Where a name is, and its value.
type Member = (Range<usize>, Range<usize>);

thread_local! {
    /// A message is read to choose its route, and then again for each thing that the route asks.
    static LAST: RefCell<(String, Vec<Member>)> = const { RefCell::new((String::new(), Vec::new())) };
}

/// If all of `json` is valid, shows `found` each name, and each value as it is written.
pub fn members<'a>(json: &'a str, mut found: impl FnMut(&'a str, &'a str)) -> Option<()> {
    LAST.with_borrow_mut(|(last, members)| {
        if last.is_empty() || last != json {
            last.clear();
            members.clear();
            (json.len() <= LARGEST).then(|| locate(json, members))??;
            last.push_str(json);
        }
        members.iter().cloned().for_each(|(name, value)| found(&json[name], &json[value]));
        Some(())
    })
}

fn locate(json: &str, members: &mut Vec<Member>) -> Option<()> {
    let bytes = json.as_bytes();
    let mut at = past(bytes, 0, b'{')?;
    loop {
        let end = plain_string(bytes, at)?;
        let name = at + 1..end - 1;
        at = past(bytes, end, b':')?;
        let end = plain_string(bytes, at).or_else(|| Some(at + any_value(json.get(at..)?)?))?;
        members.push((name, at..end));
        match past(bytes, end, b',') {
            Some(next) => at = next,
            None => return (past(bytes, end, b'}')? == bytes.len()).then_some(()),
        }
    }
}

/// Where the text goes on after `mark` and the spaces around it.
#[inline]
fn past(bytes: &[u8], at: usize, mark: u8) -> Option<usize> {
    let skip_spaces = |mut at: usize| {
        while matches!(bytes.get(at), Some(b' ' | b'\t' | b'\r' | b'\n')) {
            at += 1;
        }
        at
    };
    let at = skip_spaces(at);
    (bytes.get(at) == Some(&mark)).then(|| skip_spaces(at + 1))
}

/// The end of the string that starts `at`, if it has no escapes. It looks at eight bytes at a time.
#[inline]
fn plain_string(bytes: &[u8], mut at: usize) -> Option<usize> {
    const EACH: u64 = u64::MAX / 255;
    // The lowest bit that this sets is in the first byte that is under `limit`.
    let under =
        |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word & (EACH << 7);
    let equal = |word: u64, byte: u8| under(word ^ (EACH * u64::from(byte)), 1);
    if bytes.get(at) != Some(&b'"') {
        return None;
    }
    at += 1;
    while let Some(word) = bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes) {
        let special = equal(word, b'"') | equal(word, b'\\') | under(word, b' ');
        if special != 0 {
            at += special.trailing_zeros() as usize / 8;
            return (bytes.get(at) == Some(&b'"')).then_some(at + 1);
        }
        at += 8;
    }
    at += bytes.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (bytes.get(at) == Some(&b'"')).then_some(at + 1)
}

/// The length of the value that `json` starts with.
fn any_value(json: &str) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::value::RawValue;

    #[test]
    fn whatever_it_accepts_a_full_parser_reads_the_same_way() {
        let sample = r#" {"Event-Name": "update","é":"a long zoë\"s", "n" : -1.5e3,"o":{"a":[1,"}"]},"":null,"z":"x"}"#;
        let pieces = [
            "\"", "\\", ",", ":", "{", "}", "[", " ", "\n", "\u{c}", "\0", "\u{1f}", "1", "é", "!",
            "",
        ];
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..20_000 {
            let mut json = sample.to_owned();
            for _ in 0..random.usize(..3) {
                let start = json.floor_char_boundary(random.usize(..=json.len()));
                let end = json.floor_char_boundary(start + random.usize(..3));
                json.replace_range(start..end, pieces[random.usize(..pieces.len())]);
            }
            let mut found = BTreeMap::new();
            if super::members(&json, |name, value| _ = found.insert(name, value)).is_some() {
                let full: BTreeMap<&str, &RawValue> = serde_json::from_str(&json).expect(&json);
                assert_eq!(
                    found,
                    full.into_iter().map(|(name, value)| (name, value.get())).collect()
                );
                accepted += 1;
            }
        }
        assert!((7_000..19_000).contains(&accepted), "{accepted}");
    }
}
