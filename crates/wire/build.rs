//! Turns `proto/kubemq.proto` into Rust, with no need for protoc.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file("kubemq.proto")?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("kubemq.descriptors"), compiler.encode_file_descriptor_set())?;
    let mut config = prost_build::Config::new();
    Ok(config.bytes(["."]).btree_map(["."]).compile_fds(compiler.file_descriptor_set())?)
}
