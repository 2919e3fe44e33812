//! A request's query, checked against what its endpoint takes.

use std::collections::BTreeMap;
use std::str::FromStr;

use hyper::Uri;
use weirmq_engine::ROOT;

use super::list::Listing;
use super::problem::{Problem, Result};

pub(crate) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// `known` is the parameters as the table of routes has them.
    pub fn new(uri: &Uri, known: &str) -> Result<Self> {
        let known = known.replace("LIST", Listing::PARAMETERS);
        let names: Vec<_> =
            known.split_whitespace().map(|name| name.trim_end_matches('!')).collect();
        let mut parameters = BTreeMap::new();
        for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            if !names.contains(&&*name) {
                let takes = if names.is_empty() { "none".into() } else { names.join(", ") };
                return Err(Problem::invalid(format_args!(
                    "{name:?} is not a parameter here; it takes {takes}"
                )));
            }
            if parameters.insert(name.to_string(), value.into_owned()).is_some() {
                return Err(Problem::invalid(format_args!("the parameter {name} is given twice")));
            }
        }
        let given = Self(parameters);
        for name in known.split_whitespace().filter_map(|name| name.strip_suffix('!')) {
            given.require(name)?;
        }
        Ok(given)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn require(&self, name: &str) -> Result<&str> {
        self.get(name)
            .ok_or_else(|| Problem::invalid(format_args!("the parameter {name} is required")))
    }

    /// `form` says what it must be.
    fn parsed<T: FromStr>(&self, name: &str, form: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| Problem::invalid(format_args!("{name} must be {form}, not {text:?}")))
        };
        self.get(name).map(parse).transpose()
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>> {
        self.parsed(name, "a whole number")
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(false))
    }

    /// One of `choices`, by its name.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let choose = |text| {
            choices.iter().find(|choice| choice.0 == text).map(|choice| choice.1).ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
                Problem::invalid(format_args!(
                    "{name} must be one of {}, not {text:?}",
                    names.join(", ")
                ))
            })
        };
        self.get(name).map(choose).transpose()
    }

    /// Refuses a request that gives any of `names`, which do not go with `other`.
    pub fn without(&self, names: &[&str], other: &str) -> Result<()> {
        let given = names.iter().find(|name| self.get(name).is_some());
        given.map_or(Ok(()), |name| {
            Err(Problem::invalid(format_args!("{name} does not go with {other}")))
        })
    }

    pub fn listing(&self) -> Result<Listing<'_>> {
        Listing::new(|name| self.get(name))
    }

    pub fn namespace(&self) -> &str {
        self.get("namespace").unwrap_or(ROOT)
    }
}
