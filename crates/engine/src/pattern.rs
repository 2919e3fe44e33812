//! Patterns of names, as operators write them.

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// A name in which `*` stands for any text, or `re:` and a regular expression.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    form: Form,
}

#[derive(Clone, Debug)]
enum Form {
    All,
    Name,
    Regex(Regex),
}

impl Pattern {
    const LONGEST: usize = 1024;

    pub fn all() -> Self {
        Self { text: "*".into(), form: Form::All }
    }

    pub fn new(text: &str) -> Result<Self, String> {
        if !(1..=Self::LONGEST).contains(&text.len()) {
            return Err(format!("a pattern must be 1 to {} bytes", Self::LONGEST));
        }
        match text.strip_prefix("re:") {
            Some(source) => Self::compiled(text, source),
            None if text.contains('*') => Self::of_parts(text, text.split('*')),
            None => Ok(Self { text: text.into(), form: Form::Name }),
        }
    }

    /// For names that are made of these parts, with any text between them.
    pub(crate) fn of_parts<'a>(
        text: &str,
        parts: impl Iterator<Item = &'a str>,
    ) -> Result<Self, String> {
        Self::compiled(
            text,
            &format!("^{}$", parts.map(regex::escape).collect::<Vec<_>>().join(".*")),
        )
    }

    fn compiled(text: &str, source: &str) -> Result<Self, String> {
        if matches!(source, "" | ".*" | "^.*" | "^.*$" | ".+" | "^.+$") {
            return Ok(Self { text: text.into(), form: Form::All });
        }
        let regex =
            RegexBuilder::new(source).dot_matches_new_line(true).size_limit(1 << 20).build();
        let regex = regex.map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the pattern {text:?} is not valid: {cause}")
        })?;
        Ok(Self { text: text.into(), form: Form::Regex(regex) })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_all(&self) -> bool {
        matches!(self.form, Form::All)
    }

    /// Whether it is one name, spelled out.
    pub fn is_name(&self) -> bool {
        matches!(self.form, Form::Name)
    }

    pub fn fits(&self, name: &str) -> bool {
        match &self.form {
            Form::All => true,
            Form::Name => self.text == name,
            Form::Regex(regex) => regex.is_match(name),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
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
    fn only_a_star_is_special_in_a_plain_pattern() {
        for (pattern, matching, other) in [
            ("orders", "orders", "orders2"),
            ("orders.*", "orders.eu.1", "ordersXeu"),
            ("*(1)", "a\n(1)", "a1"),
            ("re:^(a|b)$", "b", "ab"),
            ("re:der", "orders", "odd"),
        ] {
            let pattern = Pattern::new(pattern).unwrap();
            assert!(pattern.fits(matching), "{pattern:?}");
            assert!(!pattern.fits(other), "{pattern:?}");
        }
        assert!(Pattern::new("re:(").unwrap_err().contains("unclosed group"));
    }
}
