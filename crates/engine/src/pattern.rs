//! Patterns of names, as operators write them.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};

/// A name in which `*` stands for any text, or a regular expression between slashes.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: Arc<str>,
    /// A plain name needs none.
    regex: Option<Regex>,
}

impl Pattern {
    pub const ANY: &str = "*";
    const LONGEST: usize = 1024;

    pub fn new(text: &str) -> Result<Self, String> {
        if !(1..=Self::LONGEST).contains(&text.len()) {
            return Err(format!("a pattern must be 1 to {} bytes", Self::LONGEST));
        }
        let source = match text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
            Some(source) => source.to_owned(),
            None if text.contains('*') => joined(text.split('*')),
            None => return Ok(Self { text: text.into(), regex: None }),
        };
        Self::compiled(text, &source)
    }

    /// For names that are made of these parts, with any text between them.
    pub(crate) fn of_parts<'a>(text: &str, parts: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        Self::compiled(text, &joined(parts))
    }

    fn compiled(text: &str, source: &str) -> Result<Self, String> {
        let regex = RegexBuilder::new(source).size_limit(1 << 20).build().map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{text:?} is not a usable regular expression: {cause}")
        })?;
        Ok(Self { text: text.into(), regex: Some(regex) })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it is one name, spelled out.
    pub fn is_name(&self) -> bool {
        self.regex.is_none()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().map_or_else(|| *self.text == *name, |regex| regex.is_match(name))
    }
}

fn joined<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    format!("(?s)^{}$", parts.map(regex::escape).collect::<Vec<_>>().join(".*"))
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Pattern {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_star_is_special_outside_slashes() {
        for (pattern, matching, other) in [
            ("orders", "orders", "orders2"),
            ("orders.*", "orders.eu.1", "ordersXeu"),
            ("*(1)", "a\n(1)", "a1"),
            ("/^(a|b)$/", "b", "ab"),
            ("/der/", "orders", "odd"),
            ("/", "/", ""),
        ] {
            let pattern = Pattern::new(pattern).unwrap();
            assert!(pattern.matches(matching), "{pattern:?}");
            assert!(!pattern.matches(other), "{pattern:?}");
        }
        assert!(Pattern::new("/(/").unwrap_err().contains("unclosed group"));
    }
}
