#!/usr/bin/env bash
# Queries Delta tables through delta-rs in a session with the plug-ins, and compares the rows.
set -euo pipefail
cd "$(dirname "$0")/../.."
tables=$(mktemp -d)
trap 'rm -rf "$tables"' EXIT
"$(ci/python.sh)" ci/delta/write_tables.py "$tables"
cargo run --manifest-path ci/delta/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}" "$@" -- "$tables"
