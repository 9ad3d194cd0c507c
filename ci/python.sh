#!/usr/bin/env bash
# Prints the path of a Python that has the packages in requirements.txt, installing them first
# if need be. They write test tables and are the benchmarks' peers. FASTSCAN_PYTHON overrides it.
set -euo pipefail
if [[ -n ${FASTSCAN_PYTHON:-} ]]; then
  echo "$FASTSCAN_PYTHON"
  exit
fi
cd "$(dirname "$0")/.."
mkdir -p "${CARGO_TARGET_DIR:-target}"
venv=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)/python
if ! cmp -s ci/requirements.txt "$venv/installed.txt"; then
  python3 -m venv --clear "$venv" >&2
  "$venv/bin/python" -m pip install --quiet -r ci/requirements.txt >&2
  cp ci/requirements.txt "$venv/installed.txt"
fi
echo "$venv/bin/python"
