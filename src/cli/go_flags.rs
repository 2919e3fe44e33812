//! Go's flag syntax, which NSQ's programs have: one dash is as good as two, a value may start
//! with a dash, and a boolean takes a value only after `=`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::error::ErrorKind;
use clap::{ArgMatches, Command};

/// Returns the flags in clap's syntax, and their matches. Exits for `-help` and for bad flags.
pub fn parse(command: Command, words: &[OsString]) -> (Vec<OsString>, ArgMatches) {
    let mut command = command.no_binary_name(true).args_override_self(true);
    command.build();
    let flags = rewrite(&command, words);
    let flags = flags.unwrap_or_else(|why| command.error(ErrorKind::UnknownArgument, why).exit());
    let matches = command.get_matches_from(&flags);
    (flags, matches)
}

fn rewrite(command: &Command, words: &[OsString]) -> Result<Vec<OsString>, String> {
    let (mut words, mut flags) = (words.iter().filter(|word| *word != "--"), Vec::new());
    while let Some(word) = words.next() {
        let bytes = word.as_bytes();
        // Go would ignore this word and every flag after it, --data-path included.
        let flag = bytes.strip_prefix(b"--").or(bytes.strip_prefix(b"-")).ok_or_else(|| {
            format!("unexpected word {word:?}; a boolean flag takes its value after =")
        })?;
        let mut parts = flag.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (name, value) = (parts.next().unwrap_or_default().to_string_lossy(), parts.next());
        let known = command.get_arguments().find(|arg| {
            let mut longs =
                arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
            longs.any(|long| long == name) || arg.get_short().is_some_and(|c| name.chars().eq([c]))
        });
        let Some(arg) = known else {
            // clap words the refusal, and suggests the nearest flag.
            flags.push(format!("--{name}").into());
            continue;
        };
        let mut flag = OsString::from(match arg.get_long() {
            Some(long) => format!("--{long}"),
            None => format!("-{name}"),
        });

        let value = if !arg.get_action().takes_values() {
            flags.retain(|earlier| *earlier != flag);
            match value.map_or(Some("true"), boolean) {
                Some("true") => None,
                Some(_) => continue,
                None => return Err(format!("{word:?} needs true or false")),
            }
        } else if arg.is_require_equals_set() {
            value.map(|value| boolean(value).map_or(value, OsStr::new))
        } else {
            value.or_else(|| words.next().map(OsString::as_os_str))
        };
        if let Some(value) = value {
            flag.push("=");
            flag.push(value);
        }
        flags.push(flag);
    }
    Ok(flags)
}

pub(super) fn boolean(text: &OsStr) -> Option<&'static str> {
    match &*text.to_str()?.to_ascii_lowercase() {
        "1" | "t" | "true" => Some("true"),
        "0" | "f" | "false" => Some("false"),
        _ => None,
    }
}
