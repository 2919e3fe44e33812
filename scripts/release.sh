#!/usr/bin/env bash
# Builds target/weir-VERSION-PLATFORM.tar.gz for this machine, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --release --locked --bin weir
target=${CARGO_TARGET_DIR:-target}
version=$("$target/release/weir" --version)
name=weir-${version##* }-$(rustc --print host-tuple)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

mkdir -p "$scratch/$name/bin"
cp "$target/release/weir" "$scratch/$name/bin"
cp -R README.md ARCHITECTURE.md LICENSE-* weir.example.toml docs deploy examples "$scratch/$name"
# The binary knows its other names. Its own links are absolute, and these have to move with it.
"$target/release/weir" links "$scratch/names" | while read -r link; do
    ln -s weir "$scratch/$name/bin/${link##*/}"
done
tar -czf "$target/$name.tar.gz" -C "$scratch" "$name"
echo "$target/$name.tar.gz"
