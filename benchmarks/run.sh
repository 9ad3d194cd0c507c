#!/usr/bin/env bash
# Builds the release programs, installs the peers and runs the benchmarks. See `run.sh --help`.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(ci/python.sh)
if [[ " $* " != *" --help "* ]]; then
  cargo build --release --workspace --lib --bin fastscan --example timed_purge
  PYTHONPATH=$(ci/package.sh "${CARGO_TARGET_DIR:-target}/release")
  export PYTHONPATH
fi
exec "$python" benchmarks/run.py "$@"
