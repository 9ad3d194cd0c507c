#!/usr/bin/env bash
# Runs every test that needs no server. It needs Rust and Python 3.11 or later.
set -euo pipefail
cd "$(dirname "$0")/.."
FASTSCAN_PYTHON=$(ci/python.sh)
export FASTSCAN_PYTHON AWS_EC2_METADATA_DISABLED=true PYTHONDONTWRITEBYTECODE=1

# Always the whole workspace: another selection changes features and rebuilds DataFusion.
cargo test --workspace --all-features

# Small inputs through the shell that the tests have just built.
FASTSCAN=${CARGO_TARGET_DIR:-target}/debug/fastscan "$FASTSCAN_PYTHON" -m pytest --quiet

# DataFusion's own .slt files, with the runner that the tests have just built. FASTSCAN_TESTDATA
# names their data files. See docs/sqllogictest.md.
"${CARGO_TARGET_DIR:-target}/debug/slt" upstream
