//! Taking values out of a TOML table, so that every complaint has its file and line.
//!
//! No complaint quotes the file, since a line or a value may hold a password.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct File {
    pub path: PathBuf,
    pub text: String,
}

impl File {
    pub fn root(&self) -> Result<Section<'_>> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let at = error.span().unwrap_or_default().start;
            self.error(at, format!("{}; write key = \"value\", as TOML has it", error.message()))
        })?;
        Section::new(self, "the top of the file".into(), 0, table.into_inner())
    }

    /// A path in the file is relative to it.
    pub fn beside(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    fn error(&self, at: usize, complaint: impl Display) -> Error {
        let line = 1 + self.text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        anyhow!("{}:{line}: {complaint}", self.path.display())
    }
}

pub struct Section<'a> {
    pub file: &'a File,
    title: String,
    at: usize,
    left: Vec<Setting<'a>>,
    known: Vec<&'static str>,
}

/// A key's value, or one item of its list.
pub struct Setting<'a> {
    file: &'a File,
    pub key: String,
    value: Spanned<DeValue<'a>>,
}

impl<'a> Section<'a> {
    fn new(file: &'a File, title: String, at: usize, table: DeTable<'a>) -> Result<Self> {
        let mut left: Vec<_> = (table.into_iter())
            .map(|(key, value)| Setting { file, key: folded(key.get_ref()), value })
            .collect();
        left.sort_by_key(|setting| setting.value.span().start);
        for (place, setting) in left.iter().enumerate() {
            if left[..place].iter().any(|earlier| earlier.key == setting.key) {
                return Err(setting.error("it is set twice; keep one"));
            }
        }
        Ok(Self { file, title, at, left, known: Vec::new() })
    }

    pub fn take(&mut self, key: &'static str) -> Option<Setting<'a>> {
        self.known.push(key);
        let place = self.left.iter().position(|setting| setting.key == key)?;
        Some(self.left.remove(place))
    }

    /// For a key that has two spellings.
    pub fn take_either(
        &mut self,
        key: &'static str,
        other: &'static str,
    ) -> Result<Option<Setting<'a>>> {
        match (self.take(key), self.take(other)) {
            (Some(_), Some(second)) => Err(second.error(format!("{key} is the same; keep one"))),
            (first, second) => Ok(first.or(second)),
        }
    }

    /// All that has not been taken, for a table whose keys are names.
    pub fn rest(self) -> Vec<Setting<'a>> {
        self.left
    }

    pub fn get<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Setting<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(key).as_ref().map(read).transpose()
    }

    /// One value stands for a list of one.
    pub fn list(&mut self, key: &'static str) -> Vec<Setting<'a>> {
        let Some(setting) = self.take(key) else { return Vec::new() };
        let DeValue::Array(items) = setting.value.get_ref() else { return vec![setting] };
        let item =
            |value: &Spanned<_>| Setting { file: self.file, key: key.into(), value: value.clone() };
        items.iter().map(item).collect()
    }

    pub fn error(&self, complaint: impl Display) -> Error {
        self.file.error(self.at, complaint)
    }

    /// Refuses what nothing has taken.
    pub fn finish(self) -> Result<()> {
        let Some(unknown) = self.left.first() else { return Ok(()) };
        let remedy = match unknown.key.as_str() {
            "db_url" | "presentity_table" | "rpc_url" | "pua_include_entity" => {
                "move it to [presence]".into()
            }
            "pua_mode" => "remove it: presence is on whenever there is a [presence]".into(),
            "json_escape_char" => "remove it: % always stands for a dot in a path".into(),
            _ => format!("the keys there are {}", self.known.join(", ")),
        };
        let (key, title) = (&unknown.key, &self.title);
        let complaint = format!("unknown key {key:?} in {title}; {remedy}");
        Err(self.file.error(unknown.value.span().start, complaint))
    }
}

impl<'a> Setting<'a> {
    pub fn error(&self, complaint: impl Display) -> Error {
        self.file
            .error(self.value.span().start, format!("{}: {complaint:#}", self.key.escape_debug()))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn section(&self) -> Result<Section<'a>> {
        let title = format!("[{}]", self.key);
        let DeValue::Table(table) = self.value.get_ref() else {
            return Err(self.error(format!("it is a section: write {title} on a line of its own")));
        };
        Section::new(self.file, title, self.value.span().start, table.clone())
    }

    /// Numbers may be quoted, and text that looks like a number need not be.
    pub fn text(&self) -> Result<String> {
        let text = match self.value.get_ref() {
            DeValue::String(text) => text.trim().to_owned(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            other => return Err(self.error(format!("give one value, not a {}", other.type_str()))),
        };
        if text.is_empty() {
            Err(self.error("it is empty; fill it in or remove it"))
        } else {
            Ok(text)
        }
    }

    /// `read` complains without the file and line.
    pub fn parse<T, E: Display>(&self, read: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        read(&self.text()?).map_err(|complaint| self.error(complaint))
    }

    pub fn number<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Result<T> {
        self.parse(|text| number(text, range))
    }

    pub fn flag(&self) -> Result<bool> {
        self.parse(|text| match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(true),
            "0" | "false" | "no" | "off" => Ok(false),
            _ => Err("give 1 or 0, or true or false"),
        })
    }

    /// A bare number is milliseconds, as in the modules.
    pub fn time(&self) -> Result<Duration> {
        self.parse(|text| match text.parse::<u64>() {
            Ok(millis) => weirmq_wire::duration::parse_positive(&format!("{millis}ms")),
            Err(_) => weirmq_wire::duration::parse_positive(text),
        })
    }

    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.file.beside(&self.text()?))
    }
}

pub fn number<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Result<T, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    let complaint = || format!("give a whole number from {} to {}", range.start(), range.end());
    number.and_then(|number| T::try_from(number).ok()).ok_or_else(complaint)
}

pub fn folded(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('-', "_")
}
