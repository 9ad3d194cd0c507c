#!/usr/bin/env bash
# Runs every test that needs no server, and ends by naming any that this machine cannot run.
# It needs Rust and Python 3.11 or later. Arguments, such as --long, go to `slt upstream`.
set -euo pipefail
cd "$(dirname "$0")/.."
FASTSCAN_PYTHON=$(ci/python.sh)
export FASTSCAN_PYTHON AWS_EC2_METADATA_DISABLED=true PYTHONDONTWRITEBYTECODE=1

target=${CARGO_TARGET_DIR:-target}
left_out=()

# Always the whole workspace: another selection changes features and rebuilds DataFusion.
cargo_test() { cargo test --workspace --all-features "$@"; }
cargo_test

# The shell and the Python package. A wheel would build DataFusion again, with fewer features.
cargo build --workspace --all-features
PYTHONPATH=$(ci/package.sh "$target/debug") FASTSCAN=$target/debug/fastscan "$FASTSCAN_PYTHON" -m pytest --quiet

# Containers often refuse io_uring, and overlayfs has no RWF_NOWAIT. Python asks the kernel, so
# that a fault in our own store cannot excuse its tests.
if lacking=$("$FASTSCAN_PYTHON" ci/probe_kernel.py "$target"); then
  cargo_test --test uring -- --ignored
  cargo_test --lib -- --ignored linux::ring
elif [[ -n ${CI:-} ]]; then
  echo "ci/test.sh: CI must run the io_uring tests, but $lacking" >&2
  exit 1
else
  left_out+=("the io_uring tests, because $lacking")
fi

if [[ -n ${FASTSCAN_TESTDATA:-} ]]; then
  cargo_test --test differential -- --ignored public_files
else
  unset FASTSCAN_TESTDATA
  left_out+=("the public Parquet files and the .slt records that read data, because FASTSCAN_TESTDATA is not set")
fi

# DataFusion's own .slt files. See docs/sqllogictest.md.
"$target/debug/slt" upstream --allow-missing-data "$@"

for part in ${left_out[@]+"${left_out[@]}"}; do
  echo "LEFT OUT: $part. See docs/testing.md."
done
