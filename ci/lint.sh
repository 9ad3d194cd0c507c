#!/usr/bin/env bash
# A RUSTC_WORKSPACE_WRAPPER that runs rustdoc and Clippy on our crates while Cargo builds them,
# and fails on any warning. `cargo clippy` and `cargo doc` cannot use a build's artifacts, and
# so would compile all of DataFusion's metadata a second time.
set -euo pipefail

# Cargo passes the path of rustc and then its arguments. rustdoc takes those that are not about output.
doc=() kind=
for ((at = 2; at <= $#; at++)); do
  argument=${!at}
  case $argument in
    --out-dir | -C) ((at++)) ;;
    --emit=* | --json=* | --error-format=*) ;;
    --crate-type) ((at++)) && kind=${!at} && doc+=(--crate-type "$kind") ;;
    --print*) exec "$@" ;;
    *) doc+=("$argument") ;;
  esac
done

# Test harnesses have no crate type, and are not documented.
if [[ $kind == lib || $kind == bin || $kind == cdylib ]]; then
  [[ $kind == lib ]] || doc+=(--document-private-items)
  pages=$(mktemp -d)
  trap 'rm -rf "$pages"' EXIT
  rustdoc "${doc[@]}" --out-dir "$pages" -D warnings
fi
clippy-driver "$@" -D warnings
