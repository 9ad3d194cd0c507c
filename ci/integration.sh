#!/usr/bin/env bash
# Runs the tests that need MinIO, an Iceberg REST catalog or worker processes, all on loopback.
# It needs Rust, Python 3.11 or later, curl 7.75 or later, and either minio and weed or micromamba.
# Arguments go to the Rust test binary: a name runs only the tests that contain it.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p "${CARGO_TARGET_DIR:-target}"
target=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
FASTSCAN_PYTHON=$(ci/python.sh)
export FASTSCAN_PYTHON PYTHONDONTWRITEBYTECODE=1

fail() {
  echo "ci/integration.sh: $*" >&2
  exit 1
}

# program NAME PACKAGE VERSION: prints the program's path, installing it from conda-forge if need be.
program() {
  command -v "$1" && return
  if [[ ! -x $target/$2/bin/$1 ]]; then
    command -v micromamba >/dev/null || fail "put $1 on PATH, or micromamba to install it"
    micromamba create --yes --quiet --prefix "$target/$2" --override-channels -c conda-forge "$2$3" >&2
  fi
  echo "$target/$2/bin/$1"
}
minio=$(program minio minio-server '')
weed=$(program weed seaweedfs =4.18)

# Kept between runs, for as long as the generator and its packages are the same.
export FASTSCAN_DATA=$target/integration-data
stamp=$(cat benchmarks/generate.py ci/requirements.txt | cksum)
if [[ $(cat "$FASTSCAN_DATA/stamp" 2>/dev/null) != "$stamp" ]]; then
  rm -rf "$FASTSCAN_DATA"
  generate() { "$FASTSCAN_PYTHON" benchmarks/generate.py "$@"; }
  generate "$FASTSCAN_DATA" wide
  generate "$FASTSCAN_DATA/small" wide --scale 0.015625
  generate "$FASTSCAN_DATA/small" nested --scale 0.0625
  generate "$FASTSCAN_DATA/small" many --scale 0.03
  echo "$stamp" >"$FASTSCAN_DATA/stamp"
fi

# Always the whole workspace: another selection changes features and rebuilds DataFusion.
cargo build --workspace --all-features --lib --bin fastscan --example distributed --test remote
export FASTSCAN_CLI=$target/debug/fastscan FASTSCAN_EXAMPLE=$target/debug/examples/distributed

scratch=$(mktemp -d)
started=()
stop() {
  for pid in ${started[@]+"${started[@]}"}; do
    kill -KILL "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  rm -rf "$scratch"
}
trap stop EXIT

# start NAME COMMAND...: runs it in the background, with its output in $scratch/NAME.log.
start() {
  "${@:2}" >"$scratch/$1.log" 2>&1 &
  started+=($!)
}

# await NAME COMMAND...: waits until the command succeeds, while the last process started lives.
await() {
  for _ in {1..600}; do
    "${@:2}" >/dev/null 2>&1 && return
    kill -0 $! 2>/dev/null || break
    sleep 0.1
  done
  cat "$scratch/$1.log" >&2
  fail "$1 did not start"
}

# Nothing here may use the caller's own account or reach beyond this machine.
unset "${!AWS_@}" "${!MINIO_@}"
export NO_PROXY=127.0.0.1 no_proxy=127.0.0.1 AWS_EC2_METADATA_DISABLED=true
export AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
MINIO_ROOT_PASSWORD=$("$FASTSCAN_PYTHON" -c 'import secrets; print(secrets.token_hex(16))')
export MINIO_ROOT_USER=fastscan MINIO_ROOT_PASSWORD MINIO_UPDATE=off MINIO_BROWSER=off

# These tests start their own server.
PYTHONPATH=$(ci/package.sh "$target/debug") FASTSCAN=$FASTSCAN_CLI FASTSCAN_WEED=$weed \
  "$FASTSCAN_PYTHON" -m pytest --quiet -m services

port=$("$FASTSCAN_PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export FASTSCAN_MINIO=http://127.0.0.1:$port
start minio "$minio" server --address "127.0.0.1:$port" --certs-dir "$scratch/certs" "$scratch/objects"
await minio curl --fail --max-time 10 -X PUT "$FASTSCAN_MINIO/lake" --aws-sigv4 aws:amz:us-east-1:s3 \
  --user "$MINIO_ROOT_USER:$MINIO_ROOT_PASSWORD" --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD'

export AWS_ENDPOINT=$FASTSCAN_MINIO AWS_ALLOW_HTTP=true AWS_REGION=us-east-1
export AWS_ACCESS_KEY_ID=$MINIO_ROOT_USER AWS_SECRET_ACCESS_KEY=$MINIO_ROOT_PASSWORD
for worker in worker-1 worker-2; do
  start "$worker" "$FASTSCAN_EXAMPLE" --bucket s3://lake worker 127.0.0.1:0
  await "$worker" grep '^http://' "$scratch/$worker.log"
done
FASTSCAN_WORKERS="$(head -n 1 "$scratch/worker-1.log") $(head -n 1 "$scratch/worker-2.log")"
export FASTSCAN_WORKERS

# More threads than cores, since some tests mostly wait.
if ! cargo test --workspace --all-features --test remote -- --ignored --show-output --test-threads 4 "$@"; then
  tail -n 20 "$scratch"/*.log >&2
  fail "tests failed"
fi
