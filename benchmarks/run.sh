#!/usr/bin/env bash
# Builds the release programs, installs the peers and runs the benchmarks. See `run.sh --help`.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(ci/python.sh)
if [[ " $* " != *" --help "* ]]; then
  cargo build --release --workspace --bin fastscan --example timed_purge
fi
exec "$python" benchmarks/run.py "$@"
