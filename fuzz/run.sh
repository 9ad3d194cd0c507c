#!/usr/bin/env bash
# Fuzzes one parser under a memory cap: run.sh footer|manifest|pages [SECONDS]. Needs cargo-fuzz.
set -euo pipefail
cd "$(dirname "$0")"
target=${1:?usage: run.sh footer|manifest|pages [SECONDS]}
corpus=corpus/$target
longest=16384

# Prints the footer of a Parquet file.
footer() {
  local length
  length=$(tail -c 8 "$1" | od -An -N4 -tu4)
  tail -c $((length + 8)) "$1" | head -c $((length))
}

if [[ ! -d $corpus && $target == pages ]]; then
  mkdir -p "$corpus"
  "$(../ci/python.sh)" -B seeds.py "$corpus"
elif [[ ! -d $corpus ]]; then
  python=$(../ci/python.sh)
  tables=$(mktemp -d)
  trap 'rm -rf "$tables"' EXIT
  case $target in
    footer) writer=cases/make_cases.py ending=parquet extract=footer ;;
    manifest) writer=iceberg_fixtures.py ending=avro extract=cat ;;
    *) echo "There is no target $target: use footer, manifest or pages" >&2 && exit 2 ;;
  esac
  "$python" -B "../ci/$writer" "$tables/seeds"
  mkdir -p "$corpus"
  count=0
  while IFS= read -r file; do
    count=$((count + 1))
    "$extract" "$file" >"$corpus/seed-$count" || true
  done < <(find "$tables" ${FASTSCAN_TESTDATA:+"$FASTSCAN_TESTDATA/"} -type f -name "*.$ending")
  find "$corpus" -type f -size +${longest}c -delete
fi

# A sanitizer would need nightly Rust. Debug assertions check the few unsafe accesses instead.
cargo fuzz run --fuzz-dir . --sanitizer none --debug-assertions "$target" -- \
  -max_total_time="${2:-600}" -max_len=$longest -rss_limit_mb=1024 -timeout=60 -print_final_stats=1
