//! `weir check` and `weir backup`.

#![allow(clippy::unwrap_used)]

mod backup;
mod check;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::{Path, PathBuf};

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Changes, in place, the first letter of `text` in a file of this kind.
fn spoil(dir: &Path, kind: &str, text: &str) -> PathBuf {
    let paths =
        names(dir).into_iter().filter(|name| name.contains(kind)).map(|name| dir.join(name));
    for path in paths {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, text.as_bytes()) {
            bytes[at] ^= 1;
            fs::write(&path, bytes).unwrap();
            return path;
        }
    }
    panic!("no {kind} has {text:?}");
}
