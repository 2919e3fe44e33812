//! `--config`: a TOML file of the same options. It is turned into flags, so that each option has
//! one definition and one check.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use toml::{Table, Value};

use super::go_flags::boolean;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnknownKeys {
    Refuse,
    /// NSQ's daemons ignore them, so files in use may well have some.
    Warn,
}

/// The flags that the file stands for, less those that `given` has from a flag or the environment.
pub fn flags(
    command: &Command,
    given: &ArgMatches,
    unknown: UnknownKeys,
) -> anyhow::Result<Vec<OsString>> {
    let path = given.get_one::<OsString>("config").filter(|path| !path.is_empty());
    let Some(path) = path.map(PathBuf::from) else { return Ok(Vec::new()) };
    let file = path.display();
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {file}"))?;
    // The parser's whole message quotes the line, which may hold a password.
    let table: Table = text.parse().map_err(|why: toml::de::Error| {
        let before = text.get(..why.span().unwrap_or_default().start).unwrap_or_default();
        anyhow!("{file} is not valid TOML: line {}: {}", before.split('\n').count(), why.message())
    })?;

    let (mut flags, mut seen) = (Vec::new(), Vec::new());
    for (key, value) in &table {
        let Some(arg) = find(command, key) else {
            if unknown == UnknownKeys::Refuse {
                bail!(
                    "{file}: unknown key {key:?}; keys are flat, and are flags' names with underscores"
                );
            }
            _ = writeln!(std::io::stderr(), "{file}: ignoring the unknown key {key:?}");
            continue;
        };
        if seen.contains(&arg.get_id()) {
            bail!("{file}: {key:?} is set twice, under different spellings");
        }
        seen.push(arg.get_id());
        if given.value_source(arg.get_id().as_str()).is_none_or(|s| s == ValueSource::DefaultValue)
        {
            let spelled = spell(arg, value).and_then(|spelled| check(command, spelled));
            flags.extend(spelled.with_context(|| format!("{file}: {key}"))?);
        }
    }
    Ok(flags)
}

fn find<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    let key = key.trim().to_ascii_lowercase().replace('-', "_");
    let is_flag = |long: &str| long.replace('-', "_") == key;
    let mut settable = command.get_arguments().filter(|arg| arg.get_id() != "config");
    settable.find(|arg| arg.get_id() == &key || arg.get_long().is_some_and(is_flag))
}

fn spell(arg: &Arg, value: &Value) -> anyhow::Result<Vec<OsString>> {
    let long = arg.get_long().unwrap_or_default();
    let is_time = arg.get_value_names().is_some_and(|names| names == ["TIME"]);
    let one = |value: &Value| {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Integer(_) | Value::Boolean(_) => value.to_string(),
            Value::Float(number) => number.to_string(),
            _ => bail!("it needs a single value, not a {}", value.type_str()),
        };
        Ok(match boolean(text.as_ref()) {
            Some(flag) if arg.is_require_equals_set() => flag.into(),
            _ if is_time && text.parse::<u64>().is_ok() => format!("{text}ms"),
            _ => text,
        })
    };
    let values = match (arg.get_action(), value) {
        (ArgAction::SetTrue, _) => {
            let on = boolean(one(value)?.as_ref()).context("it needs true or false")? == "true";
            return Ok(on.then(|| format!("--{long}").into()).into_iter().collect());
        }
        (ArgAction::Append, Value::Array(values)) => {
            values.iter().map(one).collect::<Result<_, _>>()?
        }
        (ArgAction::Append, _) => one(value)?
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(Into::into)
            .collect(),
        _ => vec![one(value)?],
    };
    Ok(values.iter().map(|value| format!("--{long}={value}").into()).collect())
}

fn check(command: &Command, flags: Vec<OsString>) -> anyhow::Result<Vec<OsString>> {
    let Err(error) = command.clone().try_get_matches_from(&flags) else { return Ok(flags) };
    let message = error.to_string();
    let complaint = message.split("\n\n").next().unwrap_or_default();
    Err(anyhow!("{}", complaint.trim_start_matches("error: ")))
}
