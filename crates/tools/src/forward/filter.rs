//! Passing only some JSON messages, or only some of their fields.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Filtering JSON")]
pub struct Filter {
    /// Pass only JSON objects that have this field, and drop the other messages
    #[arg(long, value_name = "FIELD")]
    require_json_field: Option<String>,
    /// That field must also hold this string or number
    #[arg(long, value_name = "VALUE", requires = "require_json_field", allow_hyphen_values = true)]
    require_json_value: Option<String>,
    /// Pass only this field of each JSON object; may be repeated
    #[arg(long, value_name = "FIELD")]
    whitelist_json_field: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Why a message does not pass.
#[derive(Debug, PartialEq, Eq)]
pub enum Dropped {
    NotAnObject,
    NoMatch,
}

impl Filter {
    pub fn apply(&self, body: &Bytes) -> Result<Bytes, Dropped> {
        // As in NSQ's tools, an empty flag is one that was not given.
        let [field, value] = [&self.require_json_field, &self.require_json_value]
            .map(|flag| flag.as_deref().filter(|text| !text.is_empty()));
        if field.is_none() && self.whitelist_json_field.is_empty() {
            return Ok(body.clone());
        }
        // Values stay as text, so a long number is not rounded on its way through.
        let json = String::from_utf8_lossy(body);
        let mut object: BTreeMap<Text<'_>, &RawValue> =
            serde_json::from_str(&json).map_err(|_| Dropped::NotAnObject)?;
        if let Some(field) = field {
            let found = object.get(&Text(field.into()));
            found.filter(|found| value.is_none_or(|v| equals(found, v))).ok_or(Dropped::NoMatch)?;
        }
        if self.whitelist_json_field.is_empty() {
            return Ok(body.clone());
        }
        object.retain(|Text(key), _| self.whitelist_json_field.iter().any(|kept| kept == key));
        Ok(serde_json::to_vec(&object).expect("it was JSON a moment ago").into())
    }
}

fn equals(json: &RawValue, wanted: &str) -> bool {
    let json = json.get();
    if json.starts_with('"') {
        return serde_json::from_str(json).is_ok_and(|Text(text)| text == wanted);
    }
    match (json.parse::<i128>(), wanted.parse::<i128>()) {
        (Ok(found), Ok(wanted)) => found == wanted,
        _ => json.parse::<f64>().is_ok_and(|found| Ok(found) == wanted.parse()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_compare_as_strings_or_numbers() {
        for (value, body, expected) in [
            (None, r#"{"k":null}"#, Ok(())),
            (None, r#"{"other":{"k":1}}"#, Err(Dropped::NoMatch)),
            (None, "[1]", Err(Dropped::NotAnObject)),
            (Some("é"), r#"{"\u006b":"\u00e9"}"#, Ok(())),
            (Some("10"), r#"{"k":1e1}"#, Ok(())),
            (Some("10"), r#"{"k":"10"}"#, Ok(())),
            (Some("10"), r#"{"k":"10.0"}"#, Err(Dropped::NoMatch)),
            (Some("10"), "{}", Err(Dropped::NoMatch)),
            (Some("9007199254740993"), r#"{"k":9007199254740992}"#, Err(Dropped::NoMatch)),
        ] {
            let filter = Filter {
                require_json_field: Some("k".into()),
                require_json_value: value.map(String::from),
                ..Filter::default()
            };
            assert_eq!(filter.apply(&body.into()), expected.map(|()| body.into()), "{body}");
        }
    }

    #[test]
    fn whitelisted_values_pass_unchanged() {
        let filter =
            Filter { whitelist_json_field: vec!["n".into(), "a".into()], ..Filter::default() };
        let passed = filter.apply(&r#"{"n":9007199254740993,"secret":1,"a":[1.50]}"#.into());
        assert_eq!(passed.unwrap(), r#"{"a":[1.50],"n":9007199254740993}"#);
    }
}
