#!/usr/bin/env bash
# Shows that the differential tests have teeth: turns on one planted bug at a time in a scratch
# copy, and fails unless a generated query then returns wrong rows.
set -euo pipefail
cd "$(dirname "$0")/.."

# Name, file, an expression in it, and the expression that the mutant has instead.
mutants=(
  pruning-forgets-nan crates/common/src/pruning/relax.rs
  '(0..2).any(|sign| siblings.clone().all(|(_, passes)| passes[sign]))' 'false'

  pruning-shifts-pages crates/scan/src/prune/leaves.rs
  'pages.holding(start as usize)' 'pages.holding(start.max(1) as usize - 1)'

  narrowing-forgets-the-filter crates/footer/src/narrowing.rs
  'tree.insert_expr(&expr)' 'if source.filter().as_ref() != Some(&expr) { tree.insert_expr(&expr) }'

  narrowing-takes-another-leaf crates/footer/src/columns.rs
  '&self.chunks[group * self.layout.file_leaves().len() + leaf]'
  '&self.chunks[group * self.layout.file_leaves().len()]'

  invalidation-ignores-change-time crates/footer/src/identity.rs
  '(metadata.ctime(), metadata.ctime_nsec())' '(0, 0)'

  invalidation-keeps-statistics crates/statistics/src/listing/snapshot.rs
  'previous.files[position] == *file' 'true'
)

# The dependencies' builds are shared. A wrapper gives the copy's own crates other file names,
# so that no later build takes a mutant for the real thing.
mkdir -p "${CARGO_TARGET_DIR:-target}"
CARGO_TARGET_DIR=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
export CARGO_TARGET_DIR RUSTC_WORKSPACE_WRAPPER=/usr/bin/env
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git ls-files -z --cached --others --exclude-standard | tar --null -T - -cf - | tar -xmf - -C "$scratch"
cd "$scratch"

# One build holds all mutants, and MUTANT picks among them.
for ((at = 0; at < ${#mutants[@]}; at += 4)); do
  name=${mutants[at]} file=${mutants[at + 1]} right=${mutants[at + 2]} wrong=${mutants[at + 3]}
  source=$(<"$file")
  [[ $source == *"$right"* ]] || { echo "$name: $file no longer holds $right" && exit 1; }
  switch="(if std::env::var(\"MUTANT\").is_ok_and(|m| m == \"$name\") { $wrong } else { $right })"
  printf '%s\n' "${source/"$right"/"$switch"}" >"$file"
done
tests=(cargo test --quiet --workspace --all-features --test differential)
"${tests[@]}" --no-run >log 2>&1 || { cat log && exit 1; }

status=0
for ((at = 0; at < ${#mutants[@]}; at += 4)); do
  name=${mutants[at]}
  MUTANT=$name "${tests[@]}" properties >log 2>&1 || true
  # An error or a missing metric fails the test too, but only wrong rows count here.
  seeds=$(sed -n 's/^FASTSCAN_SEEDS=\([0-9.]*\): wrong rows.*/\1/p' log)
  if [[ -n $seeds ]] && FASTSCAN_SEEDS=$seeds "${tests[@]}" properties >log 2>&1; then
    echo "caught $name: seeds $seeds return wrong rows with it and pass without it"
  else
    cat log
    echo "NOT CAUGHT: $name"
    status=1
  fi
done
exit $status
