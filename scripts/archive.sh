#!/bin/sh
# Packs a built `calve` with its licence, manual, protos and shell completions.
#
#   scripts/archive.sh PROGRAM FOLDER    writes FOLDER/calve-VERSION-TARGET.tar.gz
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
name=calve-$("$1" --version | cut -d ' ' -f 2)-$(rustc --print host-tuple)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$2" "$work/$name/completions" "$work/$name/proto/calve"
cp "$1" "$work/$name/calve"
cp -R "$root/LICENSE" "$root/README.md" "$root/docs" "$work/$name/"
cp -R "$root/proto/calve/v1" "$work/$name/proto/calve/"
"$1" completions bash >"$work/$name/completions/calve.bash"
"$1" completions zsh >"$work/$name/completions/_calve"
"$1" completions fish >"$work/$name/completions/calve.fish"
tar -czf "$2/$name.tar.gz" -C "$work" "$name"
echo "$2/$name.tar.gz"
