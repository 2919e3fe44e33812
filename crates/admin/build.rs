//! Lists the files of the pages, for the binary to embed.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=web");
    let (mut paths, mut table) = (Vec::new(), String::new());
    find(Path::new("web"), &mut paths)?;
    for path in paths {
        let name = path.strip_prefix("web")?;
        let media_type = match path.extension().and_then(|extension| extension.to_str()) {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            // The vendored libraries' licences go wherever they do.
            None if name.starts_with("vendor") => "text/plain; charset=utf-8",
            _ => continue,
        };
        let mut hasher = DefaultHasher::new();
        fs::read(&path)?.hash(&mut hasher);
        let (tag, source) = (format!("\"{:x}\"", hasher.finish()), Path::new("/").join(&path));
        writeln!(
            table,
            "File {{ name: {name:?}, media_type: {media_type:?}, tag: {tag:?}, \
             content: include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {source:?})) }},"
        )?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("files.rs"), format!("&[{table}]"))?)
}

fn find(folder: &Path, paths: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries =
        fs::read_dir(folder)?.map(|e| Ok(e?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    for path in entries {
        if path.is_dir() { find(&path, paths)? } else { paths.push(path) }
    }
    Ok(())
}
