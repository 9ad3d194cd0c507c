#!/usr/bin/env bash
# Lays out the Python package around the library that Cargo built in the given folder, such as
# target/debug, and prints the folder to put on PYTHONPATH.
set -euo pipefail
built=$(cd "$1" && pwd)
rm -rf "$built/python"
cp -R "$(dirname "$0")/../crates/python/python" "$built/python"
library=$built/libfastscan_native.so
[[ -e $library ]] || library=${library%.so}.dylib
ln "$library" "$built/python/fastscan/_native.abi3.so"
echo "$built/python"
